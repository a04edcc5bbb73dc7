/* Lists groups from the latest lag measurement, and one group's members from its shard. */
#include "report/groups.h"

#include "klamm/base/rcu.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/group/members.h"
#include "klamm/metadata/image.h"
#include "report/query.h"

/* Clients choose their ids, which may have 32 KiB each. A list stops at this much text. */
#define MAX_LIST_BYTES (256 * KL_KIB)

#define MAX_MEMBER_PARTITIONS 50

struct member_listing {
    const struct kl_image *image;
    struct kl_str group_id;
    struct kl_arena *arena;
    struct kl_describe_node_response_member_array *members;
    size_t max_used_bytes;
};

static bool add_member(void *arg, struct kl_str member_id, struct kl_str instance_id,
                       struct kl_group_client client)
{
    const struct member_listing *listing = arg;
    struct kl_arena *arena = listing->arena;
    if (listing->members->count == KL_REPORT_MAX_DETAILS ||
        arena->used_bytes > listing->max_used_bytes) {
        return false;
    }
    *kl_describe_node_response_member_push(arena, listing->members) =
        (struct kl_describe_node_response_member){
            .id = kl_arena_str(arena, member_id),
            .instance_id = kl_arena_str(arena, instance_id),
            .client_id = kl_arena_str(arena, client.id),
            .client_host = kl_arena_str(arena, client.host),
        };
    return true;
}

static bool add_partition(void *arg, const struct kl_member_partition *partition)
{
    const struct member_listing *listing = arg;
    struct kl_describe_node_response_member *member =
        &listing->members->items[listing->members->count - 1];
    const struct kl_topic_image *topic =
        partition->topic.data ? kl_image_topic(listing->image, partition->topic)
                              : kl_image_topic_by_id(listing->image, partition->topic_id);
    member->has_more = member->assignment.count == MAX_MEMBER_PARTITIONS;
    if (topic && !member->has_more) {
        *kl_describe_node_response_assigned_push(listing->arena, &member->assignment) =
            (struct kl_describe_node_response_assigned){
                .topic = kl_arena_str(listing->arena, topic->name),
                .partition_index = partition->index,
            };
    }
    return !member->has_more;
}

static void list_shard_members(void *arg, const void *state)
{
    const struct member_listing *listing = arg;
    const struct kl_member_visitor visitor = { add_member, add_partition, arg };
    kl_group_visit_members(state, listing->group_id, &visitor);
}

static void list_members(const struct kl_services *services, struct kl_str group_id,
                         struct kl_arena *arena, struct kl_describe_node_response *report)
{
    struct member_listing listing = { kl_rcu_acquire(services->image), group_id, arena,
                                      &report->members, arena->used_bytes + (2 * MAX_LIST_BYTES) };
    kl_coordinator_visit(kl_group_coordinator_runtime(services->groups), list_shard_members,
                         &listing);
    kl_image_release(listing.image);
}

static void list_offsets(const struct kl_lag_group *group, struct kl_arena *arena,
                         struct kl_describe_node_response *report)
{
    for (size_t i = 0; i < KL_MIN(group->offsets.count, KL_REPORT_MAX_DETAILS); i++) {
        const struct kl_lag_offset *offset = &group->offsets.items[i];
        *kl_describe_node_response_offset_push(arena, &report->offsets) =
            (struct kl_describe_node_response_offset){
                .topic = kl_arena_str(arena, offset->partition->topic),
                .partition_index = offset->partition->key.index,
                .offset = offset->offset,
                .lag = offset->lag,
                .lag_ms = offset->lag_ms,
                .is_current = offset->partition->is_current,
            };
    }
}

static struct kl_describe_node_response_group row_of(const struct kl_lag_group *group,
                                                     struct kl_arena *arena)
{
    return (struct kl_describe_node_response_group){
        .id = kl_arena_str(arena, group->id),
        .type = kl_str_from(group->type),
        .state = kl_str_from(group->state),
        .members = (int32_t)group->member_count,
        .partitions = (int32_t)group->offsets.count,
        .lag = group->lag,
        .lag_ms = group->lag_ms,
        .unknown_partitions = (int32_t)group->unknown_count,
        .undated_partitions = (int32_t)group->undated_count,
    };
}

static void list_groups(const struct kl_lag_snapshot *snapshot, struct kl_str search,
                        struct kl_arena *arena, struct kl_describe_node_response *report)
{
    size_t id_bytes = 0;
    KL_EACH(group, snapshot->groups) {
        if (!kl_name_matches((*group)->id, search)) {
            continue;
        }
        report->group_count += (*group)->type != NULL;
        if (report->groups.count < KL_REPORT_MAX_ROWS && id_bytes < MAX_LIST_BYTES) {
            *kl_describe_node_response_group_push(arena, &report->groups) = row_of(*group, arena);
            id_bytes += (*group)->id.size;
        }
    }
}

void kl_groups_report(const struct kl_services *services, struct kl_lag_monitor *lag,
                      const struct kl_describe_node_request *request, struct kl_arena *arena,
                      struct kl_describe_node_response *report)
{
    const struct kl_lag_snapshot *snapshot = kl_lag_recent(lag);
    if (!snapshot) {
        report->group_count = -1;
        return;
    }
    list_groups(snapshot, request->group_search, arena, report);
    const struct kl_lag_group *opened =
        request->group.data ? kl_map_get(&snapshot->groups_by_id, kl_str_bytes(request->group))
                            : NULL;
    if (opened) {
        list_offsets(opened, arena, report);
    }
    if (opened && opened->type) {
        list_members(services, opened->id, arena, report);
    }
    kl_lag_snapshot_release(snapshot);
}
