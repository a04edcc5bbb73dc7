/* Handles Produce: validates each partition's batch, appends it to the log, and responds when the
 * appends are acknowledged. A request moves through these states in order, and skips those in which
 * it has nothing to wait for:
 *
 *     VALIDATING -> VERIFYING_TXN -> APPENDING -> AWAITING_ACKS
 *
 * Each batch's append starts as soon as the batch is valid, unless its transaction must be verified
 * first. So appends may complete in any state, but the request can finish only in the last two.
 * The connection's next Produce starts only once all of this one's appends have started, which
 * keeps a producer's batches in order. After a verification, it waits until they are written too,
 * so that it finds the transaction open and needs no verification of its own. */
#include "klamm/protocol/messages/produce.h"
#include "data.h"
#include "data/batch_validation.h"
#include "data/produce_response.h"
#include "klamm/net/call.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/replica/append.h"
#include "klamm/replica/replica_manager.h"
#include "klamm/txn/txn_coordinator.h"
#include "klamm/txn/verification.h"
#include "throttle.h"

/* From this version, a transactional write adds its partition to the transaction by itself, without
 * AddPartitionsToTxn (transaction version 2, KIP-890). */
#define FIRST_TXN_V2_VERSION 12

enum produce_state {
    /* Some batches are not validated yet. A decompressor thread may have the current one. */
    PRODUCE_VALIDATING,
    /* The transaction coordinator has been asked about the writes in txn_check. */
    PRODUCE_VERIFYING_TXN,
    /* Every append has started, but some are not in their log yet. */
    PRODUCE_APPENDING,
    /* No append is queued, and some wait for replication or an fsync. */
    PRODUCE_AWAITING_ACKS,
};

struct produce {
    struct kl_request *request;
    struct kl_produce_response response;
    enum produce_state state;

    struct write *writes; /* The writes whose append has started. */
    size_t pending_count; /* How many of those have no result yet. */
    size_t queued_count;  /* How many of the pending writes are not in their log yet. */

    /* In PRODUCE_VALIDATING, the position in the request of the batch being validated. */
    size_t topic_index;
    size_t partition_index;
    struct kl_batch_validation validation;
    /* Holds a reference to the batch's partition while a decompressor thread has the batch. */
    struct kl_partition *validating_partition;

    /* NULL unless some write needs the transaction coordinator's confirmation. */
    struct txn_check *txn_check;
    struct kl_timer timer; /* The request's timeout, in PRODUCE_AWAITING_ACKS with acks=all. */
};

/* The writes that wait for the transaction coordinator to confirm that their partitions are in the
 * transaction, or to add them to it (KIP-890). */
struct txn_check {
    struct kl_txn_call call;
    struct produce *produce;
    KL_VEC(struct kl_txn_partition) partitions;
    KL_VEC(struct write *) writes; /* In the same order as partitions. */
};

/* One partition's batch, once it has been validated. */
struct write {
    struct kl_leader_append append;
    struct produce *produce;
    struct write *next;
    struct kl_produce_response_partition *reply;
    struct kl_partition *partition;
    struct kl_buf rewritten;
    bool has_log_append_time;
    bool is_queued; /* Counted in queued_count. */
};

static void enter_state(struct produce *produce, enum produce_state state)
{
    KL_ASSERT(state > produce->state);
    produce->state = state;
}

static void finish(struct produce *produce)
{
    kl_timer_stop(&produce->timer);
    kl_produce_respond(produce->request, &produce->response);
}

static void complete_write(struct write *write)
{
    const struct kl_leader_append *append = &write->append;
    struct kl_produce_response_partition *reply = write->reply;
    reply->error_code = append->error;
    reply->error_message =
        kl_arena_str(write->produce->request->arena, kl_str_from(append->message));
    reply->log_start_offset = append->log_start_offset;
    if (append->error == KL_WIRE_NONE) {
        reply->base_offset = append->base_offset;
        reply->log_append_time_ms = write->has_log_append_time ? append->max_timestamp : -1;
    }
    kl_throttle_add_busy_time(write->produce->request, append->write_ns);
    free(append->message);
    kl_buf_fini(&write->rewritten);
    write->produce->pending_count--;
}

/* Finishes the request after a timeout or a disconnect, without the missing acknowledgements. */
static void expire_waiting_writes(void *arg)
{
    struct produce *produce = arg;
    KL_ASSERT(produce->state == PRODUCE_AWAITING_ACKS);
    for (struct write *write = produce->writes; write; write = write->next) {
        if (write->append.stage == KL_APPEND_WAITING) {
            kl_leader_append_expire(&write->append);
            complete_write(write);
        }
    }
    finish(produce);
}

static void on_expired(struct kl_timer *timer)
{
    expire_waiting_writes(KL_CONTAINER_OF(timer, struct produce, timer));
}

static void await_acks(struct produce *produce)
{
    const struct kl_produce_request *body = produce->request->body;
    enter_state(produce, PRODUCE_AWAITING_ACKS);
    /* As in Kafka, the timeout limits only the wait for replicas. With acks=1, the wait for an
     * fsync has no limit. */
    if (body->acks == KL_ACKS_ALL) {
        kl_timer_start(&produce->timer, KL_MAX(body->timeout_ms, 0));
    }
    kl_request_on_abandoned(produce->request, expire_waiting_writes, produce);
    kl_request_allow_pipelining(produce->request);
}

/* Finishes the request or moves it to PRODUCE_AWAITING_ACKS, if its appends now allow that. */
static void advance(struct produce *produce)
{
    if (produce->state == PRODUCE_VALIDATING || produce->state == PRODUCE_VERIFYING_TXN) {
        return; /* More appends may still start. */
    }
    if (produce->pending_count == 0) {
        finish(produce);
    } else if (produce->state == PRODUCE_APPENDING && produce->queued_count == 0) {
        await_acks(produce);
    }
}

static void on_progress(struct kl_leader_append *append)
{
    struct write *write = KL_CONTAINER_OF(append, struct write, append);
    if (write->is_queued) {
        write->is_queued = false;
        write->produce->queued_count--;
    }
    if (append->stage == KL_APPEND_DONE) {
        complete_write(write);
    }
    advance(write->produce);
}

static struct write *new_write(struct produce *produce, struct kl_partition *partition,
                               const struct kl_validated_batch *batch,
                               struct kl_produce_response_partition *reply)
{
    const struct kl_produce_request *body = produce->request->body;
    struct write *write = kl_arena_alloc(produce->request->arena, sizeof(*write));
    *write = (struct write){
        .append = {
            .log = { .batch = batch->data,
                     .size = batch->header.size_bytes,
                     .origin = KL_APPEND_CLIENT,
                     .leader_epoch = -1 },
            .acks = (enum kl_acks)body->acks,
            .expected_offset = -1,
            .needs_quick_disk = kl_call_is_under_memory_pressure(produce->request->call),
            .is_timed = kl_throttle_has_quotas(produce->request),
            .on_progress = on_progress,
        },
        .produce = produce,
        .reply = reply,
        .partition = partition,
        .rewritten = batch->rewritten,
        .has_log_append_time = batch->header.has_log_append_time,
    };
    return write;
}

static void start_write(struct write *write)
{
    struct produce *produce = write->produce;
    write->next = produce->writes;
    produce->writes = write;
    produce->pending_count++;
    produce->queued_count++;
    write->is_queued = true;
    kl_partition_append(write->partition, &write->append);
}

static void refuse_write(struct write *write, enum kl_wire_error error)
{
    write->reply->error_code = error;
    kl_buf_fini(&write->rewritten);
}

/* Maps the transaction coordinator's error to one that a producer of this version handles
 * correctly. Producers retry NOT_ENOUGH_REPLICAS. */
static enum kl_wire_error coordinator_error(enum kl_wire_error error, int16_t version)
{
    if (error == KL_WIRE_COORDINATOR_NOT_AVAILABLE ||
        (error == KL_WIRE_CONCURRENT_TRANSACTIONS && version < FIRST_TXN_V2_VERSION)) {
        return KL_WIRE_NOT_ENOUGH_REPLICAS;
    }
    return error == KL_WIRE_TRANSACTION_ABORTABLE && version < 11 ? KL_WIRE_INVALID_TXN_STATE
                                                                  : error;
}

static void on_txn_checked(struct kl_coordinator_op *op)
{
    struct txn_check *txn_check = KL_CONTAINER_OF(op, struct txn_check, call.op);
    struct produce *produce = txn_check->produce;
    for (size_t i = 0; i < txn_check->writes.count; i++) {
        struct write *write = txn_check->writes.items[i];
        const enum kl_wire_error error = txn_check->partitions.items[i].error;
        if (error == KL_WIRE_NONE) {
            start_write(write);
        } else {
            refuse_write(write, coordinator_error(error, produce->request->version));
            write->reply->error_message = kl_arena_format(
                produce->request->arena,
                "The coordinator did not confirm that the partition is in the transaction: %s.",
                kl_wire_error_name(error));
        }
        kl_partition_release(write->partition);
    }
    KL_VEC_FINI(&txn_check->partitions);
    KL_VEC_FINI(&txn_check->writes);
    enter_state(produce, PRODUCE_APPENDING);
    advance(produce);
}

static enum kl_wire_error add_to_txn_check(struct write *write,
                                           const struct kl_txn_verification *verification)
{
    struct produce *produce = write->produce;
    const struct kl_request *request = produce->request;
    if (!produce->txn_check) {
        produce->txn_check = KL_ARENA_NEW(request->arena, struct txn_check);
        produce->txn_check->produce = produce;
        produce->txn_check->call = kl_txn_verification_call(
            verification,
            (struct kl_coordinator_op){ .done = on_txn_checked,
                                        .arena = kl_arena_new_child(request->arena) });
    }
    struct txn_check *txn_check = produce->txn_check;
    if (txn_check->call.producer.id != verification->write.producer_id ||
        txn_check->call.producer.epoch != verification->write.producer_epoch) {
        return KL_WIRE_INVALID_PRODUCER_ID_MAPPING;
    }
    kl_partition_retain(write->partition);
    KL_VEC_PUSH(&txn_check->writes, write);
    KL_VEC_PUSH(
        &txn_check->partitions,
        (struct kl_txn_partition){ kl_partition_topic(write->partition), write->reply->index });
    return KL_WIRE_NONE;
}

/* Authorises a transactional write. Starts its append if the transaction is already open in the
 * partition or needs no verification, and otherwise adds it to the request's txn_check. */
static enum kl_wire_error start_transactional(struct write *write,
                                              const struct kl_batch_header *header)
{
    const struct kl_request *request = write->produce->request;
    const struct kl_produce_request *body = request->body;
    if (!body->transactional_id.data ||
        !kl_request_authorize(request, KL_ACL_WRITE, KL_RESOURCE_TRANSACTIONAL_ID,
                              body->transactional_id)) {
        return KL_WIRE_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
    }
    const struct kl_txn_write txn_write = {
        .transactional_id = body->transactional_id,
        .producer = { .id = header->producer_id, .epoch = header->producer_epoch },
        .first_sequence = header->base_sequence,
        .is_version_2 = request->version >= FIRST_TXN_V2_VERSION,
    };
    struct kl_txn_verification verification;
    const enum kl_wire_error error = kl_txn_begin_verification(
        kl_request_config(request), write->partition, txn_write, &verification);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    write->append.log.verify_transaction = verification.is_required;
    write->append.log.verification_guard = verification.guard;
    if (verification.guard != 0) {
        return add_to_txn_check(write, &verification);
    }
    start_write(write);
    return KL_WIRE_NONE;
}

static void append_validated(struct produce *produce, struct kl_partition *partition,
                             struct kl_produce_response_partition *reply)
{
    struct kl_validated_batch *batch = &produce->validation.batch;
    if (produce->validation.error != KL_WIRE_NONE) {
        reply->error_code = produce->validation.error;
        reply->error_message = kl_str_from(batch->fault);
        kl_buf_fini(&batch->rewritten);
        return;
    }
    struct write *write = new_write(produce, partition, batch, reply);
    enum kl_wire_error error = KL_WIRE_NONE;
    if (!batch->header.is_transactional) {
        start_write(write);
    } else if ((error = start_transactional(write, &batch->header)) != KL_WIRE_NONE) {
        refuse_write(write, error);
    }
}

/* Validates one partition's batch and, if it is valid, starts its write. Returns false if the batch
 * went to a decompressor thread, in which case on_validated continues with it. */
static bool validate_batch(struct produce *produce, const struct kl_found_topic *topic,
                           const struct kl_produce_request_partition *data,
                           struct kl_produce_response_partition *reply)
{
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_partition *partition = kl_found_partition(topic, data->index, &error);
    reply->index = data->index;
    reply->error_code = error;
    if (!partition) {
        return true;
    }
    if (kl_batch_validation_run(&produce->validation, &topic->hosted->config, data->records.bytes,
                                reply)) {
        append_validated(produce, partition, reply);
        return true;
    }
    kl_partition_retain(partition);
    produce->validating_partition = partition;
    return false;
}

static struct kl_found_topic find_topic(const struct kl_request *request,
                                        const struct kl_produce_request_topic *data)
{
    const struct kl_produce_request *body = request->body;
    const struct kl_replica_table *table = kl_replica_manager_table(request->services->replicas);
    struct kl_found_topic topic = request->version >= 13
                                      ? kl_table_topic_by_id(table, data->topic_id)
                                      : kl_table_topic(table, data->name);
    if (topic.error == KL_WIRE_UNKNOWN_TOPIC_ID) {
        return topic;
    }
    if (!kl_request_authorize(request, KL_ACL_WRITE, KL_RESOURCE_TOPIC, topic.name)) {
        topic.error = KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
    } else if (topic.error != KL_WIRE_NONE) {
        return topic;
    } else if (body->acks < KL_ACKS_ALL || body->acks > KL_ACKS_LEADER) {
        topic.error = KL_WIRE_INVALID_REQUIRED_ACKS;
    } else if (kl_topic_is_internal(topic.name) &&
               !kl_str_is(request->client_id, "__admin_client")) {
        topic.error = KL_WIRE_INVALID_TOPIC_EXCEPTION;
    }
    return topic;
}

/* Validates the remaining batches, starting at topic_index and partition_index. Leaves
 * PRODUCE_VALIDATING after the last one, or returns early if a batch goes to a decompressor
 * thread. */
static void validate_batches(struct produce *produce)
{
    struct kl_request *request = produce->request;
    const struct kl_produce_request *body = request->body;
    for (; produce->topic_index < body->topic_data.count; produce->topic_index++) {
        const struct kl_produce_request_topic *data = &body->topic_data.items[produce->topic_index];
        const struct kl_found_topic topic = find_topic(request, data);
        struct kl_produce_response_partition *replies =
            produce->response.responses.items[produce->topic_index].partition_responses.items;
        for (; produce->partition_index < data->partition_data.count; produce->partition_index++) {
            const size_t at = produce->partition_index;
            if (!validate_batch(produce, &topic, &data->partition_data.items[at], &replies[at])) {
                return;
            }
        }
        produce->partition_index = 0;
    }
    struct txn_check *txn_check = produce->txn_check;
    if (txn_check) {
        enter_state(produce, PRODUCE_VERIFYING_TXN);
        txn_check->call.partitions =
            (struct kl_txn_partitions){ txn_check->partitions.items, txn_check->partitions.count };
        kl_txn_coordinator_verify(request->services->txns, &txn_check->call);
    } else {
        enter_state(produce, PRODUCE_APPENDING);
        kl_request_allow_pipelining(request);
        advance(produce);
    }
}

static void on_validated(struct kl_batch_validation *validation)
{
    struct produce *produce = KL_CONTAINER_OF(validation, struct produce, validation);
    const struct kl_produce_response_topic *topic =
        &produce->response.responses.items[produce->topic_index];
    append_validated(produce, produce->validating_partition,
                     &topic->partition_responses.items[produce->partition_index++]);
    kl_partition_release(produce->validating_partition);
    validate_batches(produce);
}

void kl_api_produce(struct kl_request *request)
{
    const struct kl_produce_request *body = request->body;
    if (kl_data_close_if_too_many_partitions(
            request, KL_DATA_PARTITION_COUNT(body->topic_data, partition_data))) {
        return;
    }
    struct produce *produce = kl_arena_alloc(request->arena, sizeof(*produce));
    *produce = (struct produce){
        .request = request,
        .response = kl_produce_response_defaults,
        .state = PRODUCE_VALIDATING,
    };
    kl_batch_validation_init(&produce->validation, request, on_validated);
    kl_timer_init(&produce->timer, request->loop, on_expired);
    produce->response.responses =
        kl_produce_response_topic_array(request->arena, body->topic_data.count);
    for (size_t t = 0; t < body->topic_data.count; t++) {
        const struct kl_produce_request_topic *data = &body->topic_data.items[t];
        struct kl_produce_response_topic *reply = &produce->response.responses.items[t];
        reply->name = data->name;
        reply->topic_id = data->topic_id;
        reply->partition_responses =
            kl_produce_response_partition_array(request->arena, data->partition_data.count);
    }
    validate_batches(produce);
}
