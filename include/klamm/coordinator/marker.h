/* Transactions that write to a coordinator's topic. A shard is its partition's only writer and
 * applies records before they are appended, so markers must go through it, and whatever the log
 * would refuse must be found out beforehand.
 * Threads: any loop, except where a function says otherwise. */
#pragma once

#include "klamm/coordinator/coordinator.h"
#include "klamm/log/producers.h"

/* Writes a marker through the partition's shard, or refuses it as a partition would: with
 * INVALID_PRODUCER_EPOCH, TRANSACTION_COORDINATOR_FENCED, NOT_LEADER_OR_FOLLOWER, or
 * NOT_ENOUGH_REPLICAS for any other reason to try again. on_done runs exactly once, on this loop
 * and never inside this call, once the marker is committed. Copies marker. */
void kl_coordinator_write_marker(struct kl_coordinator *coordinator, int32_t partition,
                                 const struct kl_marker *marker, int8_t transaction_version,
                                 void (*on_done)(void *arg, enum kl_wire_error error), void *arg);

/* For the check of an operation that writes as a producer. guard is from the verification that the
 * partition is in the producer's transaction (klamm/log/producers.h), or NULL if there was none.
 * INVALID_PRODUCER_EPOCH for a fenced producer, and INVALID_TXN_STATE if its transaction has ended
 * since. Threads: the shard's loop. */
enum kl_wire_error kl_coordinator_check_producer(struct kl_log *log,
                                                 const struct kl_verification *write,
                                                 const uint64_t *guard);
