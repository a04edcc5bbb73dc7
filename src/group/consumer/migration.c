/* Upgrades classic groups to consumer groups, and downgrades them again. */
#include "consumer/migration.h"

#include "classic/consumer_protocol.h"
#include "classic/rebalance.h"
#include "consumer/classic_codec.h"
#include "consumer/consumer_records.h"
#include "consumer/membership.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "modern/target_assignment.h"

/* A copy of a member, taken before the group's tombstones free the original. */
struct member_copy {
    struct kl_str id;
    struct kl_consumer_metadata metadata;
    struct kl_assignment_set assigned; /* Used for an upgrade. */
    struct kl_bytes assignment;        /* Used for a downgrade. */
};

static bool is_allowed(const struct kl_coordinator_context *context, const char *direction)
{
    const struct kl_str policy =
        kl_str_from(kl_config_text(context->config, KL_SET_GROUP_CONSUMER_MIGRATION_POLICY));
    return kl_str_is_nocase(policy, "bidirectional") || kl_str_is_nocase(policy, direction);
}

static const char *copy_classic_member(struct kl_coordinator_context *context,
                                       const struct kl_classic_member *member, int32_t epoch,
                                       struct member_copy *member_copy)
{
    struct kl_consumer_metadata metadata = {
        .modern = {
            .instance_id = member->instance_id,
            .client = { .id = member->client_id, .host = member->client_host },
            .rebalance_timeout_ms = member->rebalance_timeout_ms,
            .is_classic = true,
            .session_timeout_ms = member->session_timeout_ms,
        },
        .own.protocols = member->protocols,
    };
    struct kl_assignment_set owned;
    if (!kl_classic_codec_read_subscription(context, member->protocols.items[0].metadata,
                                            &metadata.modern, &owned)) {
        return "The classic group cannot be upgraded: a member's subscription is malformed.";
    }
    if (!kl_classic_codec_read_assignment(context, member->assignment, epoch,
                                          &member_copy->assigned)) {
        return "The classic group cannot be upgraded: its assignments are malformed, or hold a "
               "custom assignor's data.";
    }
    const size_t size = KL_MAX(kl_consumer_metadata_size(&metadata),
                               member_copy->assigned.count * sizeof(struct kl_assigned_partition));
    if (member->group->id.size + member->id.size + size + 64 > context->max_record_bytes) {
        return "The classic group cannot be upgraded: a member is too large to store.";
    }
    member_copy->id = kl_arena_str(&context->scratch, member->id);
    member_copy->metadata = kl_consumer_metadata_copy(&context->scratch, &metadata);
    return NULL;
}

static const char *check_upgrade(const struct kl_coordinator_context *context,
                                 const struct kl_classic_group *classic)
{
    if (!is_allowed(context, "upgrade")) {
        return "The group is a classic one, and group.consumer.migration.policy forbids upgrades.";
    }
    if (!kl_str_equal(classic->protocol_type, KL_CONSUMER_PROTOCOL_TYPE)) {
        return "The classic group cannot be upgraded: its members are not consumers.";
    }
    if (classic->members.count >=
        (size_t)kl_config_int(context->config, KL_SET_GROUP_CONSUMER_MAX_SIZE)) {
        return "The classic group cannot be upgraded: it would exceed group.consumer.max.size.";
    }
    return NULL;
}

static void write_consumer_member(struct kl_coordinator_context *context, struct kl_group *group,
                                  int32_t epoch, const struct member_copy *member_copy)
{
    if (!kl_consumer_write_member(context, group, member_copy->id, &member_copy->metadata.modern)) {
        return;
    }
    struct kl_modern_member *member = kl_modern_find(group, member_copy->id);
    const struct kl_current_assignment current = {
        .epoch = epoch,
        .previous_epoch = epoch,
        .state = KL_MEMBER_STABLE,
        .assigned = member_copy->assigned,
    };
    kl_modern_write_partition_target(context, member, member_copy->assigned);
    kl_consumer_write_current_assignment(context, member, &current);
    kl_modern_renew_session(context, member);
}

const char *kl_migrate_to_consumer(struct kl_coordinator_context *context, struct kl_group *group)
{
    const struct kl_classic_group *classic = kl_classic_of(group);
    const size_t count = classic->members.count;
    const int32_t epoch = KL_MAX(classic->generation, 1);
    const bool is_stable = classic->state == KL_GROUP_STABLE;
    struct member_copy *copies = KL_ARENA_ARRAY(&context->scratch, struct member_copy, count);
    const char *failure = check_upgrade(context, classic);
    struct member_copy *next = copies;
    KL_CLASSIC_EACH(member, classic) {
        failure = failure ? failure : copy_classic_member(context, member, epoch, next++);
    }
    if (failure) {
        return failure;
    }

    KL_CLASSIC_EACH(member, classic) {
        kl_rebalance_fail_requests(context, member, KL_WIRE_REBALANCE_IN_PROGRESS);
    }
    kl_group_write_conversion(context, group);
    for (size_t i = 0; i < count; i++) {
        write_consumer_member(context, group, epoch, &copies[i]);
    }
    if (kl_consumer_of(group)) {
        KL_LOG_LIMITED(GROUP, INFO, "group %.*s moves to the consumer protocol, with %zu members",
                       KL_STR_ARG(group->id), count);
        kl_consumer_write_epoch(context, group, epoch, kl_target_hash_topics(context, group));
        kl_modern_write_assignment_epoch(context, group, epoch, 0);
        /* If the classic group was rebalancing, it still needs a new assignment. */
        kl_target_maybe_bump_epoch(context, group, !is_stable);
    }
    return NULL;
}

bool kl_migration_should_downgrade(const struct kl_coordinator_context *context,
                                   const struct kl_group *group)
{
    const size_t count = kl_modern_of(group)->members.count;
    return count > 0 && kl_consumer_of(group)->classic_count == count &&
           is_allowed(context, "downgrade") &&
           count <= (size_t)kl_config_int(context->config, KL_SET_GROUP_MAX_SIZE);
}

static void add_classic_member(struct kl_coordinator_context *context, struct kl_group *group,
                               const struct member_copy *member_copy)
{
    const struct kl_classic_member_metadata metadata = {
        .client = member_copy->metadata.modern.client,
        .rebalance_timeout_ms = member_copy->metadata.modern.rebalance_timeout_ms,
        .session_timeout_ms = member_copy->metadata.modern.session_timeout_ms,
        .protocols = member_copy->metadata.own.protocols,
    };
    if (kl_classic_find_static(group, member_copy->metadata.modern.instance_id)) {
        return;
    }
    struct kl_classic_member *member =
        kl_classic_add(group, member_copy->id, member_copy->metadata.modern.instance_id);
    member->assignment = kl_bytes_dup(member_copy->assignment);
    kl_classic_update(member, &metadata);
    kl_rebalance_renew_session(context, member);
}

void kl_migrate_to_classic(struct kl_coordinator_context *context, struct kl_group *group,
                           bool needs_rebalance)
{
    struct kl_arena *scratch = &context->scratch;
    const int32_t generation = kl_modern_of(group)->epoch;
    const bool is_stable = kl_group_ops(group)->state(group) == KL_GROUP_STABLE;
    const struct kl_modern_members members = kl_modern_sorted_members(group, scratch);
    struct member_copy *copies = KL_ARENA_ARRAY(scratch, struct member_copy, members.count);
    for (size_t i = 0; i < members.count; i++) {
        const struct kl_consumer_metadata metadata = kl_consumer_metadata_of(members.items[i]);
        copies[i] = (struct member_copy){
            .id = kl_arena_str(scratch, members.items[i]->id),
            .metadata = kl_consumer_metadata_copy(scratch, &metadata),
            .assignment = kl_classic_codec_write_assignment(context, scratch, members.items[i]),
        };
    }
    kl_group_write_conversion(context, group);
    if (members.count == 0 || kl_consumer_of(group)) {
        return;
    }

    KL_LOG_LIMITED(GROUP, INFO, "group %.*s moves to the classic protocol, with %zu members",
                   KL_STR_ARG(group->id), members.count);
    for (size_t i = 0; i < members.count; i++) {
        add_classic_member(context, group, &copies[i]);
    }
    kl_classic_of(group)->generation = generation;
    kl_classic_of(group)->state = KL_GROUP_COMPLETING_REBALANCE;
    kl_classic_set_protocol(group, KL_CONSUMER_PROTOCOL_TYPE, kl_classic_select_protocol(group));
    const struct kl_group_metadata_value value = kl_classic_to_record(context, group);
    if (!kl_classic_write(context, group, &value) || needs_rebalance || !is_stable) {
        kl_rebalance_start(context, group, copies[0].id, "was moved back to a classic group");
    }
}
