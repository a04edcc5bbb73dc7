/* Compares the aborted transactions in the batches with those in the .txnindex files. */
#include <inttypes.h>

#include "klamm/log/read.h"
#include "klamm/metrics/metrics.h"
#include "partition/index_repair.h"
#include "partition/lookup.h"
#include "partition/txn_index.h"

#define CHUNK_BYTES (256 * KL_KIB)

/* A check covers at least this many bytes, so that most of a consumer's fetches need no check. */
#define MIN_CHECK_BYTES ((int64_t)(4 * KL_MIB))

KL_METRIC(checked_bytes, "klamm_log_txn_index_checked_bytes_total", KL_COUNTER,
          .help = "Bytes that were read to confirm that no aborted transaction is missing from "
                  "the .txnindex files.");

void kl_log_mark_txn_indexes_unchecked(struct kl_log *log, int64_t offset)
{
    log->txn_indexes_trusted_from = offset;
    log->unchecked.count = 0;
    log->checked_boundary = 0;
    const int64_t end = KL_MIN(offset, log->producers->no_txns_from);
    if (end > log->segments.items[0]->base_offset) {
        KL_VEC_PUSH(&log->unchecked, (struct kl_offset_range){ 0, end });
    }
}

/* The first unchecked range that ends after offset, or NULL. */
static const struct kl_offset_range *next_unchecked(const struct kl_log *log, int64_t offset)
{
    KL_EACH(range, log->unchecked) {
        if (range->end > offset) {
            return range;
        }
    }
    return NULL;
}

int64_t kl_log_first_unchecked(const struct kl_log *log, int64_t offset)
{
    const struct kl_offset_range *range = next_unchecked(log, offset);
    return range ? KL_MAX(range->start, offset) : INT64_MAX;
}

static void mark_checked(struct kl_log *log, struct kl_offset_range checked)
{
    KL_VEC(struct kl_offset_range) rest = { 0 };
    KL_EACH(range, log->unchecked) {
        const struct kl_offset_range before = { range->start, KL_MIN(range->end, checked.start) };
        const struct kl_offset_range after = { KL_MAX(range->start, checked.end), range->end };
        if (before.start < before.end) {
            KL_VEC_PUSH(&rest, before);
        }
        if (after.start < after.end) {
            KL_VEC_PUSH(&rest, after);
        }
    }
    log->unchecked.count = 0;
    KL_EACH(range, rest) {
        KL_VEC_PUSH(&log->unchecked, *range);
    }
    KL_VEC_FINI(&rest);
}

/* A position in the scan. */
struct progress {
    int64_t offset;
    int64_t bytes; /* Bytes read since the scan began. */
};

/* A transaction whose marker the scan has not reached yet. */
struct open_txn {
    int64_t producer_id;
    struct progress first_batch;
};

struct check {
    struct kl_log *log;
    struct kl_error *error;
    struct progress scanned;
    struct progress checked; /* Every aborted batch from the scan's start up to here is indexed. */
    struct kl_map open_txns; /* Keyed by producer id. */
    KL_VEC(struct kl_aborted_txn) aborted; /* The transactions aborted in the current chunk. */
    size_t indexed_count;                  /* How many of those were found in an index. */
};

static void open_txn(struct check *check, int64_t producer_id, int64_t first_offset)
{
    struct open_txn *txn = KL_NEW(struct open_txn);
    *txn = (struct open_txn){ producer_id, { first_offset, check->scanned.bytes } };
    kl_map_put(&check->open_txns, KL_BYTES_OF(txn->producer_id), txn);
}

static void check_fini(struct check *check)
{
    KL_MAP_EACH(struct open_txn, txn, &check->open_txns) {
        free(txn);
    }
    kl_map_fini(&check->open_txns);
    KL_VEC_FINI(&check->aborted);
}

static void take_batch(struct check *check, const struct kl_stored_batch *parsed)
{
    const struct kl_batch_header *header = &parsed->header;
    if (parsed->is_marker) {
        struct open_txn *txn = kl_map_remove(&check->open_txns, KL_BYTES_OF(header->producer_id));
        if (txn && !parsed->marker.is_commit) {
            const struct kl_aborted_txn aborted = { .producer_id = txn->producer_id,
                                                    .first_offset = txn->first_batch.offset,
                                                    .last_offset = header->base_offset };
            KL_VEC_PUSH(&check->aborted, aborted);
        }
        free(txn);
    } else if (header->is_transactional && !header->is_control && header->producer_id >= 0 &&
               !kl_map_get(&check->open_txns, KL_BYTES_OF(header->producer_id))) {
        open_txn(check, header->producer_id, header->base_offset);
    }
    check->scanned.offset = kl_stored_batch_last_offset(parsed) + 1;
    check->scanned.bytes += (int64_t)header->size_bytes;
}

static enum kl_status take_chunk(struct check *check, struct kl_bytes rest, int64_t next_offset)
{
    kl_metric_add(&checked_bytes, (int64_t)rest.size);
    while (rest.size > 0) {
        struct kl_bytes batch;
        struct kl_stored_batch parsed;
        if (kl_stored_batch_next(&rest, &batch, &parsed) != KL_OK ||
            kl_stored_batch_last_offset(&parsed) < check->scanned.offset ||
            kl_stored_batch_last_offset(&parsed) >= next_offset) {
            kl_log_request_scrub(check->log, check->scanned.offset);
            return kl_fail(check->error, KL_CORRUPT,
                           "%s is damaged in the batch at or after offset %" PRId64,
                           check->log->identity.path, check->scanned.offset);
        }
        take_batch(check, &parsed);
    }
    check->scanned.offset = next_offset;
    return KL_OK;
}

/* A step for kl_access_run. Advances indexed_count to the first aborted transaction that is missing
 * from its segment's index. */
static enum kl_status look_up_aborted(struct kl_log_access *access, void *arg)
{
    struct check *check = arg;
    const struct kl_log *log = access->log;
    struct kl_index_cursor cursor = { 0 };
    for (; check->indexed_count < check->aborted.count; check->indexed_count++) {
        const struct kl_aborted_txn *txn = &check->aborted.items[check->indexed_count];
        if (txn->last_offset < log->local_start) {
            continue;
        }
        struct kl_segment *segment =
            log->segments.items[kl_log_segment_index(log, txn->last_offset)];
        if (cursor.segment != segment) {
            kl_index_cursor_init(&cursor, access, segment, KL_TXN_INDEX);
        }
        int64_t count;
        struct kl_index_entry entry;
        KL_TRY(kl_index_cursor_search(&cursor, kl_entries_up_to(txn->last_offset), &count, &entry));
        if (count == 0 || entry.offset != txn->last_offset ||
            entry.producer_id != txn->producer_id ||
            entry.first_offset > KL_MAX(txn->first_offset, log->local_start)) {
            break;
        }
    }
    return KL_OK;
}

/* Makes sure that every transaction that was aborted in the chunk is indexed, rebuilding indexes as
 * needed. */
static enum kl_status confirm_aborted(struct check *check)
{
    struct kl_log *log = check->log;
    size_t rebuilt_for = SIZE_MAX;
    int rebuild_count = 0;
    for (;;) {
        KL_TRY(kl_access_run(log, true, look_up_aborted, check, check->error));
        if (check->indexed_count == check->aborted.count) {
            check->indexed_count = check->aborted.count = 0;
            return KL_OK;
        }
        const int64_t marker_offset = check->aborted.items[check->indexed_count].last_offset;
        rebuild_count = rebuilt_for == check->indexed_count ? rebuild_count + 1 : 1;
        rebuilt_for = check->indexed_count;
        if (rebuild_count > 2) {
            return kl_fail(check->error, KL_CORRUPT,
                           "cannot index the transaction of %s that was aborted at offset %" PRId64,
                           log->identity.path, marker_offset);
        }
        /* The second attempt ignores snapshots. A snapshot may lack the transaction too, because
         * Kafka replaces lost snapshots with empty ones. */
        const bool uses_snapshot = rebuild_count == 1;
        KL_TRY(kl_log_rebuild_txn_index(log, marker_offset, uses_snapshot, check->error));
    }
}

static struct progress before_open_txns(const struct check *check)
{
    struct progress progress = check->scanned;
    KL_MAP_EACH(const struct open_txn, txn, &check->open_txns) {
        if (txn->first_batch.offset < progress.offset) {
            progress = txn->first_batch;
        }
    }
    return progress;
}

static enum kl_status check_chunk(struct check *check, struct kl_buf *chunk, int64_t trusted_from)
{
    const struct kl_read_request read = {
        .offset = check->scanned.offset,
        .max_bytes = CHUNK_BYTES,
        .bound = KL_READ_TO_END,
        .at_least_one = true,
        .may_block = true,
    };
    struct kl_read_result result;
    chunk->size = 0;
    KL_TRY(kl_log_read_into(check->log, &read, chunk, &result, check->error));
    const enum kl_status status = take_chunk(check, kl_buf_bytes(chunk), result.next_offset);
    const bool is_at_end = !result.has_more || check->scanned.offset >= trusted_from;
    kl_read_result_fini(&result);
    /* Record progress even if the chunk is damaged, so that the records before the damage stay
     * readable. */
    KL_TRY(confirm_aborted(check));
    check->checked = before_open_txns(check);
    if (status == KL_OK && is_at_end) {
        /* This process has itself indexed all later markers. */
        check->checked.offset = INT64_MAX;
    }
    return status;
}

/* The next check rescans from the checked position. To bound that repeated work, a check ends only
 * when at least half of the bytes that it scanned are checked. */
static bool has_checked_enough(const struct check *check)
{
    return check->checked.bytes >= KL_MAX(MIN_CHECK_BYTES, check->scanned.bytes / 2);
}

enum kl_status kl_log_check_txn_indexes(struct kl_log *log, int64_t offset, struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const struct kl_offset_range *range = next_unchecked(log, offset);
    const int64_t range_end = range && range->start <= offset ? range->end : offset;
    const int64_t trusted_from = log->txn_indexes_trusted_from;
    const uint64_t truncation_count = log->truncation_count;
    pthread_mutex_unlock(&log->mutex);

    struct check check = {
        .log = log,
        .error = error,
        .scanned.offset = offset,
        .checked.offset = offset,
    };
    struct kl_buf chunk = { 0 };
    enum kl_status status = KL_OK;
    while (status == KL_OK && check.checked.offset < range_end && !has_checked_enough(&check)) {
        status = check_chunk(&check, &chunk, trusted_from);
    }
    kl_buf_fini(&chunk);
    check_fini(&check);

    pthread_mutex_lock(&log->mutex);
    const bool has_changed =
        log->truncation_count != truncation_count || log->txn_indexes_trusted_from != trusted_from;
    if (!has_changed && check.checked.offset > offset) {
        mark_checked(log, (struct kl_offset_range){ offset, check.checked.offset });
    }
    const bool is_checked = kl_log_first_unchecked(log, offset) > offset;
    pthread_mutex_unlock(&log->mutex);
    /* KL_NOT_FOUND means that retention or a truncation removed the offset, which the caller's next
     * read will find. */
    return is_checked || has_changed || status == KL_NOT_FOUND ? KL_OK : status;
}

/* Starts check at the first segment, with the transactions that are open there. */
static enum kl_status begin_at_first_segment(struct check *check)
{
    struct kl_log *log = check->log;
    struct kl_producer_table *producers = NULL;
    pthread_mutex_lock(&log->sync_mutex);
    pthread_mutex_lock(&log->layout_mutex);
    enum kl_status status = kl_log_check_usable(log, check->error);
    if (status == KL_OK) {
        status = kl_log_restore_producers(log, 0, &producers, &check->scanned.offset, check->error);
    }
    pthread_mutex_unlock(&log->layout_mutex);
    pthread_mutex_unlock(&log->sync_mutex);
    KL_TRY(kl_log_dir_report(log->dir, status, check->error));
    KL_MAP_EACH(const struct kl_producer_state, producer, &producers->by_id) {
        if (kl_producer_txn_first_offset(producer) >= 0) {
            open_txn(check, producer->id, kl_producer_txn_first_offset(producer));
        }
    }
    kl_producer_table_free(producers);
    check->checked = before_open_txns(check);
    return KL_OK;
}

enum kl_status kl_log_check_txns_begun_remotely(struct kl_log *log, struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const int64_t trusted_from = log->txn_indexes_trusted_from;
    const bool is_checked = log->local_start >= trusted_from || log->local_start == log->start ||
                            log->local_start == log->checked_boundary;
    pthread_mutex_unlock(&log->mutex);
    if (is_checked) {
        return KL_OK;
    }
    struct check check = { .log = log, .error = error };
    enum kl_status status = begin_at_first_segment(&check);
    const int64_t boundary = check.scanned.offset;
    struct kl_buf chunk = { 0 };
    while (status == KL_OK && check.checked.offset < boundary) {
        status = check_chunk(&check, &chunk, trusted_from);
    }
    kl_buf_fini(&chunk);
    check_fini(&check);
    KL_TRY(status);
    pthread_mutex_lock(&log->mutex);
    if (log->txn_indexes_trusted_from == trusted_from) {
        log->checked_boundary = boundary;
    }
    pthread_mutex_unlock(&log->mutex);
    return KL_OK;
}
