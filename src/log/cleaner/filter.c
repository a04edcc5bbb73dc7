/* What compaction keeps of each batch.
 *
 * Keys and values are opaque, so records of a kind that we do not know are treated like any other,
 * and a batch that cannot be taken apart (an old format, an unknown control record) stays whole.
 *
 * A tombstone, or the marker of a transaction that has no batches left, goes in two steps
 * (KIP-534). The first round that could drop it writes a delete horizon into its batch instead, and
 * a round after that time drops it. A reader thus has delete.retention.ms to get from what it
 * deleted to it. */
#include <inttypes.h>

#include "cleaner/internal.h"
#include "klamm/base/clock.h"
#include "klamm/record/builder.h"

static enum kl_status finish_reading(struct kl_cleaning *cleaning, struct kl_batch_reader *reader,
                                     const struct kl_batch_header *header)
{
    kl_batch_reader_fini(reader);
    if (reader->status == KL_OK) {
        return KL_OK;
    }
    return kl_fail(cleaning->error, KL_CORRUPT,
                   "%s is damaged in the batch at offset %" PRId64 ": %s",
                   kl_log_identity(cleaning->log)->path, header->base_offset, reader->fault);
}

enum kl_status kl_cleaning_map_batch(void *arg, const struct kl_met_batch *batch)
{
    struct kl_cleaning *cleaning = arg;
    const struct kl_batch_header *header = &batch->frame.header;
    /* Markers all share a key, and an aborted value must not displace a committed one. */
    if (batch->frame.is_legacy || header->is_control || batch->aborted) {
        return KL_OK;
    }
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch->bytes, header, KL_READ_CONTENTS);
    struct kl_record record;
    while (kl_batch_reader_next(&reader, &record)) {
        if (record.key.data && record.offset >= cleaning->plan.dirty_offset &&
            !kl_key_map_put(&cleaning->keys, record.key, record.offset)) {
            cleaning->mapped_offset = record.offset;
            kl_batch_reader_fini(&reader);
            return KL_AGAIN;
        }
    }
    return finish_reading(cleaning, &reader, header);
}

/* Whether a tombstone or a spent marker may go now. If not, notes when to look again. */
static bool may_expire(struct kl_cleaning *cleaning, const struct kl_batch_header *header,
                       int64_t offset)
{
    /* What it deletes may lie in an old message, which we cannot remove. */
    if (!header->has_delete_horizon || cleaning->saw_legacy) {
        return false;
    }
    if (header->base_timestamp > cleaning->now_ms) {
        cleaning->last_horizon_ms = KL_MAX(cleaning->last_horizon_ms, header->base_timestamp);
        return false;
    }
    if (offset >= cleaning->plan.hold_offset) {
        cleaning->lowest_held_offset = KL_MIN(cleaning->lowest_held_offset, offset);
        return false;
    }
    return true;
}

static bool keeps_record(struct kl_cleaning *cleaning, const struct kl_batch_header *header,
                         const struct kl_record *record)
{
    if (header->is_control || record->offset >= cleaning->mapped_offset) {
        return true;
    }
    return record->key.data && record->offset >= kl_key_map_get(&cleaning->keys, record->key) &&
           (record->value.data || !may_expire(cleaning, header, record->offset));
}

/* Writes the records that are kept, under the same offsets, sequences and codec. */
static enum kl_status rebuild(struct kl_cleaning *cleaning, const struct kl_met_batch *batch,
                              bool sets_horizon, struct kl_buf *out)
{
    const struct kl_batch_header *original = &batch->frame.header;
    struct kl_batch_header header = *original;
    if (sets_horizon) {
        header.has_delete_horizon = true;
        header.base_timestamp =
            kl_deadline_ms(cleaning->now_ms, cleaning->plan.config.delete_retention_ms);
        cleaning->last_horizon_ms = KL_MAX(cleaning->last_horizon_ms, header.base_timestamp);
    }
    if (!header.has_log_append_time) {
        header.max_timestamp = KL_NO_TIMESTAMP;
    }
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, out, &header, KL_DEFAULT_LEVEL);
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch->bytes, original, KL_READ_CONTENTS);
    struct kl_record record;
    while (kl_batch_reader_next(&reader, &record)) {
        if (keeps_record(cleaning, original, &record)) {
            kl_batch_builder_add(&builder, &record);
        }
    }
    kl_batch_builder_finish(&builder);
    return finish_reading(cleaning, &reader, original);
}

/* The round's last batch stays too, so that a reader's position can reach the end of it. */
static bool must_remain(const struct kl_cleaning *cleaning, const struct kl_batch_header *header)
{
    return kl_batch_last_offset(header) + 1 == cleaning->plan.end_offset ||
           kl_log_is_producers_last_batch(cleaning->log, header);
}

static void keep_if_needed(const struct kl_cleaning *cleaning, struct kl_batch_header header,
                           struct kl_buf *out)
{
    if (must_remain(cleaning, &header)) {
        header.compression = KL_COMPRESSION_NONE;
        header.has_delete_horizon = false;
        header.base_timestamp = KL_NO_TIMESTAMP;
        struct kl_batch_builder builder;
        kl_batch_builder_init(&builder, out, &header, KL_DEFAULT_LEVEL);
        kl_batch_builder_finish(&builder);
    }
}

static enum kl_status filter_data(struct kl_cleaning *cleaning, const struct kl_met_batch *batch,
                                  struct kl_buf *out)
{
    const struct kl_batch_header *header = &batch->frame.header;
    int32_t kept_count = 0;
    bool keeps_tombstone = false;
    if (!batch->aborted) {
        struct kl_batch_reader reader;
        kl_batch_reader_init(&reader, batch->bytes, header, KL_READ_CONTENTS);
        struct kl_record record;
        while (kl_batch_reader_next(&reader, &record)) {
            if (keeps_record(cleaning, header, &record)) {
                kept_count++;
                keeps_tombstone |= !record.value.data;
            }
        }
        KL_TRY(finish_reading(cleaning, &reader, header));
    }
    /* Until a tombstone's key has been mapped, what it deletes may still be there. */
    const bool sets_horizon = keeps_tombstone && !header->has_delete_horizon &&
                              kl_batch_last_offset(header) < cleaning->mapped_offset;
    if (kept_count == 0) {
        keep_if_needed(cleaning, *header, out);
    } else if (kept_count < header->record_count || sets_horizon) {
        return rebuild(cleaning, batch, sets_horizon, out);
    } else {
        kl_buf_append(out, batch->bytes.data, batch->bytes.size);
    }
    return KL_OK;
}

static enum kl_status filter_control(struct kl_cleaning *cleaning, const struct kl_met_batch *batch,
                                     struct kl_buf *out)
{
    const struct kl_batch_header *header = &batch->frame.header;
    bool is_spent = header->record_count == 0;
    if (batch->frame.is_marker) {
        int64_t *open_txn = kl_map_remove(&cleaning->open_txns, KL_BYTES_OF(header->producer_id));
        is_spent = !open_txn;
        free(open_txn);
    }
    if (is_spent && !must_remain(cleaning, header)) {
        if (header->record_count == 0 || may_expire(cleaning, header, header->base_offset)) {
            return KL_OK;
        }
        if (!header->has_delete_horizon) {
            return rebuild(cleaning, batch, true, out);
        }
    }
    kl_buf_append(out, batch->bytes.data, batch->bytes.size);
    return KL_OK;
}

enum kl_status kl_cleaning_filter(struct kl_cleaning *cleaning, const struct kl_met_batch *batch,
                                  struct kl_buf *out)
{
    const struct kl_batch_header *header = &batch->frame.header;
    if (batch->frame.is_legacy) {
        cleaning->saw_legacy = true;
        kl_buf_append(out, batch->bytes.data, batch->bytes.size);
        return KL_OK;
    }
    if (header->is_control) {
        return filter_control(cleaning, batch, out);
    }
    const size_t size_before = out->size;
    KL_TRY(filter_data(cleaning, batch, out));
    if (out->size > size_before && header->is_transactional &&
        !kl_map_get(&cleaning->open_txns, KL_BYTES_OF(header->producer_id))) {
        int64_t *producer_id = kl_memdup(&header->producer_id, sizeof(header->producer_id));
        kl_map_put(&cleaning->open_txns, KL_BYTES_OF(*producer_id), producer_id);
    }
    return KL_OK;
}
