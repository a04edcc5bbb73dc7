/* Edits a share-partition's ranges in one pass, from low offsets to high ones.
 *
 * The edit builds a new array, splitting ranges where they differ and merging them where they have
 * become alike. So its cost is linear however many pieces it changes, and it can be abandoned.
 * Threads: owner only. */
#pragma once

#include "klamm/share/partition.h"

struct kl_range_edit {
    struct kl_share_partition *partition;
    size_t index;   /* The first old range that has offsets left. */
    int64_t offset; /* The first offset that has not been taken or copied. */
    struct kl_share_ranges ranges;
};

struct kl_range_edit kl_range_edit_begin(struct kl_share_partition *partition);

/* Keeps the offsets below first_offset as they are, and sets *piece to the next offsets up to
 * last_offset that share a state. Offsets beyond the end offset are Available. Returns false if
 * there are none left. The next call returns the same piece again, unless it has been put. */
bool kl_range_edit_peek(struct kl_range_edit *edit, int64_t first_offset, int64_t last_offset,
                        struct kl_share_range *piece);

/* Adds the piece that was just peeked. It may have been changed, and its last offset lowered. */
void kl_range_edit_put(struct kl_range_edit *edit, struct kl_share_range piece);

/* Keeps the remaining offsets as they are, and returns the resulting number of ranges. */
size_t kl_range_edit_finish(struct kl_range_edit *edit);

/* Either of these ends the edit. */
void kl_range_edit_commit(struct kl_range_edit *edit);
void kl_range_edit_abandon(struct kl_range_edit *edit);

/* Restores the invariants after ranges were changed in place: merges those that are alike, and
 * moves the start offset past the finished ones. */
void kl_share_ranges_normalize(struct kl_share_partition *partition);

/* Puts the range in a state other than Acquired, which drops its lock. */
void kl_share_range_set_state(struct kl_share_range *range, enum kl_delivery_state state);

/* The state of a record that is given up without being accepted or rejected. */
enum kl_delivery_state kl_share_state_after_release(const struct kl_share_limits *limits,
                                                    int16_t delivery_count);

static inline enum kl_delivery_state
kl_share_state_after_reject(const struct kl_share_limits *limits)
{
    return limits->has_dead_letter_topic ? KL_DELIVERY_ARCHIVING : KL_DELIVERY_ARCHIVED;
}

static inline bool kl_delivery_is_finished(enum kl_delivery_state state)
{
    return state == KL_DELIVERY_ACKNOWLEDGED || state == KL_DELIVERY_ARCHIVED;
}

/* Whether a member holds the range, and has not acknowledged it yet. */
static inline bool kl_share_range_is_locked(const struct kl_share_range *range)
{
    return range->next_state == KL_DELIVERY_ACQUIRED;
}

static inline int64_t kl_share_range_size(const struct kl_share_range *range)
{
    return range->last_offset - range->first_offset + 1;
}
