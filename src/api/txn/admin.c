/* Handles DescribeTransactions and ListTransactions (KIP-664). */
#include "fanout.h"
#include "handlers.h"
#include "klamm/base/clock.h"
#include "klamm/base/executors.h"
#include "klamm/group/pattern.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/describe_transactions.h"
#include "klamm/protocol/messages/list_transactions.h"

static int32_t prepare_describe(struct kl_request *request, void *arg, size_t item, void *memory)
{
    const struct kl_describe_transactions_response *response = arg;
    struct kl_describe_transactions_response_transaction *answer =
        &response->transaction_states.items[item];
    const struct kl_str id = answer->transactional_id;
    if (!kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TRANSACTIONAL_ID, id)) {
        answer->error_code = KL_WIRE_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
    } else if (id.size == 0) {
        answer->error_code = KL_WIRE_INVALID_REQUEST;
    }
    *(struct kl_txn_describe_call *)memory =
        (struct kl_txn_describe_call){ .op.run = kl_txn_describe, .id = id };
    return answer->error_code == KL_WIRE_NONE
               ? kl_coordinator_partition(kl_txn_coordinator_runtime(request->services->txns), id)
               : KL_FANOUT_SKIP;
}

static void collect_describe(struct kl_request *request, void *arg, size_t item, void *memory)
{
    const struct kl_describe_transactions_response *response = arg;
    struct kl_describe_transactions_response_transaction *answer =
        &response->transaction_states.items[item];
    const struct kl_txn_describe_call *call = memory;
    if (call->op.error != KL_WIRE_NONE || !call->is_found) {
        answer->error_code =
            call->op.error != KL_WIRE_NONE ? call->op.error : KL_WIRE_TRANSACTIONAL_ID_NOT_FOUND;
        return;
    }
    const struct kl_txn_status *status = &call->status;
    answer->transaction_state = kl_str_from(kl_txn_state_name(status->state));
    answer->transaction_timeout_ms = status->timeout_ms;
    answer->transaction_start_time_ms = status->started_ms;
    answer->producer_id = status->producer.id;
    answer->producer_epoch = status->producer.epoch;

    struct kl_describe_transactions_response_topic *topic = NULL;
    KL_EACH(partition, status->partitions) {
        if (!topic || !kl_str_equal(topic->topic, partition->topic)) {
            if (!kl_request_authorize_unlogged(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC,
                                               partition->topic)) {
                continue;
            }
            topic = kl_describe_transactions_response_topic_push(request->arena, &answer->topics);
            topic->topic = partition->topic;
        }
        *kl_i32_push(request->arena, &topic->partitions) = partition->index;
    }
}

void kl_api_describe_transactions(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_txn_describe_call),
        .prepare = prepare_describe,
        .collect = collect_describe,
        .finish = kl_request_finish,
    };
    const struct kl_describe_transactions_request *body = request->body;
    const struct kl_str_array ids = kl_api_distinct_ids(request, body->transactional_ids);
    struct kl_describe_transactions_response *response =
        kl_message_new(&kl_describe_transactions_schema.response, request->arena);
    response->transaction_states =
        kl_describe_transactions_response_transaction_array(request->arena, ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        response->transaction_states.items[i].transactional_id = ids.items[i];
    }
    kl_fanout_run(request, kl_txn_coordinator_runtime(request->services->txns), &callbacks,
                  ids.count, response);
}

struct listing {
    struct kl_request *request;
    struct kl_list_transactions_response response;
    bool wants_state[KL_TXN_STATE_COUNT];
    struct kl_job job;
};

static int compare_ids(const void *a, const void *b)
{
    const int64_t left = *(const int64_t *)a;
    const int64_t right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static bool is_wanted(const struct listing *listing, const struct kl_txn_status *status)
{
    const struct kl_list_transactions_request *body = listing->request->body;
    const struct kl_i64_array ids = body->producer_id_filters;
    return (body->state_filters.count == 0 || listing->wants_state[status->state]) &&
           (ids.count == 0 ||
            bsearch(&status->producer.id, ids.items, ids.count, sizeof(int64_t), compare_ids)) &&
           (body->duration_filter < 0 ||
            status->started_ms < kl_wall_ms() - body->duration_filter) &&
           kl_request_authorize_unlogged(listing->request, KL_ACL_DESCRIBE,
                                         KL_RESOURCE_TRANSACTIONAL_ID, status->id);
}

static int32_t prepare_list(struct kl_request *request, void *listing, size_t item, void *memory)
{
    (void)request;
    (void)listing;
    *(struct kl_txn_list_call *)memory = (struct kl_txn_list_call){ .op.run = kl_txn_list };
    return (int32_t)item;
}

static void collect_list(struct kl_request *request, void *arg, size_t item, void *memory)
{
    (void)item;
    struct listing *listing = arg;
    const struct kl_txn_list_call *call = memory;
    if (call->op.error != KL_WIRE_NONE) {
        /* NOT_COORDINATOR is no failure: another broker leads the shard, and lists its
         * transactions. */
        if (call->op.error != KL_WIRE_NOT_COORDINATOR) {
            listing->response.error_code = call->op.error;
        }
        return;
    }
    KL_EACH(status, call->statuses) {
        if (is_wanted(listing, status)) {
            *kl_list_transactions_response_transaction_push(request->arena,
                                                            &listing->response.transaction_states) =
                (struct kl_list_transactions_response_transaction){
                    .transactional_id = status->id,
                    .producer_id = status->producer.id,
                    .transaction_state = kl_str_from(kl_txn_state_name(status->state)),
                };
        }
    }
}

static void match_pattern(struct kl_job *job)
{
    struct listing *listing = KL_CONTAINER_OF(job, struct listing, job);
    const struct kl_list_transactions_request *body = listing->request->body;
    struct kl_list_transactions_response_transaction_array *found =
        &listing->response.transaction_states;
    struct kl_pattern *pattern = NULL;
    enum kl_status status = kl_pattern_new(body->transactional_id_pattern, &pattern, NULL);
    size_t kept = 0;
    for (size_t i = 0; status == KL_OK && i < found->count; i++) {
        bool matches = false;
        status = kl_pattern_match(pattern, found->items[i].transactional_id, &matches, NULL);
        found->items[kept] = found->items[i];
        kept += matches;
    }
    kl_pattern_free(pattern);
    found->count = status == KL_OK ? kept : 0;
    if (status != KL_OK) {
        listing->response.error_code = KL_WIRE_INVALID_REGULAR_EXPRESSION;
    }
}

static void on_matched(struct kl_job *job)
{
    struct listing *listing = KL_CONTAINER_OF(job, struct listing, job);
    kl_request_finish(listing->request, &listing->response);
}

static void finish_list(struct kl_request *request, void *arg)
{
    struct listing *listing = arg;
    const struct kl_list_transactions_request *body = request->body;
    if (body->transactional_id_pattern.size == 0) {
        kl_request_finish(request, &listing->response);
        return;
    }
    listing->job = (struct kl_job){ .work = match_pattern, .done = on_matched };
    kl_executors_submit(request->services->executors, KL_WORK_PATTERNS, &listing->job,
                        request->loop);
}

void kl_api_list_transactions(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_txn_list_call),
        .prepare = prepare_list,
        .collect = collect_list,
        .finish = finish_list,
    };
    const struct kl_list_transactions_request *body = request->body;
    struct listing *listing = KL_ARENA_NEW(request->arena, struct listing);
    listing->request = request;
    listing->response = kl_list_transactions_response_defaults;
    KL_EACH(name, body->state_filters) {
        enum kl_txn_state state = KL_TXN_EMPTY;
        while (state < KL_TXN_STATE_COUNT && !kl_str_is(*name, kl_txn_state_name(state))) {
            state++;
        }
        if (state < KL_TXN_STATE_COUNT) {
            listing->wants_state[state] = true;
        } else {
            *kl_str_push(request->arena, &listing->response.unknown_state_filters) = *name;
        }
    }
    if (body->producer_id_filters.count > 0) {
        qsort(body->producer_id_filters.items, body->producer_id_filters.count, sizeof(int64_t),
              compare_ids);
    }
    struct kl_coordinator *coordinator = kl_txn_coordinator_runtime(request->services->txns);
    const struct kl_topic_image *topic =
        kl_coordinator_topic(coordinator, kl_request_image(request));
    kl_fanout_run(request, coordinator, &callbacks, topic ? topic->partitions.count : 0, listing);
}
