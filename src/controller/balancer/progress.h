/* What the brokers have reported about the replicas of the running moves. It is kept in memory
 * only, and tells how far each move has come and whether it still advances. Threads: the control
 * loop. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/base/vec.h"
#include "klamm/metadata/balancer.h"
#include "klamm/protocol/messages/report_load.h"

/* Identifies a partition in a map. It has no padding. */
struct kl_partition_key {
    struct kl_uuid topic_id;
    int32_t index;
};

struct kl_moving_replica {
    int32_t broker_id;
    int64_t broker_epoch;
    struct kl_report_load_request_replica report;
    int64_t free_bytes; /* In the directory that the move copies this replica to. */
    int64_t least_lag_records;
    int64_t most_dir_copied_bytes;
};

struct kl_move_progress {
    struct kl_partition_key key;
    KL_VEC(struct kl_moving_replica) replicas;
    /* When a replica last got closer to its end than it had been before, or a copy between
     * directories that it is queued behind did. */
    int64_t advanced_ms;
};

/* A zeroed struct is empty. */
struct kl_progress {
    struct kl_map moves;
    /* When this controller first saw the plan, and how much of it had been done by then. */
    int64_t plan_id;
    int64_t since_ms;
    int64_t since_bytes;
    int32_t since_moves;
};

/* Returns the move's entry, which is created if necessary. */
struct kl_move_progress *kl_progress_of(struct kl_progress *progress,
                                        const struct kl_move_record *move, int64_t now_ms);
void kl_progress_forget(struct kl_progress *progress, const struct kl_move_record *move);

/* Takes a broker's report on its moving replicas. */
void kl_progress_take_report(struct kl_progress *progress, const struct kl_image *image,
                             const struct kl_report_load_request *report, int64_t now_ms,
                             struct kl_arena *scratch);

/* At most move->copy_bytes. */
int64_t kl_progress_copied_bytes(const struct kl_progress *progress,
                                 const struct kl_move_record *move);

/* Returns a broker that has less free space than the move has yet to copy to it, or -1. */
int32_t kl_progress_broker_without_room(const struct kl_move_progress *entry,
                                        const struct kl_move_record *move);

/* Call whenever the running plan is examined. copied_bytes covers the whole plan. Returns the time
 * that the plan still needs at its speed so far, or -1. */
int64_t kl_progress_remaining_ms(struct kl_progress *progress, const struct kl_plan_record *plan,
                                 int64_t copied_bytes, int64_t now_ms);

/* Leaves progress empty. */
void kl_progress_fini(struct kl_progress *progress);
