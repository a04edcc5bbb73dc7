/* Runs lookups under a log's mutex, and loads the files and pages that they miss outside it. */
#include "partition/access.h"

#include "klamm/metrics/metrics.h"
#include "partition/index_repair.h"
#include "partition/txn_index.h"

/* After this many misses, a lookup evidently needs more than the page cache and its copies can
 * hold. It then does blocking reads under the mutex, which is the only way to finish. */
#define MAX_MISSES 64
#define MAX_COPIED_BYTES (32 * KL_MIB)

/* A lookup that may not block gives up after checking this many ranges. */
#define MAX_NONBLOCKING_CHECKS 8

/* A miss in a .log loads at least this much, because the lookup will read on from that position.
 * The amount doubles every few misses, for a segment that has few index entries. */
#define MIN_FETCH_BYTES (64 * KL_KIB)
#define MISSES_PER_DOUBLING 4

KL_METRIC(misses, "klamm_log_lookup_misses_total", KL_COUNTER,
          .help = "Times that a look-up had to wait for a file to be opened or read from disk.");

static enum kl_status miss(struct kl_log_access *access, enum kl_miss_reason reason,
                           const struct kl_segment *segment, enum kl_file_type type)
{
    access->miss.reason = reason;
    access->miss.base_offset = segment->base_offset;
    access->miss.type = type;
    access->miss.position = 0;
    access->miss.size = 0;
    access->miss.handle = segment->handles[type];
    access->miss.truncation_count = access->log->truncation_count;
    return KL_AGAIN;
}

enum kl_status kl_access_request_reindex(struct kl_log_access *access,
                                         const struct kl_segment *segment, enum kl_file_type type)
{
    if (access->is_direct || segment->has_failed_reindex || access->miss_count > MAX_MISSES) {
        const struct kl_path path =
            kl_segment_path(access->log->identity.path, segment->base_offset, type, "");
        return kl_fail(access->error, KL_CORRUPT, "%s does not match its segment", path.text);
    }
    return miss(access, KL_MISS_BAD_INDEX, segment, type);
}

enum kl_status kl_access_handle(struct kl_log_access *access, struct kl_segment *segment,
                                enum kl_file_type type, struct kl_cached_file **handle)
{
    *handle = segment->handles[type];
    if (!*handle) {
        return miss(access, KL_MISS_NOT_CACHED, segment, type);
    }
    (*handle)->was_used = true;
    return KL_OK;
}

static enum kl_status read_directly(struct kl_log_access *access, const struct kl_segment *segment,
                                    enum kl_file_type type, int64_t position, void *data,
                                    size_t size)
{
    struct kl_file *file = &access->direct_file;
    const struct kl_path path =
        kl_segment_path(access->log->identity.path, segment->base_offset, type, "");
    if (!file->path || strcmp(file->path, path.text) != 0) {
        kl_file_close(file);
        KL_TRY(kl_file_open(file, path.text, KL_FILE_READ, access->error));
    }
    return kl_file_read(file, position, data, size, access->error);
}

static bool can_rebuild(enum kl_file_type type)
{
    return type != KL_SEGMENT_LOG;
}

static const struct kl_access_range *find_range(const struct kl_log_access *access,
                                                const struct kl_cached_file *handle,
                                                int64_t position, size_t size)
{
    KL_EACH(range, access->ranges) {
        if (range->handle == handle && range->truncation_count == access->log->truncation_count &&
            position >= range->position &&
            (size_t)(position - range->position) + size <= range->size) {
            return range;
        }
    }
    return NULL;
}

static enum kl_status read_handle(const struct kl_log_access *access,
                                  const struct kl_cached_file *handle, int64_t position, void *data,
                                  size_t size)
{
    const struct kl_access_range *range = find_range(access, handle, position, size);
    if (range && range->copy) {
        memcpy(data, range->copy + (position - range->position), size);
        return KL_OK;
    }
    return range || access->miss_count >= MAX_MISSES
               ? kl_file_read(&handle->file, position, data, size, access->error)
               : kl_file_read_nowait(&handle->file, position, data, size, access->error);
}

enum kl_status kl_access_read(struct kl_log_access *access, struct kl_segment *segment,
                              enum kl_file_type type, int64_t position, void *data, size_t size)
{
    if (access->is_direct) {
        return read_directly(access, segment, type, position, data, size);
    }
    struct kl_cached_file *handle;
    enum kl_status status = kl_access_handle(access, segment, type, &handle);
    if (status == KL_OK) {
        status = read_handle(access, handle, position, data, size);
    }
    if (status == KL_CORRUPT && can_rebuild(type)) {
        return kl_access_request_reindex(access, segment, type);
    }
    if (status != KL_AGAIN && status != KL_UNSUPPORTED) {
        return status;
    }
    miss(access, status == KL_AGAIN ? KL_MISS_NOT_CACHED : KL_MISS_UNCHECKED, segment, type);
    if (status == KL_UNSUPPORTED) {
        KL_VEC_PUSH(&access->held, kl_cached_file_retain(handle));
    }
    if (type == KL_SEGMENT_LOG) {
        const size_t wanted = MIN_FETCH_BYTES
                              << (KL_MIN(access->miss_count, MAX_MISSES) / MISSES_PER_DOUBLING);
        access->miss.position = position;
        access->miss.size = KL_MIN(KL_MAX(size, wanted), (size_t)(segment->size - position));
    } else {
        /* Load the whole index, or a binary search would miss once for each probe. */
        access->miss.size =
            (size_t)segment->indexes[type].stored * kl_file_formats[type].entry_bytes;
    }
    return KL_AGAIN;
}

enum kl_status kl_log_open_file(struct kl_log *log, int64_t base_offset, enum kl_file_type type,
                                bool may_overflow, struct kl_cached_file **handle,
                                struct kl_error *error)
{
    *handle = NULL;
    KL_TRY(kl_log_check_usable(log, error));
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *segment = kl_log_find_segment(log, base_offset);
    if (segment && segment->handles[type]) {
        *handle = kl_cached_file_retain(segment->handles[type]);
    }
    pthread_mutex_unlock(&log->mutex);
    if (!segment || *handle) {
        return KL_OK;
    }

    const struct kl_path path = kl_segment_path(log->identity.path, base_offset, type, "");
    if (!kl_file_cache_make_room(kl_log_manager_file_cache(log->manager)) && !may_overflow) {
        return kl_fail(error, KL_LIMIT,
                       "cannot open %s yet: replies are using all of klamm.log.max.open.files",
                       path.text);
    }
    struct kl_file file;
    KL_TRY(kl_file_open(&file, path.text, KL_FILE_WRITE, error));
    pthread_mutex_lock(&log->mutex);
    kl_file_cache_fill(kl_log_manager_file_cache(log->manager), &segment->handles[type],
                       &log->mutex, file, kl_log_executor(log, KL_DISK_SENDS));
    *handle = kl_cached_file_retain(segment->handles[type]);
    pthread_mutex_unlock(&log->mutex);
    return KL_OK;
}

static enum kl_status reindex(struct kl_log_access *access)
{
    struct kl_log *log = access->log;
    if (access->miss.type == KL_TXN_INDEX) {
        return kl_log_rebuild_txn_index(log, access->miss.base_offset, true, access->error);
    }
    pthread_mutex_lock(&log->sync_mutex);
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *segment = kl_log_find_segment(log, access->miss.base_offset);
    pthread_mutex_unlock(&log->mutex);
    enum kl_status status = kl_log_check_usable(log, access->error);
    if (status == KL_OK && segment && !segment->has_failed_reindex) {
        status = kl_log_reindex(log, segment, access->error);
    }
    pthread_mutex_unlock(&log->sync_mutex);
    /* If the disk has no room for the rebuilt index, it is used from memory. */
    return status == KL_NO_SPACE ? KL_OK : status;
}

/* Consumes copy, which is NULL if the missed range is in the page cache. */
static void add_missed_range(struct kl_log_access *access, uint8_t *copy)
{
    struct kl_access_range range = {
        .handle = access->miss.handle,
        .truncation_count = access->miss.truncation_count,
        .position = access->miss.position,
        .size = access->miss.size,
    };
    range.copy = copy;
    KL_VEC_PUSH(&access->ranges, range);
}

/* Returns true if the miss was only for lack of RWF_NOWAIT, so that the step can run again. */
static bool check_range(struct kl_log_access *access)
{
    if (access->miss.reason != KL_MISS_UNCHECKED) {
        return false;
    }
    if (!kl_file_is_cached(&access->miss.handle->file, access->miss.position, access->miss.size)) {
        access->miss.reason = KL_MISS_NOT_CACHED;
        return false;
    }
    add_missed_range(access, NULL);
    return true;
}

/* Brings the missed range into the page cache. If it does not stay there, as on ZFS or when memory
 * is very short, keeps a copy. */
static enum kl_status load_range(struct kl_log_access *access, const struct kl_cached_file *handle)
{
    const int64_t position = access->miss.position;
    const size_t size = access->miss.size;
    KL_TRY(kl_file_prefetch(&handle->file, position, size, access->error));
    if (kl_file_is_cached(&handle->file, position, size) || handle != access->miss.handle ||
        access->copied_bytes + size > MAX_COPIED_BYTES) {
        return KL_OK;
    }
    uint8_t *data = kl_alloc(size);
    const enum kl_status status = kl_file_read(&handle->file, position, data, size, access->error);
    if (status != KL_OK) {
        free(data);
        return status;
    }
    add_missed_range(access, data);
    access->copied_bytes += size;
    return KL_OK;
}

static enum kl_status fetch(struct kl_log_access *access)
{
    struct kl_log *log = access->log;
    if (access->miss.reason == KL_MISS_BAD_INDEX) {
        return reindex(access);
    }
    enum kl_status status = KL_OK;
    struct kl_cached_file *handle = NULL;
    const enum kl_file_type type = access->miss.type;
    pthread_mutex_lock(&log->layout_mutex);
    if (access->miss.reason == KL_MISS_NOT_CACHED) {
        /* Responses pin only .log files, so only opening a .log has to fail to keep within the
         * limit. */
        status = kl_log_open_file(log, access->miss.base_offset, type, type != KL_SEGMENT_LOG,
                                  &handle, access->error);
    }
    pthread_mutex_unlock(&log->layout_mutex);
    if (status == KL_NOT_FOUND && can_rebuild(type)) {
        return reindex(access);
    }
    if (!handle) {
        return status;
    }
    KL_VEC_PUSH(&access->held, handle);
    if (access->miss.size > 0) {
        status = load_range(access, handle);
    }
    /* A short read can mean that the file was truncated meanwhile. The next attempt finds out. */
    return status == KL_CORRUPT ? KL_OK : status;
}

void kl_access_fini(struct kl_log_access *access)
{
    KL_EACH(handle, access->held) {
        kl_cached_file_release(*handle);
    }
    KL_VEC_FINI(&access->held);
    KL_EACH(range, access->ranges) {
        free(range->copy);
    }
    KL_VEC_FINI(&access->ranges);
    kl_file_close(&access->direct_file);
}

enum kl_status kl_access_run(struct kl_log *log, bool may_block,
                             enum kl_status (*step)(struct kl_log_access *, void *), void *arg,
                             struct kl_error *error)
{
    struct kl_error own_error;
    struct kl_log_access access = { .log = log, .error = error ? error : &own_error };
    enum kl_status status;
    for (;;) {
        pthread_mutex_lock(&log->mutex);
        status = kl_log_check_usable(log, access.error);
        if (status == KL_OK) {
            access.miss.reason = KL_MISS_FROZEN;
            status = log->state == KL_LOG_FROZEN ? KL_AGAIN : step(&access, arg);
        }
        pthread_mutex_unlock(&log->mutex);
        if (status == KL_AGAIN && (may_block || access.miss_count < MAX_NONBLOCKING_CHECKS) &&
            check_range(&access)) {
            access.miss_count++;
            continue;
        }
        if (status != KL_AGAIN || !may_block) {
            status =
                status == KL_NOT_FOUND ? status : kl_log_dir_report(log->dir, status, access.error);
            break;
        }
        kl_metric_add(&misses, 1);
        access.miss_count++;
        status = kl_log_dir_report(log->dir, fetch(&access), access.error);
        if (status != KL_OK) {
            break;
        }
    }
    kl_access_fini(&access);
    return status;
}
