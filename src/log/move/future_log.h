/* The future log: the copy that a move builds in the destination directory, under the name
 * "<topic>-<partition>.<hex>-future".
 * Threads: any that has claimed the log. All functions block. */
#pragma once
#include "klamm/base/map.h"
#include "manager/manager.h"
#include "partition/relocate.h"

/* This file marks a future log as complete. If an earlier move left one in the source log, it must
 * not be copied. */
#define KL_MOVE_COMPLETE_FILE "move-complete"

struct kl_future_log {
    struct kl_log *log;
    struct kl_log_dir *target;
    struct kl_path path;
    struct kl_map files; /* The files copied so far, by name. */
    struct kl_arena arena;
    uint64_t truncation_count; /* The source log's count when those files were copied. */
    int64_t segment_bytes;     /* The total size of the copied .log files in the last pass. */
    int64_t due_ns;            /* The monotonic time at which the throttle allows the next chunk. */
};

/* Makes one pass that copies whatever has changed, and syncs the future log. While the log is in
 * service, the pass is throttled, and returns KL_CANCELLED if the move is cancelled. If the caller
 * has the log frozen, the copy is exact afterwards, unless the log was truncated since the previous
 * pass began, which gives KL_AGAIN. */
KL_MUST_USE enum kl_status kl_future_log_copy(struct kl_future_log *copy, bool is_frozen,
                                              struct kl_error *error);

void kl_future_log_fini(struct kl_future_log *copy);
