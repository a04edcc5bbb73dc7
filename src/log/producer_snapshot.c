/* Kafka's producer snapshot: int16 version, CRC-32C of the rest, int32 count, and the entries.
 *
 * An entry holds one batch. Kafka writes only each producer's last, so after a restart it cannot
 * recognise a retry of the four before. We write an entry for each remembered batch, oldest first.
 * Kafka reads such a file too, since a later entry for a producer replaces an earlier one. */
#include "klamm/base/endian.h"
#include "producer_table.h"

#define VERSION 1
#define CRC_AT 2
#define COUNT_AT 6
#define HEADER_BYTES 10
#define ENTRY_BYTES 46

static void encode_entry(const struct kl_producer *producer, const struct kl_sent_batch *batch,
                         struct kl_buf *out)
{
    uint8_t *entry = kl_buf_extend(out, ENTRY_BYTES);
    kl_store_i64(entry, producer->id);
    kl_store_i16(entry + 8, producer->epoch);
    kl_store_i32(entry + 10, batch->last_sequence);
    kl_store_i64(entry + 14, batch->last_offset);
    kl_store_i32(entry + 22, batch->offset_delta);
    /* The same in all of a producer's entries, so that Kafka expires all of them or none. */
    kl_store_i64(entry + 26, producer->last_timestamp);
    kl_store_i32(entry + 34, producer->coordinator_epoch);
    kl_store_i64(entry + 38, producer->txn_first_offset);
}

static void encode_list(const struct kl_list *list, struct kl_buf *out)
{
    static const struct kl_sent_batch no_batch = { .last_offset = -1, .last_sequence = -1 };
    KL_LIST_EACH(link, list) {
        const struct kl_producer *producer = KL_CONTAINER_OF(link, struct kl_producer, link);
        if (producer->epoch >= 0 && producer->batch_count == 0) {
            encode_entry(producer, &no_batch, out);
        }
        for (size_t i = 0; i < producer->batch_count; i++) {
            encode_entry(producer, &producer->batches[i], out);
        }
    }
}

static int32_t checksum_of(struct kl_bytes snapshot)
{
    return (int32_t)kl_crc32c(
        0, (struct kl_bytes){ snapshot.data + COUNT_AT, snapshot.size - COUNT_AT });
}

void kl_producer_table_encode(const struct kl_producer_table *table, struct kl_buf *out)
{
    KL_ASSERT(out->size == 0);
    kl_store_i16(kl_buf_extend(out, HEADER_BYTES), VERSION);
    encode_list(&table->in_txn, out);
    encode_list(&table->idle, out);
    kl_store_i32(out->data + COUNT_AT, (int32_t)((out->size - HEADER_BYTES) / ENTRY_BYTES));
    kl_store_i32(out->data + CRC_AT, checksum_of(kl_buf_bytes(out)));
}

static void decode_entry(struct kl_producer_table *table, const uint8_t *entry)
{
    const struct kl_sent_batch batch = {
        .last_sequence = kl_load_i32(entry + 10),
        .last_offset = kl_load_i64(entry + 14),
        .offset_delta = kl_load_i32(entry + 22),
        .timestamp = kl_load_i64(entry + 26),
    };
    const int64_t txn_first_offset = kl_load_i64(entry + 38);
    struct kl_producer *producer =
        kl_producer_table_touch(table, kl_load_i64(entry), batch.timestamp);
    producer->epoch = kl_load_i16(entry + 8);
    producer->last_timestamp = batch.timestamp;
    producer->coordinator_epoch = kl_load_i32(entry + 34);
    if (batch.last_offset >= 0) {
        kl_producer_add_batch(producer, batch);
    }
    if (txn_first_offset >= 0) {
        kl_producer_table_open_txn(table, producer, txn_first_offset);
    }
}

/* A snapshot can speak only of the records below its offset. */
static bool has_offsets_below(struct kl_bytes snapshot, int64_t offset)
{
    for (size_t at = HEADER_BYTES; at < snapshot.size; at += ENTRY_BYTES) {
        const uint8_t *entry = snapshot.data + at;
        if (kl_load_i64(entry + 14) >= offset || kl_load_i64(entry + 38) >= offset) {
            return false;
        }
    }
    return true;
}

bool kl_producer_table_decode(struct kl_producer_table *table, struct kl_bytes snapshot,
                              int64_t offset)
{
    if (snapshot.size < HEADER_BYTES || kl_load_i16(snapshot.data) != VERSION ||
        kl_load_i32(snapshot.data + CRC_AT) != checksum_of(snapshot) ||
        (int64_t)kl_load_i32(snapshot.data + COUNT_AT) * ENTRY_BYTES !=
            (int64_t)snapshot.size - HEADER_BYTES ||
        !has_offsets_below(snapshot, offset)) {
        return false;
    }
    for (size_t at = HEADER_BYTES; at < snapshot.size; at += ENTRY_BYTES) {
        decode_entry(table, snapshot.data + at);
        /* A marker's offset is not recorded, so it may be anywhere below the snapshot. */
        table->last_offset = offset - 1;
    }
    return true;
}
