/* Defines how offsets are held in memory: by group, then topic, then partition. */
#pragma once

#include "offsets/offsets.h"

struct kl_offset {
    struct kl_offset_commit_value value; /* value.metadata is a heap copy, or null if empty. */
    uint64_t sequence; /* The record's position among the shard's offset records. */
    size_t charged_bytes;
};

/* The offsets of one partition. Exists while there is a committed or a pending offset. */
struct kl_partition_offsets {
    struct kl_topic_offsets *topic;
    int32_t index;
    bool is_committed;
    struct kl_offset committed;
    struct kl_list pending; /* One pending offset for each open transaction. */
    size_t charged_bytes;
};

/* The offsets of one topic. Exists while it has at least one partition. */
struct kl_topic_offsets {
    struct kl_group *group;
    struct kl_str name;
    struct kl_map partitions; /* By partition index. */
    size_t charged_bytes;
};

/* Returns NULL if the partition has no offsets, or if group is NULL. */
struct kl_partition_offsets *kl_offsets_find(const struct kl_group *group, struct kl_str topic,
                                             int32_t partition);

static inline bool kl_offsets_are_pending(const struct kl_partition_offsets *partition)
{
    return !kl_list_is_empty(&partition->pending);
}

/* Writes a tombstone for each partition for which should_delete returns true, or for every
 * partition if should_delete is NULL. Returns the number of tombstones written. */
size_t kl_offsets_delete_if(struct kl_coordinator_context *context, struct kl_group *group,
                            bool (*should_delete)(void *arg, const struct kl_partition_offsets *),
                            void *arg);
