/* Reads batches from a log by offset, and lists the aborted transactions among them. */
#include "klamm/log/read.h"

#include <inttypes.h>

#include "klamm/metrics/metrics.h"
#include "partition/lookup.h"
#include "partition/read_ahead.h"
#include "partition/txn_index.h"

KL_METRIC(cold_bytes, "klamm_log_cold_read_bytes_total", KL_COUNTER,
          .help = "Bytes that had to be brought into the page cache before they could be sent.");

/* The part of a .log that is loaded before a read's stop is known, and the batch at its start. */
struct loaded_range {
    struct kl_extent extent; /* Its pin is NULL if there is no such part. */
    struct kl_batch_location first;
    size_t segment_index;
};

struct reading {
    const struct kl_read_request *read;
    struct kl_read_result *result;
    struct kl_cached_file *handle; /* Borrowed from the result's pin. */
    struct kl_buf *out;            /* If not NULL, the batches are copied to its end. */
    bool is_just_written;          /* The extent is the batch that woke the reader. */
    int64_t unchecked_offset; /* An offset at which the .txnindex must first be checked, or -1. */

    struct loaded_range loaded;   /* Set by a plan that must be made again after loading this. */
    struct kl_segment_range rest; /* What follows the extent in its segment, if that is old. */
};

/* Adds the aborted transactions from one segment's index that overlap the read. Sets *is_complete
 * once no later marker can abort a transaction that overlaps it. */
static enum kl_status list_aborted_in(struct kl_log_access *access, struct kl_segment *segment,
                                      int64_t from, struct kl_read_result *result,
                                      bool *is_complete)
{
    struct kl_index_cursor cursor;
    kl_index_cursor_init(&cursor, access, segment, KL_TXN_INDEX);
    int64_t index;
    struct kl_index_entry entry;
    KL_TRY(kl_index_cursor_search(&cursor, kl_entries_up_to(from - 1), &index, &entry));
    for (; index < cursor.count && !*is_complete; index++) {
        KL_TRY(kl_index_cursor_get(&cursor, index, &entry));
        if (entry.first_offset < result->next_offset) {
            const struct kl_aborted_txn txn = { entry.producer_id, entry.first_offset, entry.offset,
                                                entry.last_stable };
            KL_VEC_PUSH(&result->aborted, txn);
        }
        *is_complete = entry.last_stable >= result->next_offset;
    }
    return KL_OK;
}

static enum kl_status list_aborted(struct kl_log_access *access, size_t index, int64_t from,
                                   struct kl_read_result *result)
{
    const struct kl_log *log = access->log;
    bool is_complete = false;
    for (; index < log->segments.count && !is_complete; index++) {
        if (log->segments.items[index]->last_aborted_offset >= from) {
            KL_TRY(list_aborted_in(access, log->segments.items[index], from, result, &is_complete));
        }
    }
    return KL_OK;
}

/* Finds the first batch whose last offset is at least offset. It may be in a later segment, because
 * compaction can empty whole segments. */
static enum kl_status find_first(struct kl_log_access *access, int64_t offset, size_t *index,
                                 struct kl_batch_location *first)
{
    const struct kl_log *log = access->log;
    for (*index = kl_log_segment_index(log, offset);; ++*index) {
        KL_TRY(kl_segment_seek(access, log->segments.items[*index], offset, INT64_MAX, first));
        if (first->size > 0 || *index + 1 == log->segments.count) {
            return KL_OK;
        }
    }
}

/* Finds where the read stops: the first batch after first that reaches bound or ends after
 * max_position. */
static enum kl_status find_stop(struct kl_log_access *access, size_t index,
                                struct kl_batch_location first, int64_t bound, int64_t max_position,
                                struct kl_batch_location *stop)
{
    struct kl_segment *segment = access->log->segments.items[index];
    const int64_t segment_end = kl_log_segment_end(access->log, index);
    enum kl_status status = KL_OK;
    if (bound >= segment_end && max_position >= segment->size) {
        *stop = (struct kl_batch_location){ .position = segment->size };
    } else {
        status = kl_segment_seek(access, segment, bound, max_position, stop);
    }
    if (status == KL_CORRUPT || (status == KL_OK && stop->position <= first.position)) {
        /* Return only the first batch, so that damage further on does not block the records before
         * it. */
        *stop = (struct kl_batch_location){ first.position + first.size, 0, first.last_offset + 1,
                                            first.last_offset + 1 };
        return KL_OK;
    }
    if (status == KL_OK && stop->size == 0) {
        stop->first_offset = stop->last_offset = segment_end;
    }
    return status;
}

/* Whether the segment of the loaded range is unchanged, apart from appends. Truncating or replacing
 * a segment gives it another open file, and the range's pin keeps the old one's address in use. */
static bool is_current(const struct kl_log *log, const struct loaded_range *loaded)
{
    if (!loaded->extent.pin || loaded->segment_index >= log->segments.count) {
        return false;
    }
    const struct kl_cached_file *handle =
        log->segments.items[loaded->segment_index]->handles[KL_SEGMENT_LOG];
    return handle && &handle->pin == loaded->extent.pin;
}

static enum kl_status plan_read(struct kl_log_access *access, void *arg)
{
    struct reading *reading = arg;
    const struct kl_read_request *read = reading->read;
    struct kl_read_result *result = reading->result;
    result->aborted.count = 0;
    result->has_more = false;
    result->next_offset = read->offset;
    result->offsets = kl_log_offsets_locked(access->log);
    if (read->offset < result->offsets.local_start || read->offset > result->offsets.end) {
        return kl_fail(access->error, KL_NOT_FOUND,
                       "offset %" PRId64 " is outside %s, which spans %" PRId64 " to %" PRId64,
                       read->offset, access->log->name.data, result->offsets.local_start,
                       result->offsets.end);
    }
    const int64_t bound = kl_read_bound_offset(result->offsets, read->bound);
    if (read->offset >= bound) {
        return KL_OK;
    }
    if (read->max_bytes == 0 && !read->at_least_one) {
        result->has_more = true;
        return KL_OK;
    }

    const bool lists_aborted = kl_read_lists_aborted(read);
    size_t index = reading->loaded.segment_index;
    struct kl_batch_location first = reading->loaded.first;
    if (!is_current(access->log, &reading->loaded)) {
        KL_TRY(find_first(access, read->offset, &index, &first));
    }
    if (first.last_offset >= bound) {
        result->next_offset = KL_MAX(read->offset, KL_MIN(first.first_offset, bound));
        return KL_OK;
    }
    struct kl_segment *segment = access->log->segments.items[index];
    struct kl_cached_file *handle;
    KL_TRY(kl_access_handle(access, segment, KL_SEGMENT_LOG, &handle));
    int64_t max_bytes = (int64_t)KL_MIN(read->max_bytes, INT32_MAX);
    if (read->is_for_response && !kl_cached_file_may_pin(handle)) {
        reading->out = &result->copy;
    }
    if (reading->out == &result->copy) {
        max_bytes = KL_MIN(max_bytes, (int64_t)read->max_copy_bytes);
    }
    if (first.size > max_bytes && !read->at_least_one) {
        result->has_more = true;
        return KL_OK;
    }

    /* A read that lists aborted transactions stops at the first offset whose transaction index is
     * unchecked. A check starts at the base offset of the first batch, so that it leaves no gap
     * after the previous check. */
    const int64_t from =
        KL_MAX(KL_MIN(read->offset, first.first_offset), result->offsets.local_start);
    const int64_t unchecked = lists_aborted ? kl_log_first_unchecked(access->log, from) : INT64_MAX;
    if (unchecked <= first.last_offset) {
        reading->unchecked_offset = unchecked;
        return KL_OK;
    }

    /* Finding the stop reads a header near max_position. If that page were missing, the kernel
     * would load it on its own, which breaks up its sequential readahead and its large folios. So
     * the whole range is loaded first, from its start. */
    const int64_t max_position = first.position + KL_MAX(max_bytes, first.size);
    const bool is_old = !kl_segment_is_recent(segment, first.position);
    if (is_old && !reading->out && !reading->loaded.extent.pin) {
        const int64_t end = KL_MIN(max_position + KL_SEEK_WINDOW_BYTES, segment->size);
        reading->handle = handle;
        reading->loaded = (struct loaded_range){
            .extent = { kl_cached_file_pin(handle), first.position,
                        (size_t)(end - first.position) },
            .first = first,
            .segment_index = index,
        };
        return KL_OK;
    }
    struct kl_batch_location stop;
    KL_TRY(find_stop(access, index, first, KL_MIN(bound, unchecked), max_position, &stop));
    result->next_offset = KL_MIN(stop.first_offset, bound);
    result->has_more = stop.last_offset < bound;
    if (lists_aborted) {
        KL_TRY(list_aborted(access, index, read->offset, result));
    }
    if (is_old && result->has_more) {
        reading->rest =
            (struct kl_segment_range){ segment->base_offset, stop.position, segment->size };
    }
    reading->handle = handle;
    reading->is_just_written = read->was_woken && !read->may_block && !is_old &&
                               first.last_offset + 1 == result->offsets.end;
    result->extent = (struct kl_extent){ kl_cached_file_pin(handle), first.position,
                                         (size_t)(stop.position - first.position) };
    return KL_OK;
}

static int compare_aborted(const void *a, const void *b)
{
    const int64_t left = ((const struct kl_aborted_txn *)a)->first_offset;
    const int64_t right = ((const struct kl_aborted_txn *)b)->first_offset;
    return (left > right) - (left < right);
}

void kl_read_result_sort_aborted(struct kl_read_result *result)
{
    if (result->aborted.count > 1) {
        qsort(result->aborted.items, result->aborted.count, sizeof(*result->aborted.items),
              compare_aborted);
    }
}

/* cachestat also counts pages that the disk is still filling, as it may be for a read-ahead, and
 * sendfile would wait for those. A read does tell, and the last page normally arrives last. */
static bool is_still_loading(const struct kl_file *file, struct kl_extent extent)
{
    uint8_t last;
    return kl_file_read_nowait(file, extent.position + (int64_t)extent.size - 1, &last, 1, NULL) ==
           KL_AGAIN;
}

/* Makes sure that extent, which is part of reading->handle, is in the page cache. */
static enum kl_status load(const struct reading *reading, struct kl_extent extent,
                           struct kl_error *error)
{
    const struct kl_file *file = &reading->handle->file;
    const bool is_old = reading->loaded.extent.pin != NULL;
    if (kl_file_is_cached(file, extent.position, extent.size) &&
        !(is_old && is_still_loading(file, extent))) {
        return KL_OK;
    }
    if (!reading->read->may_block) {
        return KL_AGAIN;
    }
    kl_metric_add(&cold_bytes, (int64_t)extent.size);
    return kl_file_prefetch(file, extent.position, extent.size, error);
}

static bool contains(struct kl_extent outer, struct kl_extent inner)
{
    return outer.pin == inner.pin && outer.position <= inner.position &&
           outer.position + (int64_t)outer.size >= inner.position + (int64_t)inner.size;
}

/* Copies the result's extent into the free space at the end of reading->out. If that is NULL, only
 * makes sure that the extent is in the page cache. */
static enum kl_status load_result(const struct reading *reading, struct kl_error *error)
{
    const struct kl_extent extent = reading->result->extent;
    if (!reading->out) {
        return reading->is_just_written || contains(reading->loaded.extent, extent)
                   ? KL_OK
                   : load(reading, extent, error);
    }
    const struct kl_file *file = &reading->handle->file;
    uint8_t *data = kl_buf_reserve(reading->out, extent.size);
    return reading->read->may_block
               ? kl_file_read(file, extent.position, data, extent.size, error)
               : kl_file_read_cached(file, extent.position, data, extent.size, error);
}

static enum kl_status load_and_plan_again(struct kl_log *log, struct reading *reading,
                                          struct kl_error *error)
{
    /* The range may reach beyond the batches that the read will return. So a failure counts only
     * if it happens again when those are loaded. */
    const enum kl_status status = load(reading, reading->loaded.extent, error);
    if (status == KL_AGAIN) {
        return status;
    }
    if (status != KL_OK) {
        reading->loaded.extent.size = 0;
    }
    reading->handle = NULL;
    return kl_access_run(log, reading->read->may_block, plan_read, reading, error);
}

static enum kl_status read_once(struct kl_log *log, struct reading *reading, struct kl_error *error)
{
    const struct kl_read_request *read = reading->read;
    struct kl_read_result *result = reading->result;
    *result = (struct kl_read_result){ 0 };
    KL_TRY(kl_access_run(log, read->may_block, plan_read, reading, error));
    if (reading->loaded.extent.pin) {
        KL_TRY(load_and_plan_again(log, reading, error));
    }
    if (reading->unchecked_offset >= 0) {
        KL_TRY(read->may_block ? kl_log_check_txn_indexes(log, reading->unchecked_offset, error)
                               : KL_OK);
        return KL_AGAIN;
    }
    if (!reading->handle) {
        return KL_OK;
    }
    const enum kl_status status = load_result(reading, error);
    if (!kl_extent_is_intact(result->extent)) {
        return KL_AGAIN;
    }
    KL_TRY(kl_log_dir_report(log->dir, status, error));
    if (read->is_for_response) {
        kl_log_read_ahead(log, read, &reading->handle->file, reading->rest, result->extent.size);
    }
    kl_read_result_sort_aborted(result);
    if (reading->out) {
        reading->out->size += result->extent.size;
        kl_pin_release(result->extent.pin);
        result->extent.pin = NULL;
    }
    return KL_OK;
}

enum kl_status kl_log_read_into(struct kl_log *log, const struct kl_read_request *read,
                                struct kl_buf *out, struct kl_read_result *result,
                                struct kl_error *error)
{
    struct kl_error own_error;
    enum kl_status status;
    do {
        struct reading reading = {
            .read = read, .result = result, .out = out, .unchecked_offset = -1
        };
        status = read_once(log, &reading, error ? error : &own_error);
        if (reading.loaded.extent.pin) {
            kl_pin_release(reading.loaded.extent.pin);
        }
        if (status != KL_OK) {
            kl_read_result_fini(result);
        }
    } while (status == KL_AGAIN && read->may_block);
    if (status == KL_CORRUPT) {
        kl_log_request_scrub(log, read->offset);
    }
    return status;
}

enum kl_status kl_log_read(struct kl_log *log, const struct kl_read_request *read,
                           struct kl_read_result *result, struct kl_error *error)
{
    return kl_log_read_into(log, read, NULL, result, error);
}

struct collection {
    int64_t marker_offset;
    struct kl_read_result *result;
    size_t earlier_count; /* The transactions that the result already had. */
};

static enum kl_status collect_aborted(struct kl_log_access *access, void *arg)
{
    const struct collection *collection = arg;
    const struct kl_log *log = access->log;
    collection->result->aborted.count = collection->earlier_count;
    if (collection->marker_offset < log->local_start) {
        return kl_fail(access->error, KL_NOT_FOUND, "offset %" PRId64 " of %s is no longer local",
                       collection->marker_offset, log->name.data);
    }
    return list_aborted(access, kl_log_segment_index(log, collection->marker_offset),
                        collection->marker_offset, collection->result);
}

enum kl_status kl_log_collect_aborted(struct kl_log *log, int64_t marker_offset,
                                      struct kl_read_result *result, struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    struct collection collection = { marker_offset, result, result->aborted.count };
    KL_TRY(kl_log_check_txns_begun_remotely(log, error));
    KL_TRY(kl_access_run(log, true, collect_aborted, &collection, error));
    kl_read_result_sort_aborted(result);
    return KL_OK;
}

void kl_read_result_fini(struct kl_read_result *result)
{
    if (result->extent.pin) {
        kl_pin_release(result->extent.pin);
    }
    if (result->buffer) {
        kl_read_buffer_release(result->buffer);
        result->buffer = NULL;
    }
    result->extent = (struct kl_extent){ 0 };
    kl_buf_fini(&result->copy);
    KL_VEC_FINI(&result->aborted);
}
