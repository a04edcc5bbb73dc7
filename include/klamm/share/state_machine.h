/* Declares the share coordinator's state machine, which holds the share-partitions of one partition
 * of __share_group_state, like Kafka's ShareCoordinatorShard.
 * Threads: the shard's loop. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/map.h"
#include "klamm/coordinator/state_machine.h"
#include "klamm/share/state.h"

/* The most batches that one share-partition may store. It is more than the most records that can be
 * in flight, and its snapshot still fits into a record batch of the default size. */
#define KL_MAX_STATE_BATCHES 40000

/* What all the shards of a broker count against klamm.share.state.max.memory.bytes. The state
 * machine's create function takes a pointer to this. Threads: any. */
struct kl_share_memory {
    _Atomic int64_t used_bytes;
};

extern const struct kl_state_machine kl_share_state_machine;

struct kl_share_coordinator_call {
    struct kl_coordinator_op op;
    struct kl_share_request *request;
};

/* Runs a kl_share_coordinator_call. */
void kl_share_shard_serve(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

struct kl_share_prune_call {
    struct kl_coordinator_op op;
    int64_t needed_offset; /* The result: the records below it are no longer needed. */
    bool is_unfinished;    /* More snapshots are due, so run the call again. */
};

/* Runs a kl_share_prune_call. It writes old snapshots again, so that they do not keep the records
 * after them in the log. */
void kl_share_shard_prune(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* Takes one step of a scan of a shard's share-partitions (see kl_map_scan). */
void kl_share_shard_scan(const void *shard, struct kl_map_scan *scan,
                         void (*visit)(void *arg, const struct kl_share_key *key,
                                       const struct kl_share_state *state),
                         void *arg);
