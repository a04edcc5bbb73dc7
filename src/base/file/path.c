/* Operations on paths: reading and replacing whole files, and managing directories. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "file/internal.h"
#include "klamm/base/file.h"
#include "klamm/base/vec.h"

#define READ_CHUNK_BYTES (4 * KL_KIB)

enum kl_status kl_path_stat(const char *path, struct kl_path_info *info, struct kl_error *error)
{
    struct stat raw;
    if (stat(path, &raw) != 0) {
        return kl_fail_errno(error, errno, "cannot examine %s", path);
    }
    *info = (struct kl_path_info){
        .is_directory = S_ISDIR(raw.st_mode),
        .size = raw.st_size,
        .modified_ms = (int64_t)raw.st_mtim.tv_sec * 1000 + raw.st_mtim.tv_nsec / 1000000,
    };
    return KL_OK;
}

enum kl_status kl_path_set_modified(const char *path, int64_t modified_ms, struct kl_error *error)
{
    modified_ms = KL_MAX(modified_ms, 0);
    const struct timespec times[2] = {
        { .tv_nsec = UTIME_OMIT },
        { .tv_sec = modified_ms / 1000, .tv_nsec = modified_ms % 1000 * 1000000 },
    };
    if (utimensat(AT_FDCWD, path, times, 0) != 0) {
        return kl_fail_errno(error, errno, "cannot set the time of %s", path);
    }
    return KL_OK;
}

/* Reads until end of file without relying on the file's size, so that pipes and /proc files work
 * too. */
static enum kl_status read_to_end(const struct kl_file *file, size_t max_bytes, struct kl_buf *out,
                                  struct kl_error *error)
{
    const size_t start = out->size;
    while (!kl_file_step_fails(KL_STEP_READ, file->path)) {
        uint8_t *end = kl_buf_reserve(out, READ_CHUNK_BYTES);
        const ssize_t count = read(file->fd, end, out->capacity - out->size);
        if (count == 0) {
            return KL_OK;
        }
        if (count < 0 && errno != EINTR) {
            break;
        }
        out->size += (size_t)KL_MAX(count, 0);
        if (out->size - start > max_bytes) {
            return kl_fail(error, KL_LIMIT, "%s is larger than %zu bytes", file->path, max_bytes);
        }
    }
    return kl_fail_errno(error, errno, "cannot read %s", file->path);
}

enum kl_status kl_path_read(const char *path, size_t max_bytes, struct kl_buf *out,
                            struct kl_error *error)
{
    struct kl_file file;
    enum kl_status status = kl_file_open(&file, path, KL_FILE_READ, error);
    if (status == KL_OK) {
        status = read_to_end(&file, max_bytes, out, error);
    }
    kl_file_close(&file);
    return status;
}

static char *parent_of(const char *path)
{
    size_t size = strlen(path);
    while (size > 1 && path[size - 1] == '/') {
        size--;
    }
    const char *slash = memrchr(path, '/', size);
    if (!slash) {
        return kl_strdup(".");
    }
    return kl_format("%.*s", (int)KL_MAX(slash - path, 1), path);
}

enum kl_status kl_path_replace(const char *path, struct kl_bytes contents, struct kl_error *error)
{
    char *temporary = kl_format("%s.tmp", path);
    char *parent = parent_of(path);
    struct kl_file file;
    enum kl_status status = kl_file_open(&file, temporary, KL_FILE_REPLACE, error);
    if (status == KL_OK) {
        status = kl_file_write(&file, 0, contents.data, contents.size, error);
    }
    if (status == KL_OK) {
        status = kl_file_sync(&file, error);
    }
    kl_file_close(&file);
    if (status == KL_OK) {
        status = kl_path_rename(temporary, path, error);
    }
    if (status == KL_OK) {
        status = kl_dir_sync(parent, error);
    }
    free(parent);
    free(temporary);
    return status;
}

enum kl_status kl_path_link(const char *from, const char *to, struct kl_error *error)
{
    if (kl_file_step_fails(KL_STEP_RENAME, from) || linkat(AT_FDCWD, from, AT_FDCWD, to, 0) != 0) {
        return kl_fail_errno(error, errno, "cannot link %s to %s", from, to);
    }
    return KL_OK;
}

enum kl_status kl_path_rename(const char *from, const char *to, struct kl_error *error)
{
    if (kl_file_step_fails(KL_STEP_RENAME, from) || rename(from, to) != 0) {
        return kl_fail_errno(error, errno, "cannot rename %s to %s", from, to);
    }
    return KL_OK;
}

enum kl_status kl_path_exchange(const char *a, const char *b, struct kl_error *error)
{
    if (kl_file_step_fails(KL_STEP_RENAME, a) ||
        renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) != 0) {
        return kl_fail_errno(error, errno, "cannot exchange %s and %s (RENAME_EXCHANGE)", a, b);
    }
    return KL_OK;
}

enum kl_status kl_path_remove(const char *path, struct kl_error *error)
{
    if (kl_file_step_fails(KL_STEP_REMOVE, path)) {
        return kl_fail_errno(error, errno, "cannot remove %s", path);
    }
    /* Try unlink first, so that a symbolic link to a directory is removed and not followed. */
    if (unlink(path) == 0 || errno == ENOENT) {
        return KL_OK;
    }
    if (errno != EISDIR) {
        return kl_fail_errno(error, errno, "cannot remove %s", path);
    }

    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing;
    enum kl_status status = kl_dir_list(path, &arena, &listing, error);
    for (size_t i = 0; status == KL_OK && i < listing.count; i++) {
        const struct kl_str child = kl_arena_format(&arena, "%s/%s", path, listing.items[i].name);
        status = kl_path_remove(child.data, error);
    }
    kl_arena_fini(&arena);
    if (status == KL_OK && rmdir(path) != 0 && errno != ENOENT) {
        return kl_fail_errno(error, errno, "cannot remove %s", path);
    }
    return status;
}

static bool make_directory(const char *path)
{
    if (kl_file_step_fails(KL_STEP_MKDIR, path)) {
        return false;
    }
    if (mkdir(path, 0777) == 0) {
        return true;
    }
    struct stat info;
    if (errno != EEXIST || stat(path, &info) != 0) {
        return false;
    }
    errno = ENOTDIR;
    return S_ISDIR(info.st_mode);
}

enum kl_status kl_dir_create(const char *path, struct kl_error *error)
{
    if (make_directory(path)) {
        return KL_OK;
    }
    if (errno == ENOENT && strchr(path, '/')) {
        char *parent = parent_of(path);
        const enum kl_status status = kl_dir_create(parent, error);
        free(parent);
        if (status != KL_OK || make_directory(path)) {
            return status;
        }
    }
    return kl_fail_errno(error, errno, "cannot create the directory %s", path);
}

static enum kl_status sync_with(int (*sync_fd)(int), const char *path, struct kl_error *error)
{
    struct kl_file directory;
    enum kl_status status = kl_file_open(&directory, path, KL_FILE_READ, error);
    if (status == KL_OK && (kl_file_step_fails(KL_STEP_SYNC, path) || sync_fd(directory.fd) != 0)) {
        status = kl_fail_errno(error, errno, "cannot sync %s", path);
    }
    kl_file_close(&directory);
    return status;
}

enum kl_status kl_dir_sync(const char *path, struct kl_error *error)
{
    return sync_with(fsync, path, error);
}

enum kl_status kl_dir_sync_filesystem(const char *path, struct kl_error *error)
{
    return sync_with(syncfs, path, error);
}

static bool is_directory(DIR *parent, const struct dirent *entry)
{
    if (entry->d_type != DT_UNKNOWN && entry->d_type != DT_LNK) {
        return entry->d_type == DT_DIR;
    }
    struct stat info;
    return fstatat(dirfd(parent), entry->d_name, &info, 0) == 0 && S_ISDIR(info.st_mode);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct kl_dir_entry *)a)->name, ((const struct kl_dir_entry *)b)->name);
}

enum kl_status kl_dir_list(const char *path, struct kl_arena *arena, struct kl_dir_listing *listing,
                           struct kl_error *error)
{
    *listing = (struct kl_dir_listing){ 0 };
    const int fd = kl_file_open_descriptor(path, O_RDONLY | O_DIRECTORY);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory) {
        const enum kl_status status = kl_fail_errno(error, errno, "cannot list %s", path);
        if (fd >= 0) {
            close(fd);
        }
        return status;
    }
    KL_VEC(struct kl_dir_entry) entries = { 0 };
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry) {
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            const struct kl_str name = kl_arena_str(arena, kl_str_from(entry->d_name));
            KL_VEC_PUSH(&entries,
                        (struct kl_dir_entry){ name.data, is_directory(directory, entry) });
        }
    }
    const int errnum = errno;
    closedir(directory);
    kl_arena_on_fini(arena, free, entries.items);
    if (errnum != 0) {
        return kl_fail_errno(error, errnum, "cannot list %s", path);
    }
    if (entries.count > 0) {
        qsort(entries.items, entries.count, sizeof(*entries.items), compare_entries);
    }
    *listing = (struct kl_dir_listing){ entries.items, entries.count };
    return KL_OK;
}

enum kl_status kl_dir_space(const char *path, int64_t *total_bytes, int64_t *usable_bytes,
                            struct kl_error *error)
{
    struct statvfs info;
    if (statvfs(path, &info) != 0) {
        return kl_fail_errno(error, errno, "cannot measure the space in %s", path);
    }
    *total_bytes = (int64_t)(info.f_blocks * info.f_frsize);
    *usable_bytes = (int64_t)(info.f_bavail * info.f_frsize);
    return KL_OK;
}
