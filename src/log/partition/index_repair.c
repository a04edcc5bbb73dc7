/* Checks, truncates and rebuilds a segment's indexes, and loads producer snapshots. */
#include "partition/index_repair.h"

#include <inttypes.h>

#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"
#include "partition/lookup.h"

#define MAX_SNAPSHOT_BYTES (1024 * KL_MIB)

KL_METRIC(rebuilds, "klamm_log_index_rebuilds_total", KL_COUNTER,
          .help = "Segments whose offset and time indexes were found damaged and built again.");

/* Reads an index's size and last entry. Sets *is_plausible to false if either is invalid. */
static enum kl_status inspect_index(struct kl_log_access *access, struct kl_segment *segment,
                                    enum kl_file_type type, int64_t end_offset,
                                    struct kl_index_entry *last, bool *is_plausible)
{
    const int64_t entry_bytes = (int64_t)kl_file_formats[type].entry_bytes;
    struct kl_path_info info;
    KL_TRY(kl_path_stat(
        kl_segment_path(access->log->identity.path, segment->base_offset, type, "").text, &info,
        access->error));
    /* Count a partial entry too, so that kl_segment_rewind truncates it away. */
    segment->indexes[type].stored = (info.size + entry_bytes - 1) / entry_bytes;
    *is_plausible = info.size % entry_bytes == 0;
    if (info.size == 0 || !*is_plausible) {
        return KL_OK;
    }
    uint8_t entry[64];
    KL_TRY(
        kl_access_read(access, segment, type, info.size - entry_bytes, entry, (size_t)entry_bytes));
    *last = kl_segment_decode(segment, type, entry);
    /* Kafka preallocates the active segment's indexes, so its crash leaves them padded with
     * zeros. */
    const bool is_padded = last->offset == segment->base_offset && last->position == 0 &&
                           last->timestamp == 0 && info.size > entry_bytes;
    *is_plausible = last->offset >= segment->base_offset && last->offset < end_offset &&
                    last->first_offset <= last->offset && !is_padded;
    return KL_OK;
}

/* KL_CORRUPT unless the last entries of the offset and time indexes agree with the batches. */
static enum kl_status check_offset_and_time_indexes(struct kl_log_access *access,
                                                    struct kl_segment *segment,
                                                    const struct kl_index_entry *last_offset_entry,
                                                    bool is_rolled)
{
    if (segment->size == 0) {
        return segment->indexes[KL_OFFSET_INDEX].stored + segment->indexes[KL_TIME_INDEX].stored ==
                       0
                   ? KL_OK
                   : KL_CORRUPT;
    }
    struct kl_stored_batch parsed;
    KL_TRY(kl_segment_read_header(access, segment, 0, &parsed));
    segment->first_timestamp = parsed.header.max_timestamp;
    if (segment->indexes[KL_OFFSET_INDEX].stored > 0) {
        KL_TRY(kl_segment_read_header(access, segment, last_offset_entry->position, &parsed));
        if (kl_stored_batch_last_offset(&parsed) != last_offset_entry->offset) {
            return KL_CORRUPT;
        }
    } else if (!is_rolled) {
        return KL_OK;
    }
    /* If the time index lacked the largest timestamp, retention would delete the segment too
     * early. */
    return parsed.header.max_timestamp <= segment->max_timestamp ? KL_OK : KL_CORRUPT;
}

static void adopt_last_entries(struct kl_segment *segment, const struct kl_index_entry *last)
{
    segment->indexed_position = last[KL_OFFSET_INDEX].position;
    segment->max_timestamp = segment->indexed_timestamp = last[KL_TIME_INDEX].timestamp;
    segment->offset_of_max_timestamp = last[KL_TIME_INDEX].offset;
    segment->last_aborted_offset = last[KL_TXN_INDEX].offset;
}

static const struct kl_index_entry no_entry = { .offset = -1, .timestamp = KL_NO_TIMESTAMP };

static enum kl_status inspect(struct kl_log_access *access, struct kl_segment *segment,
                              int64_t end_offset, unsigned types, enum kl_index_check *index_check)
{
    struct kl_index_entry last[KL_INDEX_COUNT] = { no_entry, no_entry, no_entry };
    bool is_plausible[KL_INDEX_COUNT] = { [KL_TXN_INDEX] = true };
    for (enum kl_file_type type = 0; type < KL_INDEX_COUNT; type++) {
        if (types & 1U << type) {
            KL_TRY(
                inspect_index(access, segment, type, end_offset, &last[type], &is_plausible[type]));
        } else {
            segment->indexes[type].is_missing = type != KL_TXN_INDEX;
        }
    }
    adopt_last_entries(segment, last);
    if (segment->indexes[KL_OFFSET_INDEX].is_missing || !is_plausible[KL_TXN_INDEX]) {
        *index_check = KL_INDEXES_ALL_INVALID;
        return KL_OK;
    }
    const enum kl_status status =
        is_plausible[KL_OFFSET_INDEX] && is_plausible[KL_TIME_INDEX]
            ? check_offset_and_time_indexes(access, segment, &last[KL_OFFSET_INDEX],
                                            end_offset < INT64_MAX)
            : KL_CORRUPT;
    *index_check = status == KL_OK ? KL_INDEXES_VALID : KL_INDEXES_OFFSET_OR_TIME_INVALID;
    return status == KL_CORRUPT ? KL_OK : status;
}

enum kl_status kl_segment_inspect(struct kl_log *log, struct kl_segment *segment,
                                  int64_t end_offset, unsigned types,
                                  enum kl_index_check *index_check, struct kl_error *error)
{
    const struct kl_path path =
        kl_segment_path(log->identity.path, segment->base_offset, KL_SEGMENT_LOG, "");
    struct kl_path_info info;
    KL_TRY(kl_path_stat(path.text, &info, error));
    if (info.size > INT32_MAX) {
        return kl_fail(error, KL_UNSUPPORTED, "%s is larger than a segment can be", path.text);
    }
    segment->size = info.size;
    segment->started_ms = segment->modified_ms = info.modified_ms;
    segment->was_loaded = info.size > 0;

    struct kl_log_access access = { .log = log, .error = error, .is_direct = true };
    const enum kl_status status = inspect(&access, segment, end_offset, types, index_check);
    kl_access_fini(&access);
    return status;
}

static enum kl_status cut_index(const struct kl_log *log, struct kl_segment *segment,
                                enum kl_file_type type, int64_t count, struct kl_error *error)
{
    struct kl_index *index = &segment->indexes[type];
    const size_t entry_bytes = kl_file_formats[type].entry_bytes;
    if (count < index->stored) {
        const struct kl_path path =
            kl_segment_path(log->identity.path, segment->base_offset, type, "");
        /* Sync now. Otherwise the old entries could reappear after a restart and a later power
         * failure. */
        KL_TRY(kl_path_truncate(path.text, count * (int64_t)entry_bytes, true, error));
        index->stored = count;
    }
    index->tail.size = (size_t)(count - index->stored) * entry_bytes;
    return KL_OK;
}

/* Counts an index's entries below offset, and sets *last to the last of them. A power failure can
 * leave zeros and partly written entries after the synced ones, and those also appear to be below
 * offset. So the last entry is checked against its batch, with the result in *matches. */
static enum kl_status find_cut(struct kl_log_access *access, struct kl_segment *segment,
                               enum kl_file_type type, int64_t offset, int64_t *count,
                               struct kl_index_entry *last, bool *matches)
{
    struct kl_index_cursor cursor;
    kl_index_cursor_init(&cursor, access, segment, type);
    KL_TRY(kl_index_cursor_search(&cursor, kl_entries_up_to(offset - 1), count, last));
    for (; *count > 0; --*count) {
        KL_TRY(kl_index_cursor_get(&cursor, *count - 1, last));
        KL_TRY(kl_segment_check_entry(access, segment, type, last, matches));
        /* Only the transaction index is searched back for a valid entry. The offset and time
         * indexes can be rebuilt from the start of the segment. */
        if ((*matches && last->offset < offset) || type != KL_TXN_INDEX) {
            return KL_OK;
        }
    }
    *last = no_entry;
    *matches = true;
    return KL_OK;
}

static enum kl_status find_index_truncation_points(struct kl_log_access *access,
                                                   struct kl_segment *segment, int64_t offset,
                                                   int64_t *counts, struct kl_index_entry *last)
{
    bool matches[KL_INDEX_COUNT];
    for (enum kl_file_type type = 0; type < KL_INDEX_COUNT; type++) {
        KL_TRY(find_cut(access, segment, type, offset, &counts[type], &last[type], &matches[type]));
    }
    if (!matches[KL_OFFSET_INDEX] || !matches[KL_TIME_INDEX]) {
        counts[KL_OFFSET_INDEX] = counts[KL_TIME_INDEX] = 0;
        last[KL_OFFSET_INDEX] = last[KL_TIME_INDEX] = no_entry;
    }
    return KL_OK;
}

enum kl_status kl_segment_rewind(struct kl_log *log, struct kl_segment *segment, int64_t offset,
                                 struct kl_error *error)
{
    int64_t counts[KL_INDEX_COUNT] = { 0 };
    struct kl_index_entry last[KL_INDEX_COUNT] = { no_entry, no_entry, no_entry };
    if (offset > segment->base_offset) {
        struct kl_log_access access = { .log = log, .error = error, .is_direct = true };
        const enum kl_status status =
            find_index_truncation_points(&access, segment, offset, counts, last);
        kl_access_fini(&access);
        KL_TRY(status);
    }
    for (enum kl_file_type type = 0; type < KL_INDEX_COUNT; type++) {
        KL_TRY(cut_index(log, segment, type, counts[type], error));
    }
    adopt_last_entries(segment, last);
    segment->size = segment->indexed_position;
    if (segment->size == 0) {
        segment->first_timestamp = KL_NO_TIMESTAMP;
    }
    KL_VEC_FINI(&segment->recent);
    return KL_OK;
}

enum kl_status kl_segment_scan(const struct kl_log *log, const struct kl_segment *segment,
                               int64_t position, struct kl_scanner *scanner, struct kl_error *error)
{
    const struct kl_path path =
        kl_segment_path(log->identity.path, segment->base_offset, KL_SEGMENT_LOG, "");
    return kl_scanner_open(scanner, path.text, segment->base_offset, position, error);
}

enum kl_status kl_segment_add_from_file(struct kl_log *log, struct kl_segment *segment,
                                        int64_t size, int64_t *end_offset, struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    const int32_t interval_bytes = log->config.index_interval_bytes;
    pthread_mutex_unlock(&log->mutex);

    struct kl_scanner scanner;
    KL_TRY(kl_segment_scan(log, segment, segment->size, &scanner, error));
    scanner.size = KL_MIN(scanner.size, size);
    struct kl_stored_batch parsed;
    enum kl_status status;
    while ((status = kl_scanner_next(&scanner, &parsed, error)) == KL_OK) {
        kl_segment_add_batch(segment, &parsed, interval_bytes);
    }
    if (status == KL_NOT_FOUND && segment->size < size) {
        status = kl_fail(error, KL_CORRUPT, "%s ends at position %" PRId64 " instead of %" PRId64,
                         scanner.file.path, segment->size, size);
    }
    if (end_offset) {
        *end_offset = KL_MAX(*end_offset, scanner.next_offset);
    }
    kl_scanner_close(&scanner);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

/* Replaces the segment's offset and time indexes with those of fresh. The log must be frozen. */
static enum kl_status adopt_indexes(struct kl_log *log, struct kl_segment *segment,
                                    struct kl_segment *fresh, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    kl_segment_index_max_timestamp(fresh);
    for (enum kl_file_type type = KL_OFFSET_INDEX; type <= KL_TIME_INDEX; type++) {
        pthread_mutex_lock(&log->mutex);
        kl_file_cache_clear(&segment->handles[type]);
        pthread_mutex_unlock(&log->mutex);
        kl_buf_fini(&segment->indexes[type].tail);
        segment->indexes[type] =
            (struct kl_index){ .tail = fresh->indexes[type].tail, .is_missing = true };
        fresh->indexes[type].tail = (struct kl_buf){ 0 };
        const struct kl_path path =
            kl_segment_path(log->identity.path, segment->base_offset, type, "");
        status = status == KL_OK ? kl_path_remove(path.text, error) : status;
    }
    segment->first_timestamp = fresh->first_timestamp;
    segment->max_timestamp = fresh->max_timestamp;
    segment->offset_of_max_timestamp = fresh->offset_of_max_timestamp;
    segment->indexed_position = fresh->indexed_position;
    segment->indexed_timestamp = fresh->indexed_timestamp;
    return status;
}

enum kl_status kl_log_reindex(struct kl_log *log, struct kl_segment *segment,
                              struct kl_error *error)
{
    KL_WARN(STORAGE, "rebuilding the indexes of %s, which do not match it",
            kl_segment_path(log->identity.path, segment->base_offset, KL_SEGMENT_LOG, "").text);
    kl_metric_add(&rebuilds, 1);
    pthread_mutex_lock(&log->mutex);
    const int64_t size = segment->size;
    pthread_mutex_unlock(&log->mutex);

    /* Scan most of the segment while the log is in service, and freeze the log only to scan the
     * batches that were appended meanwhile. */
    struct kl_segment *fresh = kl_segment_new(segment->base_offset);
    enum kl_status status = kl_segment_add_from_file(log, fresh, size, NULL, error);
    kl_log_freeze(log);
    if (status == KL_OK) {
        status = kl_segment_add_from_file(log, fresh, segment->size, NULL, error);
    }
    segment->has_failed_reindex = status == KL_CORRUPT;
    if (status == KL_OK) {
        status = adopt_indexes(log, segment, fresh, error);
    }
    kl_log_unfreeze(log);
    kl_segment_free(fresh);
    KL_TRY(status);
    return kl_log_write_indexes(log, segment, "", true, error);
}

enum kl_status kl_log_read_snapshot(struct kl_log *log, int64_t offset,
                                    struct kl_producer_table **table, struct kl_error *error)
{
    const struct kl_path path = kl_path_at_offset(log->identity.path, offset, KL_SNAPSHOT_SUFFIX);
    struct kl_buf contents = { 0 };
    enum kl_status status = kl_path_read(path.text, MAX_SNAPSHOT_BYTES, &contents, error);
    *table = kl_producer_table_new(kl_log_manager_producer_budget(log->manager));
    if (status == KL_NOT_FOUND ||
        (status == KL_OK && !kl_producer_table_decode(*table, kl_buf_bytes(&contents), offset))) {
        status = kl_fail(error, KL_CORRUPT, "%s is damaged", path.text);
    }
    kl_buf_fini(&contents);
    if (status != KL_OK) {
        kl_producer_table_free(*table);
        *table = NULL;
    }
    return status;
}

enum kl_status kl_log_restore_producers(struct kl_log *log, int64_t limit,
                                        struct kl_producer_table **table, int64_t *offset,
                                        struct kl_error *error)
{
    const int64_t first_offset = log->segments.items[0]->base_offset;
    for (size_t i = log->snapshots.count; i-- > 0 && log->snapshots.items[i] >= first_offset;) {
        *offset = log->snapshots.items[i];
        if (*offset > KL_MAX(limit, first_offset)) {
            continue;
        }
        const enum kl_status status = kl_log_read_snapshot(log, *offset, table, error);
        if (status != KL_CORRUPT) {
            return status;
        }
        KL_WARN(STORAGE, "%s; using an earlier snapshot", error->message);
        KL_TRY(kl_log_remove_snapshots(log, *offset - 1, *offset, false, error));
    }
    *table = kl_producer_table_new(kl_log_manager_producer_budget(log->manager));
    *offset = first_offset;
    /* On a full disk, retention may delete segments before the next segment's snapshot is written.
     * That snapshot is then only in memory. */
    const struct kl_bytes unwritten = kl_buf_bytes(&log->segments.items[0]->unwritten_snapshot);
    const bool is_valid =
        unwritten.size == 0 || kl_producer_table_decode(*table, unwritten, first_offset);
    KL_ASSERT(is_valid);
    return KL_OK;
}
