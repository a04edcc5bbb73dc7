/* Getting rid of a segment's files. */
#include "partition/internal.h"

static enum kl_status discard(struct kl_log *log, int64_t base_offset, enum kl_part part,
                              int64_t due_ms, struct kl_error *error)
{
    const struct kl_path from = kl_segment_path(log->identity.path, base_offset, part, "");
    const struct kl_path to = kl_segment_path(log->identity.path, base_offset, part, ".deleted");
    const enum kl_status status = kl_path_rename(from.text, to.text, error);
    if (status == KL_OK) {
        kl_log_dir_discard(log->dir, to.text, due_ms);
    } else if (status == KL_NO_SPACE) {
        return kl_path_remove(from.text, error);
    }
    return status == KL_NOT_FOUND ? KL_OK : status;
}

enum kl_status kl_log_discard_parts(struct kl_log *log, int64_t base_offset, unsigned parts,
                                    int64_t due_ms, struct kl_error *error)
{
    for (enum kl_part part = 0; part < KL_PART_COUNT; part++) {
        if (parts & 1U << part) {
            KL_TRY(discard(log, base_offset, part, due_ms, error));
        }
    }
    return KL_OK;
}
