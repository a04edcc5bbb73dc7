/* The state machine behind one partition of __consumer_offsets: its groups, their members and
 * their offsets, kept in Kafka's record formats. calls.h has its operations.
 * Threads: a state belongs to its shard's loop. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/coordinator/state_machine.h"

/* Ids handed out with MEMBER_ID_REQUIRED and not yet used, in one group. The oldest gives way. */
#define KL_GROUP_MAX_PENDING_IDS 4096

/* The protocols that a classic member may offer. */
#define KL_GROUP_MAX_PROTOCOLS 64

/* The memory that the shards of one broker hold between them, which klamm.group.max.memory.bytes
 * bounds. It is the argument of the machine's create. Zeroed is ready. Threads: any. */
struct kl_group_memory {
    _Atomic int64_t used_bytes;
};

extern const struct kl_state_machine kl_group_state_machine;

/* The first four are a classic group's; Empty and Stable are a consumer group's too. */
enum kl_group_state {
    KL_GROUP_EMPTY,
    KL_GROUP_PREPARING_REBALANCE,
    KL_GROUP_COMPLETING_REBALANCE,
    KL_GROUP_STABLE,
    KL_GROUP_ASSIGNING,
    KL_GROUP_RECONCILING,
    KL_GROUP_STATE_COUNT,
};

/* As on the wire: "PreparingRebalance". Threads: any. */
const char *kl_group_state_name(enum kl_group_state state);

struct kl_group_summary {
    struct kl_str id;
    const char *type; /* "classic" or "consumer". */
    enum kl_group_state state;
    size_t member_count;
};

struct kl_group_visitor {
    void (*on_group)(void *arg, const struct kl_group_summary *group);
    void (*on_offset)(void *arg, struct kl_str group_id, struct kl_str topic, int32_t partition,
                      int64_t offset);
    void *arg;
};

/* Reports each group of a state, followed by its committed offsets. */
void kl_group_shard_visit(const void *state, const struct kl_group_visitor *visitor);
