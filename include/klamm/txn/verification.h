/* The partition leader's side of transaction verification (KIP-890), for Produce and for
 * TxnOffsetCommit. A transactional write begins a verification. If that yields a guard, the caller
 * sends kl_txn_verification_call to kl_txn_coordinator_check, and then passes the guard on with the
 * write. Threads: any. */
#pragma once

#include "klamm/log/producers.h"
#include "klamm/txn/calls.h"

struct kl_config;
struct kl_partition;

struct kl_txn_write {
    struct kl_str transactional_id;
    struct kl_producer_id_and_epoch producer;
    int32_t first_sequence; /* 0 for offsets, which have no sequence numbers. */
    bool is_version_2;      /* The write adds its partition, and each EndTxn bumps the epoch. */
};

struct kl_txn_verification {
    struct kl_str transactional_id;
    struct kl_verification write;
    bool is_required; /* Always under version 2; otherwise as the broker is configured. */
    uint64_t guard;   /* 0 if the coordinator need not be asked. */
};

/* Fills in *verification, which borrows the transactional id. partition is NULL if this broker has
 * no replica. Fails as kl_partition_log and kl_log_begin_verification do. */
KL_MUST_USE enum kl_wire_error kl_txn_begin_verification(const struct kl_config *config,
                                                         struct kl_partition *partition,
                                                         struct kl_txn_write write,
                                                         struct kl_txn_verification *verification);

/* The request to the coordinator. The caller adds the partitions. */
struct kl_txn_call kl_txn_verification_call(const struct kl_txn_verification *verification,
                                            struct kl_coordinator_op op);
