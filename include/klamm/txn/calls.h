/* Declares the transaction coordinator's state machine and its operations.
 *
 * Each operation is a struct that begins with a kl_coordinator_op. Fill in the arguments, set
 * op.run to the matching function, and submit it to the shard of the transactional id. Arguments
 * are borrowed until op.done runs.
 *
 *                 add             end                       markers written
 *     Empty ----> Ongoing ----> PrepareCommit or Abort ----> CompleteCommit or Abort
 *       ^            ^                                          |        |
 *       |            +------------------- add ------------------+        |
 *       +-------------------------------- init --------------------------+
 *
 * A timeout, or InitProducerId from a newer producer, aborts an ongoing transaction and bumps the
 * producer epoch. With transaction version 2, every EndTxn bumps the epoch (KIP-890).
 * Threads: the run functions run on the shard's loop. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/map.h"
#include "klamm/coordinator/state_machine.h"

/* The values are those stored in __transaction_state. */
enum kl_txn_state {
    KL_TXN_EMPTY,
    KL_TXN_ONGOING,
    KL_TXN_PREPARE_COMMIT,
    KL_TXN_PREPARE_ABORT,
    KL_TXN_COMPLETE_COMMIT,
    KL_TXN_COMPLETE_ABORT,
    KL_TXN_DEAD, /* Kafka defines this state and the next, but stores neither. */
    KL_TXN_PREPARE_EPOCH_FENCE,
    KL_TXN_STATE_COUNT,
};

const char *kl_txn_state_name(enum kl_txn_state state);

/* The first transaction version in which every EndTxn bumps the producer epoch (KIP-890). */
#define KL_TXN_VERSION_2 2

/* A producer that reaches this epoch gets a new producer id. The one epoch above it is reserved for
 * fencing the producer. */
#define KL_LAST_PRODUCER_EPOCH (INT16_MAX - 1)

struct kl_txn_partition {
    struct kl_str topic;
    int32_t index;
    enum kl_wire_error error; /* The result, in operations that report one for each partition. */
};

/* Orders by topic, then partition index; for qsort. */
int kl_txn_partition_compare(const void *a, const void *b);

struct kl_txn_partitions {
    struct kl_txn_partition *items;
    size_t count;
};

/* Searches a sorted list. Returns NULL if the partition is not in it. */
struct kl_txn_partition *kl_txn_partition_find(struct kl_txn_partitions sorted,
                                               const struct kl_txn_partition *partition);

/* The stored state of one transactional id; Kafka's TransactionMetadata. */
struct kl_txn_status {
    struct kl_str id;
    enum kl_txn_state state;
    struct kl_producer_id_and_epoch producer;
    int64_t previous_producer_id;
    /* If not -1, replaces the producer id when the prepared transaction completes. */
    int64_t next_producer_id;
    int16_t version; /* The transaction version that the client used. */
    int32_t timeout_ms;
    int64_t started_ms; /* Wall-clock time, as is updated_ms. */
    int64_t updated_ms;
    struct kl_txn_partitions partitions; /* Sorted by topic, then index. */
};

/* What a broker's transaction shards share. It is the argument of kl_txn_state_machine's create. */
struct kl_txn_host {
    /* Called when a transaction needs its markers written. The callee must run kl_txn_describe,
     * which completes only once the prepared state is committed, then write the markers, and then
     * run kl_txn_complete. May be called more than once for the same transaction. */
    void (*on_prepared)(struct kl_txn_host *host, struct kl_str id);
    _Atomic int64_t used_bytes;
    _Atomic int64_t partition_bytes; /* The part of used_bytes that holds lists of partitions. */
};

extern const struct kl_state_machine kl_txn_state_machine;

/* The arguments and result of InitProducerId, AddPartitionsToTxn, verification and EndTxn. If the
 * previous transaction's markers are still being written, the call waits briefly for them, whereas
 * Kafka returns CONCURRENT_TRANSACTIONS at once. */
struct kl_txn_call {
    struct kl_coordinator_op op;
    struct kl_str id;
    /* Init and end replace this with the producer id and epoch that the client must use next. */
    struct kl_producer_id_and_epoch producer;
    int16_t version; /* The transaction version that the request implies. */

    /* An unused producer id. InitProducerId needs one, and so does EndTxn when the producer
     * epoch has reached KL_LAST_PRODUCER_EPOCH. */
    int64_t spare_producer_id;

    union {
        int32_t timeout_ms; /* For init. */
        /* For add and verify, which set each partition's error. */
        struct kl_txn_partitions partitions;
        bool is_commit; /* For end. */
    };
    enum kl_wire_error error;
};

void kl_txn_init(struct kl_coordinator_op *op, struct kl_coordinator_context *context);
void kl_txn_add(struct kl_coordinator_op *op, struct kl_coordinator_context *context);
void kl_txn_verify(struct kl_coordinator_op *op, struct kl_coordinator_context *context);
void kl_txn_end(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

struct kl_txn_describe_call {
    struct kl_coordinator_op op;
    struct kl_str id;

    bool is_found;
    struct kl_txn_status status; /* Allocated in op.arena. */
    int32_t coordinator_epoch;
};

void kl_txn_describe(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* Moves a prepared transaction to CompleteCommit or CompleteAbort. op must belong to the
 * kl_txn_describe_call that described the transaction. Does nothing if the coordinator epoch has
 * changed since then. */
void kl_txn_complete(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

struct kl_txn_list_call {
    struct kl_coordinator_op op;
    struct {
        struct kl_txn_status *items; /* Allocated in op.arena. The partitions are omitted. */
        size_t count;
    } statuses;
};

void kl_txn_list(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* A step for kl_coordinator_scan: adds some of a shard's transactional ids to counts, which is an
 * int64_t for each enum kl_txn_state. */
void kl_txn_count_some(void *counts, const void *state, struct kl_map_scan *scan);
