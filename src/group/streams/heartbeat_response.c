/* Builds the response to a StreamsGroupHeartbeat: the member's tasks, the group's status and the
 * endpoints. */
#include "streams/heartbeat_response.h"

#include "streams/endpoints.h"
#include "streams/internal_topics.h"

/* How often a member reports its task offsets, and how far behind a warm-up task may be to count as
 * caught up. Kafka has the same values, and no public setting for them. */
#define TASK_OFFSET_INTERVAL_MS 60000
#define ACCEPTABLE_RECOVERY_LAG 10000

static void add_status(struct kl_streams_heartbeat_call *call, enum kl_streams_status code,
                       struct kl_str detail)
{
    *kl_streams_group_heartbeat_response_status_push(call->op.arena, &call->response.status) =
        (struct kl_streams_group_heartbeat_response_status){ (int8_t)code, detail };
}

static void list_tasks(const struct kl_modern_member *member,
                       struct kl_streams_heartbeat_call *call)
{
    struct kl_streams_group_heartbeat_response_tasks_array *lists[] = {
        &call->response.active_tasks,
        &call->response.standby_tasks,
        &call->response.warmup_tasks,
    };
    for (size_t i = 0; i < KL_COUNT_OF(lists); i++) {
        lists[i]->is_null = false;
    }
    const struct kl_subtopology_ids *ids = &kl_streams_of(member->group)->subtopology_ids;
    struct kl_assignment_set rest = member->current.assigned;
    for (struct kl_task_run run; kl_tasks_next_run(ids, &rest, call->op.arena, &run);) {
        *kl_streams_group_heartbeat_response_tasks_push(call->op.arena, lists[run.role]) =
            (struct kl_streams_group_heartbeat_response_tasks){ run.subtopology_id,
                                                                run.partitions };
    }
}

/* Adds the parts of the response that name topics. */
static void describe_topics(const struct kl_heartbeat *heartbeat,
                            const struct kl_topology *topology,
                            struct kl_streams_heartbeat_call *call)
{
    struct kl_arena *arena = call->op.arena;
    if (topology->status != KL_STREAMS_NO_STATUS) {
        add_status(call, topology->status,
                   kl_arena_str(arena, kl_str_from(topology->status_detail)));
    }
    if (topology->status == KL_STREAMS_MISSING_INTERNAL_TOPICS) {
        call->missing_topics = kl_topology_missing_topics(topology, arena);
    }
    call->response.endpoint_information_epoch =
        kl_streams_endpoint_epoch(heartbeat->context, heartbeat->group);
    if (call->request->endpoint_information_epoch != call->response.endpoint_information_epoch) {
        call->response.partitions_by_user_endpoint =
            kl_streams_list_endpoints(heartbeat->context, heartbeat->group, arena);
    }
}

static void check_client_tags(const struct kl_heartbeat *heartbeat,
                              struct kl_streams_heartbeat_call *call)
{
    const struct kl_str_array keys =
        kl_streams_tag_keys(kl_streams_of(heartbeat->group)->configs, &heartbeat->context->scratch);
    KL_EACH(key, keys) {
        if (!kl_streams_find_tag(kl_streams_member(heartbeat->member)->own.tags, *key).data) {
            add_status(call, KL_STREAMS_MISSING_CLIENT_TAGS,
                       kl_arena_format(call->op.arena,
                                       "Standby tasks are placed by the tag %.*s. Set "
                                       "client.tag.%.*s in the application.",
                                       KL_STR_ARG(*key), KL_STR_ARG(*key)));
            return;
        }
    }
}

void kl_streams_respond(const struct kl_heartbeat *heartbeat,
                        struct kl_streams_heartbeat_call *call)
{
    const struct kl_streams_group *streams = kl_streams_of(heartbeat->group);
    const struct kl_modern_member *member = heartbeat->member;
    struct kl_arena *arena = call->op.arena;
    call->response.member_id = heartbeat->member_id;
    call->response.member_epoch = member->current.epoch;
    call->response.heartbeat_interval_ms = kl_heartbeat_interval_ms(heartbeat);
    call->response.task_offset_interval_ms = TASK_OFFSET_INTERVAL_MS;
    call->response.acceptable_recovery_lag = ACCEPTABLE_RECOVERY_LAG;
    /* A member that reports other tasks than it is assigned may have missed a response. */
    if (heartbeat->member_epoch == 0 || heartbeat->has_assignment_changed ||
        (heartbeat->owned &&
         !kl_assignment_set_equal(*heartbeat->owned, member->current.assigned))) {
        list_tasks(member, call);
    }
    if (streams->modern.assignment_epoch != streams->modern.epoch) {
        add_status(call, KL_STREAMS_ASSIGNMENT_DELAYED,
                   KL_STR("The group waits for more members before it assigns tasks."));
    }
    const struct kl_topology *topology = kl_streams_topology(heartbeat->context, heartbeat->group);
    const int32_t own_epoch = kl_streams_member(member)->own.topology_epoch;
    if (topology && own_epoch < topology->stored->epoch) {
        /* The member was authorised for the topics of its own topology only, so it is not told the
         * group's. */
        add_status(call, KL_STREAMS_STALE_TOPOLOGY,
                   kl_arena_format(
                       arena, "The member's topology has epoch %d, and the group's has epoch %d.",
                       own_epoch, topology->stored->epoch));
    } else if (topology) {
        describe_topics(heartbeat, topology, call);
    }
    if (streams->shutdown_requester.data) {
        add_status(
            call, KL_STREAMS_SHUTDOWN_APPLICATION,
            kl_arena_format(
                arena,
                "Member %.*s had a fatal error, and asked the whole application to shut down.",
                KL_STR_ARG(streams->shutdown_requester)));
    }
    if (call->version >= 1) {
        check_client_tags(heartbeat, call);
    }
}
