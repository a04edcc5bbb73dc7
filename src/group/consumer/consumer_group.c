/* Maintains the in-memory state of a consumer group: its members, subscriptions, regular
 * expressions and partition owners. */
#include "consumer/consumer_group_internal.h"

#include "klamm/config/config.h"

struct kl_consumer_member *kl_consumer_find(const struct kl_group *group, struct kl_str member_id)
{
    return group && kl_consumer_of(group)
               ? kl_map_get(&kl_consumer_of(group)->members, kl_str_bytes(member_id))
               : NULL;
}

struct kl_consumer_member *kl_consumer_find_static(const struct kl_group *group,
                                                   struct kl_str instance_id)
{
    return group && kl_consumer_of(group) && instance_id.data
               ? kl_map_get(&kl_consumer_of(group)->instances, kl_str_bytes(instance_id))
               : NULL;
}

struct kl_consumer_pattern *kl_consumer_find_pattern(const struct kl_group *group,
                                                     struct kl_str text)
{
    return group && kl_consumer_of(group) && text.size > 0
               ? kl_map_get(&kl_consumer_of(group)->patterns, kl_str_bytes(text))
               : NULL;
}

enum kl_wire_error kl_consumer_validate_member(const struct kl_group *group,
                                               struct kl_str member_id, struct kl_str instance_id,
                                               struct kl_consumer_member **member)
{
    *member = instance_id.data ? kl_consumer_find_static(group, instance_id)
                               : kl_consumer_find(group, member_id);
    if (!*member) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    return kl_str_equal((*member)->id, member_id) ? KL_WIRE_NONE : KL_WIRE_FENCED_INSTANCE_ID;
}

enum kl_group_state kl_consumer_state(const struct kl_consumer_group *consumer)
{
    if (consumer->members.count == 0) {
        return KL_GROUP_EMPTY;
    }
    if (consumer->epoch != consumer->assignment_epoch) {
        return KL_GROUP_ASSIGNING;
    }
    KL_MAP_EACH(struct kl_consumer_member, member, &consumer->members) {
        if (member->current.state != KL_MEMBER_STABLE ||
            member->current.epoch != consumer->assignment_epoch) {
            return KL_GROUP_RECONCILING;
        }
    }
    return KL_GROUP_STABLE;
}

static int compare_members(const void *a, const void *b)
{
    const struct kl_consumer_member *left = *(struct kl_consumer_member *const *)a;
    const struct kl_consumer_member *right = *(struct kl_consumer_member *const *)b;
    const struct kl_str left_instance = left->metadata.instance_id;
    const struct kl_str right_instance = right->metadata.instance_id;
    if (!left_instance.data != !right_instance.data) {
        return left_instance.data ? -1 : 1;
    }
    const int order = kl_str_compare(left_instance, right_instance);
    return order != 0 ? order : kl_str_compare(left->id, right->id);
}

struct kl_consumer_members kl_consumer_sorted_members(const struct kl_consumer_group *consumer,
                                                      struct kl_arena *arena)
{
    struct kl_consumer_members members = {
        .items = KL_ARENA_ARRAY(arena, struct kl_consumer_member *, consumer->members.count),
    };
    KL_MAP_EACH(struct kl_consumer_member, member, &consumer->members) {
        members.items[members.count++] = member;
    }
    qsort(members.items, members.count, sizeof(*members.items), compare_members);
    return members;
}

struct kl_str kl_consumer_select_assignor(const struct kl_consumer_group *consumer,
                                          const struct kl_config *config)
{
    const struct kl_str_list names = kl_config_list(config, KL_SET_GROUP_CONSUMER_ASSIGNORS);
    struct kl_str winner = names.items[0];
    KL_EACH(name, names) {
        if (kl_name_counts_get(&consumer->assignors, *name) >
            kl_name_counts_get(&consumer->assignors, winner)) {
            winner = *name;
        }
    }
    return winner;
}

struct kl_str_array kl_consumer_matched_topics(const struct kl_consumer_member *member)
{
    const struct kl_consumer_pattern *pattern =
        kl_consumer_find_pattern(member->group, member->metadata.pattern);
    return pattern ? pattern->topics : (struct kl_str_array){ 0 };
}

bool kl_consumer_metadata_equal(const struct kl_consumer_metadata *a,
                                const struct kl_consumer_metadata *b)
{
    return kl_str_equal(a->instance_id, b->instance_id) && kl_str_equal(a->rack_id, b->rack_id) &&
           kl_str_equal(a->client.id, b->client.id) &&
           kl_str_equal(a->client.host, b->client.host) && kl_names_equal(a->topics, b->topics) &&
           kl_str_equal(a->pattern, b->pattern) && kl_str_equal(a->assignor, b->assignor) &&
           a->rebalance_timeout_ms == b->rebalance_timeout_ms &&
           kl_protocols_equal(a->protocols, b->protocols) &&
           a->session_timeout_ms == b->session_timeout_ms;
}

size_t kl_consumer_metadata_size(const struct kl_consumer_metadata *metadata)
{
    return sizeof(struct kl_consumer_member) + metadata->instance_id.size + metadata->rack_id.size +
           metadata->client.id.size + metadata->client.host.size + kl_names_size(metadata->topics) +
           metadata->pattern.size + metadata->assignor.size +
           kl_protocols_size(metadata->protocols);
}

struct kl_consumer_metadata kl_consumer_metadata_copy(struct kl_arena *arena,
                                                      const struct kl_consumer_metadata *metadata)
{
    struct kl_consumer_metadata copy = *metadata;
    copy.instance_id = kl_arena_str(arena, metadata->instance_id);
    copy.rack_id = kl_arena_str(arena, metadata->rack_id);
    copy.client.id = kl_arena_str(arena, metadata->client.id);
    copy.client.host = kl_arena_str(arena, metadata->client.host);
    copy.topics = kl_names_copy(arena, metadata->topics);
    copy.pattern = kl_arena_str(arena, metadata->pattern);
    copy.assignor = kl_arena_str(arena, metadata->assignor);
    copy.protocols.items = KL_ARENA_ARRAY(arena, struct kl_protocol, metadata->protocols.count);
    for (size_t i = 0; i < metadata->protocols.count; i++) {
        copy.protocols.items[i] = (struct kl_protocol){
            .name = kl_arena_str(arena, metadata->protocols.items[i].name),
            .metadata = kl_arena_bytes(arena, metadata->protocols.items[i].metadata),
        };
    }
    return copy;
}

static void charge_group(struct kl_group *group)
{
    struct kl_consumer_group *consumer = kl_consumer_of(group);
    kl_group_charge(group->shard, &consumer->charged_bytes,
                    sizeof(*consumer) + KL_KIB + consumer->topics.size_bytes +
                        consumer->assignors.size_bytes + consumer->protocol_counts.size_bytes);
}

static void charge_member(struct kl_consumer_member *member)
{
    const size_t owned_count =
        member->current.assigned.count + member->current.pending_revocation.count;
    kl_group_charge(member->group->shard, &member->charged_bytes,
                    member->id.size + kl_consumer_metadata_size(&member->metadata) +
                        (member->target.count * sizeof(struct kl_assigned_partition)) +
                        (owned_count * KL_OWNED_PARTITION_BYTES));
}

void kl_consumer_init(struct kl_group *group)
{
    struct kl_consumer_group *consumer = KL_NEW(struct kl_consumer_group);
    /* Epochs start at 1, because a member epoch of 0 means that the member is joining. */
    consumer->epoch = 1;
    consumer->assignment_epoch = 1;
    consumer->hashed_offset = -1;
    group->type_state = consumer;
    charge_group(group);
}

struct kl_group *kl_consumer_find_or_create(struct kl_group_shard *shard, struct kl_str group_id)
{
    struct kl_group *group = kl_group_find_or_create(shard, group_id);
    if (group->type != KL_GROUP_TYPE_CONSUMER) {
        kl_group_reset(group, KL_GROUP_TYPE_CONSUMER);
    }
    return group;
}

struct kl_consumer_member *kl_consumer_find_or_create_member(struct kl_group *group,
                                                             struct kl_str member_id)
{
    struct kl_consumer_member *member = kl_consumer_find(group, member_id);
    if (!member) {
        member = KL_NEW(struct kl_consumer_member);
        member->group = group;
        member->id = kl_str_dup(member_id);
        member->current.previous_epoch = -1;
        kl_map_put(&kl_consumer_of(group)->members, kl_str_bytes(member->id), member);
    }
    return member;
}

static struct kl_consumer_pattern *find_or_create_pattern(struct kl_group *group,
                                                          struct kl_str text)
{
    struct kl_consumer_pattern *pattern =
        kl_map_get(&kl_consumer_of(group)->patterns, kl_str_bytes(text));
    if (!pattern) {
        pattern = KL_NEW(struct kl_consumer_pattern);
        pattern->text = kl_str_dup(text);
        kl_map_put(&kl_consumer_of(group)->patterns, kl_str_bytes(pattern->text), pattern);
    }
    return pattern;
}

/* Updates the pattern's memory charge and returns it. If the pattern has neither subscribers nor
 * stored matches, frees it and returns NULL. */
static struct kl_consumer_pattern *charge_or_free_pattern(struct kl_group *group,
                                                          struct kl_consumer_pattern *pattern)
{
    if (pattern->member_count > 0 || pattern->is_resolved) {
        kl_group_charge(group->shard, &pattern->charged_bytes,
                        sizeof(*pattern) + pattern->text.size +
                            (pattern->topics.count * sizeof(struct kl_str)));
        return pattern;
    }
    kl_group_charge(group->shard, &pattern->charged_bytes, 0);
    kl_map_remove(&kl_consumer_of(group)->patterns, kl_str_bytes(pattern->text));
    kl_str_free(pattern->text);
    free(pattern);
    return NULL;
}

struct kl_consumer_pattern *kl_consumer_set_matches(struct kl_group *group, struct kl_str text,
                                                    const struct kl_str_array *topics)
{
    struct kl_consumer_pattern *pattern = find_or_create_pattern(group, text);
    pattern->is_resolved = topics != NULL;
    kl_names_set(&pattern->topics, topics ? *topics : (struct kl_str_array){ 0 },
                 &kl_consumer_of(group)->topics);
    charge_group(group);
    return charge_or_free_pattern(group, pattern);
}

/* Maps key, an instance id or a partition, to the member. While a compacted log is replayed, two
 * members can briefly have the same key. The later record is correct, so it replaces the entry, and
 * unindex_member removes an entry only if it still refers to that member. */
static void index_member(struct kl_map *map, struct kl_bytes key, struct kl_consumer_member *member)
{
    kl_map_remove(map, key);
    kl_map_put(map, key, member);
}

static void unindex_member(struct kl_map *map, struct kl_bytes key,
                           struct kl_consumer_member *member)
{
    if (kl_map_get(map, key) == member) {
        kl_map_remove(map, key);
    }
}

static void set_pattern(struct kl_consumer_member *member, struct kl_str text)
{
    if (text.size > 0) {
        struct kl_consumer_pattern *pattern = find_or_create_pattern(member->group, text);
        pattern->member_count++;
        charge_or_free_pattern(member->group, pattern);
    }
    struct kl_consumer_pattern *old =
        kl_consumer_find_pattern(member->group, member->metadata.pattern);
    if (old) {
        old->member_count--;
        charge_or_free_pattern(member->group, old);
    }
    kl_group_set_str(&member->metadata.pattern, text);
}

void kl_consumer_set_metadata(struct kl_consumer_member *member,
                              const struct kl_consumer_metadata *metadata)
{
    struct kl_consumer_group *consumer = kl_consumer_of(member->group);
    struct kl_consumer_metadata *own = &member->metadata;
    if (own->instance_id.data) {
        unindex_member(&consumer->instances, kl_str_bytes(own->instance_id), member);
    }
    kl_group_set_str(&own->instance_id, metadata->instance_id);
    if (own->instance_id.data) {
        index_member(&consumer->instances, kl_str_bytes(own->instance_id), member);
    }

    const struct kl_str old_assignor = own->assignor;
    own->assignor = metadata->assignor.data
                        ? kl_name_counts_add(&consumer->assignors, metadata->assignor)
                        : KL_STR_NULL;
    if (old_assignor.data) {
        kl_name_counts_remove(&consumer->assignors, old_assignor);
    }

    consumer->classic_count -= kl_consumer_is_classic(own);
    consumer->classic_count += kl_consumer_is_classic(metadata);
    kl_protocols_set(&own->protocols, metadata->protocols, &consumer->protocol_counts);
    kl_names_set(&own->topics, metadata->topics, &consumer->topics);
    set_pattern(member, metadata->pattern);
    kl_group_set_str(&own->rack_id, metadata->rack_id);
    kl_group_set_str(&own->client.id, metadata->client.id);
    kl_group_set_str(&own->client.host, metadata->client.host);
    own->rebalance_timeout_ms = metadata->rebalance_timeout_ms;
    own->session_timeout_ms = metadata->session_timeout_ms;
    charge_member(member);
    charge_group(member->group);
}

void kl_consumer_set_target(struct kl_consumer_member *member, struct kl_assignment_set target)
{
    kl_assignment_set_replace(&member->target, target);
    charge_member(member);
}

static void each_owned(struct kl_consumer_member *member,
                       void (*act)(struct kl_map *, struct kl_bytes, struct kl_consumer_member *))
{
    struct kl_map *owners = &kl_consumer_of(member->group)->owners;
    KL_EACH(entry, member->current.assigned) {
        act(owners, kl_assigned_partition_key(entry), member);
    }
    KL_EACH(entry, member->current.pending_revocation) {
        act(owners, kl_assigned_partition_key(entry), member);
    }
}

void kl_consumer_set_current_assignment(struct kl_consumer_member *member,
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

void kl_consumer_remove(struct kl_consumer_member *member)
{
    struct kl_group *group = member->group;
    kl_consumer_set_current_assignment(member, &(struct kl_current_assignment){ 0 });
    kl_consumer_set_target(member, (struct kl_assignment_set){ 0 });
    kl_consumer_set_metadata(member, &(struct kl_consumer_metadata){ 0 });
    kl_coordinator_timer_cancel(group->shard->timers, &member->session_timer);
    kl_coordinator_timer_cancel(group->shard->timers, &member->rebalance_timer);
    kl_map_remove(&kl_consumer_of(group)->members, kl_str_bytes(member->id));
    kl_group_charge(group->shard, &member->charged_bytes, 0);
    kl_str_free(member->id);
    free(member);
}

void kl_consumer_fini(struct kl_group *group)
{
    struct kl_consumer_group *consumer = kl_consumer_of(group);
    KL_MAP_EACH(struct kl_consumer_member, member, &consumer->members) {
        kl_consumer_remove(member);
    }
    KL_MAP_EACH(struct kl_consumer_pattern, pattern, &consumer->patterns) {
        kl_consumer_set_matches(group, pattern->text, NULL);
    }
    kl_map_fini(&consumer->members);
    kl_map_fini(&consumer->instances);
    kl_map_fini(&consumer->owners);
    kl_map_fini(&consumer->patterns);
    kl_group_charge(group->shard, &consumer->charged_bytes, 0);
    free(consumer);
    group->type_state = NULL;
}
