/* Reads a log's batches from the remote segment that holds them, and lists the aborted transactions
 * among them, whose markers may be in later segments of either tier. */
#include <inttypes.h>

#include "klamm/log/stored_batch.h"
#include "read/internal.h"

struct reading {
    const struct kl_tiered_reader *reader;
    struct kl_partition *partition;
    struct kl_log *log;
    const struct kl_read_request *request;
    struct kl_read_result *result;
    struct kl_error *error;
    struct kl_arena arena;
};

static enum kl_status find_segment(struct reading *reading, int64_t offset,
                                   struct kl_segment_match *match)
{
    struct kl_tiering *tiering = reading->reader->tiering;
    enum kl_status status =
        kl_tiering_find_segment(tiering, reading->partition, offset, &reading->arena, match);
    if (status == KL_NOT_FOUND && kl_log_epoch_at(reading->log, offset) < 0) {
        KL_TRY(kl_tiered_restore_epochs(tiering, reading->reader->storage, reading->partition,
                                        reading->log, reading->error));
        status =
            kl_tiering_find_segment(tiering, reading->partition, offset, &reading->arena, match);
    }
    return kl_tiered_lookup_status(status, offset, reading->error);
}

/* Adds the aborted transactions whose markers the segment has from *cursor on, and moves *cursor
 * past it, or to INT64_MAX if no later marker matters. */
static enum kl_status collect_from_segment(struct reading *reading,
                                           const struct kl_segment_match *match, int64_t *cursor)
{
    struct kl_remote_storage *storage = reading->reader->storage;
    struct kl_read_result *result = reading->result;
    const int64_t segment_end = match->segment.end_offset + 1;
    struct kl_read_result found = { 0 };
    bool is_complete = false;
    enum kl_status status =
        kl_remote_collect_aborted(storage, &match->segment, *cursor, result->next_offset, &found,
                                  &is_complete, reading->error);
    KL_EACH(txn, found.aborted) {
        if (txn->last_offset < match->valid_end_offset) {
            KL_VEC_PUSH(&result->aborted, *txn);
        }
    }
    kl_read_result_fini(&found);
    KL_TRY(status);
    *cursor = match->valid_end_offset;
    /* If the log took another course within the segment, its end says nothing about the log. */
    if (match->valid_end_offset < segment_end) {
        return KL_OK;
    }
    /* The transaction indexes alone would have to be read up to the next abort, however far off.
     * The producer snapshot shows at once whether any transaction of the read is still open. */
    if (!is_complete) {
        struct kl_buf snapshot = { 0 };
        status = kl_remote_read_index(storage, &match->segment, KL_REMOTE_PRODUCER_SNAPSHOT,
                                      &snapshot, reading->error);
        is_complete = status == KL_OK &&
                      kl_producer_snapshot_first_open(kl_buf_bytes(&snapshot), segment_end) >=
                          result->next_offset;
        kl_buf_fini(&snapshot);
    }
    *cursor = is_complete ? INT64_MAX : *cursor;
    return status;
}

static enum kl_status collect_aborted(struct reading *reading)
{
    int64_t cursor = reading->request->offset;
    while (cursor != INT64_MAX) {
        const int64_t local_start = kl_log_offsets(reading->log).local_start;
        if (cursor >= local_start) {
            const enum kl_status status =
                kl_log_collect_aborted(reading->log, cursor, reading->result, reading->error);
            /* Local retention may have just deleted the segment. */
            if (status != KL_NOT_FOUND || kl_log_offsets(reading->log).local_start == local_start) {
                return status;
            }
            continue;
        }
        struct kl_segment_match match;
        KL_TRY(find_segment(reading, cursor, &match));
        KL_TRY(collect_from_segment(reading, &match, &cursor));
    }
    kl_read_result_sort_aborted(reading->result);
    return KL_OK;
}

static enum kl_status read_segment(struct reading *reading, const struct kl_segment_match *match,
                                   int64_t offset, struct kl_log_offsets offsets)
{
    struct kl_segment_match next;
    const bool has_next =
        match->valid_end_offset < offsets.local_start &&
        kl_tiering_find_segment(reading->reader->tiering, reading->partition,
                                match->valid_end_offset, &reading->arena, &next) == KL_OK;
    const struct kl_remote_read_request read = {
        .offset = offset,
        .until_offset =
            KL_MIN(match->valid_end_offset, kl_read_bound_offset(offsets, reading->request->bound)),
        .max_bytes = reading->request->max_bytes,
        .at_least_one = true,
        .next = has_next ? &next.segment : NULL,
    };
    return kl_remote_read(reading->reader->storage, &match->segment, &read, reading->result,
                          reading->error);
}

static enum kl_status read_local(struct reading *reading, int64_t offset)
{
    const struct kl_read_request read = {
        .offset = offset,
        .max_bytes = reading->request->max_bytes,
        .bound = reading->request->bound,
        .at_least_one = true,
        .may_block = true,
    };
    struct kl_buf batches = { 0 };
    const enum kl_status status =
        kl_log_read_into(reading->log, &read, &batches, reading->result, reading->error);
    kl_read_result_fini(reading->result);
    reading->result->copy = batches;
    return status;
}

/* A topic that was once compacted may have no batch from the offset to the end of its segment. */
static enum kl_status read_first_batches(struct reading *reading)
{
    const struct kl_log_offsets offsets = kl_log_offsets(reading->log);
    const int64_t bound = kl_read_bound_offset(offsets, reading->request->bound);
    for (int64_t offset = reading->request->offset; offset < bound;) {
        if (offset >= offsets.local_start) {
            return read_local(reading, offset);
        }
        struct kl_segment_match match;
        KL_TRY(find_segment(reading, offset, &match));
        KL_TRY(read_segment(reading, &match, offset, offsets));
        if (reading->result->copy.size > 0) {
            break;
        }
        kl_read_result_fini(reading->result);
        offset = match.valid_end_offset;
    }
    return KL_OK;
}

static enum kl_status read_batches(struct reading *reading, struct kl_epoch_offset *last)
{
    struct kl_read_result *result = reading->result;
    KL_TRY(read_first_batches(reading));
    if (result->copy.size == 0) {
        return kl_fail(reading->error, KL_NOT_FOUND, "no committed batch follows offset %" PRId64,
                       reading->request->offset);
    }
    bool has_transactions = false;
    struct kl_bytes rest = kl_buf_bytes(&result->copy);
    struct kl_bytes batch;
    struct kl_stored_batch parsed;
    while (kl_stored_batch_next(&rest, &batch, &parsed) == KL_OK) {
        has_transactions |= parsed.header.is_transactional;
        *last = (struct kl_epoch_offset){ parsed.header.leader_epoch,
                                          kl_stored_batch_last_offset(&parsed) };
    }
    if (rest.size > 0) {
        return kl_fail(reading->error, KL_CORRUPT, "a batch after offset %" PRId64 " is damaged",
                       reading->request->offset);
    }
    if (kl_log_epoch_at(reading->log, last->offset) != last->epoch) {
        return kl_fail(reading->error, KL_CORRUPT,
                       "the remote batch at offset %" PRId64 " has leader epoch %" PRId32
                       ", which the log does not have there",
                       last->offset, last->epoch);
    }
    result->next_offset = last->offset + 1;
    return has_transactions && kl_read_lists_aborted(reading->request) ? collect_aborted(reading)
                                                                       : KL_OK;
}

enum kl_status kl_tiered_read_batches(const struct kl_tiered_reader *reader,
                                      struct kl_partition *partition, struct kl_log *log,
                                      const struct kl_read_request *request,
                                      struct kl_read_result *result, struct kl_epoch_offset *last,
                                      struct kl_error *error)
{
    struct reading reading = { reader, partition, log, request, result, error, { 0 } };
    *result = (struct kl_read_result){ 0 };
    const enum kl_status status = read_batches(&reading, last);
    kl_arena_fini(&reading.arena);
    return status;
}
