/* Connects libraft to the metadata log: proposes batches, and reports committed batches, snapshots
 * and role changes in the order in which they happen. */
#include "klamm/base/logging.h"
#include "klamm/record/batch.h"
#include "libraft/message_codec.h"
#include "libraft/raft_id.h"
#include "libraft/thread/internal.h"

int32_t kl_raft_thread_epoch(struct kl_raft_thread *thread)
{
    return (int32_t)KL_MIN(thread->membership->bootstrap_config.epoch_base +
                               raft_current_term(&thread->raft),
                           (raft_term)INT32_MAX);
}

void kl_raft_thread_notify_follower(struct kl_raft_thread *thread, int32_t leader_id)
{
    const raft_term term = raft_current_term(&thread->raft);
    if (thread->accepts_proposals || term != thread->notified_term ||
        leader_id != thread->notified_leader_id) {
        thread->accepts_proposals = false;
        thread->notified_term = term;
        thread->notified_leader_id = leader_id;
        thread->events.on_follower(thread->events.arg, leader_id, kl_raft_thread_epoch(thread));
    }
}

/* Calls on_follower if the term or the leader has changed. It only reads libraft's state, so it is
 * safe inside libraft's callbacks. */
static void notify_role_change(struct kl_raft_thread *thread)
{
    if (thread->state != KL_RAFT_RUNNING ||
        (thread->accepts_proposals && kl_raft_thread_is_leader(thread) &&
         raft_current_term(&thread->raft) == thread->notified_term)) {
        return;
    }

    /* raft_leader is not used here, because it still returns the old leader after a vote request
     * has raised the term. Kafka's brokers fail if they learn of two leaders for one epoch. */
    const bool has_leader = raft_state(&thread->raft) == RAFT_FOLLOWER &&
                            thread->leader_raft_id != 0 &&
                            thread->leader_term == raft_current_term(&thread->raft);
    kl_raft_thread_notify_follower(
        thread, has_leader ? kl_raft_id_node((int64_t)thread->leader_raft_id) : -1);
}

static void on_barrier_passed(struct raft_barrier *barrier, int status)
{
    struct kl_raft_thread *thread = KL_CONTAINER_OF(barrier, struct kl_raft_thread, barrier);
    const raft_term term = thread->barrier_term;
    thread->barrier_term = 0;
    if (status == 0 && kl_raft_thread_is_leader(thread) &&
        raft_current_term(&thread->raft) == term && !thread->is_transfer_requested) {
        thread->accepts_proposals = true;
        thread->notified_term = term;
        thread->events.on_leader_ready(thread->events.arg, ++thread->leadership_id,
                                       kl_raft_thread_epoch(thread));
    }
}

void kl_raft_thread_update_role(struct kl_raft_thread *thread)
{
    notify_role_change(thread);

    /* No barrier is started after a storage failure: workarounds.c then fails every send, and
     * raft_barrier would free its entry twice. */
    if (kl_raft_thread_is_leader(thread) && !thread->accepts_proposals &&
        thread->barrier_term == 0 && !thread->is_transfer_requested &&
        !kl_workarounds_failure(&thread->io.workarounds) &&
        raft_barrier(&thread->raft, &thread->barrier, on_barrier_passed) == 0) {
        thread->barrier_term = raft_current_term(&thread->raft);
    }
}

static int apply(struct raft_fsm *fsm, const struct raft_buffer *entry, void **result)
{
    struct kl_raft_thread *thread = fsm->data;
    struct kl_bytes rest = { entry->base, entry->len };
    struct kl_bytes batch = rest;
    struct kl_batch_header header;
    *result = NULL;
    notify_role_change(thread);
    if (thread->state == KL_RAFT_RUNNING) {
        kl_voter_recovery_record_progress(&thread->recovery);
    }

    /* Strip the entry's zero padding. An entry that is not a valid batch is passed on unchanged,
     * and the metadata log reports the error. */
    if (kl_batch_next(&rest, &batch, &header, NULL) != KL_OK) {
        batch = rest;
    }
    thread->events.on_committed(thread->events.arg, batch);
    return 0;
}

/* Returns a snapshot without data. The metadata state belongs to the control loop, so io.c requests
 * it asynchronously when libraft stores the snapshot. */
static int take_empty_snapshot(struct raft_fsm *fsm, struct raft_buffer *buffers[], unsigned *count)
{
    const struct kl_raft_thread *thread = fsm->data;
    *buffers = NULL;
    *count = 0;
    return kl_workarounds_may_snapshot(&thread->io.workarounds) ? 0 : RAFT_BUSY;
}

static int restore(struct raft_fsm *fsm, struct raft_buffer *state)
{
    struct kl_raft_thread *thread = fsm->data;
    notify_role_change(thread);
    thread->events.on_restored(thread->events.arg, (struct kl_bytes){ state->base, state->len });
    raft_free(state->base);
    return 0;
}

void kl_raft_thread_init_state_machine(struct kl_raft_thread *thread)
{
    thread->fsm = (struct raft_fsm){ 1, thread, apply, take_empty_snapshot, restore };
    thread->notified_leader_id = -1;
}

static void on_proposal_done(struct raft_apply *request, int status, void *result)
{
    /* A proposal fails only if leadership is lost, which notify_role_change reports. */
    (void)status;
    (void)result;
    free(KL_CONTAINER_OF(request, struct kl_raft_task, request));
}

static void propose(struct kl_task *task)
{
    struct kl_raft_task *work = KL_CONTAINER_OF(task, struct kl_raft_task, task);
    struct kl_raft_thread *thread = work->thread;
    notify_role_change(thread);
    if (thread->state == KL_RAFT_RUNNING && thread->accepts_proposals &&
        work->leadership_id == thread->leadership_id) {
        const int result =
            raft_apply(&thread->raft, &work->request, &work->buffer, 1, on_proposal_done);
        if (result == 0) {
            return;
        }
        KL_WARN(QUORUM, "libraft refused a batch: %s", raft_strerror(result));
        kl_raft_thread_notify_follower(thread, -1);
        if (result != RAFT_NOTLEADER && result != RAFT_NOSPACE) {
            /* After these errors, libraft has already freed the buffer. */
            work->buffer.base = NULL;
        }
    }
    raft_free(work->buffer.base);
    free(work);
}

void kl_raft_thread_propose(struct kl_raft_thread *thread, uint64_t leadership_id,
                            struct kl_bytes batch)
{
    kl_raft_thread_post(
        (struct kl_raft_task){ { propose }, thread, kl_raft_buffer_of(batch), leadership_id });
}

static void provide_state(struct kl_task *task)
{
    struct kl_raft_task *work = KL_CONTAINER_OF(task, struct kl_raft_task, task);
    struct kl_raft_thread *thread = work->thread;
    struct kl_error error;
    if (thread->state != KL_RAFT_RUNNING) {
        raft_free(work->buffer.base);
    } else if (kl_raft_io_provide_state(&thread->io, work->buffer, &error) != KL_OK) {
        thread->events.on_failed(thread->events.arg, error.message);
    }
    free(work);
}

void kl_raft_thread_provide_state(struct kl_raft_thread *thread, struct kl_bytes state)
{
    kl_raft_thread_post(
        (struct kl_raft_task){ { provide_state }, thread, kl_raft_buffer_of(state) });
}
