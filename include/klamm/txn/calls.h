/* The transaction coordinator's state machine, and the operations on it. Each is a struct that
 * begins with its kl_coordinator_op: fill in the arguments, point op.run at the matching function,
 * and submit it to the shard of the transactional id. Arguments are borrowed until op.done.
 *
 *                 add             end                       markers written
 *     Empty ----> Ongoing ----> PrepareCommit or Abort ----> CompleteCommit or Abort
 *       ^            ^                                          |        |
 *       |            +------------------- add ------------------+        |
 *       +-------------------------------- init --------------------------+
 *
 * A timeout, or an init by a newer producer, aborts an ongoing transaction and raises the epoch.
 * Under transaction version 2 every end raises it (KIP-890).
 * Threads: the run functions, on the shard's loop. */
#pragma once

#include <stdatomic.h>

#include "klamm/coordinator/state_machine.h"

/* The values are those stored in __transaction_state. */
enum kl_txn_state {
    KL_TXN_EMPTY,
    KL_TXN_ONGOING,
    KL_TXN_PREPARE_COMMIT,
    KL_TXN_PREPARE_ABORT,
    KL_TXN_COMPLETE_COMMIT,
    KL_TXN_COMPLETE_ABORT,
    KL_TXN_DEAD, /* Kafka names these two, but stores neither. */
    KL_TXN_PREPARE_EPOCH_FENCE,
    KL_TXN_STATE_COUNT,
};

const char *kl_txn_state_name(enum kl_txn_state state);

/* The transaction version from which each end raises the producer's epoch. */
#define KL_TXN_VERSION_BUMPS 2

/* At this epoch a producer gets a new id, which leaves one epoch for fencing it. */
#define KL_LAST_PRODUCER_EPOCH (INT16_MAX - 1)

struct kl_txn_partition {
    struct kl_str topic;
    int32_t index;
    enum kl_wire_error error; /* Where an operation answers for each partition. */
};

/* By topic, then index; for qsort. */
int kl_txn_partition_compare(const void *a, const void *b);

struct kl_txn_partitions {
    struct kl_txn_partition *items;
    size_t count;
};

/* NULL if the sorted list lacks the partition. */
struct kl_txn_partition *kl_txn_partition_find(struct kl_txn_partitions sorted,
                                               const struct kl_txn_partition *partition);

/* All that is known of one transactional id. */
struct kl_txn_status {
    struct kl_str id;
    enum kl_txn_state state;
    struct kl_producer_id_and_epoch producer;
    int64_t previous_producer_id;
    int64_t next_producer_id; /* Takes over when a prepared transaction completes, unless -1. */
    int16_t version;          /* The transaction version that the client spoke. */
    int32_t timeout_ms;
    int64_t started_ms; /* Both are on the wall clock. */
    int64_t updated_ms;
    struct kl_txn_partitions partitions; /* Sorted by topic, then index. */
};

/* The argument of kl_txn_state_machine's create, which all shards share. */
struct kl_txn_host {
    /* The transaction's markers must be written: find it with kl_txn_describe, which answers once
     * that state is committed, write them, and report with kl_txn_complete. May be repeated. */
    void (*on_prepared)(struct kl_txn_host *host, struct kl_str id);
    _Atomic int64_t used_bytes;
    _Atomic int64_t partition_bytes; /* The part of that which lists partitions. */
};

extern const struct kl_state_machine kl_txn_state_machine;

/* What the calls that a producer makes have in common. One that meets a transaction whose markers
 * are being written waits a moment for them, where Kafka sends the client away to retry. */
struct kl_txn_call {
    struct kl_coordinator_op op;
    struct kl_str id;
    struct kl_producer_id_and_epoch
        producer;    /* Replaced by init and end with what to use from now on. */
    int16_t version; /* The transaction version that the request implies. */

    /* An unused id. Init needs one, and so does an end at KL_LAST_PRODUCER_EPOCH. */
    int64_t spare_producer_id;

    union {
        int32_t timeout_ms;                  /* For init. */
        struct kl_txn_partitions partitions; /* For add and verify, which set each one's error. */
        bool is_commit;                      /* For end. */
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
    struct kl_txn_status status; /* In the op's arena. */
    int32_t coordinator_epoch;
};

void kl_txn_describe(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* Takes a describe call that has been answered. Does nothing under another coordinator epoch. */
void kl_txn_complete(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

struct kl_txn_list_call {
    struct kl_coordinator_op op;
    struct {
        struct kl_txn_status *items; /* In the op's arena, without their partitions. */
        size_t count;
    } statuses;
};

void kl_txn_list(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* Adds the shard's ids to the count of their state. */
void kl_txn_counts(const void *state, int64_t counts[static KL_TXN_STATE_COUNT]);
