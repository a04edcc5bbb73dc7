/* Reads a log's segment files without waiting for the disk while the log's mutex is held.
 *
 * A lookup is a callback, called a step, that runs under the mutex and reads files through this
 * module. If a file is not open, or its pages are not in the page cache, the read is a miss: it
 * returns KL_AGAIN, which the step must return too. If the caller may block, kl_access_run then
 * releases the mutex, loads what was missing, and runs the step again from the start. So a step
 * must not depend on anything that a failed attempt left behind. On a file system without
 * RWF_NOWAIT, the first read of each range is a miss for every caller, so that the page cache is
 * checked with the mutex released.
 * Threads: owner only. */
#pragma once

#include "partition/internal.h"

enum kl_miss_reason {
    KL_MISS_FROZEN,
    KL_MISS_NOT_CACHED,
    KL_MISS_UNCHECKED, /* The file system cannot tell from a read whether it would block. */
    KL_MISS_BAD_INDEX,
};

/* A range of a file that can be read without waiting, although kl_file_read_nowait says otherwise.
 * Either it has been found in the page cache, or the file system did not keep it there, and it has
 * been copied. */
struct kl_access_range {
    const struct kl_cached_file *handle;
    uint64_t truncation_count; /* The log's. The range is stale if that has changed. */
    int64_t position;
    size_t size;
    uint8_t *copy; /* NULL if the range is in the page cache. */
};

struct kl_log_access {
    struct kl_log *log;
    struct kl_error *error;

    /* Set by a caller that has the log frozen or is loading it. Reads then block, and use a file
     * descriptor of their own instead of the file cache. */
    bool is_direct;

    /* Private to access.c. */
    struct {
        enum kl_miss_reason reason;
        int64_t base_offset;
        enum kl_file_type type;
        int64_t position;
        size_t size;
        struct kl_cached_file *handle; /* NULL if the file was not open. */
        uint64_t truncation_count;
    } miss;
    int miss_count;
    KL_VEC(struct kl_cached_file *)
    held; /* Keeps files that were opened for a miss from being evicted. */
    KL_VEC(struct kl_access_range) ranges;
    size_t copied_bytes;
    struct kl_file direct_file;
};

/* Runs step under the log's mutex, and reports a disk failure to the log directory. KL_NOT_FOUND
 * from the step is returned as it is, and not taken for a missing file. error may be NULL. */
KL_MUST_USE enum kl_status kl_access_run(struct kl_log *log, bool may_block,
                                         enum kl_status (*step)(struct kl_log_access *, void *),
                                         void *arg, struct kl_error *error);

/* Closes the file of a direct access. */
void kl_access_fini(struct kl_log_access *access);

/* Gives the open file, which is valid until the step returns. Not for a direct access. */
KL_MUST_USE enum kl_status kl_access_handle(struct kl_log_access *access,
                                            struct kl_segment *segment, enum kl_file_type type,
                                            struct kl_cached_file **handle);

KL_MUST_USE enum kl_status kl_access_read(struct kl_log_access *access, struct kl_segment *segment,
                                          enum kl_file_type type, int64_t position, void *data,
                                          size_t size);

/* A step returns this call's result when it finds that an index contradicts the segment's batches.
 * The index is then rebuilt and the step repeated. KL_CORRUPT if it cannot be rebuilt. */
KL_MUST_USE enum kl_status kl_access_request_reindex(struct kl_log_access *access,
                                                     const struct kl_segment *segment,
                                                     enum kl_file_type type);

/* Opens a segment's file in the file cache, and gives the caller a reference, or NULL if the
 * segment no longer exists. KL_LIMIT if the cache is full of pinned files, unless may_overflow is
 * set. Hold layout_mutex, but not the log's mutex. Blocks. */
KL_MUST_USE enum kl_status kl_log_open_file(struct kl_log *log, int64_t base_offset,
                                            enum kl_file_type type, bool may_overflow,
                                            struct kl_cached_file **handle, struct kl_error *error);
