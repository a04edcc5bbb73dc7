/* Writes and reads a partition on behalf of a coordinator in this broker. */
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/log/read.h"
#include "klamm/record/batch.h"
#include "klamm/replica/append.h"
#include "partition/internal.h"

/* When a read of the remote tier is repeated if its load could not start. */
#define REMOTE_RETRY_MS 250

struct write {
    struct kl_leader_append append;
    int64_t timeout_ms;
    struct kl_timer timer;
    void (*on_appended)(void *arg);
    void (*on_done)(void *arg, const struct kl_write_result *result);
    void *arg;
    uint8_t batch[];
};

static void finish_write(struct write *write)
{
    const struct kl_write_result result = {
        .error = write->append.error,
        .base_offset = write->append.base_offset,
        .end_offset = write->append.end_offset,
    };
    kl_timer_stop(&write->timer);
    write->on_done(write->arg, &result);
    free(write->append.message);
    free(write);
}

static void on_write_expired(struct kl_timer *timer)
{
    struct write *write = KL_CONTAINER_OF(timer, struct write, timer);
    kl_leader_append_expire(&write->append);
    finish_write(write);
}

static void on_write_progress(struct kl_leader_append *append)
{
    struct write *write = KL_CONTAINER_OF(append, struct write, append);
    if (append->stage == KL_APPEND_DONE) {
        finish_write(write);
    } else if (append->stage == KL_APPEND_WAITING) {
        kl_timer_start(&write->timer, write->timeout_ms);
        if (write->on_appended) {
            write->on_appended(write->arg);
        }
    }
}

void kl_partition_write(struct kl_partition *partition, const struct kl_partition_write *write,
                        void (*on_done)(void *arg, const struct kl_write_result *result), void *arg)
{
    struct write *self = kl_alloc(sizeof(*self) + write->batch.size);
    *self = (struct write){
        .append = {
            .log = { .batch = self->batch,
                     .size = write->batch.size,
                     .origin = KL_APPEND_COORDINATOR,
                     .leader_epoch = write->leader_epoch,
                     .transaction_version = write->transaction_version },
            .acks = KL_ACKS_ALL,
            .expected_offset = write->expected_offset,
            .on_progress = on_write_progress,
        },
        .timeout_ms = write->timeout_ms,
        .on_appended = write->on_appended,
        .on_done = on_done,
        .arg = arg,
    };
    memcpy(self->batch, write->batch.data, write->batch.size);
    kl_timer_init(&self->timer, kl_loop_current(), on_write_expired);

    kl_partition_append(partition, &self->append);
}

struct read {
    struct kl_partition *partition;
    int64_t end_offset;
    struct kl_read_request query;
    struct kl_buf bytes;
    struct kl_partition_batches result;
    bool awaits_remote_tier;
    struct kl_partition_watch *watch; /* Open, like timer, while it waits for that. */
    struct kl_timer timer;
    struct kl_job job;
    void (*on_read)(void *arg, const struct kl_partition_batches *result);
    void *arg;
};

/* Keeps the batches that start below the end offset. */
static enum kl_status cap_at_end_offset(struct read *read, int64_t next_offset,
                                        struct kl_error *error)
{
    struct kl_bytes rest = kl_buf_bytes(&read->bytes);
    read->result.batches = (struct kl_bytes){ rest.data, 0 };
    read->result.next_offset = next_offset;
    while (rest.size > 0) {
        struct kl_bytes batch;
        struct kl_batch_header header;
        if (kl_batch_next(&rest, &batch, &header, error) != KL_OK) {
            return KL_CORRUPT;
        }
        if (header.base_offset >= read->end_offset) {
            read->result.next_offset = KL_MAX(read->end_offset, read->query.offset);
            break;
        }
        read->result.batches.size += batch.size;
    }
    return KL_OK;
}

static enum kl_status read_remote(struct read *read, struct kl_read_result *found,
                                  struct kl_error *error)
{
    const enum kl_status status = kl_partition_read_remote(read->partition, &read->query,
                                                           read->query.max_bytes, found, error);
    read->awaits_remote_tier = status == KL_AGAIN || status == KL_LIMIT;
    if (status != KL_OK) {
        return read->awaits_remote_tier ? KL_AGAIN : KL_IO;
    }
    const struct kl_bytes batches = kl_read_result_bytes(found);
    kl_buf_append(&read->bytes, batches.data, batches.size);
    return KL_OK;
}

/* Returns false if the read must be repeated: later if awaits_remote_tier is set, and otherwise on
 * a worker. */
static bool try_read(struct read *read)
{
    const struct kl_partition_access access = { .leader_epoch = -1 };
    read->awaits_remote_tier = false;
    struct kl_log *log = kl_partition_log(read->partition, access, &read->result.error);
    if (!log) {
        return true;
    }
    struct kl_read_result found;
    struct kl_error error;
    read->bytes.size = 0;
    enum kl_status status = kl_log_read_into(log, &read->query, &read->bytes, &found, &error);
    if (status == KL_NOT_FOUND && kl_is_remote_offset(found.offsets, read->query.offset)) {
        status = read_remote(read, &found, &error);
    }
    if (status == KL_OK) {
        status = cap_at_end_offset(read, found.next_offset, &error);
        kl_read_result_fini(&found);
    }
    if (status == KL_NOT_FOUND) {
        read->result.error = KL_WIRE_OFFSET_OUT_OF_RANGE;
    } else if (status == KL_CLOSED) {
        read->result.error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    } else if (status != KL_OK && status != KL_AGAIN) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot read %s-%d: %s", read->partition->topic.data,
                       read->partition->index, error.message);
        read->result.error = KL_WIRE_KAFKA_STORAGE_ERROR;
    }
    return status != KL_AGAIN;
}

static void read_on_worker(struct kl_job *job)
{
    struct read *read = KL_CONTAINER_OF(job, struct read, job);
    read->query.may_block = true;
    try_read(read);
}

static void finish_read(void *arg)
{
    struct read *read = arg;
    read->on_read(read->arg, &read->result);
    kl_buf_fini(&read->bytes);
    kl_partition_release(read->partition);
    free(read);
}

static void run_read(struct kl_timer *timer);

static void on_partition_event(void *arg, const struct kl_partition_event *event)
{
    (void)event;
    run_read(&((struct read *)arg)->timer);
}

static void await_remote_tier(struct read *read)
{
    if (!read->watch) {
        read->watch = kl_partition_watch_open(read->partition, KL_CHANGE_REMOTE_READ,
                                              on_partition_event, read);
    }
    kl_timer_start(&read->timer, REMOTE_RETRY_MS);
}

static void on_worker_done(struct kl_job *job)
{
    struct read *read = KL_CONTAINER_OF(job, struct read, job);
    if (read->awaits_remote_tier) {
        await_remote_tier(read);
    } else {
        finish_read(read);
    }
}

static void run_read(struct kl_timer *timer)
{
    struct read *read = KL_CONTAINER_OF(timer, struct read, timer);
    read->query.may_block = false;
    const bool is_done = try_read(read);
    if (read->awaits_remote_tier) {
        await_remote_tier(read);
        return;
    }
    if (read->watch) {
        kl_partition_watch_close(read->watch);
        read->watch = NULL;
        kl_timer_stop(timer);
    }
    if (is_done) {
        kl_loop_call(timer->loop, finish_read, read);
    } else {
        kl_executor_submit(kl_partition_executor(read->partition, KL_DISK_READS), &read->job,
                           timer->loop);
    }
}

void kl_partition_read(struct kl_partition *partition, int64_t offset, int64_t end_offset,
                       size_t max_bytes,
                       void (*on_read)(void *arg, const struct kl_partition_batches *result),
                       void *arg)
{
    struct read *read = kl_alloc(sizeof(*read));
    *read = (struct read){
        .partition = partition,
        .end_offset = end_offset,
        .query = { .offset = offset,
                   .max_bytes = max_bytes,
                   .bound = KL_READ_TO_END,
                   .at_least_one = true },
        .result = { .batches = KL_BYTES_EMPTY, .next_offset = offset },
        .job = { .work = read_on_worker, .done = on_worker_done },
        .on_read = on_read,
        .arg = arg,
    };
    kl_partition_retain(partition);
    kl_timer_init(&read->timer, kl_loop_current(), run_read);
    run_read(&read->timer);
}
