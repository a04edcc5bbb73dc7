/* Defines the table of operations for classic groups. */
#include "classic/consumer_protocol.h"
#include "classic/rebalance.h"
#include "classic/requests.h"
#include "subscriptions.h"

static const struct kl_group_record_type record_types[] = {
    [KL_GROUP_METADATA_KEY] = { KL_GROUP_RECORD_SCHEMAS(group_metadata), .written_version = 3,
                                .replay = kl_classic_replay },
};

static enum kl_group_state state(const struct kl_group *group)
{
    return kl_classic_of(group)->state;
}

static bool is_empty(const struct kl_group *group)
{
    return state(group) == KL_GROUP_EMPTY;
}

static size_t member_count(const struct kl_group *group)
{
    return kl_classic_of(group)->members.count;
}

static struct kl_str protocol_type(const struct kl_group *group)
{
    return kl_classic_of(group)->protocol_type;
}

/* Adds the topics in the member's subscription. Returns false if the subscription is malformed. */
static bool add_member(struct kl_subscriptions *subscriptions, struct kl_classic_member *member)
{
    /* During a rebalance, a member may have stopped supporting the group's current protocol. */
    const struct kl_protocol *protocol =
        kl_protocols_find(member->protocols, kl_classic_of(member->group)->protocol);
    const struct kl_bytes metadata = (protocol ? protocol : member->protocols.items)->metadata;
    struct kl_arena arena = { 0 };
    struct kl_consumer_subscription subscription;
    const bool is_valid = kl_consumer_protocol_decode(&kl_consumer_subscription_schema, 0, metadata,
                                                      &arena, &subscription) >= 0;
    if (is_valid) {
        KL_EACH(topic, subscription.topics) {
            kl_map_put(&subscriptions->topics, kl_str_bytes(*topic), member);
        }
    }
    kl_arena_fini(&arena);
    return is_valid;
}

static void list_subscriptions(const struct kl_group *group, struct kl_subscriptions *subscriptions)
{
    const bool has_consumers = kl_str_equal(protocol_type(group), KL_CONSUMER_PROTOCOL_TYPE);
    KL_MAP_EACH(struct kl_classic_member, member, &kl_classic_of(group)->members) {
        if (!has_consumers || !add_member(subscriptions, member)) {
            subscriptions->are_unknown = true;
            return;
        }
    }
}

/* Any client may fetch the offsets of a classic group, whether or not it is a member. */
static enum kl_wire_error validate_offset_fetch(const struct kl_group *group,
                                                const struct kl_offset_fetch_call *call)
{
    (void)group;
    (void)call;
    return KL_WIRE_NONE;
}

/* The coordinator can tell which offsets are in use only if the members are consumers. */
static enum kl_wire_error validate_offset_delete(const struct kl_group *group)
{
    return is_empty(group) || kl_str_equal(protocol_type(group), KL_CONSUMER_PROTOCOL_TYPE)
               ? KL_WIRE_NONE
               : KL_WIRE_NON_EMPTY_GROUP;
}

static bool can_expire_offsets(const struct kl_group *group)
{
    return state(group) != KL_GROUP_PREPARING_REBALANCE &&
           state(group) != KL_GROUP_COMPLETING_REBALANCE;
}

static int64_t empty_since_ms(const struct kl_group *group)
{
    return kl_classic_of(group)->state_since_ms;
}

static bool has_pending_members(const struct kl_group *group)
{
    return kl_classic_of(group)->pending_members.count > 0;
}

const struct kl_group_ops kl_classic_group_ops = {
    .type = KL_GROUP_TYPE_CLASSIC,
    .name = "classic",
    .record_types = record_types,
    .record_type_count = KL_COUNT_OF(record_types),
    .init = kl_classic_init,
    .fini = kl_classic_fini,
    .activate = kl_rebalance_activate,
    .write_tombstones = kl_classic_write_tombstone,
    .state = state,
    .is_empty = is_empty,
    .member_count = member_count,
    .protocol_type = protocol_type,
    .list_subscriptions = list_subscriptions,
    .validate_offset_commit = kl_classic_validate_offset_commit,
    .validate_offset_fetch = validate_offset_fetch,
    .validate_offset_delete = validate_offset_delete,
    .can_expire_offsets = can_expire_offsets,
    .empty_since_ms = empty_since_ms,
    .has_pending_members = has_pending_members,
    .join = kl_classic_join,
    .sync = kl_classic_sync,
    .heartbeat = kl_classic_heartbeat,
    .leave = kl_classic_leave,
};
