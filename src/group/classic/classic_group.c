/* Maintains the members of a classic group, and writes and replays its GroupMetadata record. */
#include "classic/classic_group.h"

#include "records.h"

struct kl_classic_member *kl_classic_next(const struct kl_classic_group *classic,
                                          const struct kl_classic_member *member)
{
    struct kl_list *link = member ? member->link.next : classic->members_by_age.next;
    return link == &classic->members_by_age ? NULL
                                            : KL_CONTAINER_OF(link, struct kl_classic_member, link);
}

void kl_classic_init(struct kl_group *group)
{
    struct kl_classic_group *classic = KL_NEW(struct kl_classic_group);
    *classic =
        (struct kl_classic_group){ .group = group, .state = KL_GROUP_EMPTY, .state_since_ms = -1 };
    kl_list_init(&classic->members_by_age);
    kl_list_init(&classic->pending_by_age);
    group->type_state = classic;
    kl_group_charge(group->shard, &classic->charged_bytes, sizeof(*classic));
}

void kl_classic_fini(struct kl_group *group)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    KL_MAP_EACH(struct kl_classic_member, member, &classic->members) {
        kl_classic_remove(member);
    }
    KL_MAP_EACH(struct kl_pending_member, pending, &classic->pending_members) {
        kl_classic_remove_pending(pending);
    }
    kl_coordinator_timer_cancel(group->shard->timers, &classic->phase_timer);
    kl_classic_set_protocol(group, KL_STR_NULL, KL_STR_NULL);
    kl_map_fini(&classic->members);
    kl_map_fini(&classic->instances);
    kl_map_fini(&classic->pending_members);
    kl_group_charge(group->shard, &classic->charged_bytes, 0);
    free(classic);
    group->type_state = NULL;
}

void kl_classic_set_protocol(struct kl_group *group, struct kl_str type, struct kl_str protocol)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    kl_group_set_str(&classic->protocol_type, type);
    kl_group_set_str(&classic->protocol, protocol);
    kl_group_charge(group->shard, &classic->charged_bytes,
                    sizeof(*classic) + type.size + protocol.size);
}

struct kl_classic_member *kl_classic_find(const struct kl_group *group, struct kl_str member_id)
{
    return kl_map_get(&kl_classic_of(group)->members, kl_str_bytes(member_id));
}

struct kl_classic_member *kl_classic_find_static(const struct kl_group *group,
                                                 struct kl_str instance_id)
{
    return instance_id.data
               ? kl_map_get(&kl_classic_of(group)->instances, kl_str_bytes(instance_id))
               : NULL;
}

enum kl_wire_error kl_classic_validate_member(const struct kl_group *group, struct kl_str member_id,
                                              struct kl_str instance_id,
                                              struct kl_classic_member **member)
{
    *member = instance_id.data ? kl_classic_find_static(group, instance_id)
                               : kl_classic_find(group, member_id);
    if (!*member) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    return kl_str_equal((*member)->id, member_id) ? KL_WIRE_NONE : KL_WIRE_FENCED_INSTANCE_ID;
}

static void charge(struct kl_classic_member *member)
{
    /* The group's protocol_counts may hold a second copy of each protocol name. */
    size_t size = sizeof(*member) + member->id.size + member->instance_id.size +
                  member->client_id.size + member->client_host.size + member->assignment.size +
                  kl_protocols_size(member->protocols);
    KL_EACH(protocol, member->protocols) {
        size += sizeof(struct kl_name_count) + protocol->name.size;
    }
    kl_group_charge(member->group->shard, &member->charged_bytes, size);
}

struct kl_classic_member *kl_classic_add(struct kl_group *group, struct kl_str member_id,
                                         struct kl_str instance_id)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    struct kl_classic_member *member = KL_NEW(struct kl_classic_member);
    member->group = group;
    member->id = kl_str_dup(member_id);
    member->instance_id = kl_str_dup(instance_id);
    kl_list_push_back(&classic->members_by_age, &member->link);
    kl_map_put(&classic->members, kl_str_bytes(member->id), member);
    if (instance_id.data) {
        kl_map_put(&classic->instances, kl_str_bytes(member->instance_id), member);
    }
    if (!classic->leader) {
        classic->leader = member;
    }
    return member;
}

void kl_classic_update(struct kl_classic_member *member,
                       const struct kl_classic_member_metadata *metadata)
{
    kl_group_set_str(&member->client_id, metadata->client.id);
    kl_group_set_str(&member->client_host, metadata->client.host);
    member->session_timeout_ms = metadata->session_timeout_ms;
    member->rebalance_timeout_ms = metadata->rebalance_timeout_ms >= 0
                                       ? metadata->rebalance_timeout_ms
                                       : metadata->session_timeout_ms;
    if (!kl_protocols_equal(member->protocols, metadata->protocols)) {
        kl_protocols_set(&member->protocols, metadata->protocols,
                         &kl_classic_of(member->group)->protocol_counts);
    }
    charge(member);
}

void kl_classic_set_member_id(struct kl_classic_member *member, struct kl_str member_id)
{
    struct kl_map *members = &kl_classic_of(member->group)->members;
    kl_map_remove(members, kl_str_bytes(member->id));
    kl_group_set_str(&member->id, member_id);
    kl_map_put(members, kl_str_bytes(member->id), member);
    charge(member);
}

void kl_classic_remove(struct kl_classic_member *member)
{
    struct kl_group *group = member->group;
    struct kl_classic_group *classic = kl_classic_of(group);
    kl_list_remove(&member->link);
    kl_map_remove(&classic->members, kl_str_bytes(member->id));
    if (member->instance_id.data) {
        kl_map_remove(&classic->instances, kl_str_bytes(member->instance_id));
    }
    if (classic->leader == member) {
        classic->leader = kl_classic_next(classic, NULL);
    }
    classic->awaiting_join_count -= member->join != NULL;
    classic->pending_sync_count -= member->is_sync_pending;
    kl_protocols_set(&member->protocols, (struct kl_protocols){ 0 }, &classic->protocol_counts);
    kl_coordinator_timer_cancel(group->shard->timers, &member->session_timer);
    kl_group_charge(group->shard, &member->charged_bytes, 0);
    kl_str_free(member->id);
    kl_str_free(member->instance_id);
    kl_str_free(member->client_id);
    kl_str_free(member->client_host);
    kl_bytes_free(member->assignment);
    free(member);
}

struct kl_bytes kl_classic_protocol_metadata(const struct kl_classic_member *member)
{
    const struct kl_protocol *protocol =
        kl_protocols_find(member->protocols, kl_classic_of(member->group)->protocol);
    return protocol ? protocol->metadata : KL_BYTES_EMPTY;
}

struct kl_str kl_classic_select_protocol(const struct kl_group *group)
{
    /* A protocol that all members support is in the leader's list, whose order also breaks ties. */
    const struct kl_classic_group *classic = kl_classic_of(group);
    const struct kl_protocols candidates = classic->leader->protocols;
    size_t *votes = KL_NEW_ARRAY(size_t, candidates.count);
    KL_CLASSIC_EACH(member, classic) {
        const struct kl_protocol *choice = kl_protocols_first_common(
            member->protocols, &classic->protocol_counts, classic->members.count);
        if (choice) {
            votes[kl_protocols_find(candidates, choice->name) - candidates.items]++;
        }
    }
    size_t winner = 0;
    for (size_t i = 1; i < candidates.count; i++) {
        winner = votes[i] > votes[winner] ? i : winner;
    }
    free(votes);
    return candidates.items[winner].name;
}

struct kl_pending_member *kl_classic_add_pending(struct kl_group *group, struct kl_str id)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    if (classic->pending_members.count >= KL_GROUP_MAX_PENDING_IDS) {
        kl_classic_remove_pending(
            KL_CONTAINER_OF(classic->pending_by_age.next, struct kl_pending_member, link));
    }
    struct kl_pending_member *pending = KL_NEW(struct kl_pending_member);
    pending->group = group;
    pending->id = kl_str_dup(id);
    kl_list_push_back(&classic->pending_by_age, &pending->link);
    kl_map_put(&classic->pending_members, kl_str_bytes(pending->id), pending);
    kl_group_charge(group->shard, &pending->charged_bytes, sizeof(*pending) + id.size);
    return pending;
}

struct kl_pending_member *kl_classic_find_pending(const struct kl_group *group, struct kl_str id)
{
    return kl_map_get(&kl_classic_of(group)->pending_members, kl_str_bytes(id));
}

void kl_classic_remove_pending(struct kl_pending_member *pending)
{
    struct kl_group *group = pending->group;
    kl_list_remove(&pending->link);
    kl_map_remove(&kl_classic_of(group)->pending_members, kl_str_bytes(pending->id));
    kl_coordinator_timer_cancel(group->shard->timers, &pending->expiration_timer);
    kl_group_charge(group->shard, &pending->charged_bytes, 0);
    kl_str_free(pending->id);
    free(pending);
}

struct kl_group_metadata_value kl_classic_to_record(struct kl_coordinator_context *context,
                                                    const struct kl_group *group)
{
    const struct kl_classic_group *classic = kl_classic_of(group);
    struct kl_group_metadata_value value = {
        .protocol_type = classic->protocol_type,
        .generation = classic->generation,
        .protocol = classic->leader ? classic->protocol : KL_STR_NULL,
        .leader = classic->leader ? classic->leader->id : KL_STR_NULL,
        .current_state_timestamp = context->wall_ms,
        .members = kl_group_metadata_value_member_array(&context->scratch, classic->members.count),
    };
    struct kl_group_metadata_value_member *stored = value.members.items;
    KL_CLASSIC_EACH(member, classic) {
        *stored++ = (struct kl_group_metadata_value_member){
            .member_id = member->id,
            .group_instance_id = member->instance_id,
            .client_id = member->client_id,
            .client_host = member->client_host,
            .rebalance_timeout = member->rebalance_timeout_ms,
            .session_timeout = member->session_timeout_ms,
            .subscription = kl_classic_protocol_metadata(member),
            .assignment = member->assignment,
        };
    }
    return value;
}

bool kl_classic_write(struct kl_coordinator_context *context, const struct kl_group *group,
                      const struct kl_group_metadata_value *value)
{
    const struct kl_group_metadata_key key = { .group = group->id };
    return kl_group_write(context, KL_GROUP_METADATA_KEY, &key, value);
}

void kl_classic_write_tombstone(struct kl_coordinator_context *context, struct kl_group *group)
{
    const struct kl_group_metadata_key key = { .group = group->id };
    kl_group_write_tombstone(context, KL_GROUP_METADATA_KEY, &key);
}

/* Adds or updates a member from its record, and moves it to the end of members_by_age. */
static void replay_member(struct kl_group *group, struct kl_str protocol_name,
                          const struct kl_group_metadata_value_member *stored)
{
    struct kl_classic_member *member = kl_classic_find(group, stored->member_id);
    struct kl_classic_member *holder = kl_classic_find_static(group, stored->group_instance_id);
    if (holder && holder != member) {
        kl_classic_remove(holder);
        holder = NULL;
    }
    if (member && !holder && (member->instance_id.data || stored->group_instance_id.data)) {
        kl_classic_remove(member);
        member = NULL;
    }
    if (!member) {
        member = kl_classic_add(group, stored->member_id, stored->group_instance_id);
    }
    kl_list_remove(&member->link);
    kl_list_push_back(&kl_classic_of(group)->members_by_age, &member->link);

    kl_bytes_free(member->assignment);
    member->assignment = kl_bytes_dup(stored->assignment);
    struct kl_protocol protocol = { .name = protocol_name, .metadata = stored->subscription };
    const struct kl_protocol *known = kl_protocols_find(member->protocols, protocol_name);
    const struct kl_classic_member_metadata metadata = {
        .client = { .id = stored->client_id, .host = stored->client_host },
        .rebalance_timeout_ms = stored->rebalance_timeout,
        .session_timeout_ms = stored->session_timeout,
        .protocols = known && kl_bytes_equal(known->metadata, protocol.metadata)
                         ? member->protocols
                         : (struct kl_protocols){ &protocol, 1 },
    };
    kl_classic_update(member, &metadata);
}

static void replay_members(struct kl_group *group, const struct kl_group_metadata_value *value)
{
    struct kl_map named = { 0 };
    KL_EACH(stored, value->members) {
        replay_member(group, value->protocol, stored);
        kl_map_put(&named, kl_str_bytes(stored->member_id), stored);
    }
    KL_CLASSIC_EACH(member, kl_classic_of(group)) {
        if (!kl_map_get(&named, kl_str_bytes(member->id))) {
            kl_classic_remove(member);
        }
    }
    kl_map_fini(&named);
}

void kl_classic_replay(const struct kl_group_record *record)
{
    const struct kl_group_metadata_key *key = record->key;
    const struct kl_group_metadata_value *value = record->value;
    if (!value) {
        struct kl_group *group = kl_group_find(record->shard, key->group);
        if (group && group->type == KL_GROUP_TYPE_CLASSIC) {
            kl_group_remove_membership(group);
        }
        return;
    }
    struct kl_group *group = kl_group_find_or_create(record->shard, key->group);
    if (group->type != KL_GROUP_TYPE_CLASSIC) {
        kl_group_reset(group, KL_GROUP_TYPE_CLASSIC);
    }
    struct kl_classic_group *classic = kl_classic_of(group);
    replay_members(group, value);
    kl_classic_set_protocol(group, value->protocol_type, value->protocol);
    struct kl_classic_member *leader = kl_classic_find(group, value->leader);
    classic->leader = leader ? leader : kl_classic_next(classic, NULL);
    classic->generation = value->generation;
    classic->state = classic->leader ? KL_GROUP_STABLE : KL_GROUP_EMPTY;
    classic->state_since_ms = value->current_state_timestamp;
}
