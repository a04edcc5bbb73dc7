/* Defines the table of operations for consumer groups (KIP-848). */
#include "classic/consumer_protocol.h"
#include "consumer/classic_requests.h"
#include "consumer/consumer_records.h"
#include "consumer/membership.h"
#include "subscriptions.h"

static void ignore(const struct kl_group_record *record)
{
    (void)record;
}

static const struct kl_group_record_type record_types[] = {
    [KL_CONSUMER_GROUP_METADATA_KEY] = {
 KL_GROUP_RECORD_SCHEMAS(consumer_group_metadata),
 .replay = kl_consumer_replay_epoch,
},
    /* Kafka 4.0 stored a group's topics in this record. Klamm only writes its tombstone. */
    [KL_CONSUMER_GROUP_PARTITION_METADATA_KEY] = {
 KL_GROUP_RECORD_SCHEMAS(consumer_group_partition_metadata),
 .replay = ignore,
},
    [KL_CONSUMER_GROUP_MEMBER_METADATA_KEY] = {
 KL_GROUP_RECORD_SCHEMAS(consumer_group_member_metadata),
 .replay = kl_consumer_replay_member,
},
    [KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_METADATA_KEY] = {
 KL_GROUP_RECORD_SCHEMAS(consumer_group_target_assignment_metadata),
 .replay = kl_consumer_replay_assignment_epoch,
},
    [KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY] = {
 KL_GROUP_RECORD_SCHEMAS(consumer_group_target_assignment_member),
 .replay = kl_consumer_replay_target,
},
    [KL_CONSUMER_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY] = {
 KL_GROUP_RECORD_SCHEMAS(consumer_group_current_member_assignment),
 .replay = kl_consumer_replay_current_assignment,
},
    [KL_CONSUMER_GROUP_REGULAR_EXPRESSION_KEY] = {
 KL_GROUP_RECORD_SCHEMAS(consumer_group_regular_expression),
 .replay = kl_consumer_replay_pattern,
},
};

static enum kl_group_state state(const struct kl_group *group)
{
    return kl_consumer_state(kl_consumer_of(group));
}

static size_t member_count(const struct kl_group *group)
{
    return kl_consumer_of(group)->members.count;
}

static bool is_empty(const struct kl_group *group)
{
    return member_count(group) == 0;
}

static struct kl_str protocol_type(const struct kl_group *group)
{
    (void)group;
    return KL_CONSUMER_PROTOCOL_TYPE;
}

static void list_subscriptions(const struct kl_group *group, struct kl_subscriptions *subscriptions)
{
    subscriptions->counts = &kl_consumer_of(group)->topics;
}

/* The subscriptions are always known, so OffsetDelete can decide for each topic. */
static enum kl_wire_error validate_offset_delete(const struct kl_group *group)
{
    (void)group;
    return KL_WIRE_NONE;
}

/* The subscriptions are up to date in every state. */
static bool can_expire_offsets(const struct kl_group *group)
{
    (void)group;
    return true;
}

/* The removal of the last member writes a target assignment record with the current time. */
static int64_t empty_since_ms(const struct kl_group *group)
{
    return kl_consumer_of(group)->assigned_wall_ms;
}

/* A consumer group accepts any member id, so it does not track the ids that it hands out. */
static bool has_pending_members(const struct kl_group *group)
{
    (void)group;
    return false;
}

const struct kl_group_ops kl_consumer_group_ops = {
    .name = "consumer",
    .record_types = record_types,
    .record_type_count = KL_COUNT_OF(record_types),
    .init = kl_consumer_init,
    .fini = kl_consumer_fini,
    .activate = kl_consumer_activate,
    .write_tombstones = kl_consumer_write_tombstones,
    .state = state,
    .is_empty = is_empty,
    .member_count = member_count,
    .protocol_type = protocol_type,
    .list_subscriptions = list_subscriptions,
    .validate_offset_commit = kl_consumer_validate_offset_commit,
    .validate_offset_fetch = kl_consumer_validate_offset_fetch,
    .validate_offset_delete = validate_offset_delete,
    .can_expire_offsets = can_expire_offsets,
    .empty_since_ms = empty_since_ms,
    .has_pending_members = has_pending_members,
    .join = kl_consumer_classic_join,
    .sync = kl_consumer_classic_sync,
    .heartbeat = kl_consumer_classic_heartbeat,
    .leave = kl_consumer_classic_leave,
};
