/* Queries the state that a log keeps for its idempotent and transactional producers.
 * Threads: any. Nothing here blocks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/log/log.h"
#include "klamm/protocol/errors.h"
#include "klamm/record/control.h"

/* A transactional batch that is about to be appended. */
struct kl_verification {
    int64_t producer_id;
    int16_t producer_epoch;
    int32_t first_sequence;
    /* Transaction version 2: a producer new to the partition starts at sequence 0. */
    bool bumps_epoch;
};

/* Call this before asking the transaction coordinator whether the partition is in the transaction
 * (KIP-890), and pass *guard to the append. A marker that arrives in between invalidates the guard,
 * so the append fails instead of creating a hanging transaction. *guard is 0 if the transaction is
 * already open on this partition, and the coordinator need not be asked. Returns
 * INVALID_PRODUCER_EPOCH for a fenced producer, and NOT_ENOUGH_REPLICAS for a new producer that
 * must wait because of klamm.max.producer.states. */
KL_MUST_USE enum kl_wire_error kl_log_begin_verification(struct kl_log *log,
                                                         const struct kl_verification *verification,
                                                         uint64_t *guard);

/* The error with which an append of this marker would be rejected now: NONE, INVALID_PRODUCER_EPOCH
 * or TRANSACTION_COORDINATOR_FENCED. */
KL_MUST_USE enum kl_wire_error
kl_log_check_marker(struct kl_log *log, const struct kl_marker *marker, int8_t transaction_version);

/* One producer in a DescribeProducers response. A field with no value is -1. */
struct kl_producer_info {
    int64_t producer_id;
    int16_t producer_epoch;
    int32_t last_sequence;
    int64_t last_timestamp;
    int32_t coordinator_epoch;
    int64_t txn_first_offset;
};

struct kl_producer_infos {
    struct kl_producer_info *items;
    size_t count;
};

/* Returns false if the log has no state for the producer. */
bool kl_log_find_producer(struct kl_log *log, int64_t producer_id, struct kl_producer_info *info);

/* Sorted by producer id. The list is allocated in arena. */
struct kl_producer_infos kl_log_describe_producers(struct kl_log *log, struct kl_arena *arena);
