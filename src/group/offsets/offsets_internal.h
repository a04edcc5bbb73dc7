/* Defines how offsets are held in memory: by group, then topic, then partition. */
#pragma once

#include "offsets/offsets.h"

struct kl_offset {
    struct kl_offset_commit_value value; /* Its metadata is a heap copy, or null when empty. */
    uint64_t sequence;                   /* Its place in the log among the shard's offsets. */
    size_t charged_bytes;
};

/* Exists while it has a committed offset or a pending one. */
struct kl_partition_offsets {
    struct kl_topic_offsets *topic;
    int32_t index;
    bool is_committed;
    struct kl_offset committed;
    struct kl_list pending; /* One for each open transaction. */
    size_t charged_bytes;
};

/* Exists while it has a partition. */
struct kl_topic_offsets {
    struct kl_group *group;
    struct kl_str name;
    struct kl_map partitions; /* By index. */
    size_t charged_bytes;
};

/* NULL if there is none. group may be NULL. */
struct kl_partition_offsets *kl_offsets_find(const struct kl_group *group, struct kl_str topic,
                                             int32_t partition);

static inline bool kl_offsets_are_pending(const struct kl_partition_offsets *partition)
{
    return !kl_list_is_empty(&partition->pending);
}

/* Writes a tombstone for each partition that should_delete picks, or for all if that is NULL.
 * Returns how many. */
size_t kl_offsets_delete_if(struct kl_coordinator_context *context, struct kl_group *group,
                            bool (*should_delete)(void *arg, const struct kl_partition_offsets *),
                            void *arg);
