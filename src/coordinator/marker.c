/* Writes transaction markers through a shard, and validates transactional writes against the log's
 * producer state. */
#include "klamm/coordinator/marker.h"

struct marker_call {
    struct kl_coordinator_op op;
    struct kl_marker marker;
    int8_t transaction_version;
    void (*on_done)(void *arg, enum kl_wire_error error);
    void *arg;
};

static enum kl_wire_error check_marker(struct kl_coordinator_op *op, struct kl_log *log)
{
    const struct marker_call *call = KL_CONTAINER_OF(op, struct marker_call, op);
    return kl_log_check_marker(log, &call->marker, call->transaction_version);
}

static void write_marker(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    const struct marker_call *call = KL_CONTAINER_OF(op, struct marker_call, op);
    kl_context_write_marker(context, &call->marker, call->transaction_version);
    kl_context_answer(context, op);
}

static void on_marker_done(struct kl_coordinator_op *op)
{
    struct marker_call *call = KL_CONTAINER_OF(op, struct marker_call, op);
    enum kl_wire_error error = op->error;
    if (error == KL_WIRE_NOT_COORDINATOR || error == KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS) {
        error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    } else if (error == KL_WIRE_COORDINATOR_NOT_AVAILABLE) {
        error = KL_WIRE_NOT_ENOUGH_REPLICAS;
    }
    call->on_done(call->arg, error);
    free(call);
}

void kl_coordinator_write_marker(struct kl_coordinator *coordinator, int32_t partition,
                                 const struct kl_marker *marker, int8_t transaction_version,
                                 void (*on_done)(void *arg, enum kl_wire_error error), void *arg)
{
    struct marker_call *call = KL_NEW(struct marker_call);
    *call = (struct marker_call){
        .op = { .run = write_marker,
                .done = on_marker_done,
                .may_write = true,
                .check = check_marker },
        .marker = *marker,
        .transaction_version = transaction_version,
        .on_done = on_done,
        .arg = arg,
    };
    kl_coordinator_submit(coordinator, partition, &call->op);
}

enum kl_wire_error kl_coordinator_check_producer(struct kl_log *log,
                                                 const struct kl_verification *write,
                                                 const uint64_t *guard)
{
    if (write->producer_id < 0 || write->producer_epoch < 0) {
        return KL_WIRE_INVALID_PRODUCER_EPOCH;
    }
    if (!guard) {
        struct kl_producer_info known;
        const bool is_fenced = kl_log_find_producer(log, write->producer_id, &known) &&
                               write->producer_epoch < known.producer_epoch;
        return is_fenced ? KL_WIRE_INVALID_PRODUCER_EPOCH : KL_WIRE_NONE;
    }
    /* The log returns the same guard as before, unless a marker has been appended since then. */
    uint64_t current = 0;
    const enum kl_wire_error error = kl_log_begin_verification(log, write, &current);
    return error == KL_WIRE_NONE && current != 0 && current != *guard ? KL_WIRE_INVALID_TXN_STATE
                                                                      : error;
}
