/* Chooses the records that a share fetch acquires, and archives the offsets that have nothing to
 * deliver. */
#include "klamm/base/assert.h"
#include "partition/ranges.h"

/* A record is always delivered in full sets at least this often. */
#define MIN_FULL_DELIVERIES 2

struct acquiring {
    const struct kl_share_acquisition *request;
    struct kl_range_edit edit;
    struct kl_arena *arena;
    struct kl_share_fetch_response_acquired_array *acquired;
    int64_t count;
    int64_t first_delivery_count; /* The records among count that had not been delivered before. */
    /* Positive once records from half the delivery limit on have been acquired. It is then the
     * exact limit on count. */
    int64_t reduced_max_records;
    bool is_done;
};

int64_t kl_share_partition_next_offset(const struct kl_share_partition *partition)
{
    KL_EACH(range, partition->ranges) {
        if (range->state == KL_DELIVERY_AVAILABLE) {
            return range->first_offset;
        }
    }
    const int64_t in_flight = partition->end_offset - partition->start_offset;
    return in_flight < KL_MIN(partition->limits.max_record_locks, KL_SHARE_MAX_IN_FLIGHT)
               ? partition->end_offset
               : -1;
}

int64_t kl_share_partition_last_offset(const struct kl_share_partition *partition,
                                       int32_t max_records)
{
    int64_t wanted = KL_MIN(max_records, KL_SHARE_MAX_IN_FLIGHT);
    int64_t last_offset = -1;
    KL_EACH(range, partition->ranges) {
        if (range->state == KL_DELIVERY_AVAILABLE && wanted > 0) {
            const int64_t count = KL_MIN(wanted, kl_share_range_size(range));
            last_offset = range->first_offset + count - 1;
            wanted -= count;
        }
    }
    const int64_t in_flight = partition->end_offset - partition->start_offset;
    wanted = KL_MIN(wanted, partition->limits.max_record_locks - in_flight);
    return wanted > 0 ? partition->end_offset + wanted - 1 : last_offset;
}

/* This alone needs no write, because the next leader would skip the same offsets. They are stored
 * with the next write, or when the start offset moves past them. */
static void skip(struct kl_range_edit *edit, int64_t first_offset, int64_t last_offset)
{
    struct kl_share_range piece;
    while (kl_range_edit_peek(edit, first_offset, last_offset, &piece)) {
        if (piece.state == KL_DELIVERY_AVAILABLE) {
            kl_share_range_set_state(&piece, KL_DELIVERY_ARCHIVED);
            piece.storage = KL_RANGE_CHANGED;
        }
        kl_range_edit_put(edit, piece);
    }
}

void kl_share_partition_skip(struct kl_share_partition *partition, int64_t first_offset,
                             int64_t end_offset)
{
    struct kl_range_edit edit = kl_range_edit_begin(partition);
    skip(&edit, first_offset, end_offset - 1);
    kl_range_edit_commit(&edit);
}

/* How many records may be delivered together with the piece's, or 0 for no limit. */
static int64_t reduced_size(const struct kl_share_limits *limits,
                            const struct kl_share_range *piece)
{
    const int32_t threshold = KL_MAX(MIN_FULL_DELIVERIES, (limits->delivery_count_limit + 1) / 2);
    if (piece->delivery_count < threshold) {
        return 0;
    }
    if (piece->delivery_count >= limits->delivery_count_limit - 1) {
        return 1;
    }
    const int32_t halvings = KL_MIN(piece->delivery_count - threshold + 1, 31);
    return KL_MAX(piece->first_delivery_size >> halvings, 1);
}

/* How many of the piece's records to acquire. */
static int64_t allowance(struct acquiring *acquiring, const struct kl_share_range *piece)
{
    const struct kl_share_partition *partition = acquiring->edit.partition;
    int64_t allowed = kl_share_range_size(piece);

    const int64_t reduced = reduced_size(&partition->limits, piece);
    if (acquiring->count == 0) {
        acquiring->reduced_max_records = reduced;
    } else if (reduced != acquiring->reduced_max_records) {
        return 0;
    }
    if (reduced > 0) {
        allowed = KL_MIN(allowed, reduced - acquiring->count);
    }
    if (piece->first_offset >= partition->end_offset) {
        const int64_t in_flight = piece->first_offset - partition->start_offset;
        const int64_t max_locks = partition->limits.max_record_locks;
        const bool may_finish_batch =
            in_flight < max_locks && !acquiring->request->is_record_limited;
        const int64_t max_in_flight =
            may_finish_batch ? KL_SHARE_MAX_IN_FLIGHT : KL_MIN(max_locks, KL_SHARE_MAX_IN_FLIGHT);
        allowed = KL_MIN(allowed, max_in_flight - in_flight);
    }
    const int64_t max_records =
        acquiring->request->is_record_limited
            ? KL_MIN(acquiring->request->max_records, KL_SHARE_MAX_IN_FLIGHT)
            : KL_SHARE_MAX_IN_FLIGHT;
    return KL_MIN(allowed, max_records - acquiring->count);
}

static void lock(struct acquiring *acquiring, struct kl_share_range *piece)
{
    const struct kl_share_acquisition *request = acquiring->request;
    acquiring->count += kl_share_range_size(piece);
    if (piece->delivery_count == 0) {
        acquiring->first_delivery_count += kl_share_range_size(piece);
        piece->first_delivery_size = 0;
    }
    piece->state = piece->next_state = KL_DELIVERY_ACQUIRED;
    piece->delivery_count++;
    piece->member = request->member;
    piece->deadline_ms = request->now_ms + acquiring->edit.partition->limits.lock_duration_ms;

    struct kl_share_fetch_response_acquired_array *acquired = acquiring->acquired;
    struct kl_share_fetch_response_acquired *last =
        acquired->count > 0 ? &acquired->items[acquired->count - 1] : NULL;
    if (!last || last->last_offset + 1 != piece->first_offset ||
        last->delivery_count != piece->delivery_count) {
        last = kl_share_fetch_response_acquired_push(acquiring->arena, acquired);
        last->first_offset = piece->first_offset;
        last->delivery_count = piece->delivery_count;
    }
    last->last_offset = piece->last_offset;
}

static void acquire_batch(struct acquiring *acquiring, const struct kl_scanned_batch *batch)
{
    const int64_t first_offset = KL_MAX(batch->first_offset, acquiring->request->read_offset);
    struct kl_share_range piece;
    while (!acquiring->is_done &&
           kl_range_edit_peek(&acquiring->edit, first_offset, batch->last_offset, &piece)) {
        if (piece.state != KL_DELIVERY_AVAILABLE) {
            kl_range_edit_put(&acquiring->edit, piece);
            continue;
        }
        const int64_t allowed = allowance(acquiring, &piece);
        acquiring->is_done = allowed < kl_share_range_size(&piece);
        if (allowed > 0) {
            piece.last_offset = piece.first_offset + allowed - 1;
            lock(acquiring, &piece);
            kl_range_edit_put(&acquiring->edit, piece);
        }
    }
    acquiring->is_done |= acquiring->count >= acquiring->request->max_records;
}

int32_t kl_share_partition_acquire(struct kl_share_partition *partition,
                                   const struct kl_share_acquisition *acquisition,
                                   struct kl_arena *arena,
                                   struct kl_share_fetch_response_acquired_array *acquired)
{
    KL_ASSERT(acquisition->member != 0 && acquisition->max_records > 0);
    struct acquiring acquiring = {
        .request = acquisition,
        .edit = kl_range_edit_begin(partition),
        .arena = arena,
        .acquired = acquired,
    };
    int64_t offset = acquisition->read_offset;
    for (size_t i = 0; i < acquisition->batch_count && !acquiring.is_done; i++) {
        const struct kl_scanned_batch *batch = &acquisition->batches[i];
        skip(&acquiring.edit, offset,
             batch->is_deliverable ? batch->first_offset - 1 : batch->last_offset);
        if (batch->is_deliverable) {
            acquire_batch(&acquiring, batch);
        }
        offset = KL_MAX(offset, batch->last_offset + 1);
    }
    if (!acquiring.is_done) {
        skip(&acquiring.edit, offset, acquisition->read_end_offset - 1);
    }
    KL_EACH(range, acquiring.edit.ranges) {
        if (range->state == KL_DELIVERY_ACQUIRED && range->first_delivery_size == 0) {
            range->first_delivery_size = (int32_t)acquiring.first_delivery_count;
        }
    }
    kl_range_edit_commit(&acquiring.edit);
    return (int32_t)acquiring.count;
}
