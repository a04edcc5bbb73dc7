/* The producer state of one log: each producer's epoch, recent sequence numbers and open
 * transaction. This corresponds to Kafka's ProducerStateManager.
 *
 * Validating a batch changes nothing. After a batch is written, kl_producer_table_apply updates the
 * table. Leaders, followers and recovery all use that function.
 * Threads: under the log's mutex. Nothing here does I/O. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/list.h"
#include "klamm/base/map.h"
#include "klamm/log/append.h"
#include "klamm/log/producers.h"
#include "segment/segment.h"

/* An idempotent producer has at most this many batches in flight for a partition. */
#define KL_RETAINED_BATCHES 5

/* The broker-wide limit on producer states, and their count. Shared by all tables. Threads: any. */
struct kl_producer_budget {
    _Atomic int64_t limit;
    _Atomic int64_t expiration_ms;
    _Atomic int64_t producers;
    _Atomic int64_t tables; /* The number of tables that are not empty. */
};

struct kl_batch_metadata {
    int64_t last_offset;
    int64_t timestamp;
    int32_t last_sequence;
    int32_t offset_delta;
};

/* State that a producer has only while its transaction is open or being verified. */
struct kl_producer_txn {
    int64_t first_offset; /* -1 unless the transaction is open. */
    struct kl_list link;  /* In the table's in_txn list while the transaction is open. */

    struct {
        uint64_t guard; /* 0 unless a verification is in progress. */
        int32_t lowest_sequence;
        int16_t epoch;
        bool bumps_epoch;
    } verification;
};

/* One producer's state. A broker may hold millions, so the batches array grows only as needed. */
struct kl_producer_state {
    int64_t id;
    int64_t last_timestamp;

    /* The broker's wall-clock time of the producer's last write. Expiration uses this instead of
     * record timestamps, so that a producer that writes old records does not expire early. */
    int64_t active_ms;

    /* If the producer's last batch was replayed, active_ms may be much later than the real write.
     * This field then holds the table's max_timestamp as of that batch. Otherwise it is
     * INT64_MAX. */
    int64_t replayed_timestamp;

    struct kl_producer_txn *txn; /* NULL if no transaction is open or being verified. */
    int32_t coordinator_epoch;
    int16_t epoch; /* -1 if the producer has started a verification but written nothing. */
    uint8_t batch_count;
    uint8_t batch_capacity;
    struct kl_batch_metadata batches[]; /* Oldest first, all from the current epoch. */
};

/* The first offset of the producer's open transaction, or -1. */
static inline int64_t kl_producer_txn_first_offset(const struct kl_producer_state *producer)
{
    return producer->txn ? producer->txn->first_offset : -1;
}

/* A completed transaction whose marker is not yet below the high watermark. */
struct kl_unreplicated_txn {
    int64_t first_offset;
    int64_t marker_offset;
};

struct kl_producer_table {
    struct kl_producer_budget *budget;
    struct kl_map by_id;
    struct kl_list in_txn;                 /* The open transactions, ordered by first offset. */
    struct kl_producer_refusals *refusals; /* NULL until a new producer has been rejected. */

    /* The unreplicated transactions, from index ended_head on, with both offsets increasing. A
     * transaction is omitted if another one started earlier and ended later, because it can then
     * never determine the last stable offset. */
    KL_VEC(struct kl_unreplicated_txn) ended;
    size_t ended_head;

    int64_t last_offset; /* No batch with a producer id lies after this offset. */

    /* No transactional batch lies at or after this offset. Kept even after the producers expire. */
    int64_t no_txns_from;

    /* Of the applied batches. Future timestamps count as the current time. */
    int64_t max_timestamp;
    size_t next_expiry_count; /* The producer count at which a replay next runs expiration. */
};

struct kl_producer_table *kl_producer_table_new(struct kl_producer_budget *budget);

/* Accepts NULL. */
void kl_producer_table_free(struct kl_producer_table *table);

struct kl_producer_state *kl_producer_table_find(const struct kl_producer_table *table, int64_t id);

/* Finds or adds the producer, and records it as active at now_ms. */
struct kl_producer_state *kl_producer_table_touch(struct kl_producer_table *table, int64_t id,
                                                  int64_t now_ms);

/* Adds a batch to the producer's recent batches. Returns the producer, which may have been
 * reallocated. */
KL_MUST_USE struct kl_producer_state *
kl_producer_table_add_batch(struct kl_producer_table *table, struct kl_producer_state *producer,
                            struct kl_batch_metadata batch);

/* Returns the producer's transaction state, allocating it if necessary. */
struct kl_producer_txn *kl_producer_ensure_txn(struct kl_producer_state *producer);

void kl_producer_table_open_txn(struct kl_producer_table *table, struct kl_producer_state *producer,
                                int64_t first_offset);

/* Drops the producer's transaction state. Used when compaction has removed the transaction's
 * marker. */
void kl_producer_discard_txn(struct kl_producer_state *producer);

/* Updates the table for a batch that is now in the log. If the batch is a marker that aborts a
 * transaction, returns true and fills *aborted with the entry for the transaction index. */
bool kl_producer_table_apply(struct kl_producer_table *table, const struct kl_stored_batch *parsed,
                             int64_t now_ms, struct kl_index_entry *aborted);

/* kl_producer_table_apply for a batch that may have been written long before latest_ms: in
 * recovery, after a truncation, or on a follower that is catching up. */
bool kl_producer_table_replay(struct kl_producer_table *table, const struct kl_stored_batch *parsed,
                              int64_t latest_ms, struct kl_index_entry *aborted);

/* The first offset of the earliest transaction that is open or whose marker is not yet replicated,
 * or INT64_MAX. */
int64_t kl_producer_table_first_unstable(const struct kl_producer_table *table);
void kl_producer_table_set_high_watermark(struct kl_producer_table *table, int64_t offset);

/* Removes the producers that have no open transaction and were last active before before_ms. If the
 * table is full, also removes replayed producers that have expired according to the log's
 * timestamps. */
void kl_producer_table_expire(struct kl_producer_table *table, int64_t before_ms);

/* Whether replaying the log from offset on, without a snapshot, would miss a batch that a producer
 * may still retry, its epoch, or the start of its open transaction. */
bool kl_producer_table_needs_records_below(const struct kl_producer_table *table, int64_t offset);

struct kl_producer_info kl_producer_describe(const struct kl_producer_state *producer);

/* The leader's validation, in producer/validation.c. */

/* The retained batch of which this batch is a retry, or NULL. */
const struct kl_batch_metadata *
kl_producer_table_find_duplicate(const struct kl_producer_table *table,
                                 const struct kl_stored_batch *parsed);
enum kl_wire_error kl_producer_table_check(const struct kl_producer_table *table,
                                           const struct kl_stored_batch *parsed,
                                           const struct kl_append *append, struct kl_error *error);
enum kl_wire_error kl_producer_table_verify(struct kl_producer_table *table,
                                            const struct kl_verification *verification,
                                            int64_t now_ms, uint64_t *guard);

/* The limit on producer states, in producer/limit.c. Only leaders reject producers; a follower
 * applies every batch that its leader accepted. */

bool kl_producer_table_is_full(const struct kl_producer_table *table);

/* Decides whether the leader may accept a batch that starts at that sequence number.
 * NOT_ENOUGH_REPLICAS if the producer is new to the table and has to wait. */
enum kl_wire_error kl_producer_table_admit(struct kl_producer_table *table, int64_t id,
                                           int32_t sequence, int64_t now_ms,
                                           struct kl_error *error);

/* The .snapshot format, in producer/snapshot.c. */

#define KL_SNAPSHOT_SUFFIX ".snapshot"

void kl_producer_table_encode(const struct kl_producer_table *table, struct kl_buf *out);

/* Fills an empty table from the snapshot that was taken at offset. Returns false, leaving the table
 * empty, if the snapshot is corrupt. */
bool kl_producer_table_decode(struct kl_producer_table *table, struct kl_bytes snapshot,
                              int64_t offset);
