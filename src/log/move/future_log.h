/* The copy of a log that a move builds, as "<name>.<hex>-future" in the target directory.
 * Threads: the compaction thread. Everything here blocks. */
#pragma once
#include "klamm/base/map.h"
#include "manager/manager.h"
#include "partition/relocate.h"

/* Says that a copy is complete, so one that an earlier move left behind is never copied. */
#define KL_MOVE_COMPLETE_FILE "move-complete"

struct kl_future_log {
    struct kl_log *log;
    struct kl_log_dir *target;
    struct kl_path path;
    struct kl_map files; /* What has been copied, by name. */
    struct kl_arena arena;
    uint64_t truncation_count; /* The log's, when those were copied. */
    int64_t segment_bytes;     /* Of batches in the copy, as of the last pass. */
    int64_t due_ns;            /* When the throttle allows the next chunk. */
};

/* Brings the copy up to date and syncs it. While the log serves, this keeps to the throttle, and
 * gives KL_CANCELLED if the move is no longer wanted. With the log frozen, the result is exact,
 * or KL_AGAIN if the log was truncated since the last pass began. */
KL_MUST_USE enum kl_status kl_future_log_copy(struct kl_future_log *copy, bool is_frozen,
                                              struct kl_error *error);

void kl_future_log_fini(struct kl_future_log *copy);
