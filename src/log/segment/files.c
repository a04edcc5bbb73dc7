/* Deletes a segment's files, or renames them to *.damaged. */
#include "segment/files.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(damaged_bytes, "klamm_log_damaged_bytes_total", KL_COUNTER,
          .help = "Bytes that recovery took out of a log and kept in *.damaged files.");

enum kl_status kl_segment_remove_files(const char *dir, int64_t base_offset, unsigned types,
                                       const char *stage, struct kl_error *error)
{
    for (enum kl_file_type type = 0; type < KL_FILE_TYPE_COUNT; type++) {
        if (types & 1U << type) {
            KL_TRY(kl_path_remove(kl_segment_path(dir, base_offset, type, stage).text, error));
        }
    }
    return KL_OK;
}

enum kl_status kl_segment_remove(const char *dir, int64_t base_offset, struct kl_error *error)
{
    KL_TRY(kl_segment_remove_files(dir, base_offset, KL_SEGMENT_LOG_MASK, "", error));
    KL_TRY(kl_dir_sync(dir, error));
    return kl_segment_remove_files(dir, base_offset, KL_INDEXES_MASK, "", error);
}

/* Kafka and Klamm both ignore files with such names. The time in the name avoids overwriting an
 * earlier file. */
struct kl_path kl_path_of_damaged(const char *log_path, int64_t position)
{
    return kl_path_of("%s.%" PRId64 "-%" PRId64 ".damaged", log_path, position, kl_wall_ms());
}

enum kl_status kl_path_rename_damaged(const char *path, const char *why, struct kl_error *error)
{
    const struct kl_path to = kl_path_of_damaged(path, 0);
    struct kl_path_info info;
    KL_TRY(kl_path_stat(path, &info, error));
    KL_TRY(kl_path_rename(path, to.text, error));
    KL_ERROR(STORAGE, "%s %s, and is kept in %s", path, why, to.text);
    kl_metric_add(&damaged_bytes, info.size);
    return KL_OK;
}

void kl_damaged_bytes_add(int64_t size)
{
    kl_metric_add(&damaged_bytes, size);
}
