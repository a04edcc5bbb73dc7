/* Copies groups and their offsets out of the coordinators' shards. A shard's loop copies only a
 * few thousand values at a time, and the measuring thread indexes them between those steps. */
#include "klamm/group/group_coordinator.h"
#include "klamm/group/shard.h"
#include "klamm/metadata/image.h"
#include "klamm/share/share_coordinator.h"
#include "lag/snapshot.h"

/* A step ends with the group that brings it to this many groups and offsets. */
#define STEP_ENTRIES 2000

struct copied_offset {
    struct kl_str group_id;
    struct kl_str topic; /* Null for a share-partition, which has topic_id instead. */
    struct kl_uuid topic_id;
    int32_t partition;
    int32_t finished_count;
    int64_t offset;
};

struct copying {
    struct kl_lag_snapshot *snapshot;
    const struct kl_image *image;

    /* What the current step has copied. */
    struct kl_arena names;
    KL_VEC(struct kl_group_summary) groups;
    KL_VEC(struct copied_offset) offsets;
    struct kl_str last_topic;
};

static void copy_group(void *arg, const struct kl_group_summary *group)
{
    struct copying *copying = arg;
    struct kl_group_summary copy = *group;
    copy.id = kl_arena_str(&copying->names, group->id);
    KL_VEC_PUSH(&copying->groups, copy);
}

static void copy_offset(void *arg, struct kl_str topic, int32_t partition, int64_t offset)
{
    struct copying *copying = arg;
    if (!copying->last_topic.data || !kl_str_equal(copying->last_topic, topic)) {
        copying->last_topic = kl_arena_str(&copying->names, topic);
    }
    KL_VEC_PUSH(&copying->offsets,
                (struct copied_offset){
                    .group_id = copying->groups.items[copying->groups.count - 1].id,
                    .topic = copying->last_topic,
                    .partition = partition,
                    .offset = offset,
                });
}

static void copy_groups_step(void *arg, const void *state, struct kl_map_scan *scan)
{
    struct copying *copying = arg;
    struct kl_group_visitor visitor = { copy_group, copy_offset, copying };
    while (!scan->is_done && copying->groups.count + copying->offsets.count < STEP_ENTRIES) {
        kl_group_shard_scan(state, scan, &visitor);
    }
}

static void copy_share_state(void *arg, const struct kl_share_key *key,
                             const struct kl_share_state *state)
{
    struct copying *copying = arg;
    KL_VEC_PUSH(&copying->offsets, (struct copied_offset){
                                       .group_id = kl_arena_str(&copying->names, key->group_id),
                                       .topic_id = key->topic_id,
                                       .partition = key->partition,
                                       .finished_count = state->delivery_complete_count,
                                       .offset = state->start_offset,
                                   });
}

static void copy_share_step(void *arg, const void *state, struct kl_map_scan *scan)
{
    struct copying *copying = arg;
    while (!scan->is_done && copying->offsets.count < STEP_ENTRIES) {
        kl_share_shard_scan(state, scan, copy_share_state, copying);
    }
}

static struct kl_lag_group *find_or_add_group(struct kl_lag_snapshot *snapshot, struct kl_str id)
{
    struct kl_lag_group *group = kl_map_get(&snapshot->groups_by_id, kl_str_bytes(id));
    if (!group) {
        group = KL_ARENA_NEW(&snapshot->arena, struct kl_lag_group);
        group->id = kl_arena_str(&snapshot->arena, id);
        kl_map_put(&snapshot->groups_by_id, kl_str_bytes(group->id), group);
        KL_VEC_PUSH(&snapshot->groups, group);
    }
    return group;
}

static const struct kl_lag_partition *find_or_add_partition(struct kl_lag_snapshot *snapshot,
                                                            const struct kl_topic_image *topic,
                                                            const struct kl_partition_image *image)
{
    const struct kl_lag_partition_key key = { topic->id, image->index };
    struct kl_lag_partition *partition = kl_map_get(&snapshot->partitions, KL_BYTES_OF(key));
    if (!partition) {
        partition = KL_ARENA_NEW(&snapshot->arena, struct kl_lag_partition);
        *partition = (struct kl_lag_partition){ key, kl_arena_str(&snapshot->arena, topic->name),
                                                image->leader, .high_watermark = -1 };
        kl_map_put(&snapshot->partitions, KL_BYTES_OF(partition->key), partition);
    }
    return partition;
}

static void add_offset(struct copying *copying, const struct copied_offset *copy)
{
    const struct kl_topic_image *topic = copy->topic.data
                                             ? kl_image_topic(copying->image, copy->topic)
                                             : kl_image_topic_by_id(copying->image, copy->topic_id);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, copy->partition) : NULL;
    if (!partition || copy->offset < 0) {
        return;
    }
    struct kl_lag_group *group = find_or_add_group(copying->snapshot, copy->group_id);
    group->has_share_state = !copy->topic.data;
    KL_VEC_PUSH(&group->offsets,
                (struct kl_lag_offset){
                    .partition = find_or_add_partition(copying->snapshot, topic, partition),
                    .offset = copy->offset,
                    .finished_count = copy->finished_count,
                });
}

static void index_step(void *arg)
{
    struct copying *copying = arg;
    KL_EACH(summary, copying->groups) {
        struct kl_lag_group *group = find_or_add_group(copying->snapshot, summary->id);
        group->type = summary->type;
        group->state = kl_group_state_name(summary->state);
        group->member_count = summary->member_count;
    }
    KL_EACH(copy, copying->offsets) {
        add_offset(copying, copy);
    }
    copying->groups.count = copying->offsets.count = 0;
    copying->last_topic = KL_STR_NULL;
    kl_arena_fini(&copying->names);
}

void kl_lag_copy_offsets(struct kl_lag_snapshot *snapshot, const struct kl_services *services,
                         const struct kl_image *image)
{
    struct copying copying = { .snapshot = snapshot, .image = image };
    kl_coordinator_scan(kl_group_coordinator_runtime(services->groups), copy_groups_step,
                        index_step, &copying);
    kl_coordinator_scan(kl_share_coordinator_runtime(services->share_coordinator), copy_share_step,
                        index_step, &copying);
    KL_VEC_FINI(&copying.groups);
    KL_VEC_FINI(&copying.offsets);
}
