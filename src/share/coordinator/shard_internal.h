/* Defines the state of a share coordinator shard.
 * Threads: the shard's loop. */
#pragma once

#include "coordinator/records.h"
#include "klamm/base/map.h"
#include "klamm/share/state_machine.h"

/* The stored state of one share-partition. */
struct kl_share_entry {
    /* The last snapshot with the updates since then applied. The entry owns its batches, and the
     * group id points into map_key. */
    struct kl_share_record snapshot;
    int64_t snapshot_offset; /* Replaying from this offset rebuilds the entry. */
    int32_t update_count;    /* The updates since the snapshot. */
    struct kl_list link;
    size_t map_key_size;
    uint8_t map_key[];
};

struct kl_share_shard {
    struct kl_share_memory *memory;
    struct kl_map entries;
    struct kl_list by_snapshot_offset; /* The entries, from the lowest snapshot_offset on. */
};

/* Returns NULL if the share-partition has no state. */
struct kl_share_entry *kl_share_entry_find(const struct kl_share_shard *shard,
                                           const struct kl_share_key *key,
                                           struct kl_arena *scratch);

/* Writes the entry's tombstone, which frees the entry. Returns false if it is too large. */
bool kl_share_entry_delete(struct kl_coordinator_context *context,
                           const struct kl_share_entry *entry);

/* Returns the epoch of the snapshot that follows the entry's. */
int32_t kl_share_entry_next_snapshot_epoch(const struct kl_share_entry *entry);
