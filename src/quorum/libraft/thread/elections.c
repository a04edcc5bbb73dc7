/* Adjusts when libraft starts an election: sooner if the leader is known to be down, and later
 * while votes are slow to sync. */
#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "libraft/raft_id.h"
#include "libraft/thread/internal.h"

/* An election takes four syncs in a row: the candidate's term and vote, and then a voter's. The
 * other two leave room for a disk that is slower than this node's. */
#define SYNCS_PER_ELECTION 6

#define MAX_EXTENSION_MS 60000

/* The configured timeout applies again after this many extended timeouts without a slow sync. */
#define EXTENSION_LIFETIME_TIMEOUTS 3

/* If an election takes longer than the election timeout, the candidate gives up before the votes
 * arrive, and so does every later candidate. The timeout is extended from inside the sync, because
 * libraft's next tick would be too late. */
void kl_raft_thread_on_vote_synced(struct kl_raft_io *io, int64_t duration_ms)
{
    struct kl_raft_thread *thread = KL_CONTAINER_OF(io, struct kl_raft_thread, io);
    const int64_t election_ms = KL_MIN(SYNCS_PER_ELECTION * duration_ms, MAX_EXTENSION_MS);
    if (election_ms < thread->election_timeout_ms / 2) {
        return;
    }
    const int64_t timeout_ms = thread->election_timeout_ms + election_ms;
    if (timeout_ms > thread->raft.election_timeout) {
        KL_LOG_LIMITED(QUORUM, INFO,
                       "a sync took %" PRId64 " ms, so the election timeout is %" PRId64
                       " ms for now",
                       duration_ms, timeout_ms);
        raft_set_election_timeout(&thread->raft, (unsigned)timeout_ms);
    }
    thread->extended_until_ms = KL_MAX(
        thread->extended_until_ms, kl_monotonic_ms() + (EXTENSION_LIFETIME_TIMEOUTS * timeout_ms));
}

/* Shortens failover. In libraft a follower rejects every candidate until its own election timeout
 * has expired, and the rejected candidate then waits another full timeout. So a follower starts an
 * election as soon as its connection to the leader is lost, and a candidate retries at every tick.
 * These attempts are pre-votes, which do not raise the term and cannot depose a working leader. */
static void start_election_early(struct kl_raft_thread *thread)
{
    struct raft *raft = &thread->raft;
    if (thread->leader_raft_id == 0 || thread->leader_term != raft_current_term(raft) ||
        raft_role(raft) != RAFT_VOTER) {
        return;
    }
    const int32_t leader_id = kl_raft_id_node((int64_t)thread->leader_raft_id);
    if (raft_state(raft) == RAFT_CANDIDATE) {
        kl_workarounds_expire_election_timer(&thread->io.workarounds);
    } else if (kl_peers_is_down(&thread->peers, leader_id)) {
        KL_LOG_LIMITED(QUORUM, INFO, "standing for election, since node %d is down", leader_id);
        kl_workarounds_expire_election_timer(&thread->io.workarounds);
    }
}

void kl_raft_thread_tick_elections(struct kl_raft_thread *thread)
{
    const int64_t now_ms = kl_loop_now_ms(thread->loop);
    const int64_t heartbeat_ms = thread->election_timeout_ms / KL_HEARTBEATS_PER_ELECTION_TIMEOUT;
    if (thread->extended_until_ms > 0 && now_ms >= thread->extended_until_ms) {
        thread->extended_until_ms = 0;
        raft_set_election_timeout(&thread->raft, (unsigned)thread->election_timeout_ms);
    }
    if (!kl_raft_thread_is_leader(thread) &&
        now_ms - thread->leader_heard_at_ms > 2 * heartbeat_ms) {
        start_election_early(thread);
    }
}
