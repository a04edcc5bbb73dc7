/* Deletes records below an offset on the leader, and waits for the low watermark to reach it. */
#include "klamm/replica/delete_records.h"

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/log/delete_records.h"
#include "klamm/replica/remote_tier.h"
#include "partition/internal.h"

#define HIGH_WATERMARK (-1)

static const struct kl_partition_access as_leader = { .leader_epoch = -1, .needs_leader = true };

struct deletion {
    struct kl_partition *partition;
    int64_t offset;
    int64_t deadline_ms;
    enum kl_wire_error error;
    int64_t low_watermark;
    struct kl_job job;
    struct kl_partition_watch *watch;
    struct kl_timer timer;
    void (*on_done)(void *arg, enum kl_wire_error error, int64_t low_watermark);
    void *arg;
};

static void finish(struct deletion *deletion)
{
    kl_timer_stop(&deletion->timer);
    if (deletion->watch) {
        kl_partition_watch_close(deletion->watch);
    }
    deletion->on_done(deletion->arg, deletion->error, deletion->low_watermark);
    kl_partition_release(deletion->partition);
    free(deletion);
}

/* Updates the low watermark. Returns true if the request has failed, or if the low watermark has
 * reached the offset and the deletion of any remote segments below it is recorded. */
static bool is_complete(struct deletion *deletion)
{
    struct kl_partition *partition = deletion->partition;
    kl_partition_lock(partition);
    deletion->error = kl_partition_check(partition, as_leader);
    deletion->low_watermark =
        deletion->error == KL_WIRE_NONE
            ? kl_isr_low_watermark(&partition->guarded->isr, kl_log_offsets(partition->log).start)
            : -1;
    const bool is_over = deletion->error != KL_WIRE_NONE ||
                         (deletion->low_watermark >= deletion->offset &&
                          (!kl_log_is_tiered(partition->log) ||
                           partition->guarded->remote_deleted_end >= deletion->offset));
    kl_partition_unlock(partition);
    return is_over;
}

static void on_event(void *arg, const struct kl_partition_event *event)
{
    (void)event;
    if (is_complete(arg)) {
        finish(arg);
    }
}

static void on_expired(struct kl_timer *timer)
{
    struct deletion *deletion = KL_CONTAINER_OF(timer, struct deletion, timer);
    if (!is_complete(deletion)) {
        deletion->error = KL_WIRE_REQUEST_TIMED_OUT;
    }
    finish(deletion);
}

/* Raises the log start offset in memory, ahead of the job that makes it durable. The checkpoint
 * file covers the whole directory, so the first jobs of a request then write it for all of the
 * request's partitions. */
static void raise_start(struct deletion *deletion)
{
    struct kl_log *log = kl_partition_log(deletion->partition, as_leader, &deletion->error);
    if (!log) {
        return;
    }
    const int64_t high_watermark = kl_log_offsets(log).high_watermark;
    if (deletion->offset == HIGH_WATERMARK) {
        deletion->offset = high_watermark;
    }
    if (deletion->offset >= 0 && deletion->offset <= high_watermark) {
        kl_log_raise_start(log, deletion->offset);
    }
}

static void delete_locally(struct kl_job *job)
{
    struct deletion *deletion = KL_CONTAINER_OF(job, struct deletion, job);
    struct kl_partition *partition = deletion->partition;
    struct kl_log *log = deletion->error == KL_WIRE_NONE
                             ? kl_partition_log(partition, as_leader, &deletion->error)
                             : NULL;
    if (!log) {
        return;
    }
    struct kl_error error;
    const enum kl_status status =
        deletion->offset < 0 ? KL_INVALID : kl_log_delete_records(log, deletion->offset, &error);
    if (status == KL_INVALID) {
        deletion->error = KL_WIRE_OFFSET_OUT_OF_RANGE;
    } else if (status == KL_CLOSED) {
        deletion->error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    } else if (status != KL_OK) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot delete records of %s-%d: %s", partition->topic.data,
                       partition->index, error.message);
        deletion->error = KL_WIRE_KAFKA_STORAGE_ERROR;
    } else {
        kl_partition_allow_remote_deletion(partition, deletion->offset);
    }
    kl_partition_lock(partition);
    kl_partition_notify(partition, KL_CHANGE_COMMITTED | KL_CHANGE_LOW_WATERMARK);
    kl_partition_unlock(partition);
}

static void on_deleted(struct kl_job *job)
{
    struct deletion *deletion = KL_CONTAINER_OF(job, struct deletion, job);
    if (deletion->error != KL_WIRE_NONE || is_complete(deletion)) {
        finish(deletion);
        return;
    }
    deletion->watch = kl_partition_watch_open(
        deletion->partition, KL_CHANGE_LOW_WATERMARK | KL_CHANGE_REPLICAS, on_event, deletion);
    kl_timer_start_at(&deletion->timer, deletion->deadline_ms);
}

void kl_partition_delete_records(struct kl_partition *partition, int64_t offset, int64_t timeout_ms,
                                 void (*on_done)(void *arg, enum kl_wire_error error,
                                                 int64_t low_watermark),
                                 void *arg)
{
    struct kl_loop *loop = kl_loop_current();
    struct deletion *deletion = kl_alloc(sizeof(*deletion));
    *deletion = (struct deletion){
        .partition = partition,
        .offset = offset,
        .deadline_ms = kl_loop_now_ms(loop) + timeout_ms,
        .low_watermark = -1,
        .job = { .work = delete_locally, .done = on_deleted },
        .on_done = on_done,
        .arg = arg,
    };
    kl_timer_init(&deletion->timer, loop, on_expired);
    kl_partition_retain(partition);
    raise_start(deletion);
    kl_executor_submit(kl_partition_executor(partition, KL_DISK_SYNCS), &deletion->job, loop);
}
