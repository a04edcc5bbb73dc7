/* Defines a transaction shard: the transactional ids in one partition of __transaction_state.
 * Threads: the shard's loop. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/txn/calls.h"

struct kl_txn {
    struct kl_txn_status status;
    struct kl_arena arena; /* Holds status.partitions. */

    /* The producer epoch before the last bump, or -1. It identifies a producer that is retrying
     * that bump. As in Kafka, it is not stored. */
    int16_t last_epoch;

    /* Depending on the state: the transaction timeout, the expiration of the transactional id, or
     * the end of the wait for markers. */
    struct kl_coordinator_timer timer;
    struct kl_list waiting; /* The calls that wait for markers, as struct kl_txn_waiter. */
};

struct kl_txn_waiter {
    struct kl_list link;
    struct kl_txn_call *call;
};

struct kl_txn_shard {
    struct kl_txn_host *host;
    struct kl_deadline_heap *timers;
    struct kl_map txns; /* By transactional id. */
};

static inline bool kl_txn_is_prepared(const struct kl_txn *txn)
{
    return txn->status.state == KL_TXN_PREPARE_COMMIT || txn->status.state == KL_TXN_PREPARE_ABORT;
}

/* Returns NULL if the transactional id is unknown. */
struct kl_txn *kl_txn_find(const struct kl_coordinator_context *context, struct kl_str id);

/* Writes and replays a record of status, with the current time as its update time. Returns the
 * updated entry, or NULL with nothing changed if the record is too large. */
struct kl_txn *kl_txn_store(struct kl_coordinator_context *context, struct kl_txn_status status);

/* Aborts an ongoing transaction and bumps the epoch, which fences the producer. */
void kl_txn_fence(struct kl_coordinator_context *context, struct kl_txn *txn);

/* Reruns the calls that were waiting for the transaction's markers. */
void kl_txn_resume_waiters(struct kl_coordinator_context *context, struct kl_txn *txn);

/* Encode a record's key and value. */
void kl_txn_encode_key(struct kl_buf *out, struct kl_str id);
void kl_txn_encode_value(struct kl_buf *out, const struct kl_txn_status *status,
                         const struct kl_image *image, struct kl_arena *scratch);

/* Returns KL_NOT_FOUND if the key has an unknown record type. *id points into key. */
KL_MUST_USE enum kl_status kl_txn_decode_key(struct kl_bytes key, struct kl_str *id,
                                             struct kl_error *error);

/* Sets every field of *status except id. The partitions are copied into arena. */
KL_MUST_USE enum kl_status kl_txn_decode_value(struct kl_bytes value, struct kl_arena *arena,
                                               struct kl_txn_status *status,
                                               struct kl_error *error);
