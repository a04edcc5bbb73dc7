/* What a log knows of its idempotent and transactional producers.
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
    bool bumps_epoch; /* Transaction version 2: a producer that is new here must start at 0. */
};

/* Call before asking the coordinator whether this partition is in the transaction (KIP-890), and
 * pass *guard to the append. A marker that arrives in between voids the guard, so the append fails
 * instead of opening a transaction that nobody will end. *guard is 0 if the transaction is already
 * open here, and the coordinator need not be asked. INVALID_PRODUCER_EPOCH for a fenced producer,
 * and NOT_ENOUGH_REPLICAS for a new one that must wait because of klamm.max.producer.states. */
KL_MUST_USE enum kl_wire_error kl_log_begin_verification(struct kl_log *log,
                                                         const struct kl_verification *verification,
                                                         uint64_t *guard);

/* What an append of the marker would be refused with now, if anything: INVALID_PRODUCER_EPOCH or
 * TRANSACTION_COORDINATOR_FENCED. */
KL_MUST_USE enum kl_wire_error
kl_log_check_marker(struct kl_log *log, const struct kl_marker *marker, int8_t transaction_version);

/* The fields of DescribeProducers; -1 where there is none. */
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

/* False if the log does not know the producer. */
bool kl_log_find_producer(struct kl_log *log, int64_t producer_id, struct kl_producer_info *info);

/* By producer id. The list lives in arena. */
struct kl_producer_infos kl_log_describe_producers(struct kl_log *log, struct kl_arena *arena);
