/* Checks and searches Kafka's three index formats. Each is a sorted table of fixed-size entries:
 *
 *     offset       int32 relative offset, int32 position
 *     time         int64 timestamp, int32 relative offset
 *     transaction  int16 0, and int64 producer id, first, last and last stable offset
 */
#include "format/index_entries.h"

#include "klamm/base/endian.h"

#define OFFSET_ENTRY_BYTES 8
#define TIME_ENTRY_BYTES 12
#define TXN_ENTRY_BYTES 34

static int64_t relative_offset_of(const uint8_t *offset_entry)
{
    return kl_load_i32(offset_entry);
}

static int64_t marker_offset_of(const uint8_t *txn_entry)
{
    return kl_load_i64(txn_entry + 18);
}

/* Returns the size of the entries whose keys are below limit. */
static size_t bytes_below(struct kl_bytes index, size_t entry_bytes,
                          int64_t (*key_of)(const uint8_t *entry), int64_t limit)
{
    size_t low = 0;
    size_t high = index.size / entry_bytes;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (key_of(index.data + middle * entry_bytes) < limit) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low * entry_bytes;
}

/* Clamps a damaged entry to the segment, so that the sum cannot overflow. */
static int64_t absolute_offset(const struct kl_remote_segment *segment, const uint8_t *field)
{
    const int64_t relative = KL_MAX(kl_load_i32(field), 0);
    return segment->start_offset + KL_MIN(relative, segment->end_offset - segment->start_offset);
}

bool kl_offset_index_find(const struct kl_remote_segment *segment, struct kl_bytes index,
                          int64_t offset, struct kl_offset_entry *entry)
{
    const size_t end =
        bytes_below(index, OFFSET_ENTRY_BYTES, relative_offset_of, offset - segment->start_offset);
    if (end > 0) {
        const uint8_t *at = index.data + end - OFFSET_ENTRY_BYTES;
        *entry = (struct kl_offset_entry){ absolute_offset(segment, at), kl_load_i32(at + 4) };
    }
    return end > 0;
}

bool kl_time_index_find(const struct kl_remote_segment *segment, struct kl_bytes index,
                        int64_t timestamp, struct kl_time_entry *entry)
{
    const size_t end = bytes_below(index, TIME_ENTRY_BYTES, kl_load_i64, timestamp);
    if (end > 0) {
        const uint8_t *at = index.data + end - TIME_ENTRY_BYTES;
        *entry = (struct kl_time_entry){ kl_load_i64(at), absolute_offset(segment, at + 8) };
    }
    return end > 0;
}

struct kl_bytes kl_txn_index_from(struct kl_bytes index, int64_t offset)
{
    const size_t start = bytes_below(index, TXN_ENTRY_BYTES, marker_offset_of, offset);
    return start == 0 ? index : (struct kl_bytes){ index.data + start, index.size - start };
}

bool kl_txn_index_next(struct kl_bytes *rest, struct kl_aborted_txn *aborted)
{
    if (rest->size == 0) {
        return false;
    }
    *aborted = (struct kl_aborted_txn){ .producer_id = kl_load_i64(rest->data + 2),
                                        .first_offset = kl_load_i64(rest->data + 10),
                                        .last_offset = marker_offset_of(rest->data),
                                        .last_stable = kl_load_i64(rest->data + 26) };
    *rest = (struct kl_bytes){ rest->data + TXN_ENTRY_BYTES, rest->size - TXN_ENTRY_BYTES };
    return true;
}

static bool are_txn_entries_valid(const struct kl_remote_segment *segment, struct kl_bytes rest)
{
    for (int64_t next_offset = segment->start_offset; rest.size > 0;) {
        struct kl_aborted_txn aborted;
        if (kl_load_i16(rest.data) != 0 || !kl_txn_index_next(&rest, &aborted) ||
            aborted.producer_id < 0 || aborted.last_offset < next_offset ||
            aborted.last_offset > segment->end_offset || aborted.first_offset < 0 ||
            aborted.first_offset > aborted.last_offset ||
            aborted.last_stable > aborted.last_offset + 1) {
            return false;
        }
        next_offset = aborted.last_offset + 1;
    }
    return true;
}

enum kl_status kl_check_index(const struct kl_remote_segment *segment, enum kl_remote_index index,
                              struct kl_bytes bytes, struct kl_error *error)
{
    if (index == KL_REMOTE_OFFSET_INDEX && bytes.size % OFFSET_ENTRY_BYTES != 0) {
        return kl_fail(error, KL_CORRUPT, "the offset index ends inside an entry");
    }
    if (index == KL_REMOTE_TIME_INDEX && bytes.size % TIME_ENTRY_BYTES != 0) {
        return kl_fail(error, KL_CORRUPT, "the time index ends inside an entry");
    }
    if (index == KL_REMOTE_TXN_INDEX &&
        (bytes.size % TXN_ENTRY_BYTES != 0 || !are_txn_entries_valid(segment, bytes))) {
        return kl_fail(error, KL_CORRUPT, "the transaction index has a malformed entry");
    }
    return KL_OK;
}
