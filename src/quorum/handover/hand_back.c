/* Prepares a stopped libraft voter's directory for a Kafka controller.
 *
 * A voter does not know which of its last Raft entries are committed, because it hears of a commit
 * one round late. So all of them are appended to the metadata log, where Kafka takes them for an
 * uncommitted tail. A committed change is then in a majority of the logs, and Kafka elects its
 * leader by the same rule as libraft, so that leader has the change.
 *
 * Klamm takes the whole metadata log as committed, and must not start on such a log while it still
 * has raft/. The first step therefore blocks both Kafka and Klamm, and the last step lets them
 * start. Every step between them can be repeated. */
#include "handover/quorum_state.h"
#include "handover/stopped_log.h"
#include "klamm/base/file.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/metadata/voters.h"
#include "klamm/quorum/handover.h"
#include "raft_path.h"

#define REJOIN_ADVICE "Start it as Klamm, and stop it again when `klamm cluster status` is healthy"

/* A removed voter keeps the file that blocks Kafka, but no election will depend on its log. */
static bool is_voter(const struct kl_stopped_log *log)
{
    const struct kl_voters_record *record = kl_image_voters_record(log->image);
    bool is_listed = !record || !record->klamm_is_authoritative;
    for (size_t i = 0; record && i < record->voters.count; i++) {
        is_listed |= record->voters.items[i].voter_id == log->node->id;
    }
    return log->node->is_controller && is_listed;
}

/* Without a VotersRecord, Kafka takes its voters from the file. If that lists too few, a majority
 * of them may lack a change that a majority of Klamm's voters committed. */
static enum kl_status check_static_voters(const struct kl_stopped_log *log, struct kl_error *error)
{
    if (!log->node->has_static_voters) {
        return kl_fail(error, KL_INVALID,
                       "the quorum is static (kraft.version is 0), so Kafka needs its voters in "
                       "controller.quorum.voters. Add that setting to each controller's file");
    }
    KL_EACH(peer_id, log->raft_log.peer_ids) {
        bool is_listed = false;
        KL_EACH(voter, log->node->voters) {
            is_listed |= voter->id == *peer_id;
        }
        if (!is_listed) {
            return kl_fail(error, KL_INVALID,
                           "node %d is a voter, but controller.quorum.voters does not list it. "
                           "List every voter in each controller's file",
                           *peer_id);
        }
    }
    return KL_OK;
}

static enum kl_status read_log(struct kl_stopped_log *log, struct kl_error *error)
{
    const enum kl_status status = kl_stopped_log_read(log, error);
    if (status != KL_OK || !is_voter(log)) {
        return status;
    }
    if (!kl_stopped_log_has_raft_dir(log)) {
        return kl_fail(error, KL_INVALID,
                       "%s is missing, so this voter may lack committed changes. " REJOIN_ADVICE,
                       log->raft_path);
    }
    if (log->may_lack_entries) {
        return kl_fail(error, KL_INVALID, "this voter may lack committed changes. " REJOIN_ADVICE);
    }
    return kl_image_voters_record(log->image) ? KL_OK : check_static_voters(log, error);
}

static enum kl_status write_state(const struct kl_stopped_log *log,
                                  enum kl_quorum_state_owner owner, struct kl_error *error)
{
    const struct kl_quorum_state_file state = { owner, log->epoch };
    return kl_quorum_state_write(log->log_path, state, error);
}

static enum kl_status move_entries(struct kl_stopped_log *log, struct kl_error *error)
{
    enum kl_status status = read_log(log, error);
    if (status == KL_OK) {
        status = write_state(log, KL_QUORUM_STATE_HANDING_BACK, error);
    }
    return status == KL_OK ? kl_stopped_log_append_tail(log, error) : status;
}

static enum kl_status run_steps(struct kl_stopped_log *log, struct kl_error *error)
{
    const enum kl_quorum_state_owner owner = kl_quorum_state_read(log->log_path).owner;
    enum kl_status status = KL_OK;
    if (kl_stopped_log_has_raft_dir(log) || owner == KL_QUORUM_STATE_KLAMM) {
        status = move_entries(log, error);
    } else if (owner != KL_QUORUM_STATE_HANDING_BACK) {
        return KL_OK;
    }
    if (status == KL_OK) {
        status = kl_raft_dir_delete(log->raft_path, error);
    }
    if (status == KL_OK) {
        status = kl_dir_sync(log->log_path, error);
    }
    return status == KL_OK ? write_state(log, KL_QUORUM_STATE_KAFKA, error) : status;
}

enum kl_status kl_handover_hand_back(const struct kl_config *config, struct kl_error *error)
{
    struct kl_stopped_log log;
    enum kl_status status = kl_stopped_log_open(&log, config, error);
    if (status == KL_OK) {
        status = run_steps(&log, error);
    }
    kl_stopped_log_close(&log);
    return status;
}
