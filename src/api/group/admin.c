/* Handles DescribeGroups, DeleteGroups and ListGroups. */
#include "fanout.h"
#include "handlers.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/group/share_calls.h"
#include "klamm/metadata/image.h"

static int32_t prepare_describe(struct kl_request *request, void *arg, size_t item, void *memory)
{
    const struct kl_describe_groups_response *response = arg;
    struct kl_describe_groups_response_group *result = &response->groups.items[item];
    if (!kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_GROUP, result->group_id)) {
        result->error_code = KL_WIRE_GROUP_AUTHORIZATION_FAILED;
        return KL_FANOUT_SKIP;
    }
    *(struct kl_describe_call *)memory = (struct kl_describe_call){
        .op = { .run = kl_group_describe },
        .version = request->version,
        .result = result,
    };
    return kl_api_group_partition(request, result->group_id);
}

static void collect_describe(struct kl_request *request, void *arg, size_t item, void *memory)
{
    (void)arg;
    (void)item;
    const struct kl_describe_groups_request *body = request->body;
    const struct kl_describe_call *call = memory;
    struct kl_describe_groups_response_group *result = call->result;
    const struct kl_str group_id = result->group_id;
    if (call->op.error != KL_WIRE_NONE) {
        *result = kl_describe_groups_response_group_defaults;
        result->group_id = group_id;
        result->error_code = (int16_t)call->op.error;
    } else if (result->error_code == KL_WIRE_NONE && body->include_authorized_operations) {
        result->authorized_operations =
            kl_request_authorized_operations(request, KL_RESOURCE_GROUP, group_id);
    }
}

void kl_api_describe_groups(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_describe_call),
        .prepare = prepare_describe,
        .collect = collect_describe,
        .finish = kl_request_finish,
    };
    const struct kl_describe_groups_request *body = request->body;
    const struct kl_str_array ids = kl_api_distinct_ids(request, body->groups);
    struct kl_describe_groups_response *response =
        KL_ARENA_NEW(request->arena, struct kl_describe_groups_response);
    response->groups = kl_describe_groups_response_group_array(request->arena, ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        response->groups.items[i].group_id = ids.items[i];
    }
    kl_fanout_run(request, kl_group_coordinator_runtime(request->services->groups), &callbacks,
                  ids.count, response);
}

struct deletion {
    struct kl_request *request;
    struct kl_delete_groups_response response;
    /* The share groups whose state is being deleted, plus one until every shard has answered. */
    size_t pending_count;
};

struct share_deletion {
    struct deletion *deletion;
    struct kl_delete_groups_response_result *result;
};

static int32_t prepare_delete(struct kl_request *request, void *arg, size_t item, void *memory)
{
    const struct deletion *deletion = arg;
    struct kl_delete_groups_response_result *result = &deletion->response.results.items[item];
    if (!kl_request_authorize(request, KL_ACL_DELETE, KL_RESOURCE_GROUP, result->group_id)) {
        result->error_code = KL_WIRE_GROUP_AUTHORIZATION_FAILED;
        return KL_FANOUT_SKIP;
    }
    *(struct kl_delete_call *)memory = (struct kl_delete_call){
        .op = { .run = kl_group_delete, .may_write = true },
        .result = result,
    };
    return kl_api_group_partition(request, result->group_id);
}

static void finish_delete(struct kl_request *request, void *arg)
{
    struct deletion *deletion = arg;
    if (--deletion->pending_count > 0) {
        return;
    }
    KL_EACH(result, deletion->response.results) {
        result->error_message = kl_str_from(kl_wire_error_message(result->error_code));
    }
    kl_request_finish(request, &deletion->response);
}

static void on_share_group_deleted(void *arg, enum kl_wire_error error)
{
    const struct share_deletion *share = arg;
    share->result->error_code = (int16_t)error;
    finish_delete(share->deletion->request, share->deletion);
}

static void collect_delete(struct kl_request *request, void *arg, size_t item, void *memory)
{
    (void)item;
    const struct kl_delete_call *call = memory;
    if (call->op.error != KL_WIRE_NONE) {
        call->result->error_code = (int16_t)call->op.error;
    } else if (call->share_change) {
        struct share_deletion *share = KL_ARENA_NEW(request->arena, struct share_deletion);
        *share = (struct share_deletion){ .deletion = arg, .result = call->result };
        share->deletion->pending_count++;
        kl_share_change_run(request->services->groups, request->services->persister,
                            call->share_change, request->arena, on_share_group_deleted, share);
    }
}

void kl_api_delete_groups(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_delete_call),
        .prepare = prepare_delete,
        .collect = collect_delete,
        .finish = finish_delete,
    };
    const struct kl_delete_groups_request *body = request->body;
    const struct kl_str_array ids = kl_api_distinct_ids(request, body->groups_names);
    struct deletion *deletion = KL_ARENA_NEW(request->arena, struct deletion);
    *deletion = (struct deletion){ .request = request, .pending_count = 1 };
    struct kl_delete_groups_response *response = &deletion->response;
    response->results = kl_delete_groups_response_result_array(request->arena, ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        response->results.items[i].group_id = ids.items[i];
    }
    kl_fanout_run(request, kl_group_coordinator_runtime(request->services->groups), &callbacks,
                  ids.count, deletion);
}

struct listing {
    struct kl_group_filter filter;
    bool may_see_all;
    struct kl_list_groups_response response;
};

static int32_t prepare_list(struct kl_request *request, void *arg, size_t item, void *memory)
{
    (void)request;
    const struct listing *listing = arg;
    *(struct kl_list_call *)memory = (struct kl_list_call){
        .op = { .run = kl_group_list },
        .filter = listing->filter,
    };
    return (int32_t)item;
}

static void collect_list(struct kl_request *request, void *arg, size_t item, void *memory)
{
    (void)item;
    struct listing *listing = arg;
    const struct kl_list_call *call = memory;
    if (call->op.error == KL_WIRE_NOT_COORDINATOR) {
        return; /* Another broker leads this shard, and lists its groups. */
    }
    if (call->op.error != KL_WIRE_NONE) {
        listing->response.error_code = (int16_t)call->op.error;
        return;
    }
    KL_EACH(group, call->groups) {
        if (listing->may_see_all ||
            kl_request_authorize_unlogged(request, KL_ACL_DESCRIBE, KL_RESOURCE_GROUP,
                                          group->group_id)) {
            *kl_list_groups_response_group_push(request->arena, &listing->response.groups) = *group;
        }
    }
}

static void finish_list(struct kl_request *request, void *arg)
{
    struct listing *listing = arg;
    if (listing->response.error_code != KL_WIRE_NONE) {
        listing->response.groups.count = 0;
    }
    kl_request_finish(request, &listing->response);
}

void kl_api_list_groups(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_list_call),
        .prepare = prepare_list,
        .collect = collect_list,
        .finish = finish_list,
    };
    struct listing *listing = KL_ARENA_NEW(request->arena, struct listing);
    listing->filter = kl_group_filter_parse(request->body);
    listing->may_see_all = kl_request_authorize_unlogged(request, KL_ACL_DESCRIBE,
                                                         KL_RESOURCE_CLUSTER, KL_CLUSTER_NAME);
    const struct kl_topic_image *topic = kl_coordinator_topic(
        kl_group_coordinator_runtime(request->services->groups), kl_request_image(request));
    kl_fanout_run(request, kl_group_coordinator_runtime(request->services->groups), &callbacks,
                  topic ? topic->partitions.count : 0, listing);
}
