/* Encodes and decodes Kafka's producer snapshot format: an int16 version, a CRC-32C of the rest, an
 * int32 count, and the entries.
 *
 * An entry holds one batch. Kafka writes only each producer's last batch, so after a restart it
 * cannot detect a retry of the four before. Klamm writes an entry for each retained batch, oldest
 * first. Kafka can read such a file, because a later entry for a producer replaces an earlier one.
 *
 * An entry's timestamp is a record timestamp, which the client chooses. If it is older than the
 * write, the producer would look idle after a restart, and expire early. Such a producer therefore
 * gets an extra first entry: a copy of its last entry, with the time of the write as its timestamp.
 *
 * The first entry in the file has producer id -1, and holds the table's no_txns_from. Its timestamp
 * is -1, so Kafka drops it as expired, and does not copy a stale value into its own snapshots. */
#include "klamm/base/endian.h"
#include "klamm/log/tiered.h"
#include "producer/state_table.h"

#define VERSION 1
#define CRC_AT 2
#define COUNT_AT 6
#define HEADER_BYTES 10
#define ENTRY_BYTES 46
#define NO_PRODUCER_ID (-1)

/* A record timestamp that is at most this much older than the write is used as the time of the
 * write. */
#define MAX_TIMESTAMP_LAG_MS 1000

static void encode_entry(const struct kl_producer_state *producer,
                         const struct kl_batch_metadata *batch, int64_t timestamp,
                         struct kl_buf *out)
{
    uint8_t *entry = kl_buf_extend(out, ENTRY_BYTES);
    kl_store_i64(entry, producer->id);
    kl_store_i16(entry + 8, producer->epoch);
    kl_store_i32(entry + 10, batch->last_sequence);
    kl_store_i64(entry + 14, batch->last_offset);
    kl_store_i32(entry + 22, batch->offset_delta);
    kl_store_i64(entry + 26, timestamp);
    kl_store_i32(entry + 34, producer->coordinator_epoch);
    kl_store_i64(entry + 38, kl_producer_txn_first_offset(producer));
}

static void encode_producer(const struct kl_producer_state *producer, struct kl_buf *out)
{
    static const struct kl_batch_metadata no_batch = { .last_offset = -1, .last_sequence = -1 };
    const size_t count = producer->batch_count;
    const struct kl_batch_metadata *last = count > 0 ? &producer->batches[count - 1] : &no_batch;
    if (producer->active_ms > MAX_TIMESTAMP_LAG_MS &&
        producer->last_timestamp < producer->active_ms - MAX_TIMESTAMP_LAG_MS) {
        encode_entry(producer, last, producer->active_ms, out);
    }
    /* All of a producer's batches get the same timestamp. Kafka skips expired entries, and must not
     * load an older batch while skipping the last one. */
    for (size_t i = 0; i + 1 < count; i++) {
        encode_entry(producer, &producer->batches[i], producer->last_timestamp, out);
    }
    encode_entry(producer, last, producer->last_timestamp, out);
}

/* Stores the offset in the entry's last sequence and offset delta, two 32-bit fields that are
 * unused in an entry without a batch. */
static void encode_no_txns_from(int64_t offset, struct kl_buf *out)
{
    const struct kl_producer_state placeholder = { .id = NO_PRODUCER_ID,
                                                   .epoch = -1,
                                                   .coordinator_epoch = -1 };
    const struct kl_batch_metadata halves = {
        .last_offset = -1,
        .last_sequence = (int32_t)(offset >> 32),
        .offset_delta = (int32_t)(uint32_t)offset,
    };
    encode_entry(&placeholder, &halves, KL_NO_TIMESTAMP, out);
}

static uint64_t decode_no_txns_from(const uint8_t *entry)
{
    return (uint64_t)(uint32_t)kl_load_i32(entry + 10) << 32 | (uint32_t)kl_load_i32(entry + 22);
}

struct sort_key {
    int64_t txn_first_offset;
    int64_t id;
    const struct kl_producer_state *producer;
};

static int compare_keys(const void *a, const void *b)
{
    const struct sort_key *left = a;
    const struct sort_key *right = b;
    if (left->txn_first_offset != right->txn_first_offset) {
        return left->txn_first_offset < right->txn_first_offset ? -1 : 1;
    }
    return (left->id > right->id) - (left->id < right->id);
}

/* Sorted by the first offset of the open transaction, because inserting open transactions in hash
 * order would make loading take quadratic time. */
static void encode_producers(const struct kl_producer_table *table, struct kl_buf *out)
{
    KL_VEC(struct sort_key) keys = { 0 };
    KL_MAP_EACH(const struct kl_producer_state, producer, &table->by_id) {
        if (producer->epoch >= 0) {
            const struct sort_key key = { kl_producer_txn_first_offset(producer), producer->id,
                                          producer };
            KL_VEC_PUSH(&keys, key);
        }
    }
    if (keys.count > 1) {
        qsort(keys.items, keys.count, sizeof(*keys.items), compare_keys);
    }
    KL_EACH(key, keys) {
        encode_producer(key->producer, out);
    }
    KL_VEC_FINI(&keys);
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
    encode_no_txns_from(table->no_txns_from, out);
    encode_producers(table, out);
    kl_store_i32(out->data + COUNT_AT, (int32_t)((out->size - HEADER_BYTES) / ENTRY_BYTES));
    kl_store_i32(out->data + CRC_AT, checksum_of(kl_buf_bytes(out)));
}

static void decode_entry(struct kl_producer_table *table, const uint8_t *entry)
{
    const struct kl_batch_metadata batch = {
        .last_sequence = kl_load_i32(entry + 10),
        .last_offset = kl_load_i64(entry + 14),
        .offset_delta = kl_load_i32(entry + 22),
        .timestamp = kl_load_i64(entry + 26),
    };
    const int64_t txn_first_offset = kl_load_i64(entry + 38);
    const int64_t id = kl_load_i64(entry);
    struct kl_producer_state *producer = kl_producer_table_find(table, id);
    const int64_t active_ms = KL_MAX(batch.timestamp, producer ? producer->active_ms : INT64_MIN);
    producer = kl_producer_table_touch(table, id, active_ms);
    /* The previous entry was the extra copy that holds the time of the write, so drop its batch. */
    if (producer->batch_count == 1 && producer->batches[0].last_offset >= batch.last_offset) {
        producer->batch_count = 0;
    }
    producer->epoch = kl_load_i16(entry + 8);
    producer->last_timestamp = batch.timestamp;
    producer->coordinator_epoch = kl_load_i32(entry + 34);
    if (batch.last_offset >= 0) {
        producer = kl_producer_table_add_batch(table, producer, batch);
    }
    if (txn_first_offset >= 0) {
        kl_producer_table_open_txn(table, producer, txn_first_offset);
    }
}

/* A valid snapshot refers only to offsets below its own. */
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

static bool is_valid(struct kl_bytes snapshot, int64_t offset)
{
    return snapshot.size >= HEADER_BYTES && kl_load_i16(snapshot.data) == VERSION &&
           kl_load_i32(snapshot.data + CRC_AT) == checksum_of(snapshot) &&
           (int64_t)kl_load_i32(snapshot.data + COUNT_AT) * ENTRY_BYTES ==
               (int64_t)snapshot.size - HEADER_BYTES &&
           has_offsets_below(snapshot, offset);
}

int64_t kl_producer_snapshot_first_open(struct kl_bytes snapshot, int64_t offset)
{
    if (!is_valid(snapshot, offset)) {
        return -1;
    }
    int64_t first_open = INT64_MAX;
    for (size_t at = HEADER_BYTES; at < snapshot.size; at += ENTRY_BYTES) {
        const int64_t txn_first_offset = kl_load_i64(snapshot.data + at + 38);
        first_open = txn_first_offset >= 0 ? KL_MIN(first_open, txn_first_offset) : first_open;
    }
    return first_open;
}

bool kl_producer_table_decode(struct kl_producer_table *table, struct kl_bytes snapshot,
                              int64_t offset)
{
    if (!is_valid(snapshot, offset)) {
        return false;
    }
    /* Kafka's snapshots do not record no_txns_from, so assume that any earlier record may be
     * transactional. */
    table->no_txns_from = offset;
    for (size_t at = HEADER_BYTES; at < snapshot.size; at += ENTRY_BYTES) {
        const uint8_t *entry = snapshot.data + at;
        if (kl_load_i64(entry) == NO_PRODUCER_ID) {
            table->no_txns_from = (int64_t)KL_MIN(decode_no_txns_from(entry), (uint64_t)offset);
            continue;
        }
        decode_entry(table, entry);
        /* A snapshot does not record the offsets of markers, so assume that the last record below
         * it is one. */
        table->last_offset = offset - 1;
    }
    return true;
}
