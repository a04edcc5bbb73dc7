/* Applies retention.ms and retention.bytes to the remote tier, and finds the segments that no
 * reader can need. */
#include "klamm/tiering/retention.h"

int64_t kl_retention_share_bytes(int64_t size_bytes, int64_t start_offset, int64_t end_offset,
                                 int64_t from_offset, int64_t until_offset)
{
    if (from_offset <= start_offset && until_offset >= end_offset) {
        return size_bytes;
    }
    const double share = (double)(until_offset - from_offset) / (double)(end_offset - start_offset);
    return (int64_t)(share * (double)size_bytes);
}

/* Segments overlap after a change of leader, and the overlap must not count twice. */
static int64_t size_of(const struct kl_retention_input *input, struct kl_segment_part part)
{
    const struct kl_segment_summary segment = kl_segment_index_summary(input->index, part.position);
    return kl_retention_share_bytes(segment.size_bytes, segment.start_offset,
                                    segment.end_offset + 1, part.from_offset, part.until_offset);
}

/* How far both tiers together exceed retention.bytes. Negative if they do not. */
static int64_t excess_bytes(const struct kl_retention_input *input)
{
    int64_t size_bytes = input->local_only_bytes;
    if (input->retention_bytes < 0 ||
        size_bytes + kl_segment_index_stats(input->index).copied_bytes <= input->retention_bytes) {
        return -1;
    }
    struct kl_segment_part part = { .until_offset = input->start_offset };
    while (kl_segment_index_locate(input->index, input->history, part.until_offset, &part)) {
        size_bytes += size_of(input, part);
    }
    return size_bytes - input->retention_bytes;
}

static bool is_too_old(const struct kl_retention_input *input, size_t position)
{
    return input->retention_ms >= 0 &&
           kl_segment_index_summary(input->index, position).max_timestamp <
               input->now_ms - input->retention_ms;
}

bool kl_retention_has_lost_epochs(const struct kl_retention_input *input)
{
    const int64_t known_from =
        input->history.count > 0 ? input->history.items[0].offset : input->history.end_offset;
    if (input->start_offset >= KL_MIN(input->local_start_offset, known_from)) {
        return false;
    }
    for (size_t i = 0; i < kl_segment_index_stats(input->index).count; i++) {
        const struct kl_segment_summary segment = kl_segment_index_summary(input->index, i);
        if (segment.state == KL_SEGMENT_COPY_FINISHED &&
            segment.end_offset >= input->start_offset) {
            return segment.start_offset < known_from;
        }
    }
    return false;
}

int64_t kl_retention_start_offset(const struct kl_retention_input *input)
{
    int64_t start = input->start_offset;
    if (kl_retention_has_lost_epochs(input)) {
        return start;
    }
    int64_t excess = excess_bytes(input);
    struct kl_segment_part part;
    while (kl_segment_index_locate(input->index, input->history, start, &part)) {
        /* An earlier leader may have deleted segments without this replica learning the new start.
         * Segments are recorded in the order of their offsets, so a gap is never filled later. */
        if (part.from_offset > KL_MAX(start, input->local_start_offset)) {
            return KL_MAX(start, input->local_start_offset);
        }
        excess -= size_of(input, part);
        if (!is_too_old(input, part.position) && excess < 0) {
            return part.from_offset;
        }
        start = part.until_offset;
    }
    /* The index may lag, so the lack of a segment proves nothing. A recorded deletion does. */
    const int64_t deleted_end = kl_segment_index_stats(input->index).deleted_end_offset;
    return KL_MAX(start, KL_MIN(deleted_end, input->local_start_offset));
}

int64_t kl_retention_expired_end_offset(const struct kl_retention_input *input)
{
    if (excess_bytes(input) >= 0) {
        return input->start_offset;
    }
    int64_t end = 0;
    for (size_t i = 0; i < kl_segment_index_stats(input->index).count; i++) {
        const struct kl_segment_summary segment = kl_segment_index_summary(input->index, i);
        if (segment.state != KL_SEGMENT_COPY_FINISHED) {
            continue;
        }
        if (segment.end_offset >= input->start_offset || !is_too_old(input, i)) {
            /* This one stays, so it must not lie wholly below the result. */
            return KL_MIN(end, segment.end_offset);
        }
        end = KL_MAX(end, segment.end_offset + 1);
    }
    return end;
}

bool kl_retention_may_delete(const struct kl_retention_input *input, size_t position)
{
    const struct kl_segment_summary segment = kl_segment_index_summary(input->index, position);
    /* A later epoch means that this broker has been replaced, and does not know the log. */
    if (segment.state == KL_SEGMENT_DELETE_STARTED || segment.last_epoch > input->leader_epoch) {
        return false;
    }
    if (segment.state == KL_SEGMENT_COPY_STARTED && input->is_new_leader) {
        return false;
    }
    if (segment.end_offset < input->start_offset) {
        return segment.state == KL_SEGMENT_COPY_STARTED ||
               segment.end_offset < input->deletable_end_offset;
    }
    /* The broker that started a copy may yet finish it, and replicas would then delete their local
     * segments. So an unfinished copy is deleted only when that could lose nothing. */
    const int64_t from = KL_MAX(segment.start_offset, input->start_offset);
    return segment.state == KL_SEGMENT_COPY_STARTED &&
           kl_segment_index_copied_end(input->index, input->history, from) > segment.end_offset;
}
