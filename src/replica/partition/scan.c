/* Reads the headers of a run of committed batches, for a share fetch. */
#include "klamm/replica/scan.h"

#include "klamm/base/file.h"
#include "klamm/base/logging.h"
#include "klamm/log/read.h"
#include "klamm/record/batch.h"
#include "partition/internal.h"

/* After a batch smaller than SMALL_BATCH_BYTES, one read of WINDOW_BYTES is likely to hold many
 * headers, and costs less than a system call for each. */
#define SMALL_BATCH_BYTES (2 * KL_KIB)
#define WINDOW_BYTES (16 * KL_KIB)

struct header_reader {
    struct kl_file file;
    struct kl_extent extent;
    struct kl_bytes copy; /* The extent's bytes, if it has no pin. */
    bool may_block;
    size_t window_position; /* From the start of the extent. */
    size_t window_size;
    uint8_t window[WINDOW_BYTES];
};

static enum kl_status read_header(struct header_reader *reader, size_t position, size_t read_size,
                                  struct kl_batch_header *header, struct kl_error *error)
{
    const bool is_copied = !reader->extent.pin;
    if (!is_copied &&
        position + KL_BATCH_HEADER_BYTES > reader->window_position + reader->window_size) {
        reader->window_position = position;
        reader->window_size = KL_MIN(read_size, reader->extent.size - position);
        const enum kl_status status = (reader->may_block ? kl_file_read : kl_file_read_cached)(
            &reader->file, reader->extent.position + (int64_t)position, reader->window,
            reader->window_size, error);
        if (status != KL_OK) {
            return status;
        }
    }
    const size_t skipped = position - reader->window_position;
    const struct kl_bytes loaded =
        is_copied ? reader->copy : (struct kl_bytes){ reader->window, reader->window_size };
    const struct kl_bytes bytes = { loaded.data + skipped, loaded.size - skipped };
    if (kl_batch_header_parse(bytes, header, error) != KL_OK ||
        header->size_bytes > reader->extent.size - position) {
        return kl_fail(error, KL_CORRUPT, "a batch has a damaged header");
    }
    return KL_OK;
}

/* Batches are checked in order, so *cursor moves past the transactions that have ended. */
static bool is_aborted(const struct kl_read_result *read, size_t *cursor,
                       const struct kl_batch_header *header)
{
    const struct kl_aborted_txn *aborted = read->aborted.items;
    while (*cursor < read->aborted.count && aborted[*cursor].last_offset < header->base_offset) {
        ++*cursor;
    }
    for (size_t i = *cursor;
         i < read->aborted.count && aborted[i].first_offset <= header->base_offset; i++) {
        if (aborted[i].producer_id == header->producer_id &&
            aborted[i].last_offset >= header->base_offset) {
            return true;
        }
    }
    return false;
}

/* How many of the batch's offsets from offset on count towards a query's last offset. */
static int64_t deliverable_count(const struct kl_scanned_batch *batch, int64_t offset)
{
    return batch->is_deliverable ? batch->last_offset - KL_MAX(batch->first_offset, offset) + 1 : 0;
}

static enum kl_status list_batches(const struct kl_scan_query *query,
                                   const struct kl_read_result *read, struct kl_scan *scan,
                                   struct kl_error *error)
{
    char path[] = "a segment";
    struct header_reader reader;
    reader.file =
        (struct kl_file){ .fd = read->extent.pin ? read->extent.pin->fd : -1, .path = path };
    reader.copy = kl_read_result_bytes(read);
    reader.extent = read->extent;
    reader.may_block = query->may_block;
    reader.window_position = reader.window_size = 0;

    int64_t wanted_count = query->last_offset - query->offset + 1;
    size_t read_size = SMALL_BATCH_BYTES;
    size_t cursor = 0;
    size_t position = 0;
    scan->end_offset = query->offset;
    while (position < read->extent.size && wanted_count > 0) {
        struct kl_batch_header header;
        const enum kl_status status = read_header(&reader, position, read_size, &header, error);
        if (status != KL_OK) {
            return status;
        }
        /* The CRC does not cover a batch's offset. If a damaged one were believed, the records
         * that it skips would be archived without being delivered. */
        const int64_t last_offset = kl_batch_last_offset(&header);
        if (last_offset < scan->end_offset || last_offset >= read->next_offset ||
            (position > 0 && header.base_offset < scan->end_offset)) {
            return kl_fail(error, KL_CORRUPT, "the batches' offsets are out of order");
        }
        const struct kl_scanned_batch batch = {
            .first_offset = header.base_offset,
            .last_offset = last_offset,
            .position = (uint32_t)position,
            .size = (uint32_t)header.size_bytes,
            .is_deliverable = !header.is_control && header.record_count > 0 &&
                              !(header.is_transactional && is_aborted(read, &cursor, &header)),
        };
        KL_VEC_PUSH(&scan->batches, batch);
        wanted_count -= deliverable_count(&batch, query->offset);
        scan->end_offset = last_offset + 1;
        position += header.size_bytes;
        read_size = header.size_bytes < SMALL_BATCH_BYTES ? WINDOW_BYTES : KL_BATCH_HEADER_BYTES;
    }
    if (position == read->extent.size) {
        scan->end_offset = read->next_offset;
    }
    return KL_OK;
}

/* Sets scan->is_loading, and not an error, while the records are on their way. */
static enum kl_status scan_remote(struct kl_partition *partition,
                                  const struct kl_read_request *request,
                                  const struct kl_scan_query *query, struct kl_scan *scan,
                                  struct kl_error *error)
{
    struct kl_read_request limited = *request;
    limited.max_bytes = KL_MIN(request->max_bytes, request->max_copy_bytes);
    struct kl_read_result read;
    /* Share fetches are small, so one load serves several. */
    enum kl_status status =
        kl_partition_read_remote(partition, &limited, request->max_copy_bytes, &read, error);
    if (status != KL_OK) {
        scan->is_loading = status == KL_AGAIN;
        scan->end_offset = query->offset;
        return status == KL_AGAIN || status == KL_LIMIT ? KL_OK : KL_IO;
    }
    scan->end_offset = read.next_offset;
    status = read.extent.size > 0 ? list_batches(query, &read, scan, error) : KL_OK;
    if (status == KL_OK && scan->batches.count > 0) {
        const struct kl_scanned_batch *last = &scan->batches.items[scan->batches.count - 1];
        scan->extent.size = (size_t)last->position + last->size;
        kl_buf_append(&scan->copy, kl_read_result_bytes(&read).data, scan->extent.size);
    }
    kl_read_result_fini(&read);
    return status;
}

static enum kl_status scan_log(struct kl_partition *partition, const struct kl_scan_query *query,
                               struct kl_scan *scan, struct kl_error *error)
{
    const struct kl_read_request request = {
        .offset = query->offset,
        .max_bytes = query->max_bytes,
        .bound = query->is_read_committed ? KL_READ_TO_LAST_STABLE : KL_READ_TO_HIGH_WATERMARK,
        .at_least_one = true,
        .may_block = query->may_block,
        .is_for_response = true,
        .max_copy_bytes = KL_MAX_RESPONSE_COPY_BYTES,
    };
    struct kl_log *log = partition->log;
    struct kl_read_result read;
    enum kl_status status = kl_log_read(log, &request, &read, error);
    if (status == KL_NOT_FOUND && kl_is_remote_offset(read.offsets, query->offset)) {
        return scan_remote(partition, &request, query, scan, error);
    }
    if (status != KL_OK) {
        return status;
    }
    scan->end_offset = read.next_offset;
    status = read.extent.size > 0 ? list_batches(query, &read, scan, error) : KL_OK;
    if (status == KL_CORRUPT) {
        kl_log_request_scrub(log, query->offset);
    }
    scan->extent = read.extent;
    scan->copy = read.copy;
    read.extent.pin = NULL;
    read.copy = (struct kl_buf){ 0 };
    kl_read_result_fini(&read);
    return status;
}

bool kl_partition_scan(struct kl_partition *partition, const struct kl_scan_query *query,
                       struct kl_scan *scan)
{
    const struct kl_partition_access access = { query->leader_epoch, .needs_leader = true };
    enum kl_wire_error refusal = KL_WIRE_NONE;
    struct kl_error error;
    *scan = (struct kl_scan){ 0 };
    struct kl_log *log = kl_partition_log(partition, access, &refusal);
    enum kl_status status = log ? scan_log(partition, query, scan, &error) : KL_CLOSED;
    /* A replica that stopped leading during the read may have truncated what was read. */
    if (status != KL_AGAIN && !kl_partition_log(partition, access, &refusal)) {
        status = KL_CLOSED;
    }
    if (status == KL_OK) {
        return true;
    }
    kl_scan_fini(scan);
    scan->end_offset = query->offset;
    if (status == KL_NOT_FOUND) {
        scan->error = KL_WIRE_OFFSET_OUT_OF_RANGE;
    } else if (status == KL_CLOSED) {
        scan->error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    } else if (status != KL_AGAIN && status != KL_LIMIT) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot read %s-%d: %s", partition->topic.data,
                       partition->index, error.message);
        scan->error = status == KL_CORRUPT ? KL_WIRE_CORRUPT_MESSAGE : KL_WIRE_KAFKA_STORAGE_ERROR;
    }
    return status != KL_AGAIN || query->may_block;
}

bool kl_scan_slice(const struct kl_scan *scan, int64_t offset, int64_t last_offset,
                   struct kl_scan *slice)
{
    const struct kl_scanned_batch *batches = scan->batches.items;
    size_t first = 0;
    while (first < scan->batches.count && batches[first].last_offset < offset) {
        first++;
    }
    int64_t wanted_count = last_offset - offset + 1;
    size_t end = first;
    while (end < scan->batches.count && wanted_count > 0) {
        wanted_count -= deliverable_count(&batches[end++], offset);
    }
    if (wanted_count > 0 || end == first || !scan->extent.pin) {
        return false;
    }
    const uint32_t skipped = batches[first].position;
    kl_ref_acquire(&scan->extent.pin->ref);
    *slice = (struct kl_scan){
        .extent = { scan->extent.pin, scan->extent.position + skipped,
                    scan->extent.size - skipped },
        .end_offset = batches[end - 1].last_offset + 1,
    };
    KL_VEC_RESERVE(&slice->batches, end - first);
    for (size_t i = first; i < end; i++) {
        KL_VEC_PUSH(&slice->batches, batches[i]);
        slice->batches.items[i - first].position -= skipped;
    }
    return true;
}

void kl_scan_fini(struct kl_scan *scan)
{
    if (scan->extent.pin) {
        kl_pin_release(scan->extent.pin);
    }
    kl_buf_fini(&scan->copy);
    KL_VEC_FINI(&scan->batches);
    *scan = (struct kl_scan){ 0 };
}

void kl_partition_count_bytes_out(struct kl_partition *partition, size_t size)
{
    kl_series_add(partition->bytes_out, (int64_t)size);
}
