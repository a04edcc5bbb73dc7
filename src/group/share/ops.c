/* Defines the table of operations for share groups (KIP-932). */
#include "modern/ops.h"
#include "modern/records.h"
#include "share/share_group_internal.h"
#include "subscriptions.h"

static const struct kl_group_record_type record_types[] = {
    [KL_SHARE_GROUP_MEMBER_METADATA_KEY] = {
        KL_MODERN_MEMBER_KEY,
        .value = &kl_share_group_member_metadata_value_schema,
        .replay = kl_share_replay_member,
    },
    [KL_SHARE_GROUP_METADATA_KEY] = {
        KL_MODERN_GROUP_KEY,
        .value = &kl_share_group_metadata_value_schema,
        .replay = kl_share_replay_epoch,
    },
    [KL_SHARE_GROUP_TARGET_ASSIGNMENT_METADATA_KEY] = KL_MODERN_ASSIGNMENT_EPOCH_RECORD,
    [KL_SHARE_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY] = KL_MODERN_PARTITION_TARGET_RECORD,
    [KL_SHARE_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY] = {
        KL_MODERN_MEMBER_KEY,
        .value = &kl_share_group_current_member_assignment_value_schema,
        .replay = kl_share_replay_current,
    },
    [KL_SHARE_GROUP_STATE_PARTITION_METADATA_KEY] = {
        KL_MODERN_GROUP_KEY,
        .value = &kl_share_group_state_partition_metadata_value_schema,
        .replay = kl_share_replay_partitions,
    },
};

static void init(struct kl_group *group)
{
    kl_modern_init(group, sizeof(struct kl_share_group));
}

static void fini(struct kl_group *group)
{
    kl_share_set_partitions(group, &(struct kl_share_partitions){ 0 });
    kl_modern_fini(group);
}

static void write_tombstones(struct kl_coordinator_context *context, struct kl_group *group)
{
    kl_modern_write_tombstones(context, group, KL_SHARE_GROUP_STATE_PARTITION_METADATA_KEY);
}

/* Members never wait for each other, so a share group has no states in between. */
static enum kl_group_state state(const struct kl_group *group)
{
    return kl_modern_is_empty(group) ? KL_GROUP_EMPTY : KL_GROUP_STABLE;
}

static struct kl_str protocol_type(const struct kl_group *group)
{
    (void)group;
    return KL_STR("share");
}

static void list_subscriptions(const struct kl_group *group, struct kl_subscriptions *subscriptions)
{
    subscriptions->counts = &kl_modern_of(group)->topics;
}

/* A share group's offsets never expire, so only a group that has none is removed when empty. */
static bool can_expire_offsets(const struct kl_group *group)
{
    const struct kl_share_partitions *partitions = &kl_share_of(group)->partitions;
    return partitions->initializing.count == 0 && partitions->initialized.count == 0 &&
           partitions->deleting.count == 0;
}

/* A share group has no committed offsets, so changing them fails, and fetching them finds none. */
static enum kl_wire_error validate_offset_commit(struct kl_coordinator_context *context,
                                                 struct kl_group *group,
                                                 const struct kl_commit_call *call)
{
    (void)context;
    (void)group;
    (void)call;
    return KL_WIRE_GROUP_ID_NOT_FOUND;
}

static enum kl_wire_error validate_offset_fetch(const struct kl_group *group,
                                                const struct kl_offset_fetch_call *call)
{
    (void)group;
    (void)call;
    return KL_WIRE_NONE;
}

static enum kl_wire_error validate_offset_delete(const struct kl_group *group)
{
    (void)group;
    return KL_WIRE_GROUP_ID_NOT_FOUND;
}

static const struct kl_modern_ops modern_ops = {
    .member_size = sizeof(struct kl_modern_member),
    .session_timeout = KL_GROUP_SHARE_SESSION_TIMEOUT_MS,
    .heartbeat_interval = KL_GROUP_SHARE_HEARTBEAT_INTERVAL_MS,
    .assignment_interval = KL_GROUP_SHARE_ASSIGNMENT_INTERVAL_MS,
    .max_size = KL_SET_GROUP_SHARE_MAX_SIZE,
    .records = {
        .epoch = KL_SHARE_GROUP_METADATA_KEY,
        .member = KL_SHARE_GROUP_MEMBER_METADATA_KEY,
        .assignment_epoch = KL_SHARE_GROUP_TARGET_ASSIGNMENT_METADATA_KEY,
        .target = KL_SHARE_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY,
        .current = KL_SHARE_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY,
    },
    .write_epoch = kl_share_write_epoch,
    .write_member = kl_share_write_member,
    .write_target = kl_modern_write_partition_target,
    .write_current = kl_share_write_current,
    .assign = kl_share_assign,
    .is_subscribed = kl_share_is_subscribed,
};

const struct kl_group_ops kl_share_group_ops = {
    KL_MODERN_WITHOUT_CLASSIC_MEMBERS,
    .type = KL_GROUP_TYPE_SHARE,
    .name = "share",
    .modern = &modern_ops,
    .record_types = record_types,
    .record_type_count = KL_COUNT_OF(record_types),
    .init = init,
    .fini = fini,
    .activate = kl_share_activate,
    .write_tombstones = write_tombstones,
    .state = state,
    .is_empty = kl_modern_is_empty,
    .member_count = kl_modern_member_count,
    .protocol_type = protocol_type,
    .list_subscriptions = list_subscriptions,
    .validate_offset_commit = validate_offset_commit,
    .validate_offset_fetch = validate_offset_fetch,
    .validate_offset_delete = validate_offset_delete,
    .can_expire_offsets = can_expire_offsets,
    .empty_since_ms = kl_modern_empty_since_ms,
    .has_pending_members = kl_modern_has_pending_members,
    .join = kl_modern_reject_join,
    .on_topics_deleted = kl_share_on_topics_deleted,
    .begin_deletion = kl_share_begin_deletion,
};
