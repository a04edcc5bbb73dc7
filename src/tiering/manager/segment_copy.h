/* One attempt to copy a segment to the store, or to roll the active one so that it can be copied.
 * Threads: the tiering loop. */
#pragma once

#include "manager/internal.h"

/* Both set partition->copy, and clear it and update the partition when they are over. A copy counts
 * in tiering->copy_count while it holds its segment open. */
void kl_segment_copy_start(struct kl_tiered_partition *partition,
                           const struct kl_tiered_log *tiered);
void kl_segment_copy_roll(struct kl_tiered_partition *partition);

/* Repeats the step that failed last, if the copy is waiting to do so. */
void kl_segment_copy_retry(struct kl_segment_copy *copy);

/* Ends the copy soon. Objects that it has uploaded, and not yet recorded, are deleted. */
void kl_segment_copy_cancel(struct kl_segment_copy *copy);

/* Whether the copy is being recorded as finished, and its segment lies wholly below offset. */
bool kl_segment_copy_is_finishing_below(const struct kl_segment_copy *copy, int64_t offset);

struct kl_uuid kl_segment_copy_id(const struct kl_segment_copy *copy);
