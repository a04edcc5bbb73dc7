/* Finds out whether a partition's log has lost records that a share-partition's stored state
 * covers. That happens after an unclean election, or a power cut on a partition's only replica. New
 * records then reuse the offsets, and would be skipped as already finished.
 *
 * A leader delivers only offsets of its own leader epoch and earlier ones, so the state that it
 * stored is valid up to where that epoch ends in the log, as in KIP-320. The stored leader epoch
 * can be trusted for this only if Klamm wrote the state: Kafka stores epoch 0 for an offset reset,
 * and a Kafka leader keeps using its first epoch for as long as it leads. So Klamm ends each write,
 * and each reset, with an end marker: an Available batch with a delivery count of 0, at the first
 * offset that has not been delivered. It says what the absence of a batch would, and any other
 * batch overrides it.
 * Threads: any loop. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/replica/partition.h"
#include "klamm/share/state.h"

/* Replaces the state's batches with a copy in arena that has the end marker. */
void kl_share_state_add_end_marker(struct kl_share_state *state, int64_t end_offset,
                                   struct kl_arena *arena);

/* Returns the state without the end markers, and without anything from end_offset on. Its batches
 * are in arena. */
struct kl_share_state kl_share_state_below(const struct kl_share_state *state, int64_t end_offset,
                                           struct kl_arena *arena);

/* Returns the offset from which the log has lost records that the state covers, or -1 if it has
 * not. stored->leader_epoch must be the one from before this leader, in leader_epoch, read it. */
int64_t kl_share_truncation_offset(struct kl_partition *replica, int32_t leader_epoch,
                                   const struct kl_share_state *stored);
