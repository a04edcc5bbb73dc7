/* Saves truncated records in *.truncated files, and deletes those files when they expire. */
#include "partition/keep_truncated.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"

#define COPY_CHUNK_BYTES KL_MIB
#define SUFFIX ".truncated"

/* How long to keep the files of a compact-only topic, to which retention.ms does not apply. */
#define COMPACTED_RETENTION_MS ((int64_t)7 * 24 * 60 * 60 * 1000)

KL_METRIC(kept_bytes, "klamm_log_truncated_kept_bytes_total", KL_COUNTER,
          .help = "Bytes that a follower truncated and kept in *.truncated files, because they may "
                  "have been committed.");

/* Kafka and Klamm both ignore files with such names. The time in the name avoids overwriting an
 * earlier file. */
static struct kl_path kept_path(const char *segment_path, int64_t position)
{
    return kl_path_of("%s.%" PRId64 "-%" PRId64 SUFFIX, segment_path, position, kl_wall_ms());
}

/* Whether the entry has a name that kept_path builds. If so, sets the time from that name. */
static bool parse_kept_name(const struct kl_dir_entry *entry, int64_t *kept_at_ms)
{
    struct kl_str rest = kl_str_from(entry->name);
    if (entry->is_directory || !kl_str_ends_with(rest, KL_STR(SUFFIX))) {
        return false;
    }
    rest.size -= strlen(SUFFIX);
    struct kl_str segment_and_position;
    return kl_str_split(&rest, '-', &segment_and_position) && kl_str_to_i64(rest, kept_at_ms) &&
           *kept_at_ms >= 0;
}

static enum kl_status copy_range(const struct kl_file *from, int64_t start, int64_t end,
                                 const struct kl_file *to, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    uint8_t *chunk = kl_alloc(COPY_CHUNK_BYTES);
    for (int64_t at = start; status == KL_OK && at < end; at += (int64_t)COPY_CHUNK_BYTES) {
        const size_t size = KL_MIN(COPY_CHUNK_BYTES, (size_t)(end - at));
        status = kl_file_read(from, at, chunk, size, error);
        if (status == KL_OK) {
            status = kl_file_write(to, at - start, chunk, size, error);
        }
    }
    free(chunk);
    return status == KL_OK ? kl_file_sync(to, error) : status;
}

static enum kl_status copy_tail(const char *segment_path, int64_t position, int64_t size,
                                struct kl_error *error)
{
    const struct kl_path path = kept_path(segment_path, position);
    struct kl_file segment;
    KL_TRY(kl_file_open(&segment, segment_path, KL_FILE_READ, error));
    struct kl_file copy;
    enum kl_status status = kl_file_open(&copy, path.text, KL_FILE_REPLACE, error);
    if (status == KL_OK) {
        status = copy_range(&segment, position, size, &copy, error);
        kl_file_close(&copy);
        if (status != KL_OK && kl_path_remove(path.text, NULL) != KL_OK) {
            KL_WARN(STORAGE, "%s is an incomplete copy, and may be removed", path.text);
        }
    }
    kl_file_close(&segment);
    return status;
}

enum kl_status kl_log_keep_truncated(struct kl_log *log, size_t index, int64_t position,
                                     struct kl_error *error)
{
    const char *dir = log->identity.path;
    int64_t total = 0;
    for (size_t i = index; i < log->segments.count; i++) {
        const struct kl_segment *segment = log->segments.items[i];
        const struct kl_path path = kl_segment_path(dir, segment->base_offset, KL_SEGMENT_LOG, "");
        /* A segment that will be shortened in place must be copied. A segment that will be deleted
         * only needs a hard link. */
        const bool is_shortened = i == index && position >= 0;
        const int64_t size = segment->size - (is_shortened ? position : 0);
        if (size > 0) {
            log->has_truncated_files = true;
            KL_TRY(is_shortened ? copy_tail(path.text, position, segment->size, error)
                                : kl_path_link(path.text, kept_path(path.text, 0).text, error));
        }
        total += size;
    }
    if (total == 0) {
        return KL_OK;
    }
    KL_TRY(kl_dir_sync(dir, error));
    KL_WARN(STORAGE, "the %" PRId64 " bytes that are truncated from %s are kept in %s/*.truncated",
            total, log->name.data, dir);
    kl_metric_add(&kept_bytes, total);
    return KL_OK;
}

void kl_log_find_truncated(struct kl_log *log, struct kl_dir_listing listing)
{
    int64_t kept_at_ms;
    KL_EACH(entry, listing) {
        log->has_truncated_files |= parse_kept_name(entry, &kept_at_ms);
    }
}

static enum kl_status remove_kept_before(struct kl_log *log, int64_t before_ms,
                                         struct kl_arena *arena, struct kl_error *error)
{
    const char *dir = log->identity.path;
    struct kl_dir_listing listing;
    KL_TRY(kl_dir_list(dir, arena, &listing, error));
    bool has_more = false;
    KL_EACH(entry, listing) {
        int64_t kept_at_ms;
        if (!parse_kept_name(entry, &kept_at_ms)) {
            continue;
        }
        if (kept_at_ms >= before_ms) {
            has_more = true;
            continue;
        }
        KL_TRY(kl_path_remove(kl_path_of("%s/%s", dir, entry->name).text, error));
        KL_INFO(STORAGE, "deleted %s/%s, whose retention has ended", dir, entry->name);
    }
    log->has_truncated_files = has_more;
    return KL_OK;
}

enum kl_status kl_log_expire_truncated(struct kl_log *log, int64_t now_ms, struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const int64_t retention_ms =
        log->config.cleanup_delete ? log->config.retention_ms : COMPACTED_RETENTION_MS;
    pthread_mutex_unlock(&log->mutex);
    if (!log->has_truncated_files || retention_ms < 0) {
        return KL_OK;
    }
    struct kl_arena arena = { 0 };
    const enum kl_status status = remove_kept_before(log, now_ms - retention_ms, &arena, error);
    kl_arena_fini(&arena);
    return status;
}
