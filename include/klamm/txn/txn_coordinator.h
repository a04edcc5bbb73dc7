/* Transactions as a service: the state machine of calls.h on the coordinator runtime, over
 * __transaction_state, and the calls between brokers that go with it.
 * Threads: any loop, except that the first four functions are as those of the same names in
 * klamm/coordinator/coordinator.h. Each call completes once, on its own loop, never inside it. */
#pragma once

#include "klamm/coordinator/coordinator.h"
#include "klamm/txn/calls.h"

#define KL_TRANSACTIONS_TOPIC "__transaction_state"

struct kl_partition;
struct kl_txns;
struct kl_workers;

struct kl_txns_options {
    struct kl_coordinator_host host;
    struct kl_workers *workers;
    struct kl_coordinator
        *offsets; /* The group coordinator, whose shards write their own markers. */
};

struct kl_txns *kl_txns_new(const struct kl_txns_options *options);
void kl_txns_start(struct kl_txns *txns);
void kl_txns_stop(struct kl_txns *txns);
void kl_txns_free(struct kl_txns *txns);

/* Threads: any. */
struct kl_coordinator *kl_txns_coordinator(const struct kl_txns *txns);

/* Runs op on the shard of the transactional id. */
void kl_txns_submit(struct kl_txns *txns, struct kl_str id, struct kl_op *op);

/* Before a transaction's first write to a partition, its leader asks the coordinator, wherever
 * that is, whether the partition is in the transaction. Otherwise a late write could open a
 * transaction that nobody will end (KIP-890). Under version 2 this adds the partitions instead.
 *
 * Takes a call with op.done, op.arena, id, producer, version and partitions, and sets each
 * partition's error: INVALID_PRODUCER_EPOCH for a fenced producer, TRANSACTION_ABORTABLE for one
 * that is not in the transaction, CONCURRENT_TRANSACTIONS, INVALID_PRODUCER_ID_MAPPING, or
 * COORDINATOR_NOT_AVAILABLE for anything that is worth a retry. */
void kl_txns_check(struct kl_txns *txns, struct kl_txn_call *call);

/* Ends a transaction in a partition that this broker leads, as with acks=all. */
struct kl_marker_write {
    struct kl_marker marker;
    int8_t version;
    struct kl_txn_partition *partition; /* Gets the outcome. */
    void (*on_done)(void *arg);
    void *arg;
};

/* Copies write. */
void kl_txns_write_marker(struct kl_txns *txns, const struct kl_marker_write *write);
