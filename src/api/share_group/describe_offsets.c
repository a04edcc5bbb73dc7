/* Handles DescribeShareGroupOffsets, in three steps. The group coordinator lists the partitions of
 * each group for which the request names none. The share coordinators give the start offsets. The
 * partitions' leaders give the end offsets, for the lag (KIP-1226). */
#include "fanout.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/share_group_offsets.h"
#include "klamm/share/persister.h"
#include "request_memory.h"
#include "share_group/handlers.h"

#define SUMMARY_TIMEOUT_MS 5000

/* Short names for generated types. */
typedef struct kl_describe_share_group_offsets_response_group group_result;
typedef struct kl_describe_share_group_offsets_response_topic topic_result;
typedef struct kl_describe_share_group_offsets_response_partition partition_result;

struct description {
    struct kl_request *request;
    struct kl_describe_share_group_offsets_response response;
    /* A summary for each partition in the response that is_wanted, in the response's order. */
    struct kl_share_requests summaries;
    int64_t *end_offsets;
};

static void refuse(group_result *group, enum kl_wire_error error)
{
    group->topics.count = 0;
    group->error_code = (int16_t)error;
    group->error_message = kl_api_share_group_message(error, NULL);
}

static partition_result *add_partition(struct kl_arena *arena, topic_result *topic, int32_t index)
{
    partition_result *partition =
        kl_describe_share_group_offsets_response_partition_push(arena, &topic->partitions);
    partition->partition_index = index;
    partition->start_offset = -1;
    return partition;
}

static void list_asked(const struct kl_request *request,
                       const struct kl_describe_share_group_offsets_request_group *asked,
                       group_result *group)
{
    KL_EACH(asked_topic, asked->topics) {
        const bool is_allowed = kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC,
                                                     asked_topic->topic_name);
        const struct kl_topic_image *image =
            kl_image_topic(kl_request_image(request), asked_topic->topic_name);
        topic_result *topic =
            kl_describe_share_group_offsets_response_topic_push(request->arena, &group->topics);
        topic->topic_name = asked_topic->topic_name;
        if (is_allowed && image) {
            topic->topic_id = image->id;
        }
        KL_EACH(index, asked_topic->partitions) {
            partition_result *partition = add_partition(request->arena, topic, *index);
            if (!is_allowed) {
                partition->error_code = KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
                partition->error_message = kl_api_share_group_message(partition->error_code, NULL);
            }
        }
    }
}

static int32_t prepare(struct kl_request *request, void *arg, size_t item, void *memory)
{
    const struct description *description = arg;
    const struct kl_describe_share_group_offsets_request *body = request->body;
    const struct kl_describe_share_group_offsets_request_group *asked = &body->groups.items[item];
    group_result *group = &description->response.groups.items[item];
    group->group_id = asked->group_id;
    const enum kl_wire_error error =
        kl_api_check_share_group(request, KL_ACL_DESCRIBE, asked->group_id);
    if (error != KL_WIRE_NONE) {
        refuse(group, error);
    } else if (!asked->topics.is_null) {
        list_asked(request, asked, group);
    } else {
        *(struct kl_share_offsets_call *)memory = (struct kl_share_offsets_call){
            .op = { .run = kl_group_share_list_partitions },
            .change.group_id = asked->group_id,
        };
        return kl_api_group_partition(request, asked->group_id);
    }
    return KL_FANOUT_SKIP;
}

/* Adds the group's partitions to the response, except for topics that the client may not see. */
static void collect(struct kl_request *request, void *arg, size_t item, void *memory)
{
    const struct description *description = arg;
    const struct kl_share_offsets_call *call = memory;
    group_result *group = &description->response.groups.items[item];
    if (call->op.error != KL_WIRE_NONE || kl_request_response_is_full(request)) {
        refuse(group, call->op.error != KL_WIRE_NONE ? call->op.error : KL_WIRE_INVALID_REQUEST);
        return;
    }
    const struct kl_share_key *previous = NULL;
    topic_result *topic = NULL;
    KL_EACH(listed, call->change.requests) {
        if (!previous || !kl_uuid_equal(previous->topic_id, listed->key.topic_id)) {
            const struct kl_topic_image *image =
                kl_image_topic_by_id(kl_request_image(request), listed->key.topic_id);
            topic = NULL;
            if (image && kl_request_authorize_unlogged(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC,
                                                       image->name)) {
                topic = kl_describe_share_group_offsets_response_topic_push(request->arena,
                                                                            &group->topics);
                topic->topic_name = kl_arena_str(request->arena, image->name);
                topic->topic_id = image->id;
            }
        }
        previous = &listed->key;
        if (topic) {
            add_partition(request->arena, topic, listed->key.partition);
        }
    }
}

/* A topic that does not exist, or that the client may not see, has no id in the response. */
static bool is_wanted(const topic_result *topic)
{
    return !kl_uuid_is_zero(topic->topic_id);
}

/* A partition that does not exist has no offset, which is no error. Any other failure fails the
 * group, so that the client tries again instead of reporting that there is no offset. */
static void respond(void *arg)
{
    struct description *description = arg;
    size_t next = 0;
    KL_EACH(group, description->response.groups) {
        enum kl_wire_error error = KL_WIRE_NONE;
        KL_EACH(topic, group->topics) {
            for (size_t i = 0; is_wanted(topic) && i < topic->partitions.count; i++, next++) {
                partition_result *partition = &topic->partitions.items[i];
                const struct kl_share_request *summary = &description->summaries.items[next];
                if (summary->error == KL_WIRE_NONE) {
                    partition->start_offset = summary->state.start_offset;
                    partition->leader_epoch = summary->state.leader_epoch;
                    partition->lag =
                        kl_share_state_lag(&summary->state, description->end_offsets[next]);
                } else if (summary->error != KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION &&
                           summary->key.partition >= 0) {
                    error = summary->error;
                }
            }
        }
        if (error != KL_WIRE_NONE) {
            refuse(group, error);
        }
    }
    kl_request_finish(description->request, &description->response);
}

static void find_end_offsets(void *arg)
{
    struct description *description = arg;
    struct kl_request *request = description->request;
    description->end_offsets =
        KL_ARENA_ARRAY(request->arena, int64_t, description->summaries.count);
    if (request->version == 0) {
        respond(description); /* Version 0 has no lag. */
    } else {
        kl_persister_find_end_offsets(request->services->persister, description->summaries,
                                      description->end_offsets, request->arena, respond,
                                      description);
    }
}

static void read_summaries(struct kl_request *request, void *arg)
{
    struct description *description = arg;
    struct kl_share_requests *summaries = &description->summaries;
    size_t count = 0;
    KL_EACH(group, description->response.groups) {
        KL_EACH(topic, group->topics) {
            count += is_wanted(topic) ? topic->partitions.count : 0;
        }
    }
    summaries->items = KL_ARENA_ARRAY(request->arena, struct kl_share_request, count);
    KL_EACH(group, description->response.groups) {
        KL_EACH(topic, group->topics) {
            for (size_t i = 0; is_wanted(topic) && i < topic->partitions.count; i++) {
                summaries->items[summaries->count++] = (struct kl_share_request){
                    .operation = KL_SHARE_READ_SUMMARY,
                    .key = { group->group_id, topic->topic_id,
                             topic->partitions.items[i].partition_index },
                };
            }
        }
    }
    kl_persister_submit_all(request->services->persister, *summaries, SUMMARY_TIMEOUT_MS,
                            request->arena, find_end_offsets, description);
}

void kl_api_describe_share_group_offsets(struct kl_request *request)
{
    static const struct kl_fanout_callbacks callbacks = {
        .call_size = sizeof(struct kl_share_offsets_call),
        .prepare = prepare,
        .collect = collect,
        .finish = read_summaries,
    };
    const struct kl_describe_share_group_offsets_request *body = request->body;
    struct description *description = KL_ARENA_NEW(request->arena, struct description);
    description->request = request;
    description->response.groups =
        kl_describe_share_group_offsets_response_group_array(request->arena, body->groups.count);
    kl_fanout_run(request, kl_group_coordinator_runtime(request->services->groups), &callbacks,
                  body->groups.count, description);
}
