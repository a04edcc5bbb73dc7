/* Implements InitProducerId, AddPartitionsToTxn, verification and EndTxn on a transaction shard,
 * and completes prepared transactions. */
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metrics/refusals.h"
#include "state/shard_internal.h"

/* Returned by a decision function when its call is waiting for markers and will be run again. */
#define DEFERRED KL_WIRE_OPERATION_NOT_ATTEMPTED

/* Adding partitions must leave this much room in the record, so that the later records that end the
 * transaction always fit. */
#define RECORD_MARGIN_BYTES 64

/* Lists of partitions may exceed klamm.transaction.max.memory.bytes by this much. */
#define SPARE_PARTITION_BYTES ((int64_t)KL_MIB)

typedef enum kl_wire_error decision_fn(struct kl_txn_call *call,
                                       struct kl_coordinator_context *context, struct kl_txn *txn);

static void run(decision_fn *decide, struct kl_coordinator_op *op,
                struct kl_coordinator_context *context)
{
    struct kl_txn_call *call = KL_CONTAINER_OF(op, struct kl_txn_call, op);
    const enum kl_wire_error error = decide(call, context, kl_txn_find(context, call->id));
    if (error != DEFERRED) {
        call->error = error;
        kl_context_answer(context, op);
    }
}

static enum kl_wire_error wait_for_markers(struct kl_txn_call *call, struct kl_txn *txn)
{
    if (!kl_coordinator_timer_is_set(&txn->timer) || !kl_txn_is_prepared(txn)) {
        return KL_WIRE_CONCURRENT_TRANSACTIONS;
    }
    struct kl_txn_waiter *waiter = KL_NEW(struct kl_txn_waiter);
    waiter->call = call;
    kl_list_push_back(&txn->waiting, &waiter->link);
    return DEFERRED;
}

static bool is_memory_full(const struct kl_coordinator_context *context, int64_t used_bytes,
                           const char *refused)
{
    if (used_bytes < kl_config_long(context->config, KL_SET_TRANSACTION_MAX_MEMORY_BYTES)) {
        return false;
    }
    kl_refusal_note(&(struct kl_refusal){ .limit = "klamm.transaction.max.memory.bytes" });
    KL_LOG_LIMITED(TXN, WARN, "refusing %s at klamm.transaction.max.memory.bytes", refused);
    return true;
}

static bool has_room_for_id(const struct kl_coordinator_context *context)
{
    const struct kl_txn_shard *shard = context->state;
    return !is_memory_full(context, atomic_load(&shard->host->used_bytes), "new transactional ids");
}

/* Only partition lists count against the limit here, so that a flood of new transactional ids does
 * not block existing producers. */
static bool has_room_for_partitions(const struct kl_coordinator_context *context)
{
    const struct kl_txn_shard *shard = context->state;
    return !is_memory_full(context,
                           atomic_load(&shard->host->partition_bytes) - SPARE_PARTITION_BYTES,
                           "more partitions in transactions");
}

static enum kl_wire_error start_epoch(struct kl_txn_call *call,
                                      struct kl_coordinator_context *context,
                                      struct kl_producer_id_and_epoch producer, int16_t last_epoch)
{
    const struct kl_txn *before = kl_txn_find(context, call->id);
    const struct kl_txn_status status = {
        .id = call->id,
        .state = KL_TXN_EMPTY,
        .producer = producer,
        .next_producer_id = -1,
        .version = before ? before->status.version : 0,
        .timeout_ms = call->timeout_ms,
        .started_ms = -1,
    };
    struct kl_txn *txn = kl_txn_store(context, status);
    if (!txn) {
        return KL_WIRE_UNKNOWN_SERVER_ERROR;
    }
    txn->last_epoch = last_epoch;
    call->producer = producer;
    return KL_WIRE_NONE;
}

/* Whether the requester may bump its own epoch (KIP-360). It must have the current epoch, or the
 * previous epoch if it is retrying a bump. */
static bool may_bump(struct kl_producer_id_and_epoch requester, const struct kl_txn *txn)
{
    const struct kl_txn_status *status = &txn->status;
    const bool is_same =
        requester.id == status->producer.id ||
        (requester.id == status->previous_producer_id && requester.epoch >= KL_LAST_PRODUCER_EPOCH);
    return is_same &&
           (requester.epoch == status->producer.epoch || requester.epoch == txn->last_epoch);
}

static enum kl_wire_error decide_init(struct kl_txn_call *call,
                                      struct kl_coordinator_context *context, struct kl_txn *txn)
{
    const struct kl_producer_id_and_epoch requester = call->producer;
    const struct kl_producer_id_and_epoch fresh = { call->spare_producer_id, 0 };
    if (call->timeout_ms <= 0 ||
        call->timeout_ms > kl_config_int(context->config, KL_SET_TRANSACTION_MAX_TIMEOUT_MS)) {
        return KL_WIRE_INVALID_TRANSACTION_TIMEOUT;
    }
    if (!txn) {
        return has_room_for_id(context) ? start_epoch(call, context, fresh, -1)
                                        : KL_WIRE_COORDINATOR_NOT_AVAILABLE;
    }
    if (kl_txn_is_prepared(txn)) {
        return wait_for_markers(call, txn);
    }
    /* Check for fencing first, so that, unlike in Kafka, a fenced producer cannot abort the
     * transaction of the producer that replaced it. */
    if (requester.id >= 0 && !may_bump(requester, txn)) {
        return KL_WIRE_PRODUCER_FENCED;
    }
    if (txn->status.state == KL_TXN_ONGOING) {
        kl_txn_fence(context, txn);
        return wait_for_markers(call, txn);
    }
    const struct kl_producer_id_and_epoch current = txn->status.producer;
    const bool is_retry = requester.id >= 0 && requester.epoch != current.epoch;
    if (is_retry ? current.epoch > KL_LAST_PRODUCER_EPOCH
                 : current.epoch >= KL_LAST_PRODUCER_EPOCH) {
        return start_epoch(call, context, fresh, requester.epoch);
    }
    return start_epoch(
        call, context,
        (struct kl_producer_id_and_epoch){ current.id, (int16_t)(current.epoch + !is_retry) },
        requester.epoch);
}

void kl_txn_init(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    run(decide_init, op, context);
}

/* Checks the producer id and epoch. Defers the call if markers are still being written. */
static enum kl_wire_error validate_producer(struct kl_txn_call *call, struct kl_txn *txn)
{
    /* A producer that has exhausted its epochs learns its next producer id from EndTxn, and may use
     * it before the markers are written. */
    if (txn && kl_txn_is_prepared(txn) && call->producer.id == txn->status.next_producer_id) {
        return wait_for_markers(call, txn);
    }
    if (!txn || txn->status.producer.id != call->producer.id) {
        return KL_WIRE_INVALID_PRODUCER_ID_MAPPING;
    }
    if (txn->status.producer.epoch != call->producer.epoch || call->producer.epoch == INT16_MAX) {
        return KL_WIRE_PRODUCER_FENCED;
    }
    return kl_txn_is_prepared(txn) ? wait_for_markers(call, txn) : KL_WIRE_NONE;
}

static struct kl_txn_partitions merge_partitions(struct kl_txn_partitions a,
                                                 struct kl_txn_partitions b, struct kl_arena *arena)
{
    struct kl_txn_partition *all =
        KL_ARENA_ARRAY(arena, struct kl_txn_partition, a.count + b.count);
    for (size_t i = 0; i < a.count + b.count; i++) {
        all[i] = i < a.count ? a.items[i] : b.items[i - a.count];
    }
    qsort(all, a.count + b.count, sizeof(*all), kl_txn_partition_compare);
    size_t count = 0;
    for (size_t i = 0; i < a.count + b.count; i++) {
        if (count == 0 || kl_txn_partition_compare(&all[count - 1], &all[i]) != 0) {
            all[count++] = all[i];
        }
    }
    return (struct kl_txn_partitions){ all, count };
}

static enum kl_wire_error add_partitions(struct kl_txn_call *call,
                                         struct kl_coordinator_context *context, struct kl_txn *txn)
{
    struct kl_txn_status status = txn->status;
    status.partitions = merge_partitions(status.partitions, call->partitions, &context->scratch);
    if (status.state != KL_TXN_ONGOING) {
        status.state = KL_TXN_ONGOING;
        status.started_ms = context->wall_ms;
    } else if (status.partitions.count == txn->status.partitions.count) {
        return KL_WIRE_NONE;
    }
    if (!has_room_for_partitions(context)) {
        return KL_WIRE_COORDINATOR_NOT_AVAILABLE;
    }
    status.version = call->version;

    const size_t max_record_bytes = context->max_record_bytes;
    context->max_record_bytes -= KL_MIN(max_record_bytes, RECORD_MARGIN_BYTES);
    const bool is_stored = kl_txn_store(context, status);
    context->max_record_bytes = max_record_bytes;
    return is_stored ? KL_WIRE_NONE : KL_WIRE_UNKNOWN_SERVER_ERROR;
}

static enum kl_wire_error decide_add(struct kl_txn_call *call,
                                     struct kl_coordinator_context *context, struct kl_txn *txn)
{
    enum kl_wire_error error = validate_producer(call, txn);
    if (error == KL_WIRE_NONE) {
        error = add_partitions(call, context, txn);
    }
    KL_EACH(partition, call->partitions) {
        partition->error = error;
    }
    return error;
}

void kl_txn_add(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    run(decide_add, op, context);
}

static enum kl_wire_error decide_verify(struct kl_txn_call *call,
                                        struct kl_coordinator_context *context, struct kl_txn *txn)
{
    (void)context;
    const enum kl_wire_error error = validate_producer(call, txn);
    KL_EACH(partition, call->partitions) {
        partition->error =
            error != KL_WIRE_NONE || kl_txn_partition_find(txn->status.partitions, partition)
                ? error
                : KL_WIRE_TRANSACTION_ABORTABLE;
    }
    return error;
}

void kl_txn_verify(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    run(decide_verify, op, context);
}

/* Returns the producer id and epoch that apply once the prepared transaction has completed. */
static struct kl_producer_id_and_epoch next_producer(const struct kl_txn_status *status)
{
    return status->next_producer_id >= 0
               ? (struct kl_producer_id_and_epoch){ status->next_producer_id, 0 }
               : status->producer;
}

static enum kl_wire_error prepare(struct kl_txn_call *call, struct kl_coordinator_context *context,
                                  struct kl_txn *txn)
{
    const bool bumps = call->version >= KL_TXN_VERSION_2;
    struct kl_txn_status status = txn->status;
    const int16_t epoch = status.producer.epoch;
    status.started_ms = status.state == KL_TXN_ONGOING ? status.started_ms : context->wall_ms;
    status.state = call->is_commit ? KL_TXN_PREPARE_COMMIT : KL_TXN_PREPARE_ABORT;
    status.version = call->version;
    status.producer.epoch = (int16_t)(epoch + bumps);
    status.next_producer_id =
        bumps && epoch == KL_LAST_PRODUCER_EPOCH ? call->spare_producer_id : -1;
    if (!kl_txn_store(context, status)) {
        return KL_WIRE_UNKNOWN_SERVER_ERROR;
    }
    if (bumps) {
        txn->last_epoch = epoch;
    }
    call->producer = next_producer(&txn->status);
    return KL_WIRE_NONE;
}

/* Handles an EndTxn for a transaction that has already ended. It succeeds if it asks for the same
 * outcome. */
static enum kl_wire_error handle_retried_end(struct kl_txn_call *call,
                                             struct kl_coordinator_context *context,
                                             struct kl_txn *txn)
{
    const enum kl_txn_state state = txn->status.state;
    const bool was_commit = state == KL_TXN_PREPARE_COMMIT || state == KL_TXN_COMPLETE_COMMIT;
    if (call->is_commit != was_commit) {
        return KL_WIRE_INVALID_TXN_STATE;
    }
    if (kl_txn_is_prepared(txn)) {
        return wait_for_markers(call, txn);
    }
    /* A timeout bumped the epoch to INT16_MAX, which no producer may use, so switch to a new
     * producer id. */
    if (txn->status.producer.epoch == INT16_MAX && call->producer.epoch == KL_LAST_PRODUCER_EPOCH) {
        struct kl_txn_status status = txn->status;
        status.producer = (struct kl_producer_id_and_epoch){ call->spare_producer_id, 0 };
        if (!kl_txn_store(context, status)) {
            return KL_WIRE_UNKNOWN_SERVER_ERROR;
        }
    }
    call->producer = txn->status.producer;
    return KL_WIRE_NONE;
}

static enum kl_wire_error decide_end(struct kl_txn_call *call,
                                     struct kl_coordinator_context *context, struct kl_txn *txn)
{
    if (!txn) {
        return KL_WIRE_INVALID_PRODUCER_ID_MAPPING;
    }
    const struct kl_txn_status *status = &txn->status;
    const struct kl_producer_id_and_epoch requester = call->producer;
    const bool bumps = call->version >= KL_TXN_VERSION_2;
    const bool has_ended = status->state != KL_TXN_EMPTY && status->state != KL_TXN_ONGOING;

    /* With transaction version 2, a retried EndTxn carries the epoch before the current one. */
    const bool is_one_behind = requester.id == status->producer.id
                                   ? requester.epoch + 1 == status->producer.epoch
                                   : requester.id == status->previous_producer_id &&
                                         requester.epoch == KL_LAST_PRODUCER_EPOCH &&
                                         status->producer.epoch == 0;
    const bool is_current =
        requester.id == status->producer.id && requester.epoch == status->producer.epoch;
    /* If the last EndTxn did not bump the epoch, a newer producer sent it. The requester is then
     * fenced, not retrying, and must not be given the current epoch. */
    const bool has_bumped = status->version >= KL_TXN_VERSION_2;
    if (has_ended && (bumps ? is_one_behind && has_bumped : is_current)) {
        return handle_retried_end(call, context, txn);
    }
    const enum kl_wire_error error = validate_producer(call, txn);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    /* With transaction version 2, the producer cannot know whether a failed write started a
     * transaction, so an abort is allowed even if none is ongoing. */
    if (status->state != KL_TXN_ONGOING && (!bumps || call->is_commit)) {
        return KL_WIRE_INVALID_TXN_STATE;
    }
    return prepare(call, context, txn);
}

void kl_txn_end(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    run(decide_end, op, context);
}

void kl_txn_complete(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    const struct kl_txn_describe_call *call = KL_CONTAINER_OF(op, struct kl_txn_describe_call, op);
    struct kl_txn *txn = kl_txn_find(context, call->id);
    if (txn && kl_txn_is_prepared(txn) && context->leader_epoch == call->coordinator_epoch) {
        struct kl_txn_status status = txn->status;
        status.state =
            status.state == KL_TXN_PREPARE_COMMIT ? KL_TXN_COMPLETE_COMMIT : KL_TXN_COMPLETE_ABORT;
        status.producer = next_producer(&status);
        status.next_producer_id = -1;
        status.partitions.count = 0;
        kl_txn_store(context, status);
        kl_txn_resume_waiters(context, txn);
    }
    kl_context_answer(context, op);
}
