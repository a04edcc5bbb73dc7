/* The one layer through which stored data is read and written, so that errors name their file
 * and tests can make any step fail.
 * Threads: any. Everything here may block, except kl_file_read_cached and kl_file_is_cached. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/buf.h"
#include "klamm/base/status.h"

struct kl_file {
    int fd;
    char *path; /* As opened; for messages. NULL while closed. */
};

enum kl_file_mode {
    KL_FILE_READ,
    KL_FILE_WRITE,   /* Reads too. The file must exist. */
    KL_FILE_CREATE,  /* Like KL_FILE_WRITE, creating the file if it is missing. */
    KL_FILE_REPLACE, /* Like KL_FILE_CREATE, emptying the file. */
};

KL_MUST_USE enum kl_status kl_file_open(struct kl_file *file, const char *path,
                                        enum kl_file_mode mode, struct kl_error *error);

/* Harmless on a closed or zeroed file. */
void kl_file_close(struct kl_file *file);

/* Reads exactly size bytes; a file that ends before that is KL_CORRUPT. */
KL_MUST_USE enum kl_status kl_file_read(const struct kl_file *file, int64_t position, void *data,
                                        size_t size, struct kl_error *error);

/* Like kl_file_read, but KL_AGAIN instead of waiting for the disk. */
KL_MUST_USE enum kl_status kl_file_read_cached(const struct kl_file *file, int64_t position,
                                               void *data, size_t size, struct kl_error *error);

/* Whether the whole range is in the page cache. */
bool kl_file_is_cached(const struct kl_file *file, int64_t position, size_t size);

/* Brings the range into the page cache. */
KL_MUST_USE enum kl_status kl_file_warm(const struct kl_file *file, int64_t position, size_t size,
                                        struct kl_error *error);

/* Writes everything. After a failure, any prefix may have been written. */
KL_MUST_USE enum kl_status kl_file_write(const struct kl_file *file, int64_t position,
                                         const void *data, size_t size, struct kl_error *error);

KL_MUST_USE enum kl_status kl_file_sync(const struct kl_file *file, struct kl_error *error);
KL_MUST_USE enum kl_status kl_file_truncate(const struct kl_file *file, int64_t size,
                                            struct kl_error *error);
KL_MUST_USE enum kl_status kl_file_size(const struct kl_file *file, int64_t *size,
                                        struct kl_error *error);

/* Takes an fcntl write lock, the kind that Java takes, until the file closes. KL_BUSY if
 * someone else holds it. */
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

/* None is durable before kl_dir_sync, and a power cut may keep a later one and lose an earlier.
 * Removing takes a whole tree, and succeeds if the path is already gone. */
KL_MUST_USE enum kl_status kl_path_link(const char *from, const char *to, struct kl_error *error);
KL_MUST_USE enum kl_status kl_path_rename(const char *from, const char *to, struct kl_error *error);
KL_MUST_USE enum kl_status kl_path_remove(const char *path, struct kl_error *error);

/* Creates missing parents too. Succeeds if the directory exists. */
KL_MUST_USE enum kl_status kl_dir_create(const char *path, struct kl_error *error);
KL_MUST_USE enum kl_status kl_dir_sync(const char *path, struct kl_error *error);

/* Syncs the whole file system that holds path: one step in place of many small syncs. */
KL_MUST_USE enum kl_status kl_dir_sync_filesystem(const char *path, struct kl_error *error);

struct kl_dir_entry {
    const char *name;
    bool is_directory;
};

struct kl_dir_listing {
    struct kl_dir_entry *items;
    size_t count;
};

/* Sorted by name, without "." and "..". The listing lives in arena. */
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

/* For tests: hook runs before each step, on that step's thread, and returns 0 to let it go on
 * or an errno to fail it with. NULL removes the hook. Set it while no file is in use. */
void kl_file_set_fault_hook(int (*hook)(void *arg, enum kl_file_step step, const char *path),
                            void *arg);
