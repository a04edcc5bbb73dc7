/* Reading a log's files without ever waiting for the disk under its mutex.
 *
 * A look-up is written once, as a step that runs under the mutex and reads through this module.
 * When a file is not open, or its pages are not cached, the step gets KL_AGAIN and passes it up.
 * A caller that may block then drops the mutex, fetches what was missed, and runs the step again
 * from the start, so a step must not keep anything from an attempt that failed.
 * Threads: owner only. */
#pragma once

#include "partition/internal.h"

enum kl_miss_reason {
    KL_MISS_FROZEN,
    KL_MISS_NOT_CACHED,
    KL_MISS_BAD_INDEX,
};

struct kl_log_access {
    struct kl_log *log;
    struct kl_error *error;

    /* Set by whoever has the log frozen or to itself. Reads then block, on a file of their own. */
    bool is_direct;

    /* Private. */
    struct {
        enum kl_miss_reason reason;
        int64_t base_offset;
        enum kl_file_type type;
        int64_t position;
        size_t size;
    } miss;
    int miss_count;
    KL_VEC(struct kl_cached_file *)
    held; /* What was fetched must not be evicted before it is used. */
    struct kl_file direct_file;
};

/* Runs step under the log's mutex, and reports a failure of the disk. KL_NOT_FOUND is the step's
 * own to give. error may be NULL. */
KL_MUST_USE enum kl_status kl_access_run(struct kl_log *log, bool may_block,
                                         enum kl_status (*step)(struct kl_log_access *, void *),
                                         void *arg, struct kl_error *error);

/* For a direct access. */
void kl_access_fini(struct kl_log_access *access);

/* The open file, borrowed for the step. Not for a direct access. */
KL_MUST_USE enum kl_status kl_access_handle(struct kl_log_access *access,
                                            struct kl_segment *segment, enum kl_file_type type,
                                            struct kl_cached_file **handle);

KL_MUST_USE enum kl_status kl_access_read(struct kl_log_access *access, struct kl_segment *segment,
                                          enum kl_file_type type, int64_t position, void *data,
                                          size_t size);

/* What a step returns on finding that an offset or time index contradicts the batches. */
KL_MUST_USE enum kl_status kl_access_request_reindex(struct kl_log_access *access,
                                                     const struct kl_segment *segment,
                                                     enum kl_file_type type);

/* Opens a file into the cache and gives the caller a reference; NULL if the segment is gone.
 * KL_LIMIT if the cache is full of pinned files, unless it may overflow. Hold layout_mutex and not
 * the mutex. Blocks. */
KL_MUST_USE enum kl_status kl_log_open_file(struct kl_log *log, int64_t base_offset,
                                            enum kl_file_type type, bool may_overflow,
                                            struct kl_cached_file **handle, struct kl_error *error);
