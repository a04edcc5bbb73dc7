/* Declares the transaction coordinator service, which runs the state machine of calls.h on
 * __transaction_state and sends the related requests to other brokers.
 * Threads: new, start, stop and free follow the rules of their counterparts in
 * klamm/coordinator/coordinator.h. The other functions run on any loop. Their callbacks run once,
 * on the calling loop, after the call has returned. */
#pragma once

#include "klamm/coordinator/coordinator.h"
#include "klamm/txn/calls.h"

#define KL_TRANSACTIONS_TOPIC "__transaction_state"

struct kl_partition;
struct kl_txn_coordinator;
struct kl_executors;

struct kl_txn_coordinator_options {
    struct kl_coordinator_host host;
    struct kl_executors *executors;
    /* The group coordinator's runtime. Markers for __consumer_offsets are written through it. */
    struct kl_coordinator *offsets;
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

/* Asks the transaction coordinator, on this broker or another, whether partitions are in a
 * producer's transaction. A partition leader does this before the transaction's first write,
 * because a delayed write could otherwise start a hanging transaction (KIP-890). With transaction
 * version 2, the coordinator adds the partitions instead of only verifying them.
 *
 * The call needs op.done, op.arena, id, producer, version and partitions. Each partition's error is
 * then set to KL_WIRE_NONE, INVALID_PRODUCER_EPOCH if the producer is fenced, TRANSACTION_ABORTABLE
 * if the partition is not in the transaction, CONCURRENT_TRANSACTIONS, INVALID_PRODUCER_ID_MAPPING,
 * or COORDINATOR_NOT_AVAILABLE for any other retriable failure. */
void kl_txn_coordinator_verify(struct kl_txn_coordinator *txns, struct kl_txn_call *call);

/* A request to write a transaction marker, with acks=all, to a partition that this broker leads. */
struct kl_marker_write {
    struct kl_marker marker;
    int8_t version;
    struct kl_txn_partition *partition; /* The target partition. Its error is set to the result. */
    void (*on_done)(void *arg);
    void *arg;
};

/* Starts the write. Copies *write, and retains write->partition until on_done runs. */
void kl_txn_coordinator_write_marker(struct kl_txn_coordinator *txns,
                                     const struct kl_marker_write *write);
