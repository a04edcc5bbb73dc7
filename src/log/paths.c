/* Builds the paths of log files, and writes, syncs or truncates a file by its path. */
#include "paths.h"

#include <inttypes.h>
#include <stdio.h>

#define OFFSET_DIGITS 20

struct kl_path kl_path_of(const char *format, ...)
{
    struct kl_path path;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(path.text, sizeof(path.text), format, args);
    va_end(args);
    return path;
}

struct kl_path kl_path_at_offset(const char *dir, int64_t offset, const char *suffix)
{
    return kl_path_of("%s/%0*" PRId64 "%s", dir, OFFSET_DIGITS, offset, suffix);
}

bool kl_name_parse_offset(struct kl_str name, int64_t *offset, struct kl_str *suffix)
{
    if (name.size <= OFFSET_DIGITS || name.data[0] != '0') {
        return false;
    }
    *suffix = (struct kl_str){ name.data + OFFSET_DIGITS, name.size - OFFSET_DIGITS };
    return kl_str_to_i64((struct kl_str){ name.data, OFFSET_DIGITS }, offset);
}

enum kl_status kl_path_write(const char *path, enum kl_file_mode mode, int64_t position,
                             struct kl_bytes contents, bool sync, struct kl_error *error)
{
    struct kl_file file;
    enum kl_status status = kl_file_open(&file, path, mode, error);
    if (status == KL_OK && contents.size > 0) {
        status = kl_file_write(&file, position, contents.data, contents.size, error);
    }
    if (status == KL_OK && sync) {
        status = kl_file_sync(&file, error);
        /* After a failed fsync the kernel may drop the dirty pages, and a retry would falsely
         * succeed. So treat every such failure as an I/O error. */
        status = status == KL_OK ? KL_OK : KL_IO;
    }
    kl_file_close(&file);
    return status;
}

enum kl_status kl_path_replace_unsynced(const char *path, struct kl_bytes contents,
                                        struct kl_error *error)
{
    const struct kl_path temporary = kl_path_of("%s.tmp", path);
    KL_TRY(kl_path_write(temporary.text, KL_FILE_REPLACE, 0, contents, false, error));
    return kl_path_rename(temporary.text, path, error);
}

enum kl_status kl_path_sync(const char *path, struct kl_error *error)
{
    return kl_path_write(path, KL_FILE_WRITE, 0, KL_BYTES_EMPTY, true, error);
}

enum kl_status kl_path_truncate(const char *path, int64_t size, bool sync, struct kl_error *error)
{
    struct kl_file file;
    enum kl_status status = kl_file_open(&file, path, KL_FILE_CREATE, error);
    if (status == KL_OK) {
        status = kl_file_truncate(&file, size, error);
    }
    if (status == KL_OK && sync && kl_file_sync(&file, error) != KL_OK) {
        status = KL_IO;
    }
    kl_file_close(&file);
    return status;
}
