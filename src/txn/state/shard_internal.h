/* The transactional ids of one partition of __transaction_state.
 * Threads: the shard's loop. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/txn/calls.h"

struct kl_txn {
    struct kl_txn_status status;
    struct kl_arena arena; /* Holds the partitions. */

    /* Not stored, as in Kafka: the epoch that a producer retrying its own bump still has, or -1. */
    int16_t last_epoch;

    /* What is due next: the timeout, the id's expiry, or the end of patience for waiting calls. */
    struct kl_coordinator_timer timer;
    struct kl_list waiting; /* Of struct kl_txn_waiter. */
};

struct kl_txn_waiter {
    struct kl_list link;
    struct kl_txn_call *call;
};

struct kl_txn_shard {
    struct kl_txn_host *host;
    struct kl_deadline_heap *timers;
    struct kl_map txns; /* By id. */
};

static inline bool kl_txn_is_prepared(const struct kl_txn *txn)
{
    return txn->status.state == KL_TXN_PREPARE_COMMIT || txn->status.state == KL_TXN_PREPARE_ABORT;
}

/* NULL if the id is unknown. */
struct kl_txn *kl_txn_find(const struct kl_coordinator_context *context, struct kl_str id);

/* Writes status, stamped with the time, and so makes it the id's. Returns the id's entry, or NULL
 * with nothing changed if the record would be too large. */
struct kl_txn *kl_txn_store(struct kl_coordinator_context *context, struct kl_txn_status status);

/* Aborts an ongoing transaction on the coordinator's own authority, under a higher epoch. */
void kl_txn_fence(struct kl_coordinator_context *context, struct kl_txn *txn);

/* Runs the calls that waited for txn's markers again. */
void kl_txn_resume_waiters(struct kl_coordinator_context *context, struct kl_txn *txn);

/* The stored forms. A null value is a tombstone. */
void kl_txn_encode_key(struct kl_buf *out, struct kl_str id);
void kl_txn_encode_value(struct kl_buf *out, const struct kl_txn_status *status,
                         const struct kl_image *image, struct kl_arena *scratch);

/* KL_NOT_FOUND for a key of a type that we do not know. id points into key. */
KL_MUST_USE enum kl_status kl_txn_decode_key(struct kl_bytes key, struct kl_str *id,
                                             struct kl_error *error);

/* Sets all but the id. The partitions are copied into arena. */
KL_MUST_USE enum kl_status kl_txn_decode_value(struct kl_bytes value, struct kl_arena *arena,
                                               struct kl_txn_status *status,
                                               struct kl_error *error);
