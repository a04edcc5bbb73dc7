/* Decides how far to read ahead of a fetch, and does it on the log directory's executor. */
#include "partition/read_ahead.h"

#include "klamm/metrics/metrics.h"

/* The distance is counted in fetches of the partition, so that a consumer of very many partitions
 * takes little more of the page cache than it is about to read. The longer distance needs fewer
 * hand-offs. It is for a response's first partition, once that is served from the page cache. */
#define FEW_FETCHES 2
#define MANY_FETCHES 8
#define MIN_DISTANCE_BYTES (512 * KL_KIB)
#define MAX_DISTANCE_BYTES (8 * KL_MIB)

/* A reader with small fetches looks at the page cache only once in this many bytes. */
#define CHECK_INTERVAL_BYTES (128 * KL_KIB)

KL_METRIC(
    loads, "klamm_log_read_aheads_total", KL_COUNTER,
    .help = "Times that the records after a fetch were loaded from disk ahead of the next one.");

/* While it is queued, it keeps no file open. */
struct read_ahead {
    struct kl_job job;
    struct kl_log *log; /* Retained. */
    struct kl_segment_range range;
};

/* Returns a reference to the segment's .log, or NULL if the segment is gone or the file closed. */
static struct kl_cached_file *find_file(struct kl_log *log, int64_t base_offset)
{
    struct kl_cached_file *handle = NULL;
    pthread_mutex_lock(&log->mutex);
    const bool is_readable = kl_log_check_usable(log, NULL) == KL_OK && log->state != KL_LOG_FROZEN;
    const struct kl_segment *segment = is_readable ? kl_log_find_segment(log, base_offset) : NULL;
    if (segment && segment->handles[KL_SEGMENT_LOG]) {
        handle = kl_cached_file_retain(segment->handles[KL_SEGMENT_LOG]);
    }
    pthread_mutex_unlock(&log->mutex);
    return handle;
}

static void load(struct kl_job *job)
{
    struct read_ahead *ahead = KL_CONTAINER_OF(job, struct read_ahead, job);
    const struct kl_segment_range range = ahead->range;
    struct kl_cached_file *handle = find_file(ahead->log, range.base_offset);
    /* A failure is left for the read that needs these bytes to find and report. */
    if (handle && kl_file_prefetch(&handle->file, range.start, (size_t)(range.end - range.start),
                                   NULL) == KL_OK) {
        kl_metric_add(&loads, 1);
    }
    if (handle) {
        kl_cached_file_release(handle);
    }
    atomic_store(&ahead->log->is_reading_ahead, false);
    kl_log_release(ahead->log);
    free(ahead);
}

void kl_log_read_ahead(struct kl_log *log, const struct kl_read_request *read,
                       const struct kl_file *file, struct kl_segment_range rest, size_t read_bytes)
{
    if (rest.start == rest.end || (size_t)rest.start % CHECK_INTERVAL_BYTES > read_bytes ||
        atomic_load(&log->is_reading_ahead)) {
        return;
    }
    const size_t fetches = read->at_least_one && !read->may_block ? MANY_FETCHES : FEW_FETCHES;
    const int64_t distance =
        (int64_t)KL_MIN(KL_MAX(fetches * read_bytes, MIN_DISTANCE_BYTES), MAX_DISTANCE_BYTES);
    rest.end = KL_MIN(rest.end, rest.start + distance);
    /* Wait until a good part of the distance is missing, so that one load serves several fetches.
     */
    const int64_t needed = KL_MIN(rest.end - 1, rest.start + (distance * 5 / 8));
    if (kl_file_is_cached(file, needed, 1) || atomic_exchange(&log->is_reading_ahead, true)) {
        return;
    }
    struct read_ahead *ahead = kl_alloc(sizeof(*ahead));
    *ahead = (struct read_ahead){ .job.work = load, .log = log, .range = rest };
    kl_log_retain(log);
    if (!kl_executor_try_submit(kl_log_executor(log, KL_DISK_READ_AHEAD), &ahead->job, NULL)) {
        atomic_store(&log->is_reading_ahead, false);
        kl_log_release(log);
        free(ahead);
    }
}
