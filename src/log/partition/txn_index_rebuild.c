/* Rebuilds a segment's .txnindex from the batches, while the log stays in service. */
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"
#include "partition/index_repair.h"
#include "partition/txn_index.h"

KL_METRIC(rebuilds, "klamm_log_txn_index_rebuilds_total", KL_COUNTER,
          .help = "Segments whose .txnindex was found missing or incomplete and built again.");

struct rebuild {
    struct kl_log *log;
    struct kl_error *error;
    struct kl_producer_table *producers;
    int64_t replay_from;      /* The offset of the snapshot that producers was loaded from. */
    struct kl_segment *fresh; /* A temporary segment that collects the new index entries. */
};

static enum kl_status replay(struct rebuild *rebuild, const struct kl_segment *segment,
                             int64_t position, int64_t size)
{
    struct kl_scanner scanner;
    KL_TRY(kl_segment_scan(rebuild->log, segment, position, &scanner, rebuild->error));
    scanner.size = KL_MIN(scanner.size, size);
    struct kl_stored_batch parsed;
    enum kl_status status;
    while ((status = kl_scanner_next(&scanner, &parsed, rebuild->error)) == KL_OK) {
        const int64_t offset = parsed.header.base_offset;
        struct kl_index_entry aborted;
        if (offset >= rebuild->replay_from && parsed.header.is_transactional &&
            kl_producer_table_apply(rebuild->producers, &parsed, 0, &aborted) &&
            offset >= rebuild->fresh->base_offset) {
            kl_segment_add_aborted(rebuild->fresh, &aborted);
        }
        /* Advance the high watermark, so that the table does not accumulate completed
         * transactions. */
        kl_producer_table_set_high_watermark(rebuild->producers, offset);
    }
    kl_scanner_close(&scanner);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

static enum kl_status restore_producers(struct rebuild *rebuild, bool uses_snapshot)
{
    struct kl_log *log = rebuild->log;
    if (!uses_snapshot) {
        rebuild->producers = kl_producer_table_new(kl_log_manager_producer_budget(log->manager));
        return KL_OK;
    }
    /* layout_mutex keeps a concurrent roll from reallocating the list of segments. */
    pthread_mutex_lock(&log->layout_mutex);
    const enum kl_status status =
        kl_log_restore_producers(log, rebuild->fresh->base_offset, &rebuild->producers,
                                 &rebuild->replay_from, rebuild->error);
    pthread_mutex_unlock(&log->layout_mutex);
    return status;
}

/* Replays the log up to the current end of target, and sets *size to that position. */
static enum kl_status replay_through(struct rebuild *rebuild, const struct kl_segment *target,
                                     int64_t *size)
{
    struct kl_log *log = rebuild->log;
    const struct kl_segment *segment = NULL;
    for (size_t i = 0; segment != target; i++) {
        pthread_mutex_lock(&log->mutex);
        i = KL_MAX(i, kl_log_segment_index(log, rebuild->replay_from));
        segment = log->segments.items[i];
        *size = segment->size;
        pthread_mutex_unlock(&log->mutex);
        /* Only open transactions matter here. Other producers would count against
         * klamm.max.producer.states. */
        kl_producer_table_expire(rebuild->producers, INT64_MAX);
        KL_TRY(replay(rebuild, segment, 0, *size));
    }
    return KL_OK;
}

/* Replaces the segment's transaction index with the rebuilt one. The log must be frozen. */
static enum kl_status adopt_index(struct rebuild *rebuild, struct kl_segment *segment)
{
    struct kl_log *log = rebuild->log;
    struct kl_index *index = &segment->indexes[KL_TXN_INDEX];
    KL_TRY(kl_segment_remove_files(log->identity.path, segment->base_offset, 1U << KL_TXN_INDEX, "",
                                   rebuild->error));
    pthread_mutex_lock(&log->mutex);
    kl_file_cache_clear(&segment->handles[KL_TXN_INDEX]);
    kl_buf_fini(&index->tail);
    *index = rebuild->fresh->indexes[KL_TXN_INDEX];
    segment->last_aborted_offset = rebuild->fresh->last_aborted_offset;
    pthread_mutex_unlock(&log->mutex);
    rebuild->fresh->indexes[KL_TXN_INDEX] = (struct kl_index){ 0 };
    return KL_OK;
}

static enum kl_status rebuild_index(struct rebuild *rebuild, struct kl_segment *segment,
                                    bool uses_snapshot)
{
    struct kl_log *log = rebuild->log;
    int64_t size = 0;
    KL_TRY(restore_producers(rebuild, uses_snapshot));
    KL_TRY(replay_through(rebuild, segment, &size));

    /* Most of the segment was scanned while the log was in service. Freeze the log only to scan the
     * batches that were appended meanwhile. */
    kl_log_freeze(log);
    enum kl_status status = replay(rebuild, segment, size, segment->size);
    if (status == KL_OK) {
        status = adopt_index(rebuild, segment);
    }
    kl_log_unfreeze(log);
    KL_TRY(status);
    status = kl_log_write_indexes(log, segment, "", true, rebuild->error);
    if (status == KL_OK) {
        status = kl_dir_sync(log->identity.path, rebuild->error);
    }
    /* If the disk has no room for the rebuilt index, it is used from memory. */
    return status == KL_NO_SPACE ? KL_OK : status;
}

/* Hold sync_mutex. */
static enum kl_status rebuild_at(struct kl_log *log, int64_t offset, bool uses_snapshot,
                                 struct kl_error *error)
{
    KL_TRY(kl_log_check_usable(log, error));
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *segment = log->segments.items[kl_log_segment_index(log, offset)];
    pthread_mutex_unlock(&log->mutex);
    /* Retention has already deleted the segment. */
    if (segment->base_offset > offset) {
        return KL_OK;
    }
    const struct kl_path path =
        kl_segment_path(log->identity.path, segment->base_offset, KL_TXN_INDEX, "");
    if (segment->has_failed_reindex) {
        return kl_fail(error, KL_CORRUPT, "cannot rebuild %s from damaged batches", path.text);
    }
    KL_WARN(STORAGE, "rebuilding %s, which is missing or lacks aborted transactions", path.text);
    kl_metric_add(&rebuilds, 1);

    struct rebuild rebuild = {
        .log = log,
        .error = error,
        .fresh = kl_segment_new(segment->base_offset),
    };
    const enum kl_status status = rebuild_index(&rebuild, segment, uses_snapshot);
    kl_producer_table_free(rebuild.producers);
    kl_segment_free(rebuild.fresh);
    if (status == KL_CORRUPT) {
        pthread_mutex_lock(&log->mutex);
        segment->has_failed_reindex = true;
        pthread_mutex_unlock(&log->mutex);
        kl_log_request_scrub(log, offset);
    }
    return status;
}

enum kl_status kl_log_rebuild_txn_index(struct kl_log *log, int64_t offset, bool uses_snapshot,
                                        struct kl_error *error)
{
    pthread_mutex_lock(&log->sync_mutex);
    const enum kl_status status = rebuild_at(log, offset, uses_snapshot, error);
    pthread_mutex_unlock(&log->sync_mutex);
    return kl_log_dir_report(log->dir, status, error);
}
