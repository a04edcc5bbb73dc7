/* Ends the delivery of acquired records: by an acknowledgement, a lock's expiry, or the end of a
 * member's session. */
#include "partition/ranges.h"

static const char *check_batch(const struct kl_share_fetch_request_batch *batch, bool may_renew)
{
    const size_t type_count = batch->acknowledge_types.count;
    if (batch->first_offset > batch->last_offset) {
        return "An acknowledgement batch ends before it starts.";
    }
    if (type_count == 0 ||
        (type_count > 1 && batch->last_offset - batch->first_offset != (int64_t)type_count - 1)) {
        return "An acknowledgement batch needs one type, or one for each offset.";
    }
    KL_EACH(type, batch->acknowledge_types) {
        if (*type < 0 || *type >= KL_ACKNOWLEDGE_TYPE_COUNT) {
            return "An acknowledgement has an unknown type.";
        }
        if (*type == KL_ACKNOWLEDGE_RENEW && !may_renew) {
            return "A renewal needs version 2 of the request, with IsRenewAck set.";
        }
    }
    return NULL;
}

const char *kl_share_acknowledgement_check(const struct kl_share_acknowledgement *acknowledgement)
{
    int64_t previous_offset = -1;
    KL_EACH(batch, acknowledgement->batches) {
        if (batch->first_offset <= previous_offset) {
            return "Acknowledgement batches must have rising offsets, and must not overlap.";
        }
        const char *fault = check_batch(batch, acknowledgement->may_renew);
        if (fault) {
            return fault;
        }
        previous_offset = batch->last_offset;
    }
    return NULL;
}

struct acknowledging {
    const struct kl_share_acknowledgement *request;
    struct kl_range_edit edit;
    struct kl_acknowledgement_result result;
};

static bool refuse(struct acknowledging *acknowledging, enum kl_wire_error error,
                   const char *message)
{
    acknowledging->result =
        (struct kl_acknowledgement_result){ .error = error, .message = message };
    return false;
}

static enum kl_delivery_state state_after(const struct kl_share_limits *limits,
                                          enum kl_acknowledge_type type, int16_t delivery_count)
{
    switch (type) {
    case KL_ACKNOWLEDGE_ACCEPT:
        return KL_DELIVERY_ACKNOWLEDGED;
    case KL_ACKNOWLEDGE_RELEASE:
        return kl_share_state_after_release(limits, delivery_count);
    case KL_ACKNOWLEDGE_REJECT:
        return kl_share_state_after_reject(limits);
    default:
        return KL_DELIVERY_ARCHIVED;
    }
}

static bool acknowledge_offsets(struct acknowledging *acknowledging, int64_t first_offset,
                                int64_t last_offset, enum kl_acknowledge_type type)
{
    const struct kl_share_acknowledgement *request = acknowledging->request;
    const struct kl_share_limits *limits = &acknowledging->edit.partition->limits;
    struct kl_share_range piece;
    while (kl_range_edit_peek(&acknowledging->edit, first_offset, last_offset, &piece)) {
        if (!kl_share_range_is_locked(&piece) || piece.deadline_ms <= request->now_ms) {
            return refuse(acknowledging, KL_WIRE_INVALID_RECORD_STATE,
                          "A record is not acquired. Its lock may have expired.");
        }
        if (piece.member != request->member) {
            return refuse(acknowledging, KL_WIRE_INVALID_RECORD_STATE,
                          "Another member has acquired a record.");
        }
        if (type == KL_ACKNOWLEDGE_RENEW) {
            piece.deadline_ms = request->now_ms + limits->lock_duration_ms;
        } else {
            piece.next_state = (uint8_t)state_after(limits, type, piece.delivery_count);
            piece.is_rejected = type == KL_ACKNOWLEDGE_REJECT;
            piece.storage = KL_RANGE_CHANGED;
            acknowledging->result.awaits_write = true;
        }
        acknowledging->result.counts[type] += kl_share_range_size(&piece);
        kl_range_edit_put(&acknowledging->edit, piece);
    }
    return true;
}

static bool acknowledge_batch(struct acknowledging *acknowledging,
                              const struct kl_share_fetch_request_batch *batch)
{
    const struct kl_share_partition *partition = acknowledging->edit.partition;
    const struct kl_i8_array *types = &batch->acknowledge_types;
    if (batch->last_offset >= partition->end_offset) {
        return refuse(acknowledging,
                      partition->ranges.count > 0 ? KL_WIRE_INVALID_REQUEST
                                                  : KL_WIRE_INVALID_RECORD_STATE,
                      "An acknowledgement goes beyond the acquired records.");
    }
    /* Success promises that these records are not delivered again, which holds only once the start
     * offset is stored. */
    acknowledging->result.awaits_write |= batch->first_offset < partition->start_offset &&
                                          (partition->needs_write || partition->is_writing);

    for (size_t i = 0, end = 0; i < types->count; i = end) {
        while (end < types->count && types->items[end] == types->items[i]) {
            end++;
        }
        const int64_t last_offset =
            end == types->count ? batch->last_offset : batch->first_offset + (int64_t)end - 1;
        if (!acknowledge_offsets(acknowledging, batch->first_offset + (int64_t)i, last_offset,
                                 (enum kl_acknowledge_type)types->items[i])) {
            return false;
        }
    }
    return true;
}

struct kl_acknowledgement_result
kl_share_partition_acknowledge(struct kl_share_partition *partition,
                               const struct kl_share_acknowledgement *acknowledgement)
{
    struct acknowledging acknowledging = { .request = acknowledgement,
                                           .edit = kl_range_edit_begin(partition) };
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < acknowledgement->batches.count; i++) {
        is_valid = acknowledge_batch(&acknowledging, &acknowledgement->batches.items[i]);
    }
    if (is_valid && acknowledgement->must_not_grow &&
        kl_range_edit_finish(&acknowledging.edit) > partition->ranges.count) {
        is_valid = refuse(&acknowledging, KL_WIRE_THROTTLING_QUOTA_EXCEEDED,
                          "The broker has used up klamm.share.leader.max.memory.bytes.");
    }
    if (is_valid) {
        kl_range_edit_commit(&acknowledging.edit);
        partition->needs_write |= acknowledging.result.awaits_write;
    } else {
        kl_range_edit_abandon(&acknowledging.edit);
    }
    return acknowledging.result;
}

static void unlock(struct kl_share_partition *partition, struct kl_share_range *range)
{
    kl_share_range_set_state(
        range, kl_share_state_after_release(&partition->limits, range->delivery_count));
    range->storage = KL_RANGE_CHANGED;
    partition->needs_write = true;
}

int64_t kl_share_partition_expire(struct kl_share_partition *partition, int64_t now_ms)
{
    int64_t count = 0;
    KL_EACH(range, partition->ranges) {
        if (kl_share_range_is_locked(range) && range->deadline_ms <= now_ms) {
            count += kl_share_range_size(range);
            unlock(partition, range);
        }
    }
    kl_share_ranges_normalize(partition);
    return count;
}

void kl_share_partition_release(struct kl_share_partition *partition, uint64_t member)
{
    KL_EACH(range, partition->ranges) {
        if (range->member == member && kl_share_range_is_locked(range)) {
            unlock(partition, range);
        } else if (range->member == member) {
            /* If its acknowledgement is rolled back, the lock expires at once. */
            range->deadline_ms = 0;
        }
    }
    kl_share_ranges_normalize(partition);
}

int64_t kl_share_partition_deadline_ms(const struct kl_share_partition *partition)
{
    int64_t deadline_ms = INT64_MAX;
    KL_EACH(range, partition->ranges) {
        if (kl_share_range_is_locked(range)) {
            deadline_ms = KL_MIN(deadline_ms, range->deadline_ms);
        }
    }
    return deadline_ms;
}

void kl_share_partition_finish_archiving(struct kl_share_partition *partition, int64_t first_offset,
                                         int64_t last_offset)
{
    struct kl_range_edit edit = kl_range_edit_begin(partition);
    struct kl_share_range piece;
    while (kl_range_edit_peek(&edit, first_offset, KL_MIN(last_offset, partition->end_offset - 1),
                              &piece)) {
        if (piece.state == KL_DELIVERY_ARCHIVING) {
            kl_share_range_set_state(&piece, KL_DELIVERY_ARCHIVED);
            piece.storage = KL_RANGE_CHANGED;
            partition->needs_write = true;
        }
        kl_range_edit_put(&edit, piece);
    }
    kl_range_edit_commit(&edit);
}
