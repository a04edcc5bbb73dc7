/* How far a voter or an observer has replicated the metadata log, as DescribeQuorum reports it.
 * Threads: owner only. */
#pragma once

#include <stdint.h>

#include "klamm/base/clock.h"
#include "klamm/base/uuid.h"

/* The offset and the times are -1 while unknown. The times are wall-clock times. */
struct kl_replica_progress {
    int32_t node_id;
    struct kl_uuid directory_id;
    int64_t end_offset;
    int64_t heard_at_ms;
    int64_t caught_up_at_ms; /* When end_offset last reached this node's high watermark. */
};

static inline struct kl_replica_progress kl_replica_progress_unknown(int32_t node_id)
{
    return (struct kl_replica_progress){ node_id, .end_offset = -1, .heard_at_ms = -1,
                                         .caught_up_at_ms = -1 };
}

/* Records that the replica has just reported end_offset. high_watermark is this node's. */
static inline void kl_replica_progress_update(struct kl_replica_progress *progress,
                                              struct kl_uuid directory_id, int64_t end_offset,
                                              int64_t high_watermark)
{
    progress->directory_id = directory_id;
    progress->end_offset = end_offset;
    progress->heard_at_ms = kl_wall_ms();
    if (end_offset >= high_watermark) {
        progress->caught_up_at_ms = progress->heard_at_ms;
    }
}
