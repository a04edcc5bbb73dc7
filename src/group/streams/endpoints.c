/* Lists the partitions at each of a Streams group's endpoints, for interactive queries. */
#include "streams/endpoints.h"

static const struct kl_streams_group_member_metadata_value_endpoint *
endpoint_of(const struct kl_modern_member *member)
{
    return &kl_streams_member(member)->own.endpoint;
}

static uint64_t mix_text(uint64_t hash, struct kl_str text)
{
    for (size_t i = 0; i < text.size; i++) {
        hash = kl_modern_mix(hash, text.data[i]);
    }
    return hash;
}

/* A sum, so that it does not depend on the order of the member's tasks. */
static uint64_t hash_member(const struct kl_streams_group *streams,
                            const struct kl_modern_member *member)
{
    const uint64_t endpoint =
        kl_modern_mix(mix_text(0, endpoint_of(member)->host), endpoint_of(member)->port);
    uint64_t sum = endpoint;
    uint64_t run = 0;
    KL_EACH(entry, member->current.assigned) {
        if (entry == member->current.assigned.items ||
            !kl_uuid_equal(entry[-1].topic_id, entry->topic_id)) {
            run = kl_modern_mix(
                mix_text(endpoint, kl_task_subtopology_id(&streams->subtopology_ids, entry)),
                kl_task_role(entry));
        }
        sum += kl_modern_mix(run, entry->partition);
    }
    return sum;
}

int32_t kl_streams_endpoint_epoch(const struct kl_coordinator_context *context,
                                  const struct kl_group *group)
{
    struct kl_streams_group *streams = kl_streams_of(group);
    const struct kl_topology *topology = kl_streams_topology(context, group);
    if (streams->endpoint_epoch >= 0 || !topology) {
        return KL_MAX(streams->endpoint_epoch, 0);
    }
    uint64_t hash = 0;
    KL_MAP_EACH(struct kl_modern_member, member, &streams->modern.members) {
        hash += endpoint_of(member)->host.data ? hash_member(streams, member) : 0;
    }
    for (size_t i = 0; hash != 0 && i < topology->topics.count; i++) {
        hash = kl_modern_mix(hash, topology->topics.items[i]->actual_partitions);
    }
    streams->endpoint_epoch = (int32_t)(hash & INT32_MAX);
    return streams->endpoint_epoch;
}

static int compare_endpoints(const void *a, const void *b)
{
    const struct kl_streams_group_member_metadata_value_endpoint *left =
        endpoint_of(*(struct kl_modern_member *const *)a);
    const struct kl_streams_group_member_metadata_value_endpoint *right =
        endpoint_of(*(struct kl_modern_member *const *)b);
    const int order = kl_str_compare(left->host, right->host);
    return order != 0 ? order : left->port - right->port;
}

/* Adds the partitions that the tasks read. A source topic can have fewer partitions than its
 * subtopology has tasks. */
static void list_partitions(const struct kl_streams_group *streams, struct kl_assignment_set tasks,
                            struct kl_arena *arena,
                            struct kl_streams_group_heartbeat_response_host *host)
{
    for (struct kl_task_run run;
         kl_tasks_next_run(&streams->subtopology_ids, &tasks, arena, &run);) {
        const struct kl_subtopology *subtopology =
            kl_topology_find(streams->topology, run.subtopology_id);
        for (size_t i = 0; subtopology && i < subtopology->inputs.count; i++) {
            const struct kl_topology_topic *input = subtopology->inputs.items[i];
            struct kl_i32_array partitions = { .items = run.partitions.items };
            while (partitions.count < run.partitions.count &&
                   partitions.items[partitions.count] < input->actual_partitions) {
                partitions.count++;
            }
            if (partitions.count > 0) {
                *kl_streams_group_heartbeat_response_topic_push(
                    arena, run.role == KL_TASK_ACTIVE ? &host->active_partitions
                                                      : &host->standby_partitions) =
                    (struct kl_streams_group_heartbeat_response_topic){
                        kl_arena_str(arena, input->name), partitions
                    };
            }
        }
    }
}

struct kl_streams_group_heartbeat_response_host_array
kl_streams_list_endpoints(struct kl_coordinator_context *context, const struct kl_group *group,
                          struct kl_arena *arena)
{
    const struct kl_streams_group *streams = kl_streams_of(group);
    struct kl_modern_member **members =
        KL_ARENA_ARRAY(&context->scratch, struct kl_modern_member *, streams->modern.members.count);
    size_t count = 0;
    KL_MAP_EACH(struct kl_modern_member, member, &streams->modern.members) {
        if (endpoint_of(member)->host.data) {
            members[count++] = member;
        }
    }
    qsort(members, count, sizeof(*members), compare_endpoints);
    struct kl_streams_group_heartbeat_response_host_array hosts = { 0 };
    struct kl_assignment_set tasks = { 0 };
    for (size_t i = 0; i < count; i++) {
        KL_EACH(entry, members[i]->current.assigned) {
            kl_assignment_set_add(&context->scratch, &tasks, *entry);
        }
        if (i + 1 == count || compare_endpoints(&members[i], &members[i + 1]) != 0) {
            struct kl_streams_group_heartbeat_response_host *host =
                kl_streams_group_heartbeat_response_host_push(arena, &hosts);
            host->user_endpoint.host = kl_arena_str(arena, endpoint_of(members[i])->host);
            host->user_endpoint.port = endpoint_of(members[i])->port;
            kl_assignment_set_sort(&tasks);
            list_partitions(streams, tasks, arena, host);
            tasks = (struct kl_assignment_set){ 0 };
        }
    }
    return hosts;
}
