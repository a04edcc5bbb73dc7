/* Declares the group state machine, which holds the groups, members and offsets of one partition of
 * __consumer_offsets and stores them in Kafka's record formats. Its operations are in calls.h.
 * Threads: a state belongs to its shard's loop. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/map.h"
#include "klamm/coordinator/state_machine.h"

/* The most member ids that one group may have returned with MEMBER_ID_REQUIRED and not yet seen in
 * a join. At the limit, the oldest is dropped. */
#define KL_GROUP_MAX_PENDING_IDS 4096

/* The most protocols that a classic member may list in JoinGroup. */
#define KL_GROUP_MAX_PROTOCOLS 64

/* Counts the memory of all group shards on a broker, which klamm.group.max.memory.bytes limits.
 * Pass a zeroed one as the argument of the state machine's create. Threads: any. */
struct kl_group_memory {
    _Atomic int64_t used_bytes;
};

extern const struct kl_state_machine kl_group_state_machine;

/* A classic group uses the first four states. A consumer group uses Empty, Stable, Assigning and
 * Reconciling. A Streams group is also NotReady while its topics are missing or mismatched. */
enum kl_group_state {
    KL_GROUP_EMPTY,
    KL_GROUP_PREPARING_REBALANCE,
    KL_GROUP_COMPLETING_REBALANCE,
    KL_GROUP_STABLE,
    KL_GROUP_ASSIGNING,
    KL_GROUP_RECONCILING,
    KL_GROUP_NOT_READY,
    KL_GROUP_STATE_COUNT,
};

/* Returns the name that the protocol uses, such as "PreparingRebalance". Threads: any. */
const char *kl_group_state_name(enum kl_group_state state);

struct kl_group_summary {
    struct kl_str id;
    const char *type; /* The name of the group's type, such as "classic". */
    enum kl_group_state state;
    size_t member_count;
};

struct kl_offset_commit_value;

struct kl_group_visitor {
    void (*on_group)(void *arg, const struct kl_group_summary *group);
    void (*on_offset)(void *arg, struct kl_str topic, int32_t partition, int64_t offset);
    void *arg;
    /* If set, it is called in place of on_offset, with all that was committed. */
    void (*on_commit)(void *arg, struct kl_str topic, int32_t partition,
                      const struct kl_offset_commit_value *commit);
};

/* Takes one kl_map_scan step through the shard's groups. For each group, it calls on_group, and
 * then on_offset for each committed offset. */
void kl_group_shard_scan(const void *state, struct kl_map_scan *scan,
                         struct kl_group_visitor *visitor);
