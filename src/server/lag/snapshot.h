/* One measurement of the lag of the groups that this broker coordinates, and of the share-
 * partitions whose state it coordinates. These steps fill it in, in this order.
 * Threads: one owner that is not a loop, until it is complete; then immutable. */
#pragma once

#include "klamm/api/services.h"
#include "klamm/base/arena.h"
#include "klamm/base/map.h"
#include "klamm/base/ref.h"
#include "klamm/base/uuid.h"
#include "klamm/base/vec.h"

struct kl_image;
struct kl_node_clients;

/* The bytes of these two keys are map keys, so they have no padding. */
struct kl_lag_partition_key {
    struct kl_uuid topic_id;
    int32_t index;
};

struct kl_lag_record_key {
    struct kl_uuid topic_id;
    int64_t index;
    int64_t offset;
};

/* A partition that at least one group reads. */
struct kl_lag_partition {
    struct kl_lag_partition_key key;
    struct kl_str topic;
    int32_t leader_id;
    int64_t high_watermark; /* -1 if it has never been known. */
    /* The leader gave the high watermark in this measurement. Otherwise it is the highest that is
     * known, so the lag is at least what it implies. */
    bool is_current;
};

/* A group's position in a partition. */
struct kl_lag_offset {
    const struct kl_lag_partition *partition;
    int64_t offset;         /* The committed offset, or a share-partition's start offset. */
    int32_t finished_count; /* The records after a start offset that are finished; -1 if unknown. */
    int64_t lag;            /* In records; -1 if unknown. */
    int64_t lag_ms;         /* The age of the oldest record that is unread; -1 if unknown. */
};

struct kl_lag_group {
    struct kl_str id;
    /* NULL for a share group that another broker coordinates. */
    const char *type;
    const char *state;
    size_t member_count;
    bool has_share_state;                 /* The offsets are start offsets. */
    KL_VEC(struct kl_lag_offset) offsets; /* The largest lag first. */

    int64_t lag;          /* The sum over the offsets. */
    int64_t lag_ms;       /* The maximum over the offsets. */
    size_t unknown_count; /* The offsets whose lag is unknown or not current. */
    size_t undated_count; /* The offsets whose lag_ms is unknown. */
};

struct kl_lag_snapshot {
    struct kl_ref ref;
    struct kl_arena arena;
    int64_t taken_at_ms;                  /* On the monotonic clock. */
    KL_VEC(struct kl_lag_group *) groups; /* The largest lag first. */
    struct kl_map groups_by_id;
    struct kl_map partitions; /* By kl_lag_partition_key. */
    struct kl_map timestamps; /* Those that leaders have read, by kl_lag_record_key. */
};

/* Copies the groups and their offsets from the coordinators. Skips offsets of partitions that are
 * not in image. */
void kl_lag_copy_offsets(struct kl_lag_snapshot *snapshot, const struct kl_services *services,
                         const struct kl_image *image);

/* Finds each partition's high watermark. In this step and the next, previous is the measurement
 * before this one, which may be empty. */
void kl_lag_find_high_watermarks(struct kl_lag_snapshot *snapshot,
                                 const struct kl_lag_snapshot *previous,
                                 const struct kl_services *services,
                                 struct kl_node_clients *clients);

/* Sets each offset's lag_ms. Its lag must be set, and each group's offsets sorted. */
void kl_lag_estimate_ages(struct kl_lag_snapshot *snapshot, const struct kl_lag_snapshot *previous,
                          struct kl_node_clients *clients);

/* How long a leader has to answer in each of the two steps above. */
#define KL_LAG_TIMEOUT_MS 2000
