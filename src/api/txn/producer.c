/* Handles InitProducerId, AddOffsetsToTxn and EndTxn. Each is at most one operation on a
 * transaction coordinator shard, with a single result. */
#include "handlers.h"
#include "klamm/cluster/calls.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/protocol/messages/add_offsets_to_txn.h"
#include "klamm/protocol/messages/end_txn.h"
#include "klamm/protocol/messages/init_producer_id.h"

#define ID_BLOCK_WAIT_MS 3000

struct pending {
    struct kl_txn_call call;
    struct kl_request *request;
    void (*reply)(struct kl_request *request, enum kl_wire_error error,
                  struct kl_producer_id_and_epoch producer);
};

static void finish(const struct pending *pending, enum kl_wire_error error)
{
    pending->reply(pending->request, error,
                   error == KL_WIRE_NONE ? pending->call.producer : KL_NO_PRODUCER);
}

static void on_answered(struct kl_coordinator_op *op)
{
    const struct pending *pending = KL_CONTAINER_OF(op, struct pending, call.op);
    finish(pending, op->error != KL_WIRE_NONE ? op->error : pending->call.error);
}

static struct pending *
new_pending(struct kl_request *request, struct kl_str id, struct kl_producer_id_and_epoch producer,
            void (*run)(struct kl_coordinator_op *, struct kl_coordinator_context *))
{
    struct pending *pending = KL_ARENA_NEW(request->arena, struct pending);
    pending->request = request;
    pending->call = (struct kl_txn_call){
        .op = { .run = run, .done = on_answered, .arena = request->arena, .may_write = true },
        .id = id,
        .producer = producer,
        .spare_producer_id = -1,
    };
    return pending;
}

static void submit(struct pending *pending)
{
    kl_txn_coordinator_submit(pending->request->services->txns, pending->call.id,
                              &pending->call.op);
}

static void on_spare_id(void *arg, int64_t producer_id)
{
    struct pending *pending = arg;
    if (producer_id < 0) {
        finish(pending, KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS);
    } else if (pending->call.id.data) {
        pending->call.spare_producer_id = producer_id;
        submit(pending);
    } else {
        /* An idempotent producer without a transactional id needs only a producer id, so the
         * coordinator is not involved. */
        pending->call.producer = (struct kl_producer_id_and_epoch){ producer_id, 0 };
        finish(pending, KL_WIRE_NONE);
    }
}

static void submit_with_spare_id(struct pending *pending)
{
    struct kl_cluster *cluster = pending->request->services->cluster;
    int64_t producer_id = -1;
    if (kl_cluster_take_producer_id(cluster, &producer_id)) {
        on_spare_id(pending, producer_id);
    } else {
        kl_cluster_await_producer_id(cluster, ID_BLOCK_WAIT_MS, on_spare_id, pending);
    }
}

static void reply_to_init(struct kl_request *request, enum kl_wire_error error,
                          struct kl_producer_id_and_epoch producer)
{
    struct kl_init_producer_id_response response = kl_init_producer_id_response_defaults;
    response.error_code = kl_api_fencing_error(request, 4, error);
    response.producer_id = producer.id;
    response.producer_epoch = producer.epoch;
    kl_request_finish(request, &response);
}

static enum kl_wire_error check_init(const struct kl_request *request)
{
    const struct kl_init_producer_id_request *body = request->body;
    enum kl_wire_error error = KL_WIRE_NONE;
    if (body->transactional_id.data) {
        error = kl_api_check_txn_id(request, body->transactional_id);
    } else if (!kl_request_authorize_by_resource_type(request, KL_ACL_WRITE, KL_RESOURCE_TOPIC) &&
               !kl_request_authorize_cluster(request, KL_ACL_IDEMPOTENT_WRITE)) {
        error = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    }
    const bool is_half_given = (body->producer_id == -1) != (body->producer_epoch == -1);
    return error == KL_WIRE_NONE && is_half_given ? KL_WIRE_INVALID_REQUEST : error;
}

void kl_api_init_producer_id(struct kl_request *request)
{
    const struct kl_init_producer_id_request *body = request->body;
    const enum kl_wire_error error = check_init(request);
    if (error != KL_WIRE_NONE) {
        reply_to_init(request, error, KL_NO_PRODUCER);
        return;
    }
    const struct kl_producer_id_and_epoch producer = { body->producer_id, body->producer_epoch };
    struct pending *pending = new_pending(request, body->transactional_id, producer, kl_txn_init);
    pending->reply = reply_to_init;
    pending->call.timeout_ms = body->transaction_timeout_ms;
    submit_with_spare_id(pending);
}

static void reply_to_add_offsets(struct kl_request *request, enum kl_wire_error error,
                                 struct kl_producer_id_and_epoch producer)
{
    (void)producer;
    struct kl_add_offsets_to_txn_response response = kl_add_offsets_to_txn_response_defaults;
    response.error_code = kl_api_fencing_error(request, 2, error);
    kl_request_finish(request, &response);
}

static void add_offsets_partition(void *arg)
{
    struct pending *pending = arg;
    const struct kl_request *request = pending->request;
    const struct kl_add_offsets_to_txn_request *body = request->body;
    struct kl_txn_partition *partition = KL_ARENA_NEW(request->arena, struct kl_txn_partition);
    partition->topic = KL_STR(KL_OFFSETS_TOPIC);
    partition->index = kl_coordinator_partition(
        kl_group_coordinator_runtime(request->services->groups), body->group_id);
    pending->call.partitions = (struct kl_txn_partitions){ partition, 1 };
    if (partition->index < 0) {
        finish(pending, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
    } else {
        submit(pending);
    }
}

void kl_api_add_offsets_to_txn(struct kl_request *request)
{
    const struct kl_add_offsets_to_txn_request *body = request->body;
    enum kl_wire_error error = kl_api_check_txn_id(request, body->transactional_id);
    if (error == KL_WIRE_NONE &&
        !kl_request_authorize(request, KL_ACL_READ, KL_RESOURCE_GROUP, body->group_id)) {
        error = KL_WIRE_GROUP_AUTHORIZATION_FAILED;
    }
    if (error != KL_WIRE_NONE) {
        reply_to_add_offsets(request, error, KL_NO_PRODUCER);
        return;
    }
    const struct kl_producer_id_and_epoch producer = { body->producer_id, body->producer_epoch };
    struct pending *pending = new_pending(request, body->transactional_id, producer, kl_txn_add);
    pending->reply = reply_to_add_offsets;

    /* A producer sends AddOffsetsToTxn before it looks up the group's coordinator, so
     * __consumer_offsets may have to be created here. */
    struct kl_coordinator *groups = kl_group_coordinator_runtime(request->services->groups);
    if (kl_coordinator_partition(groups, body->group_id) < 0) {
        kl_coordinator_create_topic(groups, add_offsets_partition, pending);
    } else {
        add_offsets_partition(pending);
    }
}

static void reply_to_end(struct kl_request *request, enum kl_wire_error error,
                         struct kl_producer_id_and_epoch producer)
{
    struct kl_end_txn_response response = kl_end_txn_response_defaults;
    response.error_code = kl_api_fencing_error(request, 2, error);
    response.producer_id = producer.id;
    response.producer_epoch = producer.epoch;
    kl_request_finish(request, &response);
}

void kl_api_end_txn(struct kl_request *request)
{
    const struct kl_end_txn_request *body = request->body;
    const enum kl_wire_error error = kl_api_check_txn_id(request, body->transactional_id);
    if (error != KL_WIRE_NONE) {
        reply_to_end(request, error, KL_NO_PRODUCER);
        return;
    }
    const struct kl_producer_id_and_epoch producer = { body->producer_id, body->producer_epoch };
    struct pending *pending = new_pending(request, body->transactional_id, producer, kl_txn_end);
    pending->reply = reply_to_end;
    pending->call.is_commit = body->committed;
    pending->call.version = request->version >= 5 ? KL_TXN_VERSION_2 : 0;
    if (producer.epoch == KL_LAST_PRODUCER_EPOCH) {
        submit_with_spare_id(pending);
    } else {
        submit(pending);
    }
}
