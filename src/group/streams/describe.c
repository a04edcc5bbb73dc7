/* Handles StreamsGroupDescribe (KIP-1071). */
#include "streams/streams_group_internal.h"

/* Short names for generated types. */
typedef struct kl_streams_group_describe_response_topic described_topic;
typedef struct kl_streams_group_describe_response_pair described_pair;

static int compare_topics(const void *a, const void *b)
{
    return kl_str_compare(((const described_topic *)a)->name, ((const described_topic *)b)->name);
}

/* Until all of the topology's topics are in order, it lists the partition counts as they were
 * sent. */
static struct kl_streams_group_describe_response_topic_array
describe_internal_topics(const struct kl_topology *topology,
                         struct kl_streams_group_topology_value_topic_array stored,
                         struct kl_arena *arena)
{
    struct kl_streams_group_describe_response_topic_array topics = { 0 };
    KL_EACH(internal, stored) {
        described_topic *topic = kl_streams_group_describe_response_topic_push(arena, &topics);
        topic->name = kl_arena_str(arena, internal->name);
        topic->partitions =
            topology->status == KL_STREAMS_NO_STATUS
                ? kl_topology_find_topic(topology, internal->name)->wanted_partitions
                : internal->partitions;
        topic->replication_factor = internal->replication_factor;
        KL_EACH(config, internal->topic_configs) {
            *kl_streams_group_describe_response_pair_push(arena, &topic->topic_configs) =
                (described_pair){ kl_arena_str(arena, config->key),
                                  kl_arena_str(arena, config->value) };
        }
    }
    if (topics.count > 1) {
        qsort(topics.items, topics.count, sizeof(*topics.items), compare_topics);
    }
    return topics;
}

static struct kl_streams_group_describe_response_topology *
describe_topology(const struct kl_topology *topology, struct kl_arena *arena)
{
    struct kl_streams_group_describe_response_topology *described =
        KL_ARENA_NEW(arena, struct kl_streams_group_describe_response_topology);
    described->epoch = topology->stored->epoch;
    KL_EACH(stored, topology->stored->subtopologies) {
        *kl_streams_group_describe_response_subtopology_push(arena, &described->subtopologies) =
            (struct kl_streams_group_describe_response_subtopology){
                .subtopology_id = kl_arena_str(arena, stored->subtopology_id),
                .source_topics =
                    kl_names_copy(arena, kl_names_sorted(arena, stored->source_topics)),
                .repartition_sink_topics =
                    kl_names_copy(arena, kl_names_sorted(arena, stored->repartition_sink_topics)),
                .state_changelog_topics =
                    describe_internal_topics(topology, stored->state_changelog_topics, arena),
                .repartition_source_topics =
                    describe_internal_topics(topology, stored->repartition_source_topics, arena),
            };
    }
    return described;
}

static struct kl_streams_group_describe_response_assignment
describe_tasks(const struct kl_subtopology_ids *ids, struct kl_assignment_set rest,
               struct kl_arena *arena)
{
    struct kl_streams_group_describe_response_assignment assignment = { 0 };
    struct kl_streams_group_describe_response_tasks_array *lists[] = { &assignment.active_tasks,
                                                                       &assignment.standby_tasks,
                                                                       &assignment.warmup_tasks };
    for (struct kl_task_run run; kl_tasks_next_run(ids, &rest, arena, &run);) {
        *kl_streams_group_describe_response_tasks_push(arena, lists[run.role]) =
            (struct kl_streams_group_describe_response_tasks){ run.subtopology_id, run.partitions };
    }
    return assignment;
}

static struct kl_streams_group_describe_response_offset_array
describe_offsets(const struct kl_subtopology_ids *ids, const struct kl_task_offsets *reported,
                 struct kl_arena *arena)
{
    struct kl_streams_group_describe_response_offset_array offsets = { 0 };
    KL_EACH(entry, *reported) {
        *kl_streams_group_describe_response_offset_push(arena, &offsets) =
            (struct kl_streams_group_describe_response_offset){
                kl_arena_str(arena, kl_task_subtopology_id(ids, &entry->task)),
                entry->task.partition, entry->offset
            };
    }
    return offsets;
}

static void describe_member(const struct kl_modern_member *member, struct kl_arena *arena,
                            struct kl_streams_group_describe_response_member *result)
{
    const struct kl_subtopology_ids *ids = &kl_streams_of(member->group)->subtopology_ids;
    const struct kl_streams_member *extended = kl_streams_member(member);
    const struct kl_streams_fields *own = &extended->own;
    *result = (struct kl_streams_group_describe_response_member){
        .member_id = kl_arena_str(arena, member->id),
        .member_epoch = member->current.epoch,
        .instance_id = kl_arena_str(arena, member->metadata.instance_id),
        .rack_id = kl_arena_str(arena, member->metadata.rack_id),
        .client_id = kl_arena_str(arena, member->metadata.client.id),
        .client_host = kl_arena_str(arena, member->metadata.client.host),
        .topology_epoch = own->topology_epoch,
        .process_id = kl_arena_str(arena, own->process_id),
        .task_offsets = describe_offsets(ids, &extended->offsets, arena),
        .task_end_offsets = describe_offsets(ids, &extended->end_offsets, arena),
        .assignment = describe_tasks(ids, member->current.assigned, arena),
        .target_assignment = describe_tasks(ids, member->target, arena),
    };
    if (own->endpoint.host.data) {
        result->user_endpoint =
            KL_ARENA_NEW(arena, struct kl_streams_group_describe_response_endpoint);
        result->user_endpoint->host = kl_arena_str(arena, own->endpoint.host);
        result->user_endpoint->port = own->endpoint.port;
    }
    KL_EACH(tag, own->tags) {
        *kl_streams_group_describe_response_pair_push(arena, &result->client_tags) =
            (described_pair){ kl_arena_str(arena, tag->key), kl_arena_str(arena, tag->value) };
    }
}

static void describe_group(struct kl_coordinator_context *context, const struct kl_group *group,
                           struct kl_arena *arena,
                           struct kl_streams_group_describe_response_group *result)
{
    const struct kl_topology *topology = kl_streams_topology(context, group);
    result->group_state = kl_str_from(kl_group_state_name(kl_group_ops(group)->state(group)));
    result->group_epoch = kl_modern_of(group)->epoch;
    result->assignment_epoch = kl_modern_of(group)->assignment_epoch;
    result->topology = topology ? describe_topology(topology, arena) : NULL;
    result->assignor_name = KL_STR("sticky");
    const struct kl_modern_members members = kl_modern_sorted_members(group, &context->scratch);
    KL_EACH(member, members) {
        describe_member(*member, arena,
                        kl_streams_group_describe_response_member_push(arena, &result->members));
    }
}

void kl_group_streams_describe(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    const struct kl_streams_describe_call *call =
        KL_CONTAINER_OF(op, struct kl_streams_describe_call, op);
    struct kl_streams_group_describe_response_group *result = call->result;
    const struct kl_group *group = kl_group_find(context->state, result->group_id);
    if (kl_streams_of(group)) {
        describe_group(context, group, op->arena, result);
    } else {
        result->error_code = KL_WIRE_GROUP_ID_NOT_FOUND;
        result->error_message =
            kl_arena_format(op->arena, "Group %.*s %s.", KL_STR_ARG(result->group_id),
                            group ? "is not a streams group" : "not found");
    }
    kl_context_answer(context, op);
}
