/* Converts between a share-partition's ranges and the state that the share coordinator stores. */
#include "klamm/base/assert.h"
#include "partition/ranges.h"

static bool is_well_formed(const struct kl_state_batch *batch, int64_t previous_offset)
{
    return batch->first_offset > previous_offset && batch->first_offset <= batch->last_offset &&
           batch->last_offset < INT64_MAX && batch->delivery_count >= 0 &&
           batch->delivery_state >= KL_DELIVERY_AVAILABLE &&
           batch->delivery_state <= KL_DELIVERY_ARCHIVED;
}

static void restore(struct kl_share_range *piece, const struct kl_state_batch *batch,
                    const struct kl_share_limits *limits)
{
    piece->delivery_count = KL_MIN(batch->delivery_count, INT16_MAX - 1);
    piece->first_delivery_size = (int32_t)KL_MIN(kl_share_range_size(piece), INT32_MAX);
    /* The cause of archiving is not stored, so it is inferred. */
    piece->is_rejected = batch->delivery_count < limits->delivery_count_limit;
    kl_share_range_set_state(piece, batch->delivery_state == KL_DELIVERY_ACQUIRED
                                        ? KL_DELIVERY_AVAILABLE
                                        : (enum kl_delivery_state)batch->delivery_state);
}

bool kl_share_partition_init(struct kl_share_partition *partition, struct kl_share_limits limits,
                             const struct kl_share_state *stored, int64_t reset_offset)
{
    const bool is_reset = stored->start_offset < 0;
    const int64_t start_offset = is_reset ? reset_offset : stored->start_offset;
    *partition = (struct kl_share_partition){
        .limits = limits,
        .start_offset = start_offset,
        .end_offset = start_offset,
        .needs_write = is_reset,
    };
    /* Offsets between the batches were acquired when the previous leader stopped. The edit fills
     * them in as Available. */
    struct kl_range_edit edit = kl_range_edit_begin(partition);
    int64_t previous_offset = -1;
    KL_EACH(batch, stored->batches) {
        if (!is_well_formed(batch, previous_offset)) {
            kl_range_edit_abandon(&edit);
            return false;
        }
        previous_offset = batch->last_offset;
        struct kl_share_range piece;
        if (kl_range_edit_peek(&edit, batch->first_offset, batch->last_offset, &piece)) {
            restore(&piece, batch, &limits);
            kl_range_edit_put(&edit, piece);
        }
    }
    kl_range_edit_commit(&edit);
    return true;
}

void kl_share_partition_fini(struct kl_share_partition *partition)
{
    KL_VEC_FINI(&partition->ranges);
}

/* A lock is never stored, so a locked range is stored as it was before it was acquired. */
static struct kl_state_batch stored_form(const struct kl_share_range *range)
{
    const bool is_locked = kl_share_range_is_locked(range);
    return (struct kl_state_batch){
        .first_offset = range->first_offset,
        .last_offset = range->last_offset,
        .delivery_state = (int8_t)(is_locked ? KL_DELIVERY_AVAILABLE : range->next_state),
        .delivery_count = (int16_t)(range->delivery_count - is_locked),
    };
}

static void add_batch(struct kl_state_batches *batches, struct kl_state_batch batch)
{
    struct kl_state_batch *last = &batches->items[batches->count > 0 ? batches->count - 1 : 0];
    if (batches->count > 0 && last->last_offset + 1 == batch.first_offset &&
        last->delivery_state == batch.delivery_state &&
        last->delivery_count == batch.delivery_count) {
        last->last_offset = batch.last_offset;
    } else if (batch.delivery_state != KL_DELIVERY_AVAILABLE || batch.delivery_count > 0) {
        batches->items[batches->count++] = batch;
    }
}

/* The start offset is the one that holds once this write has succeeded. So when members acknowledge
 * in order, a write has no batches at all. */
struct kl_share_state kl_share_partition_begin_write(struct kl_share_partition *partition,
                                                     struct kl_arena *arena)
{
    KL_ASSERT(partition->needs_write && !partition->is_writing);
    partition->needs_write = false;
    partition->is_writing = true;
    struct kl_share_state state = {
        .start_offset = partition->start_offset,
        .batches.items =
            kl_arena_alloc(arena, partition->ranges.count * sizeof(struct kl_state_batch)),
    };
    int64_t finished_count = 0;
    KL_EACH(range, partition->ranges) {
        const bool is_finished = kl_delivery_is_finished(range->next_state);
        if (is_finished && range->first_offset == state.start_offset) {
            state.start_offset = range->last_offset + 1;
        } else {
            finished_count += is_finished ? kl_share_range_size(range) : 0;
            if (range->storage == KL_RANGE_CHANGED) {
                add_batch(&state.batches, stored_form(range));
            }
        }
        if (range->storage == KL_RANGE_CHANGED) {
            range->storage = KL_RANGE_WRITING;
        }
    }
    state.delivery_complete_count = (int32_t)KL_MIN(finished_count, INT32_MAX);
    return state;
}

void kl_share_partition_end_write(struct kl_share_partition *partition, bool is_stored)
{
    KL_ASSERT(partition->is_writing);
    partition->is_writing = false;
    KL_EACH(range, partition->ranges) {
        const bool was_written = range->storage == KL_RANGE_WRITING;
        const bool was_acknowledged = was_written && range->next_state != range->state;
        if (was_acknowledged && is_stored) {
            kl_share_range_set_state(range, range->next_state);
        } else if (was_acknowledged) {
            range->next_state = range->state;
            range->is_rejected = false;
        }
        if (was_written) {
            range->storage = KL_RANGE_STORED;
        }
    }
    /* A failed write may have been stored all the same, and the coordinator then dropped the
     * batches below its start offset. The next write has a lower start offset, so it must include
     * every range again. */
    if (!is_stored) {
        kl_share_partition_mark_unstored(partition);
    }
    kl_share_ranges_normalize(partition);
}

void kl_share_partition_mark_unstored(struct kl_share_partition *partition)
{
    KL_EACH(range, partition->ranges) {
        range->storage = KL_RANGE_CHANGED;
    }
    partition->needs_write = true;
}

bool kl_share_partition_is_idle(const struct kl_share_partition *partition)
{
    KL_EACH(range, partition->ranges) {
        if (range->state == KL_DELIVERY_ACQUIRED || range->state == KL_DELIVERY_ARCHIVING) {
            return false;
        }
    }
    return !partition->needs_write && !partition->is_writing;
}
