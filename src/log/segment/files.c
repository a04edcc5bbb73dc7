#include "segment/files.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(aside_bytes, "klamm_log_damaged_bytes_total", KL_COUNTER,
          .help = "Bytes that recovery took out of a log and kept in *.damaged files.");

enum kl_status kl_log_remove_parts(const char *dir, int64_t base_offset, unsigned parts,
                                   const char *stage, struct kl_error *error)
{
    for (enum kl_part part = 0; part < KL_PART_COUNT; part++) {
        if (parts & 1U << part) {
            KL_TRY(kl_path_remove(kl_segment_path(dir, base_offset, part, stage).text, error));
        }
    }
    return KL_OK;
}

enum kl_status kl_log_remove_segment(const char *dir, int64_t base_offset, struct kl_error *error)
{
    KL_TRY(kl_log_remove_parts(dir, base_offset, KL_LOG_PART, "", error));
    KL_TRY(kl_dir_sync(dir, error));
    return kl_log_remove_parts(dir, base_offset, KL_INDEX_PARTS, "", error);
}

/* Kafka ignores a file with this name, as we do. The time keeps an earlier one safe. */
struct kl_path aside_path(const char *log_path, int64_t position)
{
    return kl_path_of("%s.%" PRId64 "-%" PRId64 ".damaged", log_path, position, kl_wall_ms());
}

enum kl_status kl_log_set_file_aside(const char *path, const char *why, struct kl_error *error)
{
    const struct kl_path to = aside_path(path, 0);
    struct kl_path_info info;
    KL_TRY(kl_path_stat(path, &info, error));
    KL_TRY(kl_path_rename(path, to.text, error));
    KL_ERROR(STORAGE, "%s %s, and is kept in %s", path, why, to.text);
    kl_metric_add(&aside_bytes, info.size);
    return KL_OK;
}

void kl_damaged_bytes_add(int64_t size)
{
    kl_metric_add(&aside_bytes, size);
}
