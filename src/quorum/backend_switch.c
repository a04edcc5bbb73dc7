/* Moves a running node between the two backends when a live change takes the quorum from one voter
 * to two, or from two to one. libraft is not safe with one voter, so it never runs with one.
 *
 * One to two: the sole voter commits the VotersRecord, resigns, and bootstraps a libraft quorum
 * with the new voter. Two to one: the remaining voter commits the VotersRecord as the leader, so it
 * has applied everything that was ever committed. It then leaves the libraft quorum. In both cases
 * the record and the raft directory tell a restarted node where to go on. */
#include "internal.h"
#include "klamm/base/logging.h"

/* Proposals that are in flight at the switch fail, although they may be committed. So the switch
 * waits for a moment without any, but no longer than this. */
#define MAX_WAIT_MS 500

static bool is_switch_due(const struct kl_quorum *quorum)
{
    if (quorum->role != KL_QUORUM_LEADER ||
        !kl_voter_registry_is_authoritative(quorum->context.voters)) {
        return false;
    }
    const bool is_alone = kl_voter_registry_ids(quorum->context.voters).count == 1;
    return is_alone != (quorum->backend == quorum->sole_voter);
}

static void switch_backend(struct kl_quorum *quorum)
{
    kl_timer_stop(&quorum->switch_timer);
    kl_quorum_become_follower(quorum, -1, quorum->epoch);
    if (quorum->backend == quorum->sole_voter) {
        kl_quorum_warn_if_file_names_no_other(quorum);
        kl_metadata_log_set_only_copy(quorum->context.metadata_log, false);
        quorum->backend = quorum->libraft;
        quorum->backend->start(quorum->backend);
    } else {
        kl_metadata_log_set_only_copy(quorum->context.metadata_log, true);
        quorum->backend->leave_as_last_voter(quorum->backend);
    }
}

static void on_wait_over(struct kl_timer *timer)
{
    struct kl_quorum *quorum = KL_CONTAINER_OF(timer, struct kl_quorum, switch_timer);
    if (is_switch_due(quorum)) {
        switch_backend(quorum);
    }
}

void kl_quorum_switch_backend_if_due(struct kl_quorum *quorum)
{
    if (!is_switch_due(quorum)) {
        return;
    }
    if (kl_metadata_log_committed(quorum->context.metadata_log).offset == quorum->next_offset) {
        switch_backend(quorum);
    } else if (!kl_timer_is_active(&quorum->switch_timer)) {
        kl_timer_init(&quorum->switch_timer, quorum->options.loop, on_wait_over);
        kl_timer_start(&quorum->switch_timer, MAX_WAIT_MS);
    }
}

void kl_quorum_become_sole_voter(struct kl_quorum *quorum)
{
    KL_INFO(QUORUM, "this node is now the only voter");
    quorum->backend = quorum->sole_voter;
    quorum->epoch = kl_skip_epochs(quorum->epoch);
    quorum->backend->start(quorum->backend);
}

void kl_quorum_warn_if_file_names_no_other(const struct kl_quorum *quorum)
{
    if (quorum->context.node->is_sole_voter) {
        KL_WARN(QUORUM,
                "this node's settings name no other controller, so with an empty disk it could "
                "not rejoin the quorum. List the voters in controller.quorum.bootstrap.servers");
    }
}
