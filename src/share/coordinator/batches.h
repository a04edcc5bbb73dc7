/* Merges lists of state batches, like Kafka's PersisterStateBatchCombiner.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/share/state.h"

/* Whether the batch's offsets are in order, not negative, and below INT64_MAX. */
bool kl_state_batch_is_valid(const struct kl_state_batch *batch);

/* Returns the batches in order, without overlaps, and with equal neighbours joined. Where batches
 * overlap, the higher delivery count wins, and then the higher state. Invalid batches, and offsets
 * below start_offset, are left out. The result is allocated in arena. */
struct kl_state_batches kl_state_batches_normalize(struct kl_state_batches batches,
                                                   int64_t start_offset, struct kl_arena *arena);

/* Like kl_state_batches_normalize for the batches of two lists that are each normalized. */
struct kl_state_batches kl_state_batches_merge(struct kl_state_batches a, struct kl_state_batches b,
                                               int64_t start_offset, struct kl_arena *arena);
