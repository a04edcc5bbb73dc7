/* File and directory operations. All stored data goes through this layer, so that errors name
 * their file and tests can inject a failure at any step.
 * Threads: any. Every function may block, except kl_file_read_cached, kl_file_read_nowait and
 * kl_file_is_cached. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/buf.h"
#include "klamm/base/status.h"

struct kl_file {
    int fd;
    char *path; /* The path that was opened, for error messages. NULL while closed. */
};

enum kl_file_mode {
    KL_FILE_READ,
    KL_FILE_WRITE,   /* Read and write. The file must exist. */
    KL_FILE_CREATE,  /* Like KL_FILE_WRITE, creating the file if it is missing. */
    KL_FILE_REPLACE, /* Like KL_FILE_CREATE, truncating the file to zero. */
};

KL_MUST_USE enum kl_status kl_file_open(struct kl_file *file, const char *path,
                                        enum kl_file_mode mode, struct kl_error *error);

/* Does nothing on a closed or zeroed file. */
void kl_file_close(struct kl_file *file);

/* Reads exactly size bytes. Returns KL_CORRUPT if the file ends sooner. */
KL_MUST_USE enum kl_status kl_file_read(const struct kl_file *file, int64_t position, void *data,
                                        size_t size, struct kl_error *error);

/* Like kl_file_read, but returns KL_AGAIN if the data is not in the page cache. */
KL_MUST_USE enum kl_status kl_file_read_cached(const struct kl_file *file, int64_t position,
                                               void *data, size_t size, struct kl_error *error);

/* Like kl_file_read_cached, but returns KL_UNSUPPORTED where that would call kl_file_is_cached: on
 * a file system without RWF_NOWAIT, such as tmpfs or overlayfs. */
KL_MUST_USE enum kl_status kl_file_read_nowait(const struct kl_file *file, int64_t position,
                                               void *data, size_t size, struct kl_error *error);

/* Whether the whole range is in the page cache. Hold no mutex: before Linux 6.5, and on overlayfs,
 * this maps the file, which takes a lock of the whole process. */
bool kl_file_is_cached(const struct kl_file *file, int64_t position, size_t size);

/* Brings the range into the page cache. */
KL_MUST_USE enum kl_status kl_file_prefetch(const struct kl_file *file, int64_t position,
                                            size_t size, struct kl_error *error);

/* Writes all size bytes. After a failure, any prefix of them may have been written. */
KL_MUST_USE enum kl_status kl_file_write(const struct kl_file *file, int64_t position,
                                         const void *data, size_t size, struct kl_error *error);

KL_MUST_USE enum kl_status kl_file_sync(const struct kl_file *file, struct kl_error *error);
KL_MUST_USE enum kl_status kl_file_truncate(const struct kl_file *file, int64_t size,
                                            struct kl_error *error);
KL_MUST_USE enum kl_status kl_file_size(const struct kl_file *file, int64_t *size,
                                        struct kl_error *error);

/* Takes an fcntl write lock, which conflicts with Java's FileLock, until the file is closed.
 * Returns KL_BUSY if the file is already locked. */
KL_MUST_USE enum kl_status kl_file_lock(const struct kl_file *file, struct kl_error *error);

struct kl_path_info {
    bool is_directory;
    int64_t size;
    int64_t modified_ms;
};

KL_MUST_USE enum kl_status kl_path_stat(const char *path, struct kl_path_info *info,
                                        struct kl_error *error);
KL_MUST_USE enum kl_status kl_path_set_modified(const char *path, int64_t modified_ms,
                                                struct kl_error *error);

/* Appends the file's contents to out. KL_LIMIT if it holds more than max_bytes. */
KL_MUST_USE enum kl_status kl_path_read(const char *path, size_t max_bytes, struct kl_buf *out,
                                        struct kl_error *error);

/* Durably replaces the file through "<path>.tmp": a crash leaves the old or the new contents. */
KL_MUST_USE enum kl_status kl_path_replace(const char *path, struct kl_bytes contents,
                                           struct kl_error *error);

/* These three are not durable until kl_dir_sync. Before that, a power failure may keep a later
 * operation and lose an earlier one. kl_path_remove removes a directory recursively, and
 * succeeds if the path does not exist. */
KL_MUST_USE enum kl_status kl_path_link(const char *from, const char *to, struct kl_error *error);
KL_MUST_USE enum kl_status kl_path_rename(const char *from, const char *to, struct kl_error *error);
KL_MUST_USE enum kl_status kl_path_remove(const char *path, struct kl_error *error);

/* Makes two existing paths trade places in one atomic step, which is not durable until both their
 * directories are synced. Some file systems, such as NFS, cannot do it. */
KL_MUST_USE enum kl_status kl_path_exchange(const char *a, const char *b, struct kl_error *error);

/* Creates missing parents too. Succeeds if the directory exists. */
KL_MUST_USE enum kl_status kl_dir_create(const char *path, struct kl_error *error);
KL_MUST_USE enum kl_status kl_dir_sync(const char *path, struct kl_error *error);

/* Syncs the whole file system that holds path, which replaces many small syncs with one call. */
KL_MUST_USE enum kl_status kl_dir_sync_filesystem(const char *path, struct kl_error *error);

struct kl_dir_entry {
    const char *name;
    bool is_directory;
};

struct kl_dir_listing {
    struct kl_dir_entry *items;
    size_t count;
};

/* Lists a directory, sorted by name and without "." and "..". The listing is allocated in arena. */
KL_MUST_USE enum kl_status kl_dir_list(const char *path, struct kl_arena *arena,
                                       struct kl_dir_listing *listing, struct kl_error *error);

KL_MUST_USE enum kl_status kl_dir_space(const char *path, int64_t *total_bytes,
                                        int64_t *usable_bytes, struct kl_error *error);

enum kl_file_step {
    KL_STEP_OPEN,
    KL_STEP_READ,
    KL_STEP_WRITE,
    KL_STEP_SYNC,
    KL_STEP_TRUNCATE,
    KL_STEP_RENAME,
    KL_STEP_REMOVE,
    KL_STEP_MKDIR,
};

/* Fault injection for tests. hook runs before each step, on that step's thread, and returns 0 to
 * allow the step or an errno to fail it. NULL removes the hook. A step that has already begun
 * on another thread may still run the previous hook. */
void kl_file_set_fault_hook(int (*hook)(void *arg, enum kl_file_step step, const char *path),
                            void *arg);
