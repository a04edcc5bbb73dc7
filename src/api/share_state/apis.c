/* The API table's rows and the handler for the share coordinator's five APIs, which partition
 * leaders and group coordinators on other brokers call. They are served whatever share.version is,
 * as in Kafka, so that state can be cleaned up after a downgrade. */
#include "fanout.h"
#include "klamm/protocol/messages/share_group_state.h"
#include "klamm/share/share_coordinator.h"
#include "klamm/share/state_apis.h"
#include "table.h"

struct serving {
    const struct kl_share_state_api *api;
    struct kl_share_requests requests;
    size_t batch_bytes; /* The size of the state batches that have been read so far. */
};

/* One request may read this much state. The caller retries the partitions that are left. */
#define MAX_READ_BYTES (8 * KL_MIB)

static void refuse(struct kl_share_request *item, enum kl_wire_error error)
{
    item->error = error;
    item->message = kl_str_from(kl_wire_error_message(error));
}

static int32_t prepare(struct kl_request *request, void *arg, size_t index, void *call)
{
    const struct serving *serving = arg;
    struct kl_share_request *item = &serving->requests.items[index];
    if (item->key.group_id.size == 0) {
        refuse(item, KL_WIRE_INVALID_GROUP_ID);
    } else if (serving->batch_bytes > MAX_READ_BYTES) {
        refuse(item, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
    } else {
        kl_share_coordinator_prepare(call, item);
        return kl_share_coordinator_partition(request->services->share_coordinator, &item->key);
    }
    return KL_FANOUT_SKIP;
}

static void collect(struct kl_request *request, void *arg, size_t index, void *done)
{
    (void)request;
    (void)index;
    struct serving *serving = arg;
    const struct kl_share_coordinator_call *call = done;
    if (call->op.error != KL_WIRE_NONE) {
        refuse(call->request, call->op.error);
    } else if (call->request->operation == KL_SHARE_READ) {
        serving->batch_bytes += call->request->state.batches.count * sizeof(struct kl_state_batch);
    }
}

static void finish(struct kl_request *request, void *arg)
{
    const struct serving *serving = arg;
    kl_request_finish(request, serving->api->build_response(serving->requests, request->arena));
}

static void serve(struct kl_request *request, enum kl_share_operation operation)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_share_coordinator_call),
        .prepare = prepare,
        .collect = collect,
        .finish = finish,
    };
    struct serving *serving = KL_ARENA_NEW(request->arena, struct serving);
    serving->api = &kl_share_state_apis[operation];
    serving->requests = serving->api->parse_request(request->body, request->arena);
    if (!kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        KL_EACH(item, serving->requests) {
            refuse(item, KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
        }
        finish(request, serving);
        return;
    }
    /* Writes give the same result in any order, so the next one need not wait for replication. */
    if (operation == KL_SHARE_WRITE) {
        kl_request_allow_pipelining(request);
    }
    kl_fanout_run(request, kl_share_coordinator_runtime(request->services->share_coordinator),
                  &callbacks, serving->requests.count, serving);
}

static void handle_initialize(struct kl_request *request)
{
    serve(request, KL_SHARE_INITIALIZE);
}

static void handle_read(struct kl_request *request)
{
    serve(request, KL_SHARE_READ);
}

static void handle_write(struct kl_request *request)
{
    serve(request, KL_SHARE_WRITE);
}

static void handle_delete(struct kl_request *request)
{
    serve(request, KL_SHARE_DELETE);
}

static void handle_read_summary(struct kl_request *request)
{
    serve(request, KL_SHARE_READ_SUMMARY);
}

#define ROW(name, max_version, handler)                                                \
    {                                                                                  \
        .schema = &kl_##name##_schema, .versions = { .min = 0, .max = (max_version) }, \
        .listeners = KL_ON_BROKER, .handle = (handler),                                \
    }

const struct kl_api kl_share_coordinator_apis[] = {
    ROW(initialize_share_group_state, 0, handle_initialize),
    ROW(read_share_group_state, 0, handle_read),
    ROW(write_share_group_state, 1, handle_write),
    ROW(delete_share_group_state, 0, handle_delete),
    ROW(read_share_group_state_summary, 1, handle_read_summary),
    { 0 },
};
