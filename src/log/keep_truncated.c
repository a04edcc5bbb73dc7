#include "keep_truncated.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"

#define COPY_CHUNK_BYTES KL_MIB

KL_METRIC(kept_bytes, "klamm_log_truncated_kept_bytes_total", KL_COUNTER,
          .help = "Bytes that a follower truncated and kept in *.truncated files, because they may "
                  "have been committed.");

/* Kafka ignores a file with this name, as we do. The time keeps an earlier one safe. */
static struct kl_path kept_path(const char *segment_path, int64_t position)
{
    return kl_path_of("%s.%" PRId64 "-%" PRId64 ".truncated", segment_path, position, kl_wall_ms());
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
        const struct kl_path path = kl_segment_path(dir, segment->base_offset, KL_PART_LOG, "");
        /* A file that is shortened in place needs a copy. One that is removed needs only a link. */
        const bool is_shortened = i == index && position >= 0;
        const int64_t size = segment->size - (is_shortened ? position : 0);
        if (size > 0) {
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
