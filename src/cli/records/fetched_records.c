/* Checks and decompresses fetched batches, and filters out aborted transactions (KIP-98). */
#include "records/fetched_records.h"

#include "klamm/base/map.h"
#include "klamm/record/control.h"

struct aborted_filter {
    /* The aborted transactions that start after the batches seen so far, by first offset. */
    struct kl_fetch_response_aborted_transaction_array upcoming;
    struct kl_map aborting; /* The producer ids that are now inside an aborted transaction. */
};

static int compare_first_offsets(const void *left, const void *right)
{
    const struct kl_fetch_response_aborted_transaction *a = left;
    const struct kl_fetch_response_aborted_transaction *b = right;
    return (a->first_offset > b->first_offset) - (a->first_offset < b->first_offset);
}

/* Must be called for every batch, in order. */
static bool is_visible(struct aborted_filter *filter, struct kl_bytes batch,
                       const struct kl_batch_header *header)
{
    while (filter->upcoming.count > 0 &&
           filter->upcoming.items->first_offset <= kl_batch_last_offset(header)) {
        struct kl_fetch_response_aborted_transaction *started = filter->upcoming.items++;
        filter->upcoming.count--;
        kl_map_put(&filter->aborting, KL_BYTES_OF(started->producer_id), started);
    }
    if (header->is_control) {
        struct kl_marker marker;
        if (kl_marker_parse(batch, header, &marker) == KL_OK && !marker.is_commit) {
            kl_map_remove(&filter->aborting, KL_BYTES_OF(header->producer_id));
        }
        return false;
    }
    return !header->is_transactional ||
           !kl_map_get(&filter->aborting, KL_BYTES_OF(header->producer_id));
}

/* Returns KL_CANCELLED if visit refused a record. */
static enum kl_status visit_batch(struct kl_bytes batch, const struct kl_batch_header *header,
                                  int64_t *position,
                                  bool (*visit)(void *arg, const struct kl_record *record),
                                  void *arg, struct kl_error *error)
{
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch, header, KL_READ_CONTENTS);
    enum kl_status status = KL_OK;
    for (struct kl_record record; status == KL_OK && kl_batch_reader_next(&reader, &record);) {
        if (record.offset >= *position) {
            const bool is_taken = visit(arg, &record);
            *position = record.offset + is_taken;
            status = is_taken ? KL_OK : KL_CANCELLED;
        }
    }
    if (status == KL_OK && reader.status != KL_OK) {
        status = kl_fail(error, reader.status, "%s", reader.fault);
    }
    kl_batch_reader_fini(&reader);
    return status;
}

enum kl_status kl_fetched_records_visit(struct kl_fetch_response_partition *fetched,
                                        int64_t *position,
                                        bool (*visit)(void *arg, const struct kl_record *record),
                                        void *arg, struct kl_error *error)
{
    struct aborted_filter filter = { .upcoming = fetched->aborted_transactions };
    if (filter.upcoming.count > 0) {
        qsort(filter.upcoming.items, filter.upcoming.count, sizeof(*filter.upcoming.items),
              compare_first_offsets);
    }
    struct kl_bytes rest = fetched->records.bytes;
    struct kl_bytes batch;
    struct kl_batch_header header;
    enum kl_status status = KL_OK;
    while (status == KL_OK && (status = kl_batch_next(&rest, &batch, &header, error)) == KL_OK) {
        if (!kl_batch_crc_matches(batch)) {
            status = kl_fail(error, KL_CORRUPT, "the batch does not match its CRC");
        } else if (is_visible(&filter, batch, &header)) {
            status = visit_batch(batch, &header, position, visit, arg, error);
        }
        if (status == KL_OK) {
            *position = KL_MAX(*position, kl_batch_last_offset(&header) + 1);
        }
    }
    kl_map_fini(&filter.aborting);
    return status == KL_AGAIN || status == KL_CANCELLED ? KL_OK : status;
}
