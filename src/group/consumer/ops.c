/* Defines the table of operations for consumer groups (KIP-848). */
#include "modern/ops.h"
#include "classic/consumer_protocol.h"
#include "consumer/assignment.h"
#include "consumer/classic_requests.h"
#include "consumer/consumer_records.h"
#include "consumer/membership.h"
#include "modern/reconciliation.h"
#include "subscriptions.h"

static void ignore(const struct kl_group_record *record)
{
    (void)record;
}

static const struct kl_group_record_type record_types[] = {
    [KL_CONSUMER_GROUP_METADATA_KEY] = { KL_GROUP_RECORD_SCHEMAS(consumer_group_metadata),
                                         .replay = kl_consumer_replay_epoch },
    /* Kafka 4.0 stored a group's topics in this record. Klamm only writes its tombstone. */
    [KL_CONSUMER_GROUP_PARTITION_METADATA_KEY] = { KL_MODERN_GROUP_KEY,
                                                   .value =
                                                       &kl_consumer_group_partition_metadata_value_schema,
                                                   .replay = ignore },
    [KL_CONSUMER_GROUP_MEMBER_METADATA_KEY] = { KL_GROUP_RECORD_SCHEMAS(
                                                    consumer_group_member_metadata),
                                                .replay = kl_consumer_replay_member },
    [KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_METADATA_KEY] = KL_MODERN_ASSIGNMENT_EPOCH_RECORD,
    [KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY] = KL_MODERN_PARTITION_TARGET_RECORD,
    [KL_CONSUMER_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY] = { KL_MODERN_MEMBER_KEY,
                                                          .value =
                                                              &kl_consumer_group_current_member_assignment_value_schema,
                                                          .replay =
                                                              kl_consumer_replay_current_assignment },
    [KL_CONSUMER_GROUP_REGULAR_EXPRESSION_KEY] = { KL_GROUP_RECORD_SCHEMAS(
                                                       consumer_group_regular_expression),
                                                   .replay = kl_consumer_replay_pattern },
};

static struct kl_str protocol_type(const struct kl_group *group)
{
    (void)group;
    return KL_CONSUMER_PROTOCOL_TYPE;
}

static void list_subscriptions(const struct kl_group *group, struct kl_subscriptions *subscriptions)
{
    subscriptions->counts = &kl_modern_of(group)->topics;
}

static const struct kl_assigned_partition *find_owned(const struct kl_modern_member *member,
                                                      const struct kl_offset_change *change)
{
    const struct kl_assigned_partition probe = { change->topic_id, change->partition, 0 };
    return kl_modern_find_owned(member, &probe);
}

static enum kl_wire_error validate_offset_commit(struct kl_coordinator_context *context,
                                                 struct kl_group *group,
                                                 const struct kl_commit_call *call)
{
    (void)context;
    return kl_modern_validate_offset_commit(group, call, find_owned);
}

static const struct kl_modern_ops modern_ops = {
    .member_size = sizeof(struct kl_consumer_member),
    .session_timeout = KL_GROUP_SESSION_TIMEOUT_MS,
    .heartbeat_interval = KL_GROUP_HEARTBEAT_INTERVAL_MS,
    .assignment_interval = KL_GROUP_ASSIGNMENT_INTERVAL_MS,
    .max_size = KL_SET_GROUP_CONSUMER_MAX_SIZE,
    .records = {
        .epoch = KL_CONSUMER_GROUP_METADATA_KEY,
        .member = KL_CONSUMER_GROUP_MEMBER_METADATA_KEY,
        .assignment_epoch = KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_METADATA_KEY,
        .target = KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY,
        .current = KL_CONSUMER_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY,
    },
    .write_epoch = kl_consumer_write_epoch,
    .write_member = kl_consumer_write_member,
    .write_target = kl_modern_write_partition_target,
    .write_current = kl_consumer_write_current_assignment,
    .assign = kl_consumer_assign,
    .is_subscribed = kl_consumer_is_subscribed,
    .is_unreleased = kl_reconcile_is_held_by_another,
    .fini_member = kl_consumer_fini_member,
    .after_removals = kl_consumer_after_removals,
};

const struct kl_group_ops kl_consumer_group_ops = {
    KL_MODERN_GROUP_OPS,
    .type = KL_GROUP_TYPE_CONSUMER,
    .name = "consumer",
    .modern = &modern_ops,
    .record_types = record_types,
    .record_type_count = KL_COUNT_OF(record_types),
    .init = kl_consumer_init,
    .fini = kl_consumer_fini,
    .activate = kl_modern_activate,
    .write_tombstones = kl_consumer_write_tombstones,
    .state = kl_modern_state,
    .protocol_type = protocol_type,
    .list_subscriptions = list_subscriptions,
    .validate_offset_commit = validate_offset_commit,
    .validate_offset_fetch = kl_modern_validate_offset_fetch,
    .validate_offset_delete = kl_modern_validate_offset_delete,
    .join = kl_consumer_classic_join,
    .sync = kl_consumer_classic_sync,
    .heartbeat = kl_consumer_classic_heartbeat,
    .leave = kl_consumer_classic_leave,
};
