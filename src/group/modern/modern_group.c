/* Maintains the in-memory state that modern groups have in common: members, subscriptions and
 * partition owners. */
#include "modern/modern_group.h"

#include "klamm/base/random.h"
#include "klamm/metadata/image.h"

struct kl_modern_member *kl_modern_find(const struct kl_group *group, struct kl_str member_id)
{
    const struct kl_modern_group *modern = kl_modern_of(group);
    return modern ? kl_map_get(&modern->members, kl_str_bytes(member_id)) : NULL;
}

struct kl_modern_member *kl_modern_find_static(const struct kl_group *group,
                                               struct kl_str instance_id)
{
    const struct kl_modern_group *modern = kl_modern_of(group);
    return modern && instance_id.data ? kl_map_get(&modern->instances, kl_str_bytes(instance_id))
                                      : NULL;
}

enum kl_wire_error kl_modern_validate_member(const struct kl_group *group, struct kl_str member_id,
                                             struct kl_str instance_id,
                                             struct kl_modern_member **member)
{
    *member = instance_id.data ? kl_modern_find_static(group, instance_id)
                               : kl_modern_find(group, member_id);
    if (!*member) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    return kl_str_equal((*member)->id, member_id) ? KL_WIRE_NONE : KL_WIRE_FENCED_INSTANCE_ID;
}

static int compare_members(const void *a, const void *b)
{
    const struct kl_modern_member *left = *(struct kl_modern_member *const *)a;
    const struct kl_modern_member *right = *(struct kl_modern_member *const *)b;
    const struct kl_str left_instance = left->metadata.instance_id;
    const struct kl_str right_instance = right->metadata.instance_id;
    if (!left_instance.data != !right_instance.data) {
        return left_instance.data ? -1 : 1;
    }
    const int order = kl_str_compare(left_instance, right_instance);
    return order != 0 ? order : kl_str_compare(left->id, right->id);
}

struct kl_modern_members kl_modern_sorted_members(const struct kl_group *group,
                                                  struct kl_arena *arena)
{
    const struct kl_modern_group *modern = kl_modern_of(group);
    struct kl_modern_members members = {
        .items = KL_ARENA_ARRAY(arena, struct kl_modern_member *, modern->members.count),
    };
    KL_MAP_EACH(struct kl_modern_member, member, &modern->members) {
        members.items[members.count++] = member;
    }
    qsort(members.items, members.count, sizeof(*members.items), compare_members);
    return members;
}

static struct kl_str own_setting(const struct kl_coordinator_context *context,
                                 const struct kl_group *group, enum kl_group_setting setting)
{
    const struct kl_config_image *own = kl_image_config(context->image, KL_GROUP_CONFIG, group->id);
    return kl_config_image_get(own, kl_str_from(kl_group_setting_name(setting)));
}

int32_t kl_modern_setting(const struct kl_coordinator_context *context,
                          const struct kl_group *group, enum kl_group_setting setting)
{
    return kl_group_config_value(context->config, setting, own_setting(context, group, setting));
}

struct kl_str kl_modern_setting_text(const struct kl_coordinator_context *context,
                                     const struct kl_group *group, enum kl_group_setting setting)
{
    return kl_group_config_text(context->config, setting, own_setting(context, group, setting));
}

uint64_t kl_modern_mix(uint64_t hash, int64_t value)
{
    struct kl_rng rng = { hash ^ (uint64_t)value };
    return kl_rng_next(&rng);
}

bool kl_modern_metadata_equal(const struct kl_modern_metadata *a,
                              const struct kl_modern_metadata *b)
{
    return kl_str_equal(a->instance_id, b->instance_id) && kl_str_equal(a->rack_id, b->rack_id) &&
           kl_str_equal(a->client.id, b->client.id) &&
           kl_str_equal(a->client.host, b->client.host) && kl_names_equal(a->topics, b->topics) &&
           a->rebalance_timeout_ms == b->rebalance_timeout_ms && a->is_classic == b->is_classic &&
           a->session_timeout_ms == b->session_timeout_ms;
}

size_t kl_modern_metadata_size(const struct kl_modern_metadata *metadata)
{
    return sizeof(struct kl_modern_member) + metadata->instance_id.size + metadata->rack_id.size +
           metadata->client.id.size + metadata->client.host.size + kl_names_size(metadata->topics);
}

struct kl_modern_metadata kl_modern_metadata_copy(struct kl_arena *arena,
                                                  const struct kl_modern_metadata *metadata)
{
    struct kl_modern_metadata copy = *metadata;
    copy.instance_id = kl_arena_str(arena, metadata->instance_id);
    copy.rack_id = kl_arena_str(arena, metadata->rack_id);
    copy.client.id = kl_arena_str(arena, metadata->client.id);
    copy.client.host = kl_arena_str(arena, metadata->client.host);
    copy.topics = kl_names_copy(arena, metadata->topics);
    return copy;
}

void kl_modern_charge(struct kl_group *group)
{
    struct kl_modern_group *modern = kl_modern_of(group);
    kl_group_charge(group->shard, &modern->charged_bytes,
                    sizeof(*modern) + KL_KIB + modern->topics.size_bytes);
}

static void charge_member(struct kl_modern_member *member)
{
    const size_t owned_count =
        member->current.assigned.count + member->current.pending_revocation.count;
    kl_group_charge(member->group->shard, &member->charged_bytes,
                    member->id.size + member->metadata_bytes +
                        (member->target.count * sizeof(struct kl_assigned_partition)) +
                        (owned_count * KL_OWNED_PARTITION_BYTES));
}

void kl_modern_init(struct kl_group *group, size_t size_bytes)
{
    struct kl_modern_group *modern = kl_calloc(1, size_bytes);
    /* Epochs start at 1, because a member epoch of 0 means that the member is joining. */
    modern->epoch = 1;
    modern->assignment_epoch = 1;
    modern->hashed_offset = -1;
    group->type_state = modern;
    kl_modern_charge(group);
}

struct kl_modern_member *kl_modern_find_or_create_member(struct kl_group *group,
                                                         struct kl_str member_id)
{
    struct kl_modern_member *member = kl_modern_find(group, member_id);
    if (!member) {
        member = kl_calloc(1, kl_modern_ops(group)->member_size);
        member->group = group;
        member->id = kl_str_dup(member_id);
        member->current.previous_epoch = -1;
        kl_map_put(&kl_modern_of(group)->members, kl_str_bytes(member->id), member);
    }
    return member;
}

/* Maps key, an instance id or a partition, to the member. While a compacted log is replayed, two
 * members can briefly have the same key. The later record is correct, so it replaces the entry, and
 * unindex_member removes an entry only if it still refers to that member. */
static void index_member(struct kl_map *map, struct kl_bytes key, struct kl_modern_member *member)
{
    kl_map_remove(map, key);
    kl_map_put(map, key, member);
}

static void unindex_member(struct kl_map *map, struct kl_bytes key, struct kl_modern_member *member)
{
    if (kl_map_get(map, key) == member) {
        kl_map_remove(map, key);
    }
}

void kl_modern_set_metadata(struct kl_modern_member *member,
                            const struct kl_modern_metadata *metadata, size_t size_bytes)
{
    struct kl_modern_group *modern = kl_modern_of(member->group);
    struct kl_modern_metadata *own = &member->metadata;
    if (own->instance_id.data) {
        unindex_member(&modern->instances, kl_str_bytes(own->instance_id), member);
    }
    kl_group_set_str(&own->instance_id, metadata->instance_id);
    if (own->instance_id.data) {
        index_member(&modern->instances, kl_str_bytes(own->instance_id), member);
    }
    kl_names_set(&own->topics, metadata->topics, &modern->topics);
    kl_group_set_str(&own->rack_id, metadata->rack_id);
    kl_group_set_str(&own->client.id, metadata->client.id);
    kl_group_set_str(&own->client.host, metadata->client.host);
    own->rebalance_timeout_ms = metadata->rebalance_timeout_ms;
    own->is_classic = metadata->is_classic;
    own->session_timeout_ms = metadata->session_timeout_ms;
    member->metadata_bytes = size_bytes;
    charge_member(member);
    kl_modern_charge(member->group);
}

void kl_modern_set_target(struct kl_modern_member *member, struct kl_assignment_set target)
{
    kl_assignment_set_replace(&member->target, target);
    charge_member(member);
}

static void each_owned(struct kl_modern_member *member,
                       void (*act)(struct kl_map *, struct kl_bytes, struct kl_modern_member *))
{
    if (!kl_modern_ops(member->group)->is_unreleased) {
        return;
    }
    struct kl_map *owners = &kl_modern_of(member->group)->owners;
    KL_EACH(entry, member->current.assigned) {
        act(owners, kl_assigned_partition_key(entry), member);
    }
    KL_EACH(entry, member->current.pending_revocation) {
        act(owners, kl_assigned_partition_key(entry), member);
    }
}

void kl_modern_set_current_assignment(struct kl_modern_member *member,
                                      const struct kl_current_assignment *current)
{
    each_owned(member, unindex_member);
    member->current.epoch = current->epoch;
    member->current.previous_epoch = current->previous_epoch;
    member->current.state = current->state;
    kl_assignment_set_replace(&member->current.assigned, current->assigned);
    kl_assignment_set_replace(&member->current.pending_revocation, current->pending_revocation);
    each_owned(member, index_member);
    charge_member(member);
}

void kl_modern_remove(struct kl_modern_member *member)
{
    struct kl_group *group = member->group;
    if (kl_modern_ops(group)->fini_member) {
        kl_modern_ops(group)->fini_member(member);
    }
    kl_modern_set_current_assignment(member, &(struct kl_current_assignment){ 0 });
    kl_modern_set_target(member, (struct kl_assignment_set){ 0 });
    kl_modern_set_metadata(member, &(struct kl_modern_metadata){ 0 }, 0);
    kl_coordinator_timer_cancel(group->shard->timers, &member->session_timer);
    kl_coordinator_timer_cancel(group->shard->timers, &member->rebalance_timer);
    kl_map_remove(&kl_modern_of(group)->members, kl_str_bytes(member->id));
    kl_group_charge(group->shard, &member->charged_bytes, 0);
    kl_str_free(member->id);
    free(member);
}

void kl_modern_remove_all(struct kl_group *group)
{
    KL_MAP_EACH(struct kl_modern_member, member, &kl_modern_of(group)->members) {
        kl_modern_remove(member);
    }
}

void kl_modern_fini(struct kl_group *group)
{
    struct kl_modern_group *modern = kl_modern_of(group);
    kl_modern_remove_all(group);
    kl_map_fini(&modern->members);
    kl_map_fini(&modern->instances);
    kl_map_fini(&modern->owners);
    kl_group_charge(group->shard, &modern->charged_bytes, 0);
    free(modern);
    group->type_state = NULL;
}
