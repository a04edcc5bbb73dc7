/* Appends batches to a leader's log, and completes each append when its acks setting is
 * satisfied. */
#include "klamm/replica/append.h"

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "partition/internal.h"

static struct kl_leader_append *append_at(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_leader_append, link);
}

static void complete(struct kl_leader_append *append, enum kl_wire_error error)
{
    kl_list_remove(&append->link);
    append->error = error;
    append->shared_stage = KL_APPEND_DONE;
}

/* Completes the appends in list that end at or below offset. */
static void complete_up_to(struct kl_list *list, int64_t offset, enum kl_wire_error error)
{
    while (!kl_list_is_empty(list) && append_at(list->next)->end_offset <= offset) {
        struct kl_leader_append *append = append_at(list->next);
        complete(append, error);
        kl_wakeup_signal(&append->wakeup);
    }
}

void kl_appends_commit(struct kl_partition *partition, int64_t high_watermark)
{
    complete_up_to(&partition->guarded->awaiting_commit, high_watermark, KL_WIRE_NONE);
}

static void wait_in(struct kl_list *list, struct kl_leader_append *append)
{
    /* Keep the list sorted by end offset. Only a duplicate batch can belong before the last
     * entry. */
    struct kl_list *behind = list;
    while (behind->prev != list && append_at(behind->prev)->end_offset > append->end_offset) {
        behind = behind->prev;
    }
    kl_list_remove(&append->link);
    kl_list_push_back(behind, &append->link);
    append->shared_stage = KL_APPEND_WAITING;
}

static enum kl_wire_error storage_error(enum kl_status status)
{
    return status == KL_CLOSED ? KL_WIRE_NOT_LEADER_OR_FOLLOWER : KL_WIRE_KAFKA_STORAGE_ERROR;
}

/* One fsync covers every append that was written before it. */
static void sync_log(struct kl_job *job)
{
    struct kl_partition *partition =
        KL_CONTAINER_OF(job, struct kl_partition_guarded, sync_job)->partition;
    const enum kl_status status = kl_log_sync(partition->log, INT64_MAX, NULL);

    kl_partition_lock(partition);
    const int64_t synced = kl_log_offsets(partition->log).synced;
    if (status != KL_OK) {
        complete_up_to(&partition->guarded->awaiting_sync, INT64_MAX, storage_error(status));
        complete_up_to(&partition->guarded->awaiting_commit, INT64_MAX, storage_error(status));
    } else if (partition->guarded->role == KL_ROLE_LEADER) {
        complete_up_to(&partition->guarded->awaiting_sync, synced, KL_WIRE_NONE);
        kl_partition_advance_high_watermark(partition, 0, kl_monotonic_ms());
    }
    const bool syncs_again = status == KL_OK && synced < partition->guarded->sync_target;
    partition->guarded->is_syncing = syncs_again;
    kl_partition_unlock(partition);

    if (syncs_again) {
        kl_executor_submit(kl_partition_executor(partition, KL_DISK_SYNCS), job, NULL);
        return;
    }
    /* Schedule a retry: the high watermark waits for this fsync, and there may be no further append
     * to start another. */
    if (status == KL_LIMIT || status == KL_NO_SPACE) {
        partition->context->on_sync_failed(partition);
    }
    kl_partition_release(partition);
}

static void start_sync(struct kl_partition *partition)
{
    struct kl_partition_guarded *guarded = partition->guarded;
    if (!guarded->is_syncing) {
        guarded->is_syncing = true;
        guarded->sync_job = (struct kl_job){ .work = sync_log };
        kl_partition_retain(partition);
        kl_executor_submit(kl_partition_executor(partition, KL_DISK_SYNCS), &guarded->sync_job,
                           NULL);
    }
}

static enum kl_wire_error check_leader(const struct kl_partition *partition)
{
    const struct kl_partition_access access = { .leader_epoch = -1, .needs_leader = true };
    return kl_partition_check(partition, access);
}

static enum kl_wire_error admit(const struct kl_partition *partition,
                                const struct kl_leader_append *append)
{
    const enum kl_wire_error error = check_leader(partition);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if ((append->log.leader_epoch != -1 &&
         append->log.leader_epoch != partition->guarded->role_epoch) ||
        (append->acks == KL_ACKS_ALL && partition->guarded->connectivity != KL_CONNECTIVITY_FULL)) {
        return KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    }
    if (append->acks == KL_ACKS_ALL && !partition->guarded->isr.is_sufficient) {
        return KL_WIRE_NOT_ENOUGH_REPLICAS;
    }
    if (append->needs_quick_disk && kl_log_is_slow(partition->log)) {
        return KL_WIRE_KAFKA_STORAGE_ERROR;
    }
    return KL_WIRE_NONE;
}

static void announce(struct kl_partition *partition, const struct kl_appended *appended)
{
    const int64_t end_offset = appended->last_offset + 1;
    /* The time is needed only to track followers' lag. */
    const int64_t now_ms = partition->guarded->isr.followers.count > 0 ? kl_monotonic_ms() : 0;

    kl_series_add(partition->bytes_in, (int64_t)appended->size);
    kl_series_add(partition->records_in, end_offset - appended->first_offset);
    kl_isr_appended(&partition->guarded->isr, appended->first_offset, now_ms);
    if (appended->needs_sync) {
        partition->guarded->sync_target = end_offset;
    }
    kl_partition_advance_high_watermark(partition, KL_CHANGE_LOG_END, now_ms);
}

static void await_acknowledgement(struct kl_partition *partition, struct kl_leader_append *append)
{
    const struct kl_log_offsets offsets = kl_log_offsets(partition->log);
    const bool needs_sync = offsets.synced < partition->guarded->sync_target;
    append->log_start_offset = offsets.start;

    if (needs_sync) {
        start_sync(partition);
    }
    if (append->acks == KL_ACKS_ALL && offsets.high_watermark < append->end_offset) {
        wait_in(&partition->guarded->awaiting_commit, append);
    } else if (append->acks == KL_ACKS_LEADER && needs_sync &&
               offsets.synced < append->end_offset &&
               append->end_offset <= partition->guarded->sync_target) {
        wait_in(&partition->guarded->awaiting_sync, append);
    } else {
        complete(append, KL_WIRE_NONE);
    }
}

static void fail(struct kl_leader_append *append, enum kl_status status,
                 const struct kl_error *error)
{
    if (status != KL_CLOSED) {
        KL_LOG_LIMITED(REPLICA, WARN, "refused a write to %s-%d: %s", append->partition->topic.data,
                       append->partition->index, error->message);
    }
    complete(append, storage_error(status));
}

static void take_offsets(struct kl_leader_append *append, const struct kl_appended *appended)
{
    append->base_offset = appended->first_offset;
    append->end_offset = appended->last_offset + 1;
    append->max_timestamp = appended->max_timestamp;
}

enum reservation {
    RESERVED,          /* The append has left the queue, and must be written and published. */
    NEEDS_NO_WRITE,    /* It has left the queue, because it was refused or is a duplicate. */
    NEEDS_PREPARATION, /* Nothing has changed. See kl_log_prepare_append. */
};

static enum reservation reserve(struct kl_partition *partition, struct kl_leader_append *append)
{
    enum kl_wire_error refusal = admit(partition, append);
    if (refusal == KL_WIRE_NONE && append->expected_offset != -1 &&
        append->expected_offset != kl_log_offsets(partition->log).end) {
        refusal = KL_WIRE_OFFSET_OUT_OF_RANGE;
    }
    if (refusal != KL_WIRE_NONE) {
        complete(append, refusal);
        return NEEDS_NO_WRITE;
    }
    struct kl_append request = append->log;
    request.leader_epoch = partition->guarded->role_epoch;
    struct kl_appended appended;
    struct kl_error error;
    const enum kl_status status = kl_log_reserve(partition->log, &request, &appended, &error);

    if (appended.is_reserved) {
        kl_list_remove(&append->link);
        kl_partition_begin_write(partition);
        return RESERVED;
    }
    if (status == KL_OK) {
        take_offsets(append, &appended);
        await_acknowledgement(partition, append);
    } else if (status == KL_INVALID) {
        append->message = kl_strdup(error.message);
        append->log_start_offset = kl_log_offsets(partition->log).start;
        complete(append, appended.refusal);
    } else if (status != KL_AGAIN) {
        fail(append, status, &error);
    }
    return status == KL_AGAIN ? NEEDS_PREPARATION : NEEDS_NO_WRITE;
}

/* Hold no lock. */
static void write_reserved(struct kl_leader_append *append)
{
    const int64_t started_ns = append->is_timed ? kl_monotonic_ns() : 0;
    kl_log_write_reserved(append->partition->log);
    append->write_ns = append->is_timed ? kl_monotonic_ns() - started_ns : 0;
}

static void publish(struct kl_partition *partition, struct kl_leader_append *append)
{
    struct kl_partition_guarded *guarded = partition->guarded;
    struct kl_appended appended;
    struct kl_error error;
    const enum kl_status status = kl_log_publish(partition->log, &appended, &error);
    if (status != KL_OK) {
        fail(append, status, &error);
    } else if (guarded->role != KL_ROLE_LEADER) {
        /* The leader epoch ended during the write. Like any batch that was not acknowledged, this
         * one may be kept or truncated. */
        complete(append, KL_WIRE_NOT_LEADER_OR_FOLLOWER);
    } else {
        take_offsets(append, &appended);
        announce(partition, &appended);
        await_acknowledgement(partition, append);
    }
    kl_partition_end_write(partition);
}

/* The queued append that may be reserved now, or NULL. */
static struct kl_leader_append *next_in_queue(const struct kl_partition *partition)
{
    const struct kl_partition_guarded *guarded = partition->guarded;
    const bool must_wait = guarded->is_writing || guarded->is_preparing ||
                           guarded->role == KL_ROLE_OPENING || kl_list_is_empty(&guarded->queued);
    return must_wait ? NULL : append_at(guarded->queued.next);
}

/* Has the loop of the next queued append call serve_queue. */
static void resume_queue(const struct kl_partition *partition)
{
    struct kl_leader_append *append = next_in_queue(partition);
    if (append) {
        kl_wakeup_signal(&append->wakeup);
    }
}

/* Prepares the log, and does the append that needed it. Leaving that append to its loop would give
 * the file cache time to close the segment again. */
static void prepare_and_append(struct kl_job *job)
{
    struct kl_partition_guarded *guarded =
        KL_CONTAINER_OF(job, struct kl_partition_guarded, prepare_job);
    struct kl_partition *partition = guarded->partition;

    for (bool is_preparing = true; is_preparing;) {
        struct kl_error error;
        const enum kl_status status = kl_log_prepare_append(partition->log, &error);
        kl_partition_lock(partition);
        guarded->is_preparing = false;
        kl_partition_notify(partition, KL_CHANGE_SEGMENTS);
        struct kl_leader_append *append = next_in_queue(partition);
        enum reservation reservation = NEEDS_NO_WRITE;
        if (append && status != KL_OK) {
            fail(append, status, &error);
        } else if (append) {
            reservation = reserve(partition, append);
        }
        if (reservation == RESERVED) {
            kl_partition_unlock(partition);
            write_reserved(append);
            kl_partition_lock(partition);
            publish(partition, append);
        }
        is_preparing = guarded->is_preparing = reservation == NEEDS_PREPARATION;
        if (append && !is_preparing) {
            kl_wakeup_signal(&append->wakeup);
        }
        resume_queue(partition);
        kl_partition_unlock(partition);
    }
    kl_partition_release(partition);
}

static void start_preparing(struct kl_partition *partition)
{
    struct kl_partition_guarded *guarded = partition->guarded;
    guarded->is_preparing = true;
    guarded->prepare_job = (struct kl_job){ .work = prepare_and_append };
    kl_partition_retain(partition);
    kl_executor_submit(kl_partition_executor(partition, KL_DISK_WRITES), &guarded->prepare_job,
                       NULL);
}

static void release_append(struct kl_leader_append *append)
{
    kl_wakeup_cancel(&append->wakeup);
    kl_partition_release(append->partition);
}

/* Tells the append's owner of a new stage. Hold no lock. Threads: the append's loop. */
static void report_stage(struct kl_leader_append *append, enum kl_append_stage stage)
{
    if (stage == append->stage) {
        return;
    }
    append->stage = stage;
    if (stage == KL_APPEND_DONE) {
        release_append(append);
    }
    append->on_progress(append);
}

static void write_batch(struct kl_job *job)
{
    write_reserved(KL_CONTAINER_OF(job, struct kl_leader_append, job));
}

static void on_written(struct kl_job *job)
{
    struct kl_leader_append *append = KL_CONTAINER_OF(job, struct kl_leader_append, job);
    struct kl_partition *partition = append->partition;
    const bool reports_now = append->loop == kl_loop_current();

    kl_partition_lock(partition);
    publish(partition, append);
    const enum kl_append_stage stage = append->shared_stage;
    if (!reports_now) {
        kl_wakeup_signal(&append->wakeup);
    }
    resume_queue(partition);
    kl_partition_unlock(partition);
    if (reports_now) {
        report_stage(append, stage);
    }
}

/* Starts the write of the first queued append that needs one, whichever loop it came from, unless a
 * write is in progress. Threads: any loop. */
static void serve_queue(struct kl_partition *partition)
{
    for (struct kl_leader_append *append; (append = next_in_queue(partition)) != NULL;) {
        switch (reserve(partition, append)) {
        case RESERVED:
            append->job = (struct kl_job){ .work = write_batch, .done = on_written };
            kl_executor_run_inline(kl_partition_executor(partition, KL_DISK_WRITES), &append->job);
            break;
        case NEEDS_NO_WRITE:
            kl_wakeup_signal(&append->wakeup);
            break;
        case NEEDS_PREPARATION:
            start_preparing(partition);
            break;
        }
    }
}

void kl_appends_recheck(struct kl_partition *partition)
{
    const enum kl_wire_error error = check_leader(partition);
    if (error != KL_WIRE_NONE) {
        complete_up_to(&partition->guarded->awaiting_sync, INT64_MAX, error);
        complete_up_to(&partition->guarded->awaiting_commit, INT64_MAX, error);
        if (partition->guarded->role != KL_ROLE_OPENING) {
            complete_up_to(&partition->guarded->queued, INT64_MAX, error);
        }
    } else if (partition->guarded->connectivity != KL_CONNECTIVITY_FULL) {
        complete_up_to(&partition->guarded->awaiting_commit, INT64_MAX,
                       KL_WIRE_NOT_LEADER_OR_FOLLOWER);
    } else if (!partition->guarded->isr.is_sufficient) {
        /* The high watermark cannot advance, so these appends could only time out. */
        complete_up_to(&partition->guarded->awaiting_commit, INT64_MAX,
                       KL_WIRE_NOT_ENOUGH_REPLICAS_AFTER_APPEND);
    }
    if (partition->guarded->sync_target > 0 &&
        kl_log_offsets(partition->log).synced < partition->guarded->sync_target) {
        start_sync(partition);
    }
    resume_queue(partition);
}

void kl_partition_retry_sync(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    kl_appends_recheck(partition);
    kl_partition_unlock(partition);
}

static void on_woken(struct kl_wakeup *wakeup)
{
    struct kl_leader_append *append = KL_CONTAINER_OF(wakeup, struct kl_leader_append, wakeup);
    kl_partition_lock(append->partition);
    serve_queue(append->partition);
    const enum kl_append_stage stage = append->shared_stage;
    kl_partition_unlock(append->partition);
    report_stage(append, stage);
}

/* Runs as a task, because the loop runs an inline job as soon as a task returns. A reservation made
 * while the loop is polling its sockets would hold up other loops until that ends. */
static void enqueue(struct kl_task *task)
{
    struct kl_leader_append *append = KL_CONTAINER_OF(task, struct kl_leader_append, task);
    struct kl_partition *partition = append->partition;
    kl_partition_lock(partition);
    /* An append that will be refused need not wait for the write in progress. */
    const bool is_busy = partition->guarded->is_writing || partition->guarded->is_preparing;
    const enum kl_wire_error refusal = is_busy && partition->guarded->role != KL_ROLE_OPENING
                                           ? admit(partition, append)
                                           : KL_WIRE_NONE;
    if (refusal != KL_WIRE_NONE) {
        complete(append, refusal);
        kl_wakeup_signal(&append->wakeup);
    } else {
        kl_list_push_back(&partition->guarded->queued, &append->link);
        serve_queue(partition);
    }
    kl_partition_unlock(partition);
}

void kl_partition_append(struct kl_partition *partition, struct kl_leader_append *append)
{
    append->message = NULL;
    append->base_offset = append->end_offset = -1;
    append->log_start_offset = append->max_timestamp = -1;
    append->write_ns = 0;
    append->partition = partition;
    append->loop = kl_loop_current();
    append->stage = append->shared_stage = KL_APPEND_QUEUED;
    append->task.run = enqueue;
    kl_list_init(&append->link);
    kl_wakeup_init(&append->wakeup, partition->context->wakers, on_woken);
    kl_partition_retain(partition);
    kl_loop_post(append->loop, &append->task);
}

void kl_leader_append_expire(struct kl_leader_append *append)
{
    KL_ASSERT(append->stage == KL_APPEND_WAITING);
    kl_partition_lock(append->partition);
    if (append->shared_stage != KL_APPEND_DONE) {
        complete(append, KL_WIRE_REQUEST_TIMED_OUT);
    }
    kl_partition_unlock(append->partition);
    append->stage = KL_APPEND_DONE;
    release_append(append);
}
