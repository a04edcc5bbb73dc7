/* A shard's groups, and the memory that they are charged for. */
#pragma once

#include "group_type.h"
#include "klamm/base/map.h"
#include "klamm/group/shard.h"

struct kl_group_shard {
    struct kl_deadline_heap *timers;
    struct kl_group_memory *memory;
    size_t charged_bytes;
    struct kl_map groups;       /* By id. */
    struct kl_map transactions; /* Those with offsets pending, by producer id. */
    uint64_t offsets_replayed;  /* Orders a transaction's offsets against plain commits. */
    int64_t topics_offset;      /* Of an image no older than the last change in any topic's size. */
};

/* A group that only stores offsets is an Empty classic group with no protocol type. So is the
 * classic part of a consumer group. */
struct kl_group {
    struct kl_group_shard *shard;
    struct kl_str id;
    struct kl_map topics; /* kl_topic_offsets by name. */
    enum kl_group_type type;
    void *type_state;   /* The membership, in a struct that belongs to the folder of the type. */
    bool is_converting; /* It outlives its tombstone, since it is about to change protocol. */
    struct kl_coordinator_timer expiration_timer;
    size_t charged_bytes;
};

static inline const struct kl_group_ops *kl_group_ops(const struct kl_group *group)
{
    return kl_group_types[group->type];
}

/* NULL if there is none. */
struct kl_group *kl_group_find(const struct kl_group_shard *shard, struct kl_str id);

/* Finds or makes the group, for replay. */
struct kl_group *kl_group_find_or_create(struct kl_group_shard *shard, struct kl_str id);

/* Makes a group for a client. NULL if memory is short. */
struct kl_group *kl_group_create(struct kl_coordinator_context *context, struct kl_str id);

void kl_group_free(struct kl_group *group);

/* Discards the group's membership, and makes it an empty group of the given type. The offsets are
 * kept. Only replay calls this. */
void kl_group_reset(struct kl_group *group, enum kl_group_type type);

/* A tombstone has removed the group's membership: frees the group unless it has offsets. */
void kl_group_remove_membership(struct kl_group *group);

/* Writes the tombstones of an empty group and of its offsets, which frees it. */
void kl_group_write_deletion(struct kl_coordinator_context *context, struct kl_group *group);

struct kl_group_summary kl_group_summarise(const struct kl_group *group);

bool kl_group_is_empty(const struct kl_group *group);

/* Sets what an object is charged, given in *charged_bytes, to size_bytes. */
void kl_group_charge(struct kl_group_shard *shard, size_t *charged_bytes, size_t size_bytes);

enum kl_group_allocation {
    KL_ALLOCATION_NEW,    /* A group, a member or an offset that was not there before. */
    KL_ALLOCATION_GROWTH, /* May go a quarter over the limit, so that a flood harms no working
                             group. */
};

/* Whether a client may make the shards hold that much more. A refusal is logged. Replay never
 * asks: what is in the log must be held. */
bool kl_group_may_grow(const struct kl_coordinator_context *context,
                       enum kl_group_allocation allocation, size_t size_bytes);

/* Replaces the heap copy in *field. value may point into it. */
void kl_group_set_str(struct kl_str *field, struct kl_str value);
