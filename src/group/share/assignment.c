/* Implements the simple assignor of share groups. Every initialized partition of a subscribed topic
 * gets a member, and every member with such a topic gets a partition.
 *
 * The partitions of topics that have the same subscribers form a pool. A pool with at least as many
 * partitions as members goes to the uniform assignor, which gives each partition one member. In a
 * smaller pool, every partition is shared by the same number of members. Both ways keep the
 * previous assignment where they can, because a member that loses a partition releases the records
 * that it holds there. */
#include "klamm/group/assignors.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"
#include "share/share_group_internal.h"

KL_METRIC(assignments, "klamm_group_share_assignments_total", KL_COUNTER,
          .help = "Target assignments computed for share groups.");

struct pool {
    uint32_t *subscribers; /* Member indexes in ascending order. */
    size_t subscriber_count;
    struct kl_assignment_set partitions;
};

struct assigning {
    struct kl_arena *scratch;
    struct kl_modern_members members;
    struct kl_assignment_set *targets;
    KL_VEC(struct pool *) pools;
};

bool kl_share_is_subscribed(const struct kl_coordinator_context *context,
                            const struct kl_modern_member *member, struct kl_uuid topic_id)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(context->image, topic_id);
    return topic && kl_names_have(member->metadata.topics, topic->name);
}

static void list_pools(struct kl_coordinator_context *context, struct kl_assignment_set rest,
                       struct assigning *assigning)
{
    struct kl_arena *scratch = assigning->scratch;
    struct kl_map by_subscribers = { 0 };
    struct pool *next = NULL;
    for (struct kl_assignment_topic run; kl_assignment_set_next_topic(&rest, scratch, &run);) {
        const struct kl_topic_image *topic = kl_image_topic_by_id(context->image, run.topic_id);
        if (!next) {
            next = KL_ARENA_NEW(scratch, struct pool);
            next->subscribers = KL_ARENA_ARRAY(scratch, uint32_t, assigning->members.count);
        }
        next->subscriber_count = 0;
        for (uint32_t i = 0; topic && i < assigning->members.count; i++) {
            if (kl_names_have(assigning->members.items[i]->metadata.topics, topic->name)) {
                next->subscribers[next->subscriber_count++] = i;
            }
        }
        if (next->subscriber_count == 0) {
            continue;
        }
        const struct kl_bytes key = { (const uint8_t *)next->subscribers,
                                      next->subscriber_count * sizeof(*next->subscribers) };
        struct pool *pool = kl_map_get(&by_subscribers, key);
        if (!pool) {
            pool = next;
            next = NULL;
            kl_map_put(&by_subscribers, key, pool);
            KL_VEC_PUSH(&assigning->pools, pool);
        }
        kl_assignment_set_add_topic(scratch, &pool->partitions, run.topic_id, run.partitions, 0);
    }
    kl_map_fini(&by_subscribers);
}

/* Returns the position in the pool of a partition, or -1 if it is not in the pool. */
static ptrdiff_t position_in(const struct pool *pool, const struct kl_assigned_partition *entry)
{
    const struct kl_assigned_partition *found = kl_assignment_set_find(pool->partitions, entry);
    return found ? found - pool->partitions.items : -1;
}

/* The members of a pool that has fewer partitions than members. Each partition has the same number
 * of slots. There are fewer spare slots than partitions, so no member needs more than two. */
struct sharing {
    const struct assigning *assigning;
    const struct pool *pool;
    size_t *free_slots; /* By position in the pool. */
    struct slots {
        size_t positions[2];
        size_t count;
    } * taken; /* By index in pool->subscribers. */
};

/* Gives the subscriber its slot number count, counted from 0, in the partition at position, if that
 * slot is the one it lacks and is free. */
static void take_slot(const struct sharing *sharing, size_t subscriber, size_t count,
                      size_t position)
{
    struct slots *slots = &sharing->taken[subscriber];
    if (slots->count == count && sharing->free_slots[position] > 0 &&
        (count == 0 || slots->positions[0] != position)) {
        slots->positions[slots->count++] = position;
        sharing->free_slots[position]--;
    }
}

/* Hands out slot number count: first in the partitions that members have now, then in any. */
static void hand_out_slots(const struct sharing *sharing, size_t count)
{
    const struct pool *pool = sharing->pool;
    for (size_t i = 0; i < pool->subscriber_count; i++) {
        KL_EACH(entry, sharing->assigning->members.items[pool->subscribers[i]]->target) {
            const ptrdiff_t position = position_in(pool, entry);
            if (position >= 0) {
                take_slot(sharing, i, count, (size_t)position);
            }
        }
    }
    for (size_t position = 0; position < pool->partitions.count; position++) {
        for (size_t i = 0; i < pool->subscriber_count && sharing->free_slots[position] > 0; i++) {
            take_slot(sharing, i, count, position);
        }
    }
}

static void share_pool(const struct assigning *assigning, const struct pool *pool)
{
    const size_t partition_count = pool->partitions.count;
    const struct sharing sharing = {
        .assigning = assigning,
        .pool = pool,
        .free_slots = KL_ARENA_ARRAY(assigning->scratch, size_t, partition_count),
        .taken = KL_ARENA_ARRAY(assigning->scratch, struct slots, pool->subscriber_count),
    };
    for (size_t position = 0; position < partition_count; position++) {
        sharing.free_slots[position] =
            (pool->subscriber_count + partition_count - 1) / partition_count;
    }
    hand_out_slots(&sharing, 0);
    hand_out_slots(&sharing, 1);
    for (size_t i = 0; i < pool->subscriber_count; i++) {
        for (size_t slot = 0; slot < sharing.taken[i].count; slot++) {
            kl_assignment_set_add(assigning->scratch, &assigning->targets[pool->subscribers[i]],
                                  pool->partitions.items[sharing.taken[i].positions[slot]]);
        }
    }
}

/* Gives each partition one member. The uniform assignor sees the pool as one topic. */
static void divide_pool(const struct assigning *assigning, const struct pool *pool)
{
    struct kl_assigned_topic topic = {
        .subscribers = { pool->subscribers, pool->subscriber_count, pool->subscriber_count },
        .partition_count = pool->partitions.count,
        .owners = KL_ARENA_ARRAY(assigning->scratch, uint32_t, pool->partitions.count),
    };
    for (size_t position = 0; position < topic.partition_count; position++) {
        topic.owners[position] = KL_NO_OWNER;
    }
    KL_EACH(subscriber, topic.subscribers) {
        KL_EACH(entry, assigning->members.items[*subscriber]->target) {
            const ptrdiff_t position = position_in(pool, entry);
            if (position >= 0) {
                topic.owners[position] = *subscriber;
            }
        }
    }
    kl_assign_uniform(&(struct kl_assignment_problem){ &topic, 1, assigning->members.count });
    for (size_t position = 0; position < topic.partition_count; position++) {
        kl_assignment_set_add(assigning->scratch, &assigning->targets[topic.owners[position]],
                              pool->partitions.items[position]);
    }
}

void kl_share_assign(struct kl_coordinator_context *context, struct kl_group *group,
                     struct kl_modern_members members, struct kl_assignment_set *targets)
{
    struct assigning assigning = {
        .scratch = &context->scratch,
        .members = members,
        .targets = targets,
    };
    list_pools(context, kl_share_of(group)->partitions.initialized, &assigning);
    KL_EACH(pool, assigning.pools) {
        if ((*pool)->partitions.count < (*pool)->subscriber_count) {
            share_pool(&assigning, *pool);
        } else {
            divide_pool(&assigning, *pool);
        }
    }
    for (size_t i = 0; i < members.count; i++) {
        kl_assignment_set_sort(&targets[i]);
    }
    KL_VEC_FINI(&assigning.pools);
    kl_metric_add(&assignments, 1);
}
