/* Reads and writes a sole voter's synced-offset file. */
#include "metadata_log/synced_offset.h"

#include <inttypes.h>
#include <stdio.h>

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"

#define FILE_NAME "synced-offset"

/* The text has a fixed size and fits in one sector, so that it is overwritten atomically. */
struct offset_text {
    char text[sizeof("00000000000000000000\n")];
};

static struct kl_bytes format(struct offset_text *offset_text, int64_t offset)
{
    (void)snprintf(offset_text->text, sizeof(offset_text->text), "%020" PRId64 "\n", offset);
    return kl_str_bytes(kl_str_from(offset_text->text));
}

int64_t kl_synced_offset_read(const char *dir)
{
    char *path = kl_format("%s/" FILE_NAME, dir);
    struct kl_buf text = { 0 };
    int64_t offset;
    const bool is_valid = kl_path_read(path, sizeof(struct offset_text), &text, NULL) == KL_OK &&
                          kl_str_to_i64(kl_str_trim(kl_buf_str(&text)), &offset);
    kl_buf_fini(&text);
    free(path);
    return is_valid ? offset : INT64_MAX;
}

enum kl_status kl_synced_offset_open(struct kl_file *file, const char *dir, int64_t offset,
                                     struct kl_error *error)
{
    char *path = kl_format("%s/" FILE_NAME, dir);
    struct offset_text offset_text;
    enum kl_status status = kl_path_replace(path, format(&offset_text, offset), error);
    if (status == KL_OK) {
        status = kl_file_open(file, path, KL_FILE_WRITE, error);
    }
    free(path);
    /* Continue without the file if the disk is full, so that the node can still start. */
    return status == KL_NO_SPACE ? KL_OK : status;
}

enum kl_status kl_synced_offset_write(const struct kl_file *file, int64_t offset,
                                      struct kl_error *error)
{
    struct offset_text offset_text;
    const struct kl_bytes text = format(&offset_text, offset);
    return file->path ? kl_file_write(file, 0, text.data, text.size, error) : KL_OK;
}

void kl_synced_offset_close(struct kl_file *file, bool is_all_synced)
{
    struct kl_error error;
    if (file->path && is_all_synced && kl_path_remove(file->path, &error) != KL_OK) {
        KL_WARN(QUORUM, "%s", error.message);
    }
    kl_file_close(file);
}
