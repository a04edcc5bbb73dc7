/* Defines what all groups have in common, the shard that holds them, and their memory
 * accounting. */
#pragma once

#include "group_type.h"
#include "klamm/base/map.h"
#include "klamm/group/shard.h"

struct kl_group_shard {
    struct kl_deadline_heap *timers;
    struct kl_group_memory *memory;
    size_t charged_bytes;
    struct kl_map groups;       /* By group id. */
    struct kl_map transactions; /* The transactions that have pending offsets, by producer id. */
    /* Counts offset records, to order transactional commits relative to plain ones. */
    uint64_t offsets_replayed;
    /* A metadata offset at or after the last time that any topic was created, deleted or given more
     * partitions. */
    int64_t topics_offset;
};

/* A group of any type. A group that only stores offsets (Kafka's "simple group") is an Empty
 * classic group with no protocol type. */
struct kl_group {
    struct kl_group_shard *shard;
    struct kl_str id;
    struct kl_map topics; /* The group's offsets, as struct kl_topic_offsets by topic name. */
    enum kl_group_type type;
    void *type_state; /* The members and their state; defined in the type's folder. */
    /* Set during a migration, so that the old type's tombstone does not free the group. */
    bool is_converting;
    struct kl_coordinator_timer expiration_timer;
    size_t charged_bytes;
};

static inline const struct kl_group_ops *kl_group_ops(const struct kl_group *group)
{
    return kl_group_types[group->type];
}

/* Returns NULL if there is no such group. */
struct kl_group *kl_group_find(const struct kl_group_shard *shard, struct kl_str id);

/* For replay: finds the group, or creates it as an Empty classic group, ignoring the memory
 * limit. */
struct kl_group *kl_group_find_or_create(struct kl_group_shard *shard, struct kl_str id);

/* Creates an Empty classic group for a client's request. Returns NULL if the memory limit is
 * reached. */
struct kl_group *kl_group_create(struct kl_coordinator_context *context, struct kl_str id);

void kl_group_free(struct kl_group *group);

/* Discards the group's membership, and makes it an empty group of the given type. The offsets are
 * kept. Only replay calls this. */
void kl_group_reset(struct kl_group *group, enum kl_group_type type);

/* Applies a group's tombstone: the group becomes an Empty classic group, and is freed unless it has
 * offsets or is_converting is set. */
void kl_group_remove_membership(struct kl_group *group);

/* Deletes an empty group by writing tombstones for its offsets and for the group, which frees
 * it. */
void kl_group_write_deletion(struct kl_coordinator_context *context, struct kl_group *group);

/* Writes tombstones for the group's records except its offsets, so that it can take another type.
 * It becomes an Empty classic group. */
void kl_group_write_conversion(struct kl_coordinator_context *context, struct kl_group *group);

struct kl_group_summary kl_group_summarise(const struct kl_group *group);

bool kl_group_is_empty(const struct kl_group *group);

/* Records that an object now uses size_bytes, and updates the totals. *charged_bytes is the
 * object's current charge. Pass a size of 0 before freeing the object. */
void kl_group_charge(struct kl_group_shard *shard, size_t *charged_bytes, size_t size_bytes);

enum kl_group_allocation {
    KL_ALLOCATION_NEW, /* For a new group, member or offset. */
    /* For the growth of an existing group. It may exceed the limit by a quarter, so that a flood of
     * new groups does not break the existing ones. */
    KL_ALLOCATION_GROWTH,
};

#define KL_GROUP_MEMORY_MESSAGE "The broker's groups have reached klamm.group.max.memory.bytes."

/* What is left of klamm.group.max.memory.bytes. It may be negative. */
int64_t kl_group_free_bytes(const struct kl_coordinator_context *context);

/* Whether a request may allocate size_bytes more within klamm.group.max.memory.bytes. Logs a
 * refusal. Replay does not check this, because everything in the log must be loaded. */
bool kl_group_may_grow(const struct kl_coordinator_context *context,
                       enum kl_group_allocation allocation, size_t size_bytes);

/* Replaces *field with a heap copy of value. value may point into the old string. */
void kl_group_set_str(struct kl_str *field, struct kl_str value);
