/* Supports transactions that write to a coordinator's topic, as TxnOffsetCommit does.
 *
 * A shard is the only writer of its partition, and it applies records to its state before they are
 * appended. Transaction markers must therefore go through the shard, and a write that the log would
 * reject must be detected before it is applied.
 * Threads: any loop, except where a function says otherwise. */
#pragma once

#include "klamm/coordinator/coordinator.h"
#include "klamm/log/producers.h"

/* Writes a transaction marker through the partition's shard. Fails with the errors of an ordinary
 * partition: INVALID_PRODUCER_EPOCH, TRANSACTION_COORDINATOR_FENCED, NOT_LEADER_OR_FOLLOWER, or
 * NOT_ENOUGH_REPLICAS for any other retriable failure. on_done runs exactly once, on the calling
 * loop and after this call has returned, when the marker is committed or has failed. Copies
 * marker. */
void kl_coordinator_write_marker(struct kl_coordinator *coordinator, int32_t partition,
                                 const struct kl_marker *marker, int8_t transaction_version,
                                 void (*on_done)(void *arg, enum kl_wire_error error), void *arg);

/* Validates a transactional write; call it from kl_coordinator_op.check. guard is the verification
 * guard that was obtained when the partition was verified to be in the transaction
 * (klamm/log/producers.h), or NULL if there was no verification. Returns INVALID_PRODUCER_EPOCH if
 * the producer is fenced, and INVALID_TXN_STATE if the transaction has ended since it was verified.
 * Threads: the shard's loop. */
enum kl_wire_error kl_coordinator_check_producer(struct kl_log *log,
                                                 const struct kl_verification *write,
                                                 const uint64_t *guard);
