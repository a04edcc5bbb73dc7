/* Transfers leadership to the most up-to-date voter: on request, or while this node is unfit to
 * lead. */
#include "klamm/base/logging.h"
#include "libraft/raft_id.h"
#include "libraft/thread/internal.h"

/* A leadership transfer takes a few milliseconds, unless the target has just crashed or hung. */
#define TRANSFER_TIMEOUT_MS 500
#define TRANSFER_CHECK_MS 10

/* How many election timeouts an unfit leader waits before it tries another transfer. */
#define UNFIT_TRANSFER_TIMEOUTS 4

/* The live voter with the highest match index, or 0 if there is none. */
static raft_id choose_transfer_target(struct kl_raft_thread *thread)
{
    const struct raft_configuration *configuration = &thread->raft.configuration;
    raft_id target = 0;
    raft_index best_index = 0;
    for (unsigned i = 0; i < configuration->n; i++) {
        const struct raft_server *server = &configuration->servers[i];
        raft_index index = 0;
        if (server->role == RAFT_VOTER && kl_peers_is_alive(&thread->peers, (int64_t)server->id) &&
            kl_voter_registry_is_voter(thread->context->voters,
                                       kl_raft_id_node((int64_t)server->id)) &&
            raft_match_index(&thread->raft, server->id, &index) == 0 && index >= best_index) {
            target = server->id;
            best_index = index;
        }
    }
    return target;
}

void kl_raft_thread_transfer_if_unfit(struct kl_raft_thread *thread)
{
    const char *reason = atomic_load(&thread->reason_not_to_lead);
    const int64_t now_ms = kl_loop_now_ms(thread->loop);
    if (!reason || !kl_raft_thread_is_leader(thread) || thread->raft.transfer ||
        now_ms < thread->next_unfit_transfer_ms) {
        return;
    }
    const raft_id target = choose_transfer_target(thread);
    if (target != 0 && raft_transfer(&thread->raft, &thread->transfer, target, NULL) == 0) {
        KL_WARN(QUORUM, "transferring leadership to node %d, because %s",
                kl_raft_id_node((int64_t)target), reason);
        thread->next_unfit_transfer_ms =
            now_ms + (UNFIT_TRANSFER_TIMEOUTS * thread->election_timeout_ms);
        kl_raft_thread_notify_follower(thread, -1);
    }
}

void kl_raft_thread_end_transfer(struct kl_raft_thread *thread)
{
    struct kl_latch *latch = thread->transfer_done;
    thread->transfer_done = NULL;
    thread->is_transfer_requested = false;
    kl_timer_stop(&thread->transfer_timer);
    if (latch) {
        kl_latch_open(latch);
    }
}

static void on_transferred(struct raft_transfer *transfer)
{
    kl_raft_thread_end_transfer(KL_CONTAINER_OF(transfer, struct kl_raft_thread, transfer));
}

static void check_transfer(struct kl_timer *timer)
{
    struct kl_raft_thread *thread = KL_CONTAINER_OF(timer, struct kl_raft_thread, transfer_timer);
    if (kl_loop_now_ms(thread->loop) < thread->transfer_deadline_ms &&
        kl_peers_is_alive(&thread->peers, (int64_t)thread->transfer.id)) {
        kl_timer_start(timer, TRANSFER_CHECK_MS);
    } else {
        kl_raft_thread_end_transfer(thread);
    }
}

static void transfer_leadership(struct kl_task *task)
{
    struct kl_raft_task *work = KL_CONTAINER_OF(task, struct kl_raft_task, task);
    struct kl_raft_thread *thread = work->thread;
    struct kl_latch *done = work->done;
    free(work);
    const bool can_transfer = kl_raft_thread_is_leader(thread) && !thread->raft.transfer &&
                              !thread->is_transfer_requested;
    const raft_id target = can_transfer ? choose_transfer_target(thread) : 0;
    if (target == 0 ||
        raft_transfer(&thread->raft, &thread->transfer, target, on_transferred) != 0) {
        if (done) {
            kl_latch_open(done);
        }
        return;
    }
    KL_INFO(QUORUM, "transferring leadership to node %d", kl_raft_id_node((int64_t)target));
    thread->is_transfer_requested = true;
    thread->transfer_done = done;
    kl_timer_init(&thread->transfer_timer, thread->loop, check_transfer);
    kl_timer_start(&thread->transfer_timer, TRANSFER_CHECK_MS);
    thread->transfer_deadline_ms = kl_loop_now_ms(thread->loop) + TRANSFER_TIMEOUT_MS;
    kl_raft_thread_notify_follower(thread, -1);
}

void kl_raft_thread_transfer_leadership(struct kl_raft_thread *thread, struct kl_latch *done)
{
    kl_raft_thread_post((struct kl_raft_task){ { transfer_leadership }, thread, .done = done });
}
