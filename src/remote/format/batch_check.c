/* Checks the header and the CRC of one batch of a segment. */
#include "format/batch_check.h"

#include <inttypes.h>

static enum kl_status fail(struct kl_batch_place place, const char *fault, struct kl_error *error)
{
    return kl_fail(error, KL_CORRUPT, "the batch at position %" PRId64 " %s", place.position,
                   fault);
}

/* A batch before the segment's first known epoch may have any epoch. That is so after the log
 * start offset has moved into the segment, or the epoch checkpoint has been lost. */
static bool has_expected_epoch(const struct kl_remote_segment *segment,
                               const struct kl_batch_header *header)
{
    size_t low = 0;
    size_t high = segment->epochs.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (segment->epochs.items[middle].offset <= header->base_offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low == 0 || header->leader_epoch == -1 ||
           header->leader_epoch == segment->epochs.items[low - 1].epoch;
}

enum kl_status kl_check_batch_header(const struct kl_remote_segment *segment,
                                     struct kl_batch_place place, struct kl_bytes bytes,
                                     struct kl_stored_batch *parsed, struct kl_error *error)
{
    if (kl_stored_batch_parse(bytes, parsed) != KL_OK) {
        return fail(place, "has a malformed header", error);
    }
    if ((int64_t)parsed->header.size_bytes > segment->size_bytes - place.position) {
        return fail(place, "runs past the end of the segment", error);
    }
    if (parsed->header.base_offset < place.offset ||
        kl_stored_batch_last_offset(parsed) > segment->end_offset) {
        return fail(place, "has offsets that are out of order or outside the segment", error);
    }
    if (!has_expected_epoch(segment, &parsed->header)) {
        return fail(place, "has another leader epoch than the log had at its offset", error);
    }
    return KL_OK;
}

enum kl_status kl_check_batch_crc(struct kl_batch_place place, const struct kl_stored_batch *parsed,
                                  const uint8_t *batch, struct kl_error *error)
{
    return kl_stored_batch_checksum_matches(parsed, batch) ? KL_OK
                                                           : fail(place, "fails its CRC", error);
}
