/* Runs a fetch's read of one partition on an executor, and keeps the result for the fetch. */
#include "partition/cold_read.h"

#include "klamm/base/alloc.h"
#include "partition/internal.h"

struct kl_cold_read {
    struct kl_ref ref;              /* One for the job, and one for the fetch. */
    struct kl_partition *partition; /* Retained. */
    struct kl_read_request query;
    /* The log may have been truncated if either of these has changed. */
    enum kl_partition_role role;
    int32_t role_epoch;
    int64_t started_ms;
    struct kl_job job;

    /* The partition's mutex guards these two. */
    struct kl_partition_listener *listener; /* NULL once the fetch has dropped the read. */
    enum kl_status status;

    /* The job's, until it sets status. */
    struct kl_read_result result;
    struct kl_error error;
};

static void release(struct kl_cold_read *read)
{
    if (kl_ref_release(&read->ref)) {
        kl_read_result_fini(&read->result);
        kl_partition_release(read->partition);
        free(read);
    }
}

static void read_log(struct kl_job *job)
{
    struct kl_cold_read *read = KL_CONTAINER_OF(job, struct kl_cold_read, job);
    const enum kl_status status =
        kl_log_read(read->partition->log, &read->query, &read->result, &read->error);
    kl_partition_lock(read->partition);
    read->status = status;
    if (read->listener) {
        read->listener->on_change(read->listener, KL_CHANGE_LOG_END, INT64_MAX);
    }
    kl_partition_unlock(read->partition);
    release(read);
}

struct kl_cold_read *kl_cold_read_start(struct kl_partition *partition,
                                        const struct kl_read_request *query,
                                        struct kl_partition_listener *listener, int64_t now_ms)
{
    struct kl_cold_read *read = kl_alloc(sizeof(*read));
    *read = (struct kl_cold_read){
        .partition = partition,
        .query = *query,
        .role = partition->guarded->role,
        .role_epoch = partition->guarded->role_epoch,
        .started_ms = now_ms,
        .job.work = read_log,
        .listener = listener,
        .status = KL_AGAIN,
    };
    read->query.may_block = true;
    kl_ref_init(&read->ref);
    kl_ref_acquire(&read->ref);
    /* The job cannot end before the caller releases the mutex. */
    if (!kl_executor_try_submit(kl_partition_executor(partition, KL_DISK_READS), &read->job,
                                NULL)) {
        free(read);
        return NULL;
    }
    kl_partition_retain(partition);
    return read;
}

bool kl_cold_read_matches(const struct kl_cold_read *read, const struct kl_read_request *query)
{
    const struct kl_partition_guarded *guarded = read->partition->guarded;
    if (read->role != guarded->role || read->role_epoch != guarded->role_epoch ||
        read->query.offset != query->offset || read->query.bound != query->bound) {
        return false;
    }
    if (read->status != KL_OK) {
        return true;
    }
    const struct kl_extent extent = read->result.extent;
    return extent.pin ? kl_extent_is_intact(extent)
                      : read->query.at_least_one || !query->at_least_one;
}

int64_t kl_cold_read_started_ms(const struct kl_cold_read *read)
{
    return read->started_ms;
}

enum kl_status kl_cold_read_result(const struct kl_cold_read *read,
                                   const struct kl_read_request *query,
                                   struct kl_read_result *result, struct kl_error *error)
{
    if (read->status == KL_AGAIN) {
        return KL_AGAIN;
    }
    if (read->status != KL_OK) {
        return kl_fail(error, read->status, "%s", read->error.message);
    }
    if (!query->at_least_one && (read->result.extent.size > query->max_bytes ||
                                 read->result.copy.size > query->max_copy_bytes)) {
        result->has_more = true;
        return KL_OK;
    }
    result->extent = read->result.extent;
    result->next_offset = read->result.next_offset;
    result->has_more = read->result.has_more;
    if (result->extent.pin) {
        kl_ref_acquire(&result->extent.pin->ref);
    } else if (read->result.copy.size > 0) {
        kl_buf_append(&result->copy, read->result.copy.data, read->result.copy.size);
    }
    KL_EACH(txn, read->result.aborted) {
        KL_VEC_PUSH(&result->aborted, *txn);
    }
    return KL_OK;
}

void kl_cold_read_drop_locked(struct kl_cold_read **read)
{
    if (*read) {
        (*read)->listener = NULL;
        release(*read);
        *read = NULL;
    }
}

void kl_cold_read_drop(struct kl_cold_read **read)
{
    if (*read) {
        struct kl_partition *partition = (*read)->partition;
        kl_partition_lock(partition);
        kl_cold_read_drop_locked(read);
        kl_partition_unlock(partition);
    }
}
