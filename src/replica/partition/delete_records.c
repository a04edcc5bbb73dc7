#include "klamm/replica/delete_records.h"

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "manager/replica_manager.h"
#include "partition/partition.h"

#define HIGH_WATERMARK (-1)

static const struct kl_partition_access as_leader = { .leader_epoch = -1, .needs_leader = true };

struct trim {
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

static void finish(struct trim *trim)
{
    kl_timer_stop(&trim->timer);
    if (trim->watch) {
        kl_partition_watch_close(trim->watch);
    }
    trim->on_done(trim->arg, trim->error, trim->low_watermark);
    kl_partition_release(trim->partition);
    free(trim);
}

/* Whether there is no more reason to wait. */
static bool is_settled(struct trim *trim)
{
    struct kl_partition *partition = trim->partition;
    kl_partition_lock(partition);
    trim->error = kl_partition_check(partition, as_leader);
    trim->low_watermark =
        trim->error == KL_WIRE_NONE
            ? kl_isr_low_watermark(&partition->isr, kl_log_offsets(partition->log).start)
            : -1;
    kl_partition_unlock(partition);
    return trim->error != KL_WIRE_NONE || trim->low_watermark >= trim->offset;
}

static void on_news(void *arg, const struct kl_partition_event *news)
{
    (void)news;
    if (is_settled(arg)) {
        finish(arg);
    }
}

static void on_expired(struct kl_timer *timer)
{
    struct trim *trim = KL_CONTAINER_OF(timer, struct trim, timer);
    if (!is_settled(trim)) {
        trim->error = KL_WIRE_REQUEST_TIMED_OUT;
    }
    finish(trim);
}

static void delete_locally(struct kl_job *job)
{
    struct trim *trim = KL_CONTAINER_OF(job, struct trim, job);
    struct kl_partition *partition = trim->partition;
    struct kl_log *log = kl_partition_log(partition, as_leader, &trim->error);
    if (!log) {
        return;
    }
    if (trim->offset == HIGH_WATERMARK) {
        trim->offset = kl_log_offsets(log).high_watermark;
    }
    struct kl_error error;
    const enum kl_status status =
        trim->offset < 0 ? KL_INVALID : kl_log_delete_before(log, trim->offset, &error);
    if (status == KL_INVALID) {
        trim->error = KL_WIRE_OFFSET_OUT_OF_RANGE;
    } else if (status == KL_CLOSED) {
        trim->error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    } else if (status != KL_OK) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot delete records of %s-%d: %s", partition->topic.data,
                       partition->index, error.message);
        trim->error = KL_WIRE_KAFKA_STORAGE_ERROR;
    }
    kl_partition_lock(partition);
    kl_partition_announce(partition, KL_CHANGE_COMMITTED | KL_CHANGE_LOW_WATERMARK);
    kl_partition_unlock(partition);
}

static void on_deleted(struct kl_job *job)
{
    struct trim *trim = KL_CONTAINER_OF(job, struct trim, job);
    if (trim->error != KL_WIRE_NONE || is_settled(trim)) {
        finish(trim);
        return;
    }
    trim->watch = kl_partition_watch_open(
        trim->partition, KL_CHANGE_LOW_WATERMARK | KL_CHANGE_REPLICAS, on_news, trim);
    kl_timer_start_at(&trim->timer, trim->deadline_ms);
}

void kl_partition_delete_records(struct kl_partition *partition, int64_t offset, int64_t timeout_ms,
                                 void (*on_done)(void *arg, enum kl_wire_error error,
                                                 int64_t low_watermark),
                                 void *arg)
{
    struct kl_loop *loop = kl_loop_current();
    struct trim *trim = kl_alloc(sizeof(*trim));
    *trim = (struct trim){
        .partition = partition,
        .offset = offset,
        .deadline_ms = kl_loop_now_ms(loop) + timeout_ms,
        .low_watermark = -1,
        .job = { .work = delete_locally, .done = on_deleted },
        .on_done = on_done,
        .arg = arg,
    };
    kl_timer_init(&trim->timer, loop, on_expired);
    kl_partition_retain(partition);
    kl_workers_submit(partition->replicas->options.workers, &trim->job, loop);
}
