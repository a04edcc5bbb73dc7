/* Keeps libraft's configuration, the voter registry and the list of peers in step. */
#include "klamm/base/logging.h"
#include "libraft/membership_change.h"
#include "libraft/raft_id.h"
#include "libraft/thread/internal.h"

static bool has_vote_in(const struct raft_configuration *configuration, raft_id id)
{
    for (unsigned i = 0; i < configuration->n; i++) {
        if (configuration->servers[i].id == id) {
            return configuration->servers[i].role == RAFT_VOTER;
        }
    }
    return false;
}

static struct kl_raft_membership membership_of(const struct raft *raft)
{
    struct kl_raft_membership membership = { 0 };
    const struct raft_configuration *committed = raft->configuration_uncommitted_index
                                                     ? &raft->configuration_committed
                                                     : &raft->configuration;
    for (unsigned i = 0; i < committed->n; i++) {
        kl_node_ids_add(&membership.nodes, kl_raft_id_node((int64_t)committed->servers[i].id));
    }
    for (unsigned i = 0; i < KL_MIN(raft->configuration.n, KL_MAX_PEERS); i++) {
        const struct raft_server *server = &raft->configuration.servers[i];
        const int32_t node_id = kl_raft_id_node((int64_t)server->id);
        kl_node_ids_add(&membership.nodes, node_id);
        if (server->role == RAFT_VOTER) {
            membership.voter_raft_ids.items[membership.voter_raft_ids.count++] =
                (int64_t)server->id;
        }
        if (server->role == RAFT_VOTER && has_vote_in(committed, server->id)) {
            kl_node_ids_add(&membership.voting_nodes, node_id);
        }
    }
    return membership;
}

void kl_raft_thread_update_peers(struct kl_raft_thread *thread)
{
    struct kl_voter_registry *registry = thread->context->voters;
    const struct kl_raft_membership membership = membership_of(&thread->raft);
    kl_voter_registry_set_raft_membership(registry, &membership);
    const struct kl_node_ids peers = kl_voter_registry_peers(registry);
    kl_peers_update(&thread->peers, &peers);
    kl_voter_recovery_set_peers(&thread->recovery, peers.items, peers.count);
}

static void on_membership_changed(struct raft_change *change, int status)
{
    (void)status; /* The next tick checks the configuration again, and retries if needed. */
    KL_CONTAINER_OF(change, struct kl_raft_thread, change)->is_changing_membership = false;
}

static struct kl_membership_change next_change(struct kl_raft_thread *thread)
{
    struct kl_voter_registry *registry = thread->context->voters;
    int64_t alive[KL_COUNT_OF(thread->peers.items)];
    size_t alive_count = 0;
    for (size_t i = 0; i < KL_COUNT_OF(thread->peers.items); i++) {
        const struct kl_peer_voter *peer = &thread->peers.items[i];
        if (peer->client && kl_peers_is_alive(&thread->peers, peer->raft_id) &&
            kl_voter_registry_admits(registry, peer->node_id)) {
            alive[alive_count++] = peer->raft_id;
        }
    }
    const struct raft_configuration *configuration = &thread->raft.configuration;
    const struct kl_node_ids voters = kl_voter_registry_ids(registry);
    const struct kl_membership_change removal =
        kl_membership_change_next_removal(configuration, &voters, alive, alive_count);
    return removal.action != KL_MEMBERSHIP_KEEP && kl_voter_registry_is_authoritative(registry) &&
                   removal.raft_id != thread->membership->raft_id
               ? removal
               : kl_membership_change_next(configuration, alive, alive_count);
}

void kl_raft_thread_reconcile_membership(struct kl_raft_thread *thread)
{
    if (!thread->accepts_proposals || thread->is_changing_membership ||
        atomic_load(&thread->active_leadership_id) != thread->leadership_id) {
        return;
    }
    struct raft *raft = &thread->raft;
    const struct kl_membership_change step = next_change(thread);
    const raft_id id = (raft_id)step.raft_id;
    const char *description = NULL;
    int result = 0;
    switch (step.action) {
    case KL_MEMBERSHIP_KEEP:
        return;
    case KL_MEMBERSHIP_REMOVE:
        result = raft_remove(raft, &thread->change, id, on_membership_changed);
        description =
            !kl_voter_registry_is_voter(thread->context->voters, kl_raft_id_node(step.raft_id))
                ? "is removed from the quorum"
                : "has lost its files, so its old raft id is removed from the quorum";
        break;
    case KL_MEMBERSHIP_ADD:
        result = raft_add(raft, &thread->change, id, kl_raft_address_of(step.raft_id).text,
                          on_membership_changed);
        description = "is admitted to the quorum";
        break;
    case KL_MEMBERSHIP_PROMOTE:
        result = raft_assign(raft, &thread->change, id, RAFT_VOTER, on_membership_changed);
        description = "gets a vote as soon as it has caught up";
        break;
    }
    thread->is_changing_membership = result == 0;
    if (thread->is_changing_membership) {
        KL_INFO(QUORUM, "node %d %s", kl_raft_id_node(step.raft_id), description);
    }
}
