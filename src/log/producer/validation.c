/* The leader's validation of a batch from an idempotent or transactional producer: duplicates,
 * epochs, sequence numbers and transaction verification. */
#include <inttypes.h>

#include "producer/state_table.h"

/* The state that validation uses for a producer that is not in the table. */
static const struct kl_producer_state unknown_producer = {
    .epoch = -1,
    .coordinator_epoch = -1,
};

static const struct kl_producer_state *look_up(const struct kl_producer_table *table, int64_t id)
{
    const struct kl_producer_state *producer = kl_producer_table_find(table, id);
    return producer ? producer : &unknown_producer;
}

static uint64_t guard_of(const struct kl_producer_state *producer)
{
    return producer->txn ? producer->txn->verification.guard : 0;
}

static bool is_in_txn(const struct kl_producer_state *producer, int16_t epoch)
{
    return kl_producer_txn_first_offset(producer) >= 0 && producer->epoch == epoch;
}

const struct kl_batch_metadata *
kl_producer_table_find_duplicate(const struct kl_producer_table *table,
                                 const struct kl_stored_batch *parsed)
{
    const struct kl_batch_header *header = &parsed->header;
    const struct kl_producer_state *producer = look_up(table, header->producer_id);
    if (producer->epoch != header->producer_epoch || header->base_sequence < 0) {
        return NULL;
    }
    for (size_t i = 0; i < producer->batch_count; i++) {
        const struct kl_batch_metadata *sent = &producer->batches[i];
        if (sent->last_sequence == kl_batch_last_sequence(header) &&
            sent->offset_delta == header->last_offset_delta) {
            return sent;
        }
    }
    return NULL;
}

static enum kl_wire_error refuse_epoch(const struct kl_producer_state *producer,
                                       const struct kl_batch_header *header, struct kl_error *error)
{
    kl_fail(error, KL_INVALID,
            "Producer %" PRId64 " used epoch %d, but this partition has seen epoch %d.",
            header->producer_id, header->producer_epoch, producer->epoch);
    return KL_WIRE_INVALID_PRODUCER_EPOCH;
}

static enum kl_wire_error check_marker(const struct kl_producer_state *producer,
                                       const struct kl_stored_batch *parsed,
                                       int16_t transaction_version, struct kl_error *error)
{
    /* From transaction version 2, ending a transaction bumps the producer epoch (KIP-890). A marker
     * with the same epoch as the open transaction is then a late duplicate of the previous
     * transaction's marker, and would end the open transaction early. */
    if (transaction_version >= 2 && is_in_txn(producer, parsed->header.producer_epoch)) {
        return refuse_epoch(producer, &parsed->header, error);
    }
    if (parsed->marker.coordinator_epoch < producer->coordinator_epoch) {
        kl_fail(error, KL_INVALID,
                "A marker for producer %" PRId64 " has coordinator epoch %" PRId32
                ", but this partition has seen epoch %" PRId32 ".",
                producer->id, parsed->marker.coordinator_epoch, producer->coordinator_epoch);
        return KL_WIRE_TRANSACTION_COORDINATOR_FENCED;
    }
    return KL_WIRE_NONE;
}

/* The sequence number that the batch must start at, or -1 if any is allowed. */
static int32_t expected_sequence(const struct kl_producer_state *producer,
                                 const struct kl_batch_header *header)
{
    if (guard_of(producer) != 0) {
        const struct kl_producer_txn *txn = producer->txn;
        if (txn->verification.bumps_epoch && producer->batch_count == 0) {
            return 0;
        }
        /* An earlier batch is still waiting for its verification, or will be retried. */
        if (header->base_sequence > txn->verification.lowest_sequence) {
            return txn->verification.lowest_sequence;
        }
    }
    if (producer->epoch < 0) {
        return -1;
    }
    if (producer->epoch != header->producer_epoch) {
        return 0;
    }
    const int32_t last = kl_producer_describe(producer).last_sequence;
    return last == INT32_MAX ? 0 : last + 1;
}

static enum kl_wire_error check_data(const struct kl_producer_state *producer,
                                     const struct kl_batch_header *header,
                                     const struct kl_append *append, struct kl_error *error)
{
    if (append->verify_transaction && header->is_transactional &&
        !is_in_txn(producer, header->producer_epoch) &&
        (append->verification_guard == 0 || append->verification_guard != guard_of(producer))) {
        kl_fail(error, KL_INVALID,
                "This partition is not in a transaction of producer %" PRId64 ".",
                header->producer_id);
        return KL_WIRE_INVALID_TXN_STATE;
    }
    const int32_t expected =
        append->origin == KL_APPEND_CLIENT ? expected_sequence(producer, header) : -1;
    if (expected >= 0 && header->base_sequence != expected) {
        kl_fail(error, KL_INVALID,
                "Producer %" PRId64 " sent sequence %" PRId32 " in epoch %d, but %" PRId32
                " comes next.",
                header->producer_id, header->base_sequence, header->producer_epoch, expected);
        return KL_WIRE_OUT_OF_ORDER_SEQUENCE_NUMBER;
    }
    if (!header->is_transactional && kl_producer_txn_first_offset(producer) >= 0) {
        kl_fail(error, KL_INVALID,
                "Producer %" PRId64 " has a transaction open, but the batch is not transactional.",
                header->producer_id);
        return KL_WIRE_INVALID_TXN_STATE;
    }
    return KL_WIRE_NONE;
}

enum kl_wire_error kl_producer_table_check(const struct kl_producer_table *table,
                                           const struct kl_stored_batch *parsed,
                                           const struct kl_append *append, struct kl_error *error)
{
    const struct kl_producer_state *producer = look_up(table, parsed->header.producer_id);
    if (parsed->header.producer_epoch < producer->epoch) {
        return refuse_epoch(producer, &parsed->header, error);
    }
    return parsed->is_marker ? check_marker(producer, parsed, append->transaction_version, error)
                             : check_data(producer, &parsed->header, append, error);
}

enum kl_wire_error kl_producer_table_verify(struct kl_producer_table *table,
                                            const struct kl_verification *verification,
                                            int64_t now_ms, uint64_t *guard)
{
    /* The counter is process-wide, so that an old guard cannot match in a table that has been
     * rebuilt. */
    static _Atomic uint64_t last_guard;

    *guard = 0;
    const struct kl_producer_state *known = look_up(table, verification->producer_id);
    if (verification->producer_epoch < known->epoch) {
        return KL_WIRE_INVALID_PRODUCER_EPOCH;
    }
    if (is_in_txn(known, verification->producer_epoch)) {
        return KL_WIRE_NONE;
    }
    const enum kl_wire_error refusal = kl_producer_table_admit(
        table, verification->producer_id, verification->first_sequence, now_ms, NULL);
    if (refusal != KL_WIRE_NONE) {
        return refusal;
    }

    struct kl_producer_txn *txn =
        kl_producer_ensure_txn(kl_producer_table_touch(table, verification->producer_id, now_ms));
    const bool is_new = txn->verification.guard == 0;
    if (is_new) {
        txn->verification.guard = atomic_fetch_add(&last_guard, 1) + 1;
    }
    if (is_new || verification->producer_epoch > txn->verification.epoch ||
        (verification->producer_epoch == txn->verification.epoch &&
         verification->first_sequence < txn->verification.lowest_sequence)) {
        txn->verification.epoch = verification->producer_epoch;
        txn->verification.bumps_epoch = verification->bumps_epoch;
        txn->verification.lowest_sequence = verification->first_sequence;
    }
    *guard = txn->verification.guard;
    return KL_WIRE_NONE;
}
