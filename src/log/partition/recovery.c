/* Recovers a log at startup, by replaying its batches from the last valid producer snapshot. */
#include "partition/recovery.h"

#include <inttypes.h>

#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"
#include "partition/lookup.h"
#include "partition/txn_index.h"

#define PROGRESS_STEP_BYTES ((int64_t)KL_MIB)

KL_METRIC(scanned_bytes, "klamm_log_recovery_bytes_total", KL_COUNTER,
          .help = "Bytes that were read and verified while logs were loaded.");

/* The state of one replay of the log. */
struct pass {
    const struct kl_recovery *recovery;
    struct kl_log *log;
    struct kl_error *error;
    int64_t flushed; /* The offset of the latest valid snapshot within the recovery point. */
    int64_t resume;  /* Where the replay starts: flushed, or earlier to rebuild indexes. */
    int64_t epochs_from;
};

static void use_producers(struct kl_log *log, struct kl_producer_table *table)
{
    kl_producer_table_free(log->producers);
    log->producers = table;
}

static enum kl_status resume_at_or_below(struct pass *pass, int64_t limit)
{
    struct kl_producer_table *table;
    KL_TRY(kl_log_restore_producers(pass->log, limit, &table, &pass->resume, pass->error));
    use_producers(pass->log, table);
    return KL_OK;
}

/* Rebuilds the invalid offset and time indexes of flushed segments. Lowers *limit to the first
 * segment that must be replayed instead, because it is unflushed, is damaged, or needs its
 * transaction index rebuilt. */
static enum kl_status repair_indexes(struct pass *pass, int64_t *limit)
{
    struct kl_log *log = pass->log;
    for (size_t i = 0; i < log->segments.count && log->segments.items[i]->base_offset < *limit;
         i++) {
        struct kl_segment *segment = log->segments.items[i];
        const enum kl_index_check index_check = pass->recovery->index_checks[i];
        if (index_check == KL_INDEXES_VALID) {
            continue;
        }
        const bool is_flushed =
            i + 1 < log->segments.count && log->segments.items[i + 1]->base_offset <= pass->flushed;
        enum kl_status status = KL_CORRUPT;
        if (is_flushed && index_check == KL_INDEXES_OFFSET_OR_TIME_INVALID) {
            status = kl_log_reindex(log, segment, pass->error);
        } else if (is_flushed || pass->recovery->recovery_point == INT64_MAX) {
            KL_WARN(
                STORAGE, "rebuilding the indexes of %s, which are missing or damaged",
                kl_segment_path(log->identity.path, segment->base_offset, KL_SEGMENT_LOG, "").text);
        }
        if (status == KL_CORRUPT) {
            *limit = segment->base_offset;
        } else if (status != KL_OK && status != KL_NO_SPACE) {
            return status;
        }
    }
    return KL_OK;
}

static enum kl_status choose_resume(struct pass *pass, int64_t recovery_point)
{
    struct kl_log *log = pass->log;
    KL_TRY(resume_at_or_below(pass, recovery_point));
    pass->flushed = pass->resume;
    pass->epochs_from = pass->recovery->has_epochs ? pass->flushed : 0;

    int64_t limit =
        pass->recovery->has_epochs ? pass->flushed : log->segments.items[0]->base_offset;
    KL_TRY(repair_indexes(pass, &limit));
    if (limit < pass->flushed) {
        /* Resume from a snapshot at a segment boundary, so that each segment is either left alone
         * or rebuilt whole, under the protection of mark_as_rebuilding. */
        KL_TRY(kl_log_remove_snapshots(log, -1, INT64_MAX, true, pass->error));
        KL_TRY(resume_at_or_below(pass, limit));
    }
    return kl_log_remove_snapshots(log, pass->resume, INT64_MAX, true, pass->error);
}

/* Deletes the .index of a flushed segment before its indexes are rebuilt. If the broker crashes
 * during the rebuild, the missing file makes the next recovery rebuild them again. */
static enum kl_status mark_as_rebuilding(struct kl_log *log, struct kl_segment *segment,
                                         struct kl_error *error)
{
    KL_TRY(kl_path_remove(
        kl_segment_path(log->identity.path, segment->base_offset, KL_OFFSET_INDEX, "").text,
        error));
    segment->indexes[KL_OFFSET_INDEX].stored = 0;
    segment->indexes[KL_OFFSET_INDEX].is_missing = true;
    return kl_dir_sync(log->identity.path, error);
}

static void replay_batch(struct pass *pass, struct kl_segment *segment,
                         const struct kl_stored_batch *parsed)
{
    struct kl_log *log = pass->log;
    const struct kl_batch_header *header = &parsed->header;
    kl_segment_add_batch(segment, parsed, log->config.index_interval_bytes);
    if (header->base_offset >= pass->epochs_from) {
        kl_epoch_cache_add_batch(&log->epochs, header->leader_epoch, header->base_offset);
    }
    struct kl_index_entry aborted;
    if (header->base_offset >= pass->resume &&
        kl_producer_table_replay(log->producers, parsed, segment->modified_ms, &aborted)) {
        kl_segment_add_aborted(segment, &aborted);
    }
}

static void count_progress(struct kl_log *log, const struct kl_scanner *scanner, int64_t *counted)
{
    kl_metric_add(&scanned_bytes, scanner->position - *counted);
    kl_log_manager_add_verified_bytes(log->manager, scanner->position - *counted);
    *counted = scanner->position;
}

static enum kl_status replay_batches(struct pass *pass, size_t index)
{
    struct kl_log *log = pass->log;
    struct kl_segment *segment = log->segments.items[index];
    int64_t counted = segment->size;
    struct kl_scanner scanner;
    KL_TRY(kl_segment_scan(log, segment, counted, &scanner, pass->error));
    if (index + 1 < log->segments.count) {
        scanner.max_offset = KL_MIN(scanner.max_offset, kl_log_segment_end(log, index) - 1);
    }
    struct kl_stored_batch parsed;
    enum kl_status status;
    while ((status = kl_scanner_next(&scanner, &parsed, pass->error)) == KL_OK) {
        replay_batch(pass, segment, &parsed);
        if (scanner.position - counted >= PROGRESS_STEP_BYTES) {
            count_progress(log, &scanner, &counted);
        }
    }
    count_progress(log, &scanner, &counted);
    log->end = scanner.next_offset;
    if (status == KL_CORRUPT) {
        status =
            kl_log_truncate_damage(log, index, &scanner, log->end < pass->flushed, pass->error);
    } else if (status == KL_NOT_FOUND) {
        status = KL_OK;
    }
    kl_scanner_close(&scanner);
    return status;
}

static enum kl_status replay_segment(struct pass *pass, size_t index)
{
    struct kl_log *log = pass->log;
    struct kl_segment *segment = log->segments.items[index];
    if (!log->is_metadata && kl_log_manager_is_load_cancelled(log->manager)) {
        return kl_fail(pass->error, KL_CANCELLED, "loading was cancelled");
    }
    if (pass->resume <= segment->base_offset && segment->base_offset < pass->flushed) {
        KL_TRY(mark_as_rebuilding(log, segment, pass->error));
    }
    const bool is_empty = segment->size == 0;
    KL_TRY(kl_segment_rewind(log, segment, pass->resume, pass->error));
    log->end = segment->base_offset;
    return is_empty ? KL_OK : replay_batches(pass, index);
}

/* Whether a gap before next_base means lost records. A power failure can lose the end of one
 * segment and keep the next. Compaction leaves gaps too, but only in flushed segments, which have a
 * producer snapshot at their end offset. */
static bool has_lost_tail(const struct pass *pass, int64_t next_base)
{
    const struct kl_recovery *recovery = pass->recovery;
    return pass->log->end < next_base && recovery->gaps_mean_loss &&
           next_base > recovery->recovery_point && !kl_log_has_snapshot(pass->log, next_base);
}

/* Drops open transactions that have in fact ended. An older snapshot may show a transaction as open
 * whose marker compaction has since removed, and it would hold back the last stable offset forever.
 * Compaction never touches an open transaction, so a transaction whose last batch is gone has
 * ended, and has no records left. */
static enum kl_status discard_compacted_txns(struct pass *pass)
{
    struct kl_log *log = pass->log;
    struct kl_log_access access = { .log = log, .error = pass->error, .is_direct = true };
    enum kl_status status = KL_OK;
    KL_MAP_EACH(struct kl_producer_state, producer, &log->producers->by_id) {
        const bool is_open = kl_producer_txn_first_offset(producer) >= 0;
        const size_t count = producer->batch_count;
        const int64_t offset = is_open && count > 0 ? producer->batches[count - 1].last_offset : -1;
        /* Skip batches below the first segment: unlike compaction, retention does delete batches of
         * open transactions. */
        if (offset < log->segments.items[0]->base_offset || offset >= pass->resume) {
            continue;
        }
        struct kl_segment *segment = log->segments.items[kl_log_segment_index(log, offset)];
        struct kl_batch_location location;
        status = kl_segment_seek(&access, segment, offset, INT64_MAX, &location);
        if (status == KL_OK && location.first_offset > offset) {
            kl_producer_discard_txn(producer);
        } else if (status != KL_OK && status != KL_CORRUPT) {
            break;
        }
    }
    kl_access_fini(&access);
    return status == KL_CORRUPT ? KL_OK : status;
}

/* Flushes the segment that was just replayed, before the replay goes on to next. This frees its
 * buffered index entries, and a later recovery need not replay it. */
static enum kl_status flush_and_advance(struct pass *pass, struct kl_segment *rolled,
                                        struct kl_segment *next)
{
    struct kl_log *log = pass->log;
    struct kl_producer_table *table;
    kl_buf_fini(&next->unwritten_snapshot);
    /* Prefer the existing snapshot, which has producer state from batches that compaction has since
     * removed. */
    if (next->base_offset <= pass->flushed &&
        kl_log_read_snapshot(log, next->base_offset, &table, NULL) == KL_OK) {
        use_producers(log, table);
    } else {
        KL_TRY(discard_compacted_txns(pass));
        kl_producer_table_encode(log->producers, &next->unwritten_snapshot);
    }
    kl_producer_table_set_high_watermark(log->producers, pass->recovery->high_watermark);
    kl_segment_index_max_timestamp(rolled);
    log->end = next->base_offset;
    const enum kl_status status = kl_log_advance_recovery_point(log, KL_FLUSH_ROLLED, pass->error);
    /* On a full disk, whatever could not be written stays in memory. */
    return status == KL_NO_SPACE ? KL_OK : status;
}

static enum kl_status replay(struct pass *pass)
{
    struct kl_log *log = pass->log;
    log->recovery_point = log->synced = pass->resume;
    kl_epoch_cache_truncate_from_end(&log->epochs, pass->epochs_from);
    for (size_t i = kl_log_segment_index(log, pass->resume);; i++) {
        KL_TRY(replay_segment(pass, i));
        if (i + 1 == log->segments.count) {
            return KL_OK;
        }
        struct kl_segment *next = log->segments.items[i + 1];
        if (has_lost_tail(pass, next->base_offset)) {
            KL_WARN(STORAGE, "%s lacks offsets %" PRId64 " to %" PRId64 ", which were never synced",
                    log->identity.path, log->end, next->base_offset - 1);
            return kl_log_remove_later_segments(log, i, pass->error);
        }
        KL_TRY(flush_and_advance(pass, log->segments.items[i], next));
    }
}

enum kl_status kl_log_recover(const struct kl_recovery *recovery, struct kl_error *error)
{
    struct kl_log *log = recovery->log;
    struct pass pass = { .recovery = recovery, .log = log, .error = error };
    KL_TRY(choose_resume(&pass, recovery->recovery_point));
    KL_TRY(replay(&pass));
    if (log->end < pass.flushed) {
        KL_ERROR(STORAGE,
                 "%s has lost records: it was synced up to offset %" PRId64
                 ", but its valid records end earlier",
                 log->identity.path, pass.flushed);
        log->identity.was_damaged = true;
    }
    if (log->end < pass.resume) {
        /* The snapshot covers batches that are lost. Replay again from a snapshot at or before the
         * start of the active segment, which cannot cover them. */
        KL_TRY(choose_resume(&pass, kl_log_active_segment(log)->base_offset));
        KL_TRY(replay(&pass));
    }

    kl_log_mark_txn_indexes_unchecked(log, pass.resume);
    KL_TRY(kl_log_remove_snapshots(log, log->end, INT64_MAX, false, error));
    kl_epoch_cache_truncate_from_end(&log->epochs, log->end);
    return log->identity.was_damaged ? kl_dir_sync(log->identity.path, error) : KL_OK;
}
