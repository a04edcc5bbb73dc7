/* Transactions as a service: the state machine of calls.h on the coordinator runtime, over
 * __transaction_state, and the calls between brokers that go with it.
 * Threads: any loop, except that the first four functions are as those of the same names in
 * klamm/coordinator/coordinator.h. Each call completes once, on its own loop, never inside it. */
#pragma once

#include "klamm/coordinator/coordinator.h"
#include "klamm/txn/calls.h"

#define KL_TRANSACTIONS_TOPIC "__transaction_state"

struct kl_partition;
struct kl_txn_coordinator;
struct kl_workers;

struct kl_txn_coordinator_options {
    struct kl_coordinator_host host;
    struct kl_workers *workers;
    struct kl_coordinator
        *offsets; /* The group coordinator, whose shards write their own markers. */
};

struct kl_txn_coordinator *kl_txn_coordinator_new(const struct kl_txn_coordinator_options *options);
void kl_txn_coordinator_start(struct kl_txn_coordinator *txns);
void kl_txn_coordinator_stop(struct kl_txn_coordinator *txns);
void kl_txn_coordinator_free(struct kl_txn_coordinator *txns);

/* Threads: any. */
struct kl_coordinator *kl_txn_coordinator_runtime(const struct kl_txn_coordinator *txns);

/* Runs op on the shard of the transactional id. */
void kl_txn_coordinator_submit(struct kl_txn_coordinator *txns, struct kl_str id,
                               struct kl_coordinator_op *op);

/* Before a transaction's first write to a partition, its leader asks the coordinator, wherever
 * that is, whether the partition is in the transaction. Otherwise a late write could open a
 * transaction that nobody will end (KIP-890). Under version 2 this adds the partitions instead.
 *
 * Takes a call with op.done, op.arena, id, producer, version and partitions, and sets each
 * partition's error: INVALID_PRODUCER_EPOCH for a fenced producer, TRANSACTION_ABORTABLE for one
 * that is not in the transaction, CONCURRENT_TRANSACTIONS, INVALID_PRODUCER_ID_MAPPING, or
 * COORDINATOR_NOT_AVAILABLE for anything that is worth a retry. */
void kl_txn_coordinator_check(struct kl_txn_coordinator *txns, struct kl_txn_call *call);

/* Ends a transaction in a partition that this broker leads, as with acks=all. */
struct kl_marker_write {
    struct kl_marker marker;
    int8_t version;
    struct kl_txn_partition *partition; /* Gets the outcome. */
    void (*on_done)(void *arg);
    void *arg;
};

/* Copies write. */
void kl_txn_coordinator_write_marker(struct kl_txn_coordinator *txns,
                                     const struct kl_marker_write *write);
