/* Bumps a modern group's epoch, and stores the target assignment that its assignor computes. */
#include "modern/target_assignment.h"

#include "klamm/base/endian.h"
#include "klamm/base/logging.h"
#include "klamm/metadata/image.h"
#include "modern/records.h"

/* The metadata hash is stored, so it must be the same in every process. It differs from Kafka's
 * hash, so a group whose coordinator moves between Kafka and Klamm gets one extra epoch bump, which
 * gives the assignor no reason to move partitions. */
int64_t kl_target_hash_topics(const struct kl_coordinator_context *context,
                              const struct kl_group *group)
{
    uint64_t sum = 0;
    KL_MAP_EACH(struct kl_name_count, entry, &kl_modern_of(group)->topics.entries) {
        const struct kl_topic_image *topic = kl_image_topic(context->image, entry->name);
        if (topic) {
            const uint64_t id = kl_modern_mix(kl_modern_mix(0, kl_load_i64(topic->id.bytes)),
                                              kl_load_i64(topic->id.bytes + 8));
            sum += kl_modern_mix(id, (int64_t)topic->partitions.count);
        }
    }
    return (int64_t)sum;
}

bool kl_target_have_topics_changed(const struct kl_coordinator_context *context,
                                   struct kl_group *group)
{
    struct kl_modern_group *modern = kl_modern_of(group);
    if (modern->hashed_offset != group->shard->topics_offset &&
        kl_target_hash_topics(context, group) != modern->metadata_hash) {
        return true;
    }
    modern->hashed_offset = group->shard->topics_offset;
    return false;
}

void kl_target_maybe_bump_epoch(struct kl_coordinator_context *context, struct kl_group *group,
                                bool has_changed)
{
    const struct kl_modern_group *modern = kl_modern_of(group);
    if (has_changed || modern->epoch <= 0 || kl_target_have_topics_changed(context, group)) {
        const bool is_in_range = modern->epoch > 0 && modern->epoch < INT32_MAX;
        kl_modern_ops(group)->write_epoch(context, group, is_in_range ? modern->epoch + 1 : 1,
                                          kl_target_hash_topics(context, group));
    }
}

/* Checks the memory limit for the new assignment. A small request can subscribe to any number of
 * partitions, so checking the request's size is not enough. */
static bool has_memory(const struct kl_coordinator_context *context,
                       struct kl_modern_members members, const struct kl_assignment_set *targets)
{
    int64_t added = 0;
    for (size_t i = 0; i < members.count; i++) {
        added += (int64_t)targets[i].count - (int64_t)members.items[i]->target.count;
    }
    return added <= 0 || kl_group_may_grow(context, KL_ALLOCATION_GROWTH,
                                           (size_t)added * (sizeof(struct kl_assigned_partition) +
                                                            KL_OWNED_PARTITION_BYTES));
}

static bool assign(struct kl_coordinator_context *context, struct kl_group *group)
{
    const struct kl_modern_ops *ops = kl_modern_ops(group);
    const struct kl_modern_members members = kl_modern_sorted_members(group, &context->scratch);
    struct kl_assignment_set *targets =
        KL_ARENA_ARRAY(&context->scratch, struct kl_assignment_set, members.count);
    ops->assign(context, group, members, targets);
    if (!has_memory(context, members, targets)) {
        return false;
    }
    for (size_t i = 0; i < members.count; i++) {
        const struct kl_modern_member *member = members.items[i];
        if (!kl_assignment_set_equal(member->target, targets[i]) &&
            !ops->write_target(context, member, targets[i])) {
            return false;
        }
    }
    return true;
}

bool kl_target_update(struct kl_coordinator_context *context, struct kl_group *group,
                      int64_t interval_ms)
{
    const struct kl_modern_group *modern = kl_modern_of(group);
    const bool is_too_soon = modern->assignment_epoch > 0 && modern->members.count > 1 &&
                             modern->assigned_wall_ms <= context->wall_ms &&
                             modern->assigned_wall_ms > context->wall_ms - interval_ms;
    if (modern->assignment_epoch == modern->epoch || is_too_soon) {
        return true;
    }
    if (!assign(context, group)) {
        return false;
    }
    KL_LOG_LIMITED(GROUP, INFO, "group %.*s has a target assignment for epoch %d, with %zu members",
                   KL_STR_ARG(group->id), modern->epoch, modern->members.count);
    return kl_modern_write_assignment_epoch(context, group, modern->epoch, context->wall_ms);
}
