/* Handles OffsetFetch. Versions before 8 name a single group, and are converted to and from the
 * batched form (KIP-709). */
#include "fanout.h"
#include "handlers.h"
#include "klamm/base/clock.h"
#include "klamm/base/map.h"
#include "klamm/metadata/image.h"

struct fetch {
    struct kl_offset_fetch_request_group_array groups;
    struct kl_offset_fetch_response response;
    int64_t arrived_ns;
};

static void list_topic(const struct kl_request *request,
                       const struct kl_offset_fetch_request_group_topic *topic,
                       struct kl_offset_fetch_response_group_topic *result)
{
    enum kl_wire_error error = KL_WIRE_NONE;
    result->name = topic->name;
    result->topic_id = topic->topic_id;
    if (request->version >= 10) {
        const struct kl_topic_image *image =
            kl_image_topic_by_id(kl_request_image(request), topic->topic_id);
        if (image) {
            result->name = kl_arena_str(request->arena, image->name);
        } else {
            error = KL_WIRE_UNKNOWN_TOPIC_ID;
        }
    }
    if (error == KL_WIRE_NONE &&
        !kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC, result->name)) {
        error = KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
    }
    result->partitions = kl_offset_fetch_response_group_partition_array(
        request->arena, topic->partition_indexes.count);
    for (size_t i = 0; i < result->partitions.count; i++) {
        result->partitions.items[i].partition_index = topic->partition_indexes.items[i];
        result->partitions.items[i].committed_offset = -1;
        result->partitions.items[i].error_code = (int16_t)error;
    }
}

static int32_t prepare(struct kl_request *request, void *arg, size_t item, void *memory)
{
    const struct kl_offset_fetch_request *body = request->body;
    const struct fetch *fetch = arg;
    const struct kl_offset_fetch_request_group *group = &fetch->groups.items[item];
    struct kl_offset_fetch_response_group *result = &fetch->response.groups.items[item];
    if (result->error_code == KL_WIRE_NONE &&
        !kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_GROUP, group->group_id)) {
        result->error_code = KL_WIRE_GROUP_AUTHORIZATION_FAILED;
    }
    if (result->error_code != KL_WIRE_NONE) {
        return KL_FANOUT_SKIP;
    }
    result->topics =
        kl_offset_fetch_response_group_topic_array(request->arena, group->topics.count);
    for (size_t i = 0; i < group->topics.count; i++) {
        list_topic(request, &group->topics.items[i], &result->topics.items[i]);
    }
    *(struct kl_offset_fetch_call *)memory = (struct kl_offset_fetch_call){
        .op = { .run = kl_group_fetch_offsets, .fresh_as_of_ns = fetch->arrived_ns },
        .member_id = group->member_id,
        .member_epoch = group->member_epoch,
        .wants_all = group->topics.is_null,
        .require_stable = body->require_stable,
        .result = result,
    };
    return kl_api_group_partition(request, group->group_id);
}

static void keep_visible_topics(const struct kl_request *request,
                                struct kl_offset_fetch_response_group_topic_array *topics)
{
    size_t kept = 0;
    KL_EACH(topic, *topics) {
        if (kl_request_authorize_unlogged(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC,
                                          topic->name) &&
            (request->version < 10 || !kl_uuid_is_zero(topic->topic_id))) {
            topics->items[kept++] = *topic;
        }
    }
    topics->count = kept;
}

static void collect(struct kl_request *request, void *arg, size_t item, void *memory)
{
    (void)arg;
    (void)item;
    const struct kl_offset_fetch_call *call = memory;
    if (call->op.error != KL_WIRE_NONE) {
        call->result->error_code = (int16_t)call->op.error;
    }
    if (call->result->error_code != KL_WIRE_NONE) {
        call->result->topics.count = 0;
    } else if (call->wants_all) {
        keep_visible_topics(request, &call->result->topics);
    }
}

/* Version 1 has no top-level error code, so a group's error is set on every requested partition. */
static void refuse_partitions(const struct kl_request *request, int16_t error_code,
                              struct kl_offset_fetch_response *response)
{
    const struct kl_offset_fetch_request *body = request->body;
    KL_EACH(topic, body->topics) {
        struct kl_offset_fetch_response_topic *result =
            kl_offset_fetch_response_topic_push(request->arena, &response->topics);
        result->name = topic->name;
        KL_EACH(index, topic->partition_indexes) {
            struct kl_offset_fetch_response_partition *partition =
                kl_offset_fetch_response_partition_push(request->arena, &result->partitions);
            partition->partition_index = *index;
            partition->committed_offset = -1;
            partition->error_code = error_code;
        }
    }
}

static void unbatch(const struct kl_request *request, struct kl_offset_fetch_response *response)
{
    const struct kl_offset_fetch_response_group *group = response->groups.items;
    if (group->error_code != KL_WIRE_NONE && request->version < 2) {
        refuse_partitions(request, group->error_code, response);
        return;
    }
    response->error_code = group->error_code;
    KL_EACH(topic, group->topics) {
        struct kl_offset_fetch_response_topic *result =
            kl_offset_fetch_response_topic_push(request->arena, &response->topics);
        result->name = topic->name;
        result->partitions =
            kl_offset_fetch_response_partition_array(request->arena, topic->partitions.count);
        for (size_t i = 0; i < topic->partitions.count; i++) {
            const struct kl_offset_fetch_response_group_partition *partition =
                &topic->partitions.items[i];
            result->partitions.items[i] = (struct kl_offset_fetch_response_partition){
                .partition_index = partition->partition_index,
                .committed_offset = partition->committed_offset,
                .committed_leader_epoch = partition->committed_leader_epoch,
                .metadata = partition->metadata,
                .error_code = partition->error_code,
            };
        }
    }
}

static void finish(struct kl_request *request, void *arg)
{
    struct fetch *fetch = arg;
    if (request->version < 8) {
        unbatch(request, &fetch->response);
    }
    kl_request_finish(request, &fetch->response);
}

static struct kl_offset_fetch_request_group_array batch_of_one(const struct kl_request *request)
{
    const struct kl_offset_fetch_request *body = request->body;
    const struct kl_offset_fetch_request_group_array groups =
        kl_offset_fetch_request_group_array(request->arena, 1);
    struct kl_offset_fetch_request_group *group = groups.items;
    group->group_id = body->group_id;
    group->topics = kl_offset_fetch_request_group_topic_array(request->arena, body->topics.count);
    group->topics.is_null = body->topics.is_null;
    for (size_t i = 0; i < body->topics.count; i++) {
        group->topics.items[i].name = body->topics.items[i].name;
        group->topics.items[i].partition_indexes = body->topics.items[i].partition_indexes;
    }
    return groups;
}

/* How often one request may name the same group. It is limited because each repeat can return all
 * of the group's offsets. */
#define MAX_GROUP_REPEATS 4

static void init_results(const struct kl_request *request, struct fetch *fetch)
{
    fetch->response.groups =
        kl_offset_fetch_response_group_array(request->arena, fetch->groups.count);
    struct kl_map repeats = { 0 };
    for (size_t i = 0; i < fetch->groups.count; i++) {
        struct kl_offset_fetch_response_group *result = &fetch->response.groups.items[i];
        result->group_id = fetch->groups.items[i].group_id;
        size_t *count = kl_map_get(&repeats, kl_str_bytes(result->group_id));
        if (!count) {
            count = KL_ARENA_NEW(request->arena, size_t);
            kl_map_put(&repeats, kl_str_bytes(result->group_id), count);
        }
        if (++*count > MAX_GROUP_REPEATS) {
            result->error_code = KL_WIRE_INVALID_REQUEST;
        }
    }
    kl_map_fini(&repeats);
}

void kl_api_offset_fetch(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_offset_fetch_call),
        .prepare = prepare,
        .collect = collect,
        .finish = finish,
    };
    const struct kl_offset_fetch_request *body = request->body;
    struct fetch *fetch = KL_ARENA_NEW(request->arena, struct fetch);
    fetch->groups = request->version >= 8 ? body->groups : batch_of_one(request);
    fetch->arrived_ns = kl_monotonic_ns();
    init_results(request, fetch);
    kl_fanout_run(request, kl_group_coordinator_runtime(request->services->groups), &callbacks,
                  fetch->groups.count, fetch);
}
