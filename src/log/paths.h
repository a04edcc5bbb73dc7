/* Builds the paths of log files, and writes, syncs or truncates a file by its path.
 * Threads: any. The functions that use files block. */
#pragma once

#include <limits.h>

#include "klamm/base/file.h"

/* The buffer is longer than any path that the kernel accepts, so a truncated path fails instead of
 * naming another file. */
struct kl_path {
    char text[PATH_MAX + 1];
};

struct kl_path kl_path_of(const char *format, ...) KL_PRINTF(1, 2);

/* "<dir>/<offset, padded to 20 digits><suffix>". */
struct kl_path kl_path_at_offset(const char *dir, int64_t offset, const char *suffix);

/* Splits a file name of the form that kl_path_at_offset builds into its offset and suffix. */
bool kl_name_parse_offset(struct kl_str name, int64_t *offset, struct kl_str *suffix);

/* Opens the file in the given mode, writes contents at position and, if asked, syncs it. */
KL_MUST_USE enum kl_status kl_path_write(const char *path, enum kl_file_mode mode, int64_t position,
                                         struct kl_bytes contents, bool sync,
                                         struct kl_error *error);

/* kl_path_replace without the fsyncs, for a caller that makes the file durable later. */
KL_MUST_USE enum kl_status kl_path_replace_unsynced(const char *path, struct kl_bytes contents,
                                                    struct kl_error *error);

KL_MUST_USE enum kl_status kl_path_sync(const char *path, struct kl_error *error);

/* Sets the size, creating the file if it is missing. */
KL_MUST_USE enum kl_status kl_path_truncate(const char *path, int64_t size, bool sync,
                                            struct kl_error *error);
