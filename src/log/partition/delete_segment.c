/* Deletes a segment's files after a delay, by first renaming them to *.deleted. */
#include "partition/internal.h"

static enum kl_status delete_later(struct kl_log *log, int64_t base_offset, enum kl_file_type type,
                                   int64_t due_ms, struct kl_error *error)
{
    const struct kl_path from = kl_segment_path(log->identity.path, base_offset, type, "");
    const struct kl_path to = kl_segment_path(log->identity.path, base_offset, type, ".deleted");
    const enum kl_status status = kl_path_rename(from.text, to.text, error);
    if (status == KL_OK) {
        kl_log_dir_delete_later(log->dir, to.text, due_ms);
    } else if (status == KL_NO_SPACE) {
        return kl_path_remove(from.text, error);
    }
    return status == KL_NOT_FOUND ? KL_OK : status;
}

enum kl_status kl_log_delete_files_later(struct kl_log *log, int64_t base_offset, unsigned types,
                                         int64_t due_ms, struct kl_error *error)
{
    for (enum kl_file_type type = 0; type < KL_FILE_TYPE_COUNT; type++) {
        if (types & 1U << type) {
            KL_TRY(delete_later(log, base_offset, type, due_ms, error));
        }
    }
    return KL_OK;
}
