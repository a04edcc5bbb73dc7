/* Finds records by timestamp, for ListOffsets. The time index narrows the search to a range of
 * offsets, which is then read with kl_log_read_into. */
#include <inttypes.h>

#include "klamm/log/read.h"
#include "klamm/record/reader.h"
#include "partition/lookup.h"

#define CHUNK_BYTES (64 * KL_KIB)

#define NOT_FOUND ((struct kl_timed_offset){ -1, KL_NO_TIMESTAMP, -1 })

struct search {
    struct kl_log *log;
    enum kl_read_bound bound;
    bool wants_max;
    int64_t timestamp; /* Records with a lower timestamp do not match. */

    /* The range of offsets that remains to be searched, [low, high). */
    int64_t low;
    int64_t high;

    /* The plan for the next segment. [segment_low, segment_high) is the segment's part of that
     * range, and [from, until) is the part of it that the time index selects. */
    bool has_plan;
    int64_t segment_low;
    int64_t segment_high;
    int64_t from;
    int64_t until;
    int64_t indexed_timestamp; /* The timestamp that the index gives for the batch at from. */
};

static enum kl_status consider_batch(struct search *search, struct kl_bytes batch,
                                     const struct kl_stored_batch *parsed,
                                     struct kl_timed_offset *best)
{
    const struct kl_batch_header *header = &parsed->header;
    if (parsed->is_legacy) {
        *best = (struct kl_timed_offset){ header->base_offset, header->max_timestamp, -1 };
        return KL_OK;
    }
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch, header, KL_READ_OUTLINE);
    struct kl_record record;
    while (kl_batch_reader_next(&reader, &record)) {
        if (record.offset >= search->segment_low && record.timestamp >= search->timestamp &&
            (best->offset < 0 || (search->wants_max && record.timestamp > best->timestamp))) {
            *best =
                (struct kl_timed_offset){ record.offset, record.timestamp, header->leader_epoch };
        }
    }
    kl_batch_reader_fini(&reader);
    return reader.status;
}

static enum kl_status consider_chunk(struct search *search, struct kl_bytes rest,
                                     struct kl_timed_offset *best)
{
    while (rest.size > 0 && (search->wants_max || best->offset < 0)) {
        struct kl_bytes batch;
        struct kl_stored_batch parsed;
        KL_TRY(kl_stored_batch_next(&rest, &batch, &parsed));
        if (parsed.header.base_offset >= search->until) {
            break;
        }
        if (parsed.header.max_timestamp >= search->timestamp &&
            (best->offset < 0 || parsed.header.max_timestamp > best->timestamp)) {
            KL_TRY(consider_batch(search, batch, &parsed, best));
        }
    }
    return KL_OK;
}

/* Searches the batches from search->from to search->until, and sets *best to the best match. */
static enum kl_status scan(struct search *search, struct kl_timed_offset *best,
                           struct kl_error *error)
{
    struct kl_read_request read = { .offset = search->from,
                                    .max_bytes = CHUNK_BYTES,
                                    .bound = search->bound,
                                    .at_least_one = true,
                                    .may_block = true };
    struct kl_buf chunk = { 0 };
    enum kl_status status = KL_OK;
    *best = NOT_FOUND;
    while (status == KL_OK && read.offset < search->until &&
           (search->wants_max || best->offset < 0)) {
        struct kl_read_result result;
        chunk.size = 0;
        status = kl_log_read_into(search->log, &read, &chunk, &result, error);
        kl_read_result_fini(&result);
        if (status == KL_NOT_FOUND) {
            /* Retention or a truncation removed the offset during the search. */
            status = KL_OK;
            read.offset =
                read.offset < result.offsets.local_start ? result.offsets.local_start : INT64_MAX;
        } else if (status == KL_OK && consider_chunk(search, kl_buf_bytes(&chunk), best) != KL_OK) {
            status = kl_fail(error, KL_CORRUPT, "%s is damaged at or after offset %" PRId64,
                             search->log->identity.path, read.offset);
        } else {
            read.offset = result.has_more ? result.next_offset : INT64_MAX;
        }
    }
    kl_buf_fini(&chunk);
    return status;
}

/* Moves the start of the scan to the last time index entry within limit, after checking that the
 * entry matches its batch. */
static enum kl_status skip_to_entry(struct kl_log_access *access, struct search *search,
                                    struct kl_segment *segment, struct kl_index_entry limit)
{
    struct kl_index_cursor cursor;
    kl_index_cursor_init(&cursor, access, segment, KL_TIME_INDEX);
    int64_t count;
    struct kl_index_entry entry;
    KL_TRY(kl_index_cursor_search(&cursor, limit, &count, &entry));
    if (count == 0) {
        return KL_OK;
    }
    bool matches;
    KL_TRY(kl_segment_check_entry(access, segment, KL_TIME_INDEX, &entry, &matches));
    if (!matches) {
        return kl_access_request_reindex(access, segment, KL_TIME_INDEX);
    }
    search->from = KL_MAX(search->from, entry.offset);
    search->indexed_timestamp = entry.timestamp;
    return KL_OK;
}

/* Plans a scan of the whole segment at that index, and returns whether the segment can hold a
 * match. */
static bool plan_segment(struct search *search, size_t index)
{
    const struct kl_log *log = search->log;
    const struct kl_segment *segment = log->segments.items[index];
    const int64_t end = kl_log_segment_end(log, index);
    search->from = search->segment_low = KL_MAX(search->low, segment->base_offset);
    search->until = search->segment_high = KL_MIN(search->high, end);
    search->indexed_timestamp = KL_NO_TIMESTAMP;
    search->has_plan = segment->max_timestamp >= search->timestamp && search->from < search->until;
    return search->has_plan;
}

static void narrow_to_log(struct search *search)
{
    const struct kl_log_offsets offsets = kl_log_offsets_locked(search->log);
    const int64_t bound = kl_read_bound_offset(offsets, search->bound);
    search->low = KL_MAX(search->low, offsets.local_start);
    search->high = KL_MIN(search->high, bound);
}

static enum kl_status plan_oldest(struct kl_log_access *access, void *arg)
{
    struct search *search = arg;
    const struct kl_log *log = search->log;
    narrow_to_log(search);
    for (size_t i = kl_log_segment_index(log, search->low); i < log->segments.count; i++) {
        if (plan_segment(search, i)) {
            struct kl_index_entry limit = kl_entries_up_to(INT64_MAX);
            limit.timestamp = search->timestamp - 1;
            return skip_to_entry(access, search, log->segments.items[i], limit);
        }
    }
    return KL_OK;
}

/* Searches from the newest segment backwards. The newest usually has the largest timestamp, and the
 * others can then be skipped without a read. */
static enum kl_status plan_newest(struct kl_log_access *access, void *arg)
{
    struct search *search = arg;
    const struct kl_log *log = search->log;
    narrow_to_log(search);
    for (size_t i = kl_log_segment_index(log, search->high) + 1; i-- > 0;) {
        if (!plan_segment(search, i)) {
            continue;
        }
        struct kl_segment *segment = log->segments.items[i];
        const int64_t max_timestamp_offset = segment->offset_of_max_timestamp;
        if (max_timestamp_offset >= search->until) {
            return skip_to_entry(access, search, segment, kl_entries_up_to(search->until - 1));
        }
        if (max_timestamp_offset >= search->from) {
            search->from = max_timestamp_offset;
            search->until = max_timestamp_offset + 1;
            search->indexed_timestamp = segment->max_timestamp;
        }
        break;
    }
    return KL_OK;
}

enum kl_status kl_log_find_time(struct kl_log *log, int64_t timestamp, enum kl_read_bound bound,
                                struct kl_timed_offset *found, struct kl_error *error)
{
    struct search search = {
        .log = log, .bound = bound, .timestamp = KL_MAX(timestamp, 0), .high = INT64_MAX
    };
    for (*found = NOT_FOUND; found->offset < 0; search.low = search.segment_high) {
        KL_TRY(kl_access_run(log, true, plan_oldest, &search, error));
        if (!search.has_plan) {
            break;
        }
        KL_TRY(scan(&search, found, error));
    }
    return KL_OK;
}

enum kl_status kl_log_find_max_time(struct kl_log *log, enum kl_read_bound bound,
                                    struct kl_timed_offset *found, struct kl_error *error)
{
    struct search search = { .log = log, .bound = bound, .wants_max = true, .high = INT64_MAX };
    for (*found = NOT_FOUND;; search.high = search.segment_low) {
        KL_TRY(kl_access_run(log, true, plan_newest, &search, error));
        if (!search.has_plan) {
            return KL_OK;
        }
        struct kl_timed_offset best;
        KL_TRY(scan(&search, &best, error));
        if (best.timestamp < search.indexed_timestamp &&
            search.indexed_timestamp >= search.timestamp) {
            /* The record with the indexed timestamp is below the local start offset, so scan all of
             * the segment's remaining records. */
            search.from = search.segment_low;
            search.until = search.segment_high;
            KL_TRY(scan(&search, &best, error));
        }
        if (best.offset >= 0) {
            *found = best;
            search.timestamp = best.timestamp;
        }
    }
}
