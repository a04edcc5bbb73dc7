/* The producers of one log: their epochs, recent sequences and open transactions.
 *
 * Checking a batch changes nothing. Once it is written, kl_producer_table_apply is the only way in
 * which the table follows the log, on a leader, on a follower and in recovery alike.
 * Threads: under the log's mutex. Nothing here does I/O. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/list.h"
#include "klamm/base/map.h"
#include "klamm/log/append.h"
#include "klamm/log/producers.h"
#include "segment/segment.h"

/* A client keeps at most this many batches in flight for a partition. */
#define KL_RETAINED_BATCHES 5

/* Shared by all tables. Threads: any. */
struct kl_producer_budget {
    _Atomic int64_t limit;
    _Atomic int64_t expiration_ms;
    _Atomic int64_t producers;
    _Atomic int64_t tables; /* Those that are not empty. */
};

struct kl_batch_metadata {
    int64_t last_offset;
    int64_t timestamp;
    int32_t last_sequence;
    int32_t offset_delta;
};

/* What a producer needs only while its transaction is open or being verified. */
struct kl_producer_txn {
    int64_t first_offset; /* -1 unless it is open. */
    struct kl_list link;  /* In the table's in_txn while it is open. */

    struct {
        uint64_t guard; /* 0 unless one is under way. */
        int32_t lowest_sequence;
        int16_t epoch;
        bool bumps_epoch;
    } verification;
};

/* A broker may hold millions of these, so each has room only for the batches that it has sent. */
struct kl_producer_state {
    int64_t id;
    int64_t last_timestamp;

    /* What expiry goes by: our own clock, so that a producer of old records is not forgotten. */
    int64_t active_ms;

    /* If its last batch was replayed, active_ms may be far too late. This is then the table's
     * max_timestamp as of that batch, and otherwise INT64_MAX. */
    int64_t replayed_timestamp;

    struct kl_producer_txn *txn; /* Or NULL. */
    int32_t coordinator_epoch;
    int16_t epoch; /* -1 while it has only a verification. */
    uint8_t batch_count;
    uint8_t batch_capacity;
    struct kl_batch_metadata batches[]; /* Oldest first, all of this epoch. */
};

/* -1 unless a transaction is open. */
static inline int64_t kl_producer_txn_first_offset(const struct kl_producer_state *producer)
{
    return producer->txn ? producer->txn->first_offset : -1;
}

/* A transaction that has ended, but whose marker is not yet below the high watermark. */
struct kl_unreplicated_txn {
    int64_t first_offset;
    int64_t marker_offset;
};

struct kl_producer_table {
    struct kl_producer_budget *budget;
    struct kl_map by_id;
    struct kl_list in_txn;                 /* The open transactions, by first offset. */
    struct kl_producer_refusals *refusals; /* NULL until a new producer has been refused. */

    /* From ended_head on, both offsets rise: a transaction is left out if one that ends later
     * began earlier, since it can then never be the first unstable one. */
    KL_VEC(struct kl_unreplicated_txn) ended;
    size_t ended_head;

    int64_t last_offset; /* No batch of a producer lies beyond this. */

    /* No transactional batch lies at or after this offset. Outlives the producers themselves. */
    int64_t no_txns_from;

    int64_t max_timestamp;    /* Of the batches applied, none counted as later than the clock. */
    size_t next_expiry_count; /* A replay looks for expired producers again at this many. */
};

struct kl_producer_table *kl_producer_table_new(struct kl_producer_budget *budget);

/* Harmless on NULL. */
void kl_producer_table_free(struct kl_producer_table *table);

struct kl_producer_state *kl_producer_table_find(const struct kl_producer_table *table, int64_t id);

/* Finds or adds the producer, and counts it as active at now_ms. */
struct kl_producer_state *kl_producer_table_touch(struct kl_producer_table *table, int64_t id,
                                                  int64_t now_ms);

/* Returns the producer, which may have moved in memory. */
KL_MUST_USE struct kl_producer_state *
kl_producer_table_add_batch(struct kl_producer_table *table, struct kl_producer_state *producer,
                            struct kl_batch_metadata batch);

/* The producer's txn, which is created if it has none. */
struct kl_producer_txn *kl_producer_ensure_txn(struct kl_producer_state *producer);

void kl_producer_table_open_txn(struct kl_producer_table *table, struct kl_producer_state *producer,
                                int64_t first_offset);

/* For a transaction whose marker is no longer in the log. */
void kl_producer_discard_txn(struct kl_producer_state *producer);

/* Follows a batch that is now in the log. Returns true, filling *aborted, if it aborts a
 * transaction. */
bool kl_producer_table_apply(struct kl_producer_table *table, const struct kl_stored_batch *parsed,
                             int64_t now_ms, struct kl_index_entry *aborted);

/* kl_producer_table_apply for a batch that may have been written long before latest_ms: in
 * recovery, after a truncation, or on a follower that is catching up. */
bool kl_producer_table_replay(struct kl_producer_table *table, const struct kl_stored_batch *parsed,
                              int64_t latest_ms, struct kl_index_entry *aborted);

/* The first offset of the earliest transaction that is open or whose end is not yet replicated,
 * or INT64_MAX. */
int64_t kl_producer_table_first_unstable(const struct kl_producer_table *table);
void kl_producer_table_set_high_watermark(struct kl_producer_table *table, int64_t offset);

/* Forgets the producers that have no open transaction and were last active before then. At the
 * limit, also forgets the replayed ones that the log's timestamps show to have expired. */
void kl_producer_table_expire(struct kl_producer_table *table, int64_t before_ms);

/* Whether replaying the log from offset on, without a snapshot, would miss a batch that a producer
 * may still retry, its epoch, or the start of its open transaction. */
bool kl_producer_table_needs_records_below(const struct kl_producer_table *table, int64_t offset);

struct kl_producer_info kl_producer_describe(const struct kl_producer_state *producer);

/* A leader's rules, in producer_rules.c. */

/* The batch that frame repeats, or NULL. */
const struct kl_batch_metadata *
kl_producer_table_find_duplicate(const struct kl_producer_table *table,
                                 const struct kl_stored_batch *parsed);
enum kl_wire_error kl_producer_table_check(const struct kl_producer_table *table,
                                           const struct kl_stored_batch *parsed,
                                           const struct kl_append *append, struct kl_error *error);
enum kl_wire_error kl_producer_table_verify(struct kl_producer_table *table,
                                            const struct kl_verification *verification,
                                            int64_t now_ms, uint64_t *guard);

/* The limit on producers, in producer_limit.c. A follower applies whatever its leader admitted. */

bool kl_producer_table_is_full(const struct kl_producer_table *table);

/* Whether a leader may accept a batch that starts at that sequence. NOT_ENOUGH_REPLICAS if the
 * producer is new to the table and has to wait. */
enum kl_wire_error kl_producer_table_admit(struct kl_producer_table *table, int64_t id,
                                           int32_t sequence, int64_t now_ms,
                                           struct kl_error *error);

/* The .snapshot format, in producer_snapshot.c. */

#define KL_SNAPSHOT_SUFFIX ".snapshot"

void kl_producer_table_encode(const struct kl_producer_table *table, struct kl_buf *out);

/* Fills an empty table from the snapshot taken at offset. False, leaving it empty, if damaged. */
bool kl_producer_table_decode(struct kl_producer_table *table, struct kl_bytes snapshot,
                              int64_t offset);
