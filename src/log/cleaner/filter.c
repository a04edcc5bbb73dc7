/* Decides which records and batches compaction retains.
 *
 * Keys and values are opaque, so records of an unknown kind are treated like any others. A batch
 * that cannot be split into records (an old message format, or an unknown control record) is
 * retained whole.
 *
 * A tombstone, or the marker of a transaction that has no batches left, is removed in two steps
 * (KIP-534). The first round that could remove it writes a delete horizon into its batch instead,
 * and a round after that time removes it. So a consumer that has read the deleted records has at
 * least delete.retention.ms to reach the tombstone or marker. */
#include <inttypes.h>

#include "cleaner/internal.h"
#include "klamm/base/clock.h"
#include "klamm/record/builder.h"

/* How many keys are hashed before they are looked up. See kl_offset_map_hash. */
#define KEYS_PER_STEP 32

/* What compaction needs to know of a record. */
struct record_key {
    int64_t offset;
    bool has_key;
    bool is_tombstone;
    struct kl_key_hash hash; /* Set if has_key is. */
};

struct record_keys {
    struct record_key items[KEYS_PER_STEP];
    size_t count;
};

/* Reads the next few records. Returns false if there are none. */
static bool read_keys(const struct kl_cleaner_round *round, struct kl_batch_reader *reader,
                      struct record_keys *keys)
{
    struct kl_record record;
    for (keys->count = 0; keys->count < KEYS_PER_STEP && kl_batch_reader_next(reader, &record);) {
        struct record_key *key = &keys->items[keys->count++];
        key->offset = record.offset;
        key->has_key = record.key.data != NULL;
        key->is_tombstone = !record.value.data;
        if (key->has_key) {
            key->hash = kl_offset_map_hash(&round->keys, record.key);
        }
    }
    return keys->count > 0;
}

static enum kl_status finish_reading(struct kl_cleaner_round *round, struct kl_batch_reader *reader,
                                     const struct kl_batch_header *header)
{
    kl_batch_reader_fini(reader);
    if (reader->status == KL_OK) {
        return KL_OK;
    }
    return kl_fail(round->error, KL_CORRUPT, "%s is damaged in the batch at offset %" PRId64 ": %s",
                   kl_log_identity(round->log)->path, header->base_offset, reader->fault);
}

enum kl_status kl_cleaner_map_batch(void *arg, const struct kl_cleaner_batch *batch)
{
    struct kl_cleaner_round *round = arg;
    const struct kl_batch_header *header = &batch->parsed.header;
    /* Skip markers, because they share their keys, and aborted batches, because an aborted value
     * must not replace a committed one. */
    if (batch->parsed.is_legacy || header->is_control || batch->aborted) {
        return KL_OK;
    }
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch->bytes, header, KL_READ_CONTENTS);
    for (struct record_keys keys; read_keys(round, &reader, &keys);) {
        KL_EACH(key, keys) {
            if (key->has_key && key->offset >= round->plan.dirty_offset &&
                !kl_offset_map_put(&round->keys, key->hash, key->offset)) {
                round->mapped_offset = key->offset;
                kl_batch_reader_fini(&reader);
                return KL_AGAIN;
            }
        }
    }
    return finish_reading(round, &reader, header);
}

/* Whether a tombstone, or the marker of an empty transaction, may be removed now. If not, records
 * when it may become removable. */
static bool may_expire(struct kl_cleaner_round *round, const struct kl_batch_header *header,
                       int64_t offset)
{
    /* After a v0 or v1 message, keep every tombstone: it may delete a key in that message, which
     * the cleaner cannot remove. */
    if (!header->has_delete_horizon || round->saw_legacy) {
        return false;
    }
    if (header->base_timestamp > round->now_ms) {
        round->last_horizon_ms = KL_MAX(round->last_horizon_ms, header->base_timestamp);
        return false;
    }
    if (offset >= round->plan.hold_offset) {
        round->lowest_held_offset = KL_MIN(round->lowest_held_offset, offset);
        return false;
    }
    return true;
}

static bool keeps_record(struct kl_cleaner_round *round, const struct kl_batch_header *header,
                         const struct record_key *key)
{
    if (key->offset >= round->mapped_offset) {
        return true;
    }
    return key->has_key && key->offset >= kl_offset_map_get(&round->keys, key->hash) &&
           (!key->is_tombstone || !may_expire(round, header, key->offset));
}

/* Writes a new batch with only the retained records: all of a control batch, or those marked in
 * round->is_kept. It keeps the original's offsets, sequence numbers and compression codec. */
static enum kl_status rebuild(struct kl_cleaner_round *round, const struct kl_cleaner_batch *batch,
                              bool sets_horizon, struct kl_buf *out)
{
    const struct kl_batch_header *original = &batch->parsed.header;
    struct kl_batch_header header = *original;
    if (sets_horizon) {
        header.has_delete_horizon = true;
        header.base_timestamp =
            kl_deadline_ms(round->now_ms, round->plan.config.delete_retention_ms);
        round->last_horizon_ms = KL_MAX(round->last_horizon_ms, header.base_timestamp);
    }
    if (!header.has_log_append_time) {
        header.max_timestamp = KL_NO_TIMESTAMP;
    }
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, out, &header, KL_DEFAULT_LEVEL);
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch->bytes, original, KL_READ_CONTENTS);
    struct kl_record record;
    for (size_t i = 0; kl_batch_reader_next(&reader, &record); i++) {
        if (original->is_control || round->is_kept.items[i]) {
            kl_batch_builder_add(&builder, &record);
        }
    }
    kl_batch_builder_finish(&builder);
    return finish_reading(round, &reader, original);
}

/* Whether a batch must stay even if it has no records left. That applies to a producer's last
 * batch, and to the round's last batch, so that a consumer's position can reach the round's end
 * offset. */
static bool must_remain(const struct kl_cleaner_round *round, const struct kl_batch_header *header)
{
    return kl_batch_last_offset(header) + 1 == round->plan.end_offset ||
           kl_log_is_producers_last_batch(round->log, header);
}

static void keep_if_needed(const struct kl_cleaner_round *round, struct kl_batch_header header,
                           struct kl_buf *out)
{
    if (must_remain(round, &header)) {
        header.compression = KL_COMPRESSION_NONE;
        header.has_delete_horizon = false;
        header.base_timestamp = KL_NO_TIMESTAMP;
        struct kl_batch_builder builder;
        kl_batch_builder_init(&builder, out, &header, KL_DEFAULT_LEVEL);
        kl_batch_builder_finish(&builder);
    }
}

static enum kl_status filter_data(struct kl_cleaner_round *round,
                                  const struct kl_cleaner_batch *batch, struct kl_buf *out)
{
    const struct kl_batch_header *header = &batch->parsed.header;
    int32_t kept_count = 0;
    bool keeps_tombstone = false;
    if (!batch->aborted) {
        struct kl_batch_reader reader;
        kl_batch_reader_init(&reader, batch->bytes, header, KL_READ_CONTENTS);
        round->is_kept.count = 0;
        for (struct record_keys keys; read_keys(round, &reader, &keys);) {
            KL_EACH(key, keys) {
                const bool is_kept = keeps_record(round, header, key);
                KL_VEC_PUSH(&round->is_kept, is_kept);
                kept_count += is_kept;
                keeps_tombstone |= is_kept && key->is_tombstone;
            }
        }
        KL_TRY(finish_reading(round, &reader, header));
    }
    /* Set the delete horizon only once the tombstone's key is in the offset map. Until then, the
     * records that the tombstone deletes may still be in the log. */
    const bool sets_horizon = keeps_tombstone && !header->has_delete_horizon &&
                              kl_batch_last_offset(header) < round->mapped_offset;
    if (kept_count == 0) {
        keep_if_needed(round, *header, out);
    } else if (kept_count < header->record_count || sets_horizon) {
        return rebuild(round, batch, sets_horizon, out);
    } else {
        kl_buf_append(out, batch->bytes.data, batch->bytes.size);
    }
    return KL_OK;
}

static enum kl_status filter_control(struct kl_cleaner_round *round,
                                     const struct kl_cleaner_batch *batch, struct kl_buf *out)
{
    const struct kl_batch_header *header = &batch->parsed.header;
    bool is_discardable = header->record_count == 0;
    if (batch->parsed.is_marker) {
        int64_t *open_txn = kl_map_remove(&round->open_txns, KL_BYTES_OF(header->producer_id));
        is_discardable = !open_txn;
        free(open_txn);
    }
    if (is_discardable && !must_remain(round, header)) {
        if (header->record_count == 0 || may_expire(round, header, header->base_offset)) {
            return KL_OK;
        }
        if (!header->has_delete_horizon) {
            return rebuild(round, batch, true, out);
        }
    }
    kl_buf_append(out, batch->bytes.data, batch->bytes.size);
    return KL_OK;
}

enum kl_status kl_cleaner_filter(struct kl_cleaner_round *round,
                                 const struct kl_cleaner_batch *batch, struct kl_buf *out)
{
    const struct kl_batch_header *header = &batch->parsed.header;
    if (batch->parsed.is_legacy) {
        round->saw_legacy = true;
        kl_buf_append(out, batch->bytes.data, batch->bytes.size);
        return KL_OK;
    }
    if (header->is_control) {
        return filter_control(round, batch, out);
    }
    const size_t size_before = out->size;
    KL_TRY(filter_data(round, batch, out));
    if (out->size > size_before && header->is_transactional &&
        !kl_map_get(&round->open_txns, KL_BYTES_OF(header->producer_id))) {
        int64_t *producer_id = kl_memdup(&header->producer_id, sizeof(header->producer_id));
        kl_map_put(&round->open_txns, KL_BYTES_OF(*producer_id), producer_id);
    }
    return KL_OK;
}
