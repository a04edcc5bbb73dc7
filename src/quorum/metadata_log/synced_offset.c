#include "metadata_log/synced_offset.h"

#include <inttypes.h>
#include <stdio.h>

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"

#define FILE_NAME "synced-offset"

/* Of one size and within one sector, so that it is overwritten whole or not at all. */
struct note {
    char text[sizeof("00000000000000000000\n")];
};

static struct kl_bytes format(struct note *note, int64_t offset)
{
    (void)snprintf(note->text, sizeof(note->text), "%020" PRId64 "\n", offset);
    return kl_str_bytes(kl_str_from(note->text));
}

int64_t kl_sync_mark_read(const char *dir)
{
    char *path = kl_format("%s/" FILE_NAME, dir);
    struct kl_buf text = { 0 };
    int64_t offset;
    const bool is_sound = kl_path_read(path, sizeof(struct note), &text, NULL) == KL_OK &&
                          kl_str_to_i64(kl_str_trim(kl_buf_str(&text)), &offset);
    kl_buf_fini(&text);
    free(path);
    return is_sound ? offset : INT64_MAX;
}

enum kl_status kl_sync_mark_open(struct kl_file *mark, const char *dir, int64_t offset,
                                 struct kl_error *error)
{
    char *path = kl_format("%s/" FILE_NAME, dir);
    struct note note;
    enum kl_status status = kl_path_replace(path, format(&note, offset), error);
    if (status == KL_OK) {
        status = kl_file_open(mark, path, KL_FILE_WRITE, error);
    }
    free(path);
    /* A full disk must not keep a node from starting. */
    return status == KL_NO_SPACE ? KL_OK : status;
}

enum kl_status kl_sync_mark_write(const struct kl_file *mark, int64_t offset,
                                  struct kl_error *error)
{
    struct note note;
    const struct kl_bytes text = format(&note, offset);
    return mark->path ? kl_file_write(mark, 0, text.data, text.size, error) : KL_OK;
}

void kl_sync_mark_close(struct kl_file *mark, bool is_all_synced)
{
    struct kl_error error;
    if (mark->path && is_all_synced && kl_path_remove(mark->path, &error) != KL_OK) {
        KL_WARN(QUORUM, "%s", error.message);
    }
    kl_file_close(mark);
}
