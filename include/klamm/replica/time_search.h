/* Searches a partition by timestamp, in its local log and in the remote tier. The search runs on
 * the log directory's executor, and moves to the remote tier's only if it needs the store.
 * Threads: any loop. */
#pragma once

#include "klamm/log/read.h"
#include "klamm/replica/partition.h"

struct kl_time_search {
    struct kl_partition *partition; /* It must have a log. */
    bool wants_max;                 /* Find the largest timestamp, and ignore the next field. */
    int64_t timestamp;
    enum kl_read_bound bound;
    int64_t remote_deadline_ms; /* The loop time at which to stop waiting for the store. */
};

/* on_done runs exactly once, on this loop and never inside this call. error is NONE,
 * NOT_LEADER_OR_FOLLOWER, KAFKA_STORAGE_ERROR or REQUEST_TIMED_OUT. */
void kl_partition_find_time(const struct kl_time_search *query,
                            void (*on_done)(void *arg, enum kl_wire_error error,
                                            struct kl_timed_offset found),
                            void *arg);
