/* Removes damaged records from a log, and keeps them in *.damaged files. */
#include <inttypes.h>

#include "klamm/base/logging.h"
#include "partition/recovery.h"

#define COPY_CHUNK_BYTES KL_MIB

static enum kl_status copy_rest(const struct kl_scanner *scanner, const char *path,
                                struct kl_error *error)
{
    struct kl_file copy;
    enum kl_status status = kl_file_open(&copy, path, KL_FILE_REPLACE, error);
    uint8_t *chunk = kl_alloc(COPY_CHUNK_BYTES);
    for (int64_t at = scanner->position; status == KL_OK && at < scanner->size;
         at += (int64_t)COPY_CHUNK_BYTES) {
        const size_t size = KL_MIN(COPY_CHUNK_BYTES, (size_t)(scanner->size - at));
        status = kl_file_read(&scanner->file, at, chunk, size, error);
        if (status == KL_OK) {
            status = kl_file_write(&copy, at - scanner->position, chunk, size, error);
        }
    }
    free(chunk);
    if (status == KL_OK) {
        status = kl_file_sync(&copy, error);
    }
    kl_file_close(&copy);
    if (status != KL_OK && kl_path_remove(path, NULL) != KL_OK) {
        KL_WARN(STORAGE, "%s is an incomplete copy, and may be removed", path);
    }
    return status;
}

static enum kl_status keep_rest(struct kl_log *log, const struct kl_scanner *scanner,
                                const char *cause, struct kl_error *error)
{
    const struct kl_path path = kl_path_of_damaged(scanner->file.path, scanner->position);
    enum kl_status status = copy_rest(scanner, path.text, error);
    if (status == KL_OK) {
        status = kl_dir_sync(log->identity.path, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "%s; cannot keep what follows", cause);
        return status;
    }
    const int64_t size = scanner->size - scanner->position;
    KL_ERROR(STORAGE, "%s; the %" PRId64 " bytes from there on are kept in %s", cause, size,
             path.text);
    kl_damaged_bytes_add(size);
    log->identity.was_damaged = true;
    return KL_OK;
}

enum kl_status kl_log_truncate_damage(struct kl_log *log, size_t index, struct kl_scanner *scanner,
                                      bool was_synced, struct kl_error *error)
{
    const struct kl_error cause = *error;
    enum kl_remainder remainder;
    KL_TRY(kl_scanner_classify_remainder(scanner, &remainder, error));
    if (remainder != KL_REMAINDER_TORN || was_synced) {
        KL_TRY(keep_rest(log, scanner, cause.message, error));
    } else {
        KL_WARN(STORAGE,
                "cutting %" PRId64 " bytes of an unfinished write off %s at position %" PRId64,
                scanner->size - scanner->position, scanner->file.path, scanner->position);
    }
    /* Remove the later segments before truncating this one. In the other order, a crash in between
     * would leave an offset gap that looks like the result of compaction. */
    if (index + 1 < log->segments.count &&
        scanner->next_offset < log->segments.items[index + 1]->base_offset) {
        KL_TRY(kl_log_remove_later_segments(log, index, error));
    }
    return kl_path_truncate(scanner->file.path, scanner->position, true, error);
}

enum kl_status kl_log_remove_later_segments(struct kl_log *log, size_t index,
                                            struct kl_error *error)
{
    const char *dir = log->identity.path;
    while (log->segments.count > index + 1) {
        const struct kl_segment *segment = kl_log_active_segment(log);
        if (segment->size > 0) {
            const struct kl_path path =
                kl_segment_path(dir, segment->base_offset, KL_SEGMENT_LOG, "");
            KL_TRY(kl_path_rename_damaged(path.text, "follows records that are damaged or lost",
                                          error));
            log->identity.was_damaged = true;
        }
        KL_TRY(kl_segment_remove(dir, segment->base_offset, error));
        kl_log_replace_segments(log, log->segments.count - 1, 1, NULL);
    }
    return KL_OK;
}

enum kl_status kl_log_link_damaged_segments(struct kl_log *log, size_t index,
                                            struct kl_error *error)
{
    const char *dir = log->identity.path;
    int64_t size = 0;
    for (size_t i = index; i < log->segments.count; i++) {
        const struct kl_segment *segment = log->segments.items[i];
        const struct kl_path path = kl_segment_path(dir, segment->base_offset, KL_SEGMENT_LOG, "");
        if (segment->size > 0) {
            KL_TRY(kl_path_link(path.text, kl_path_of_damaged(path.text, 0).text, error));
        }
        size += segment->size;
    }
    KL_ERROR(STORAGE,
             "the %" PRId64 " bytes of %s from offset %" PRId64 " on are kept in *.damaged", size,
             dir, log->segments.items[index]->base_offset);
    kl_damaged_bytes_add(size);
    return kl_dir_sync(dir, error);
}
