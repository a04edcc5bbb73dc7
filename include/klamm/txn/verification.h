/* Declares the partition leader's side of transaction verification (KIP-890), for Produce and
 * TxnOffsetCommit.
 *
 * For each transactional write, call kl_txn_begin_verification. If that returns a guard, pass the
 * result of kl_txn_verification_call to kl_txn_coordinator_verify, and then pass the guard to the
 * log along with the write.
 * Threads: any. */
#pragma once

#include "klamm/log/producers.h"
#include "klamm/txn/calls.h"

struct kl_config;
struct kl_partition;

struct kl_txn_write {
    struct kl_str transactional_id;
    struct kl_producer_id_and_epoch producer;
    int32_t first_sequence; /* 0 for offset commits, which have no sequence numbers. */
    /* Transaction version 2: the write adds its partition to the transaction, and every EndTxn
     * bumps the epoch. */
    bool is_version_2;
};

struct kl_txn_verification {
    struct kl_str transactional_id;
    struct kl_verification write;
    /* True with transaction version 2; otherwise transaction.partition.verification.enable. */
    bool is_required;
    uint64_t guard; /* 0 if no request to the coordinator is needed. */
};

/* Fills in *verification, which borrows the transactional id. partition is NULL if this broker has
 * no replica. Returns the errors of kl_partition_log and kl_log_begin_verification. */
KL_MUST_USE enum kl_wire_error kl_txn_begin_verification(const struct kl_config *config,
                                                         struct kl_partition *partition,
                                                         struct kl_txn_write write,
                                                         struct kl_txn_verification *verification);

/* Returns the call for kl_txn_coordinator_verify. The caller still has to set its partitions. */
struct kl_txn_call kl_txn_verification_call(const struct kl_txn_verification *verification,
                                            struct kl_coordinator_op op);
