/* Splits, merges and drops the ranges of a share-partition. */
#include "partition/ranges.h"

#include "klamm/base/assert.h"

/* Ranges with different delivery counts stay apart even when finished, because the share
 * coordinator ignores a write whose count is lower than the stored one. */
static bool are_alike(const struct kl_share_range *a, const struct kl_share_range *b)
{
    return a->state == b->state && a->next_state == b->next_state && a->storage == b->storage &&
           a->delivery_count == b->delivery_count && a->member == b->member &&
           a->deadline_ms == b->deadline_ms && a->is_rejected == b->is_rejected &&
           a->first_delivery_size == b->first_delivery_size;
}

void kl_share_ranges_normalize(struct kl_share_partition *partition)
{
    struct kl_share_range *ranges = partition->ranges.items;
    size_t kept = 0;
    KL_EACH(range, partition->ranges) {
        if (kept == 0 && kl_delivery_is_finished(range->state)) {
            partition->start_offset = range->last_offset + 1;
            /* If the range is being written, that write already has the new start offset. */
            partition->needs_write |= range->storage == KL_RANGE_CHANGED;
        } else if (kept > 0 && are_alike(&ranges[kept - 1], range)) {
            ranges[kept - 1].last_offset = range->last_offset;
        } else {
            ranges[kept++] = *range;
        }
    }
    partition->ranges.count = kept;
    partition->end_offset = kept > 0 ? ranges[kept - 1].last_offset + 1 : partition->start_offset;
    if (kept == 0) {
        KL_VEC_FINI(&partition->ranges);
    }
}

void kl_share_range_set_state(struct kl_share_range *range, enum kl_delivery_state state)
{
    KL_ASSERT(state != KL_DELIVERY_ACQUIRED);
    range->state = range->next_state = (uint8_t)state;
    range->member = 0;
    range->deadline_ms = 0;
    if (state != KL_DELIVERY_AVAILABLE) {
        range->first_delivery_size = 0;
    }
    range->is_rejected &= state == KL_DELIVERY_ARCHIVING;
}

enum kl_delivery_state kl_share_state_after_release(const struct kl_share_limits *limits,
                                                    int16_t delivery_count)
{
    return delivery_count < limits->delivery_count_limit ? KL_DELIVERY_AVAILABLE
                                                         : kl_share_state_after_reject(limits);
}

struct kl_range_edit kl_range_edit_begin(struct kl_share_partition *partition)
{
    struct kl_range_edit edit = { .partition = partition, .offset = partition->start_offset };
    KL_VEC_RESERVE(&edit.ranges, partition->ranges.count + 2);
    return edit;
}

static struct kl_share_range next_piece(const struct kl_range_edit *edit, int64_t last_offset)
{
    const struct kl_share_ranges *old = &edit->partition->ranges;
    struct kl_share_range piece = edit->index < old->count
                                      ? old->items[edit->index]
                                      : (struct kl_share_range){ .last_offset = last_offset };
    piece.first_offset = edit->offset;
    piece.last_offset = KL_MIN(piece.last_offset, last_offset);
    return piece;
}

void kl_range_edit_put(struct kl_range_edit *edit, struct kl_share_range piece)
{
    KL_ASSERT(piece.first_offset == edit->offset && piece.last_offset >= piece.first_offset);
    const struct kl_share_ranges *old = &edit->partition->ranges;
    struct kl_share_ranges *ranges = &edit->ranges;
    if (ranges->count > 0 && are_alike(&ranges->items[ranges->count - 1], &piece)) {
        ranges->items[ranges->count - 1].last_offset = piece.last_offset;
    } else {
        KL_VEC_PUSH(ranges, piece);
    }
    edit->offset = piece.last_offset + 1;
    if (edit->index < old->count && edit->offset > old->items[edit->index].last_offset) {
        edit->index++;
    }
}

static void copy_up_to(struct kl_range_edit *edit, int64_t end_offset)
{
    while (edit->offset < end_offset) {
        kl_range_edit_put(edit, next_piece(edit, end_offset - 1));
    }
}

bool kl_range_edit_peek(struct kl_range_edit *edit, int64_t first_offset, int64_t last_offset,
                        struct kl_share_range *piece)
{
    if (KL_MAX(first_offset, edit->offset) > last_offset) {
        return false;
    }
    copy_up_to(edit, first_offset);
    *piece = next_piece(edit, last_offset);
    return true;
}

size_t kl_range_edit_finish(struct kl_range_edit *edit)
{
    copy_up_to(edit, edit->partition->end_offset);
    return edit->ranges.count;
}

void kl_range_edit_commit(struct kl_range_edit *edit)
{
    kl_range_edit_finish(edit);
    KL_VEC_FINI(&edit->partition->ranges);
    edit->partition->ranges = edit->ranges;
    kl_share_ranges_normalize(edit->partition);
}

void kl_range_edit_abandon(struct kl_range_edit *edit)
{
    KL_VEC_FINI(&edit->ranges);
}
