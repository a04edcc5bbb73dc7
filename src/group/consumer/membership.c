/* Adds, updates, reconciles and removes the members of a consumer group, and validates their offset
 * requests. */
#include "consumer/membership.h"

#include "consumer/consumer_records.h"
#include "consumer/migration.h"
#include "consumer/reconciliation.h"
#include "consumer/target_assignment.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"

int32_t kl_consumer_setting(const struct kl_coordinator_context *context,
                            const struct kl_group *group, enum kl_group_setting setting)
{
    const struct kl_config_image *own = kl_image_config(context->image, KL_GROUP_CONFIG, group->id);
    return kl_group_config_value(
        context->config, setting,
        kl_config_image_get(own, kl_str_from(kl_group_setting_name(setting))));
}

enum kl_wire_error
kl_consumer_check_limits(const struct kl_coordinator_context *context, const struct kl_group *group,
                         const struct kl_consumer_member *member, size_t id_bytes,
                         const struct kl_consumer_metadata *metadata, const char **message)
{
    const size_t size = kl_consumer_metadata_size(metadata);
    const size_t old_size = member ? kl_consumer_metadata_size(&member->metadata) : 0;
    if (id_bytes + size > context->max_record_bytes) {
        *message = "The subscription is too large for max.message.bytes of the offsets topic.";
        return KL_WIRE_INVALID_REQUEST;
    }
    const size_t count = group && kl_consumer_of(group) ? kl_consumer_of(group)->members.count : 0;
    if (!member &&
        count >= (size_t)kl_config_int(context->config, KL_SET_GROUP_CONSUMER_MAX_SIZE)) {
        *message = "The group has as many members as group.consumer.max.size allows.";
        return KL_WIRE_GROUP_MAX_SIZE_REACHED;
    }
    if (size > old_size &&
        !kl_group_may_grow(context, member ? KL_ALLOCATION_GROWTH : KL_ALLOCATION_NEW,
                           size - old_size)) {
        *message = "The broker's groups have reached klamm.group.max.memory.bytes.";
        return KL_WIRE_GROUP_MAX_SIZE_REACHED;
    }
    return KL_WIRE_NONE;
}

static void fence_and_bump_epoch(struct kl_coordinator_context *context,
                                 struct kl_consumer_member *member, const char *cause)
{
    struct kl_group *group = member->group;
    kl_consumer_fence_member(context, member, cause);
    kl_consumer_after_removals(context, group);
}

static void on_session_timeout(struct kl_coordinator_timer *timer,
                               struct kl_coordinator_context *context)
{
    fence_and_bump_epoch(context, KL_CONTAINER_OF(timer, struct kl_consumer_member, session_timer),
                         "let its session expire");
}

static void on_rebalance_timeout(struct kl_coordinator_timer *timer,
                                 struct kl_coordinator_context *context)
{
    fence_and_bump_epoch(context,
                         KL_CONTAINER_OF(timer, struct kl_consumer_member, rebalance_timer),
                         "overran its rebalance timeout");
}

void kl_consumer_renew_session(struct kl_coordinator_context *context,
                               struct kl_consumer_member *member)
{
    const int32_t timeout_ms =
        kl_consumer_is_classic(&member->metadata)
            ? member->metadata.session_timeout_ms
            : kl_consumer_setting(context, member->group, KL_GROUP_SESSION_TIMEOUT_MS);
    member->session_timer.on_expired = on_session_timeout;
    kl_coordinator_timer_set(member->group->shard->timers, &member->session_timer,
                             context->now_ms + timeout_ms);
}

void kl_consumer_start_rebalance_timer(struct kl_coordinator_context *context,
                                       struct kl_consumer_member *member)
{
    if (!kl_coordinator_timer_is_set(&member->rebalance_timer)) {
        member->rebalance_timer.on_expired = on_rebalance_timeout;
        kl_coordinator_timer_set(member->group->shard->timers, &member->rebalance_timer,
                                 context->now_ms + member->metadata.rebalance_timeout_ms);
    }
}

void kl_consumer_cancel_rebalance_timer(struct kl_consumer_member *member)
{
    kl_coordinator_timer_cancel(member->group->shard->timers, &member->rebalance_timer);
}

/* Restarts the rebalance timer if the member has partitions to revoke, and otherwise cancels it. A
 * classic member's timer starts later, when it is told to rejoin. */
static void restart_revocation_timer(struct kl_coordinator_context *context,
                                     struct kl_consumer_member *member)
{
    kl_consumer_cancel_rebalance_timer(member);
    if (member->current.pending_revocation.count > 0 &&
        !kl_consumer_is_classic(&member->metadata)) {
        kl_consumer_start_rebalance_timer(context, member);
    }
}

void kl_consumer_activate(struct kl_coordinator_context *context, struct kl_group *group)
{
    KL_MAP_EACH(struct kl_consumer_member, member, &kl_consumer_of(group)->members) {
        kl_consumer_renew_session(context, member);
        restart_revocation_timer(context, member);
    }
}

void kl_consumer_fence_member(struct kl_coordinator_context *context,
                              struct kl_consumer_member *member, const char *cause)
{
    const struct kl_group *group = member->group;
    const struct kl_str pattern = kl_arena_str(&context->scratch, member->metadata.pattern);
    KL_LOG_LIMITED(GROUP, INFO, "group %.*s: member %.*s %s", KL_STR_ARG(group->id),
                   KL_STR_ARG(member->id), cause);
    kl_consumer_write_removal(context, member);
    kl_consumer_write_pattern_removal(context, group, pattern);
}

void kl_consumer_after_removals(struct kl_coordinator_context *context, struct kl_group *group)
{
    if (kl_migration_should_downgrade(context, group)) {
        kl_migrate_to_classic(context, group, true);
        return;
    }
    kl_target_maybe_bump_epoch(context, group, true);
    if (kl_group_is_empty(group)) {
        /* Record when the group became empty, because offset retention is measured from that
         * time. */
        kl_consumer_write_assignment_epoch(context, group, kl_consumer_of(group)->epoch,
                                           context->wall_ms);
    }
}

/* Replaces a static member with its new instance, which starts at epoch 0 and inherits the target
 * and current assignments. */
static bool replace_static_member(struct kl_coordinator_context *context, struct kl_group *group,
                                  const struct kl_consumer_member_update *change)
{
    struct kl_consumer_member *old = change->replaced;
    const struct kl_assignment_set target = kl_assignment_set_copy(&context->scratch, old->target);
    const struct kl_current_assignment current = {
        .state = old->current.state,
        .assigned = kl_assignment_set_copy(&context->scratch, old->current.assigned),
        .pending_revocation =
            kl_assignment_set_copy(&context->scratch, old->current.pending_revocation),
    };
    const struct kl_consumer_metadata metadata =
        kl_consumer_metadata_copy(&context->scratch, &change->metadata);
    if (!kl_consumer_write_removal(context, old) ||
        !kl_consumer_write_member(context, group, change->member_id, &metadata)) {
        return false;
    }
    struct kl_consumer_member *member = kl_consumer_find(group, change->member_id);
    kl_consumer_renew_session(context, member);
    return kl_consumer_write_target(context, member, target) &&
           kl_consumer_write_current_assignment(context, member, &current);
}

/* Stores new matches for the member's regular expression. Returns whether the topics changed. */
static bool store_matches(struct kl_coordinator_context *context,
                          const struct kl_consumer_member *member,
                          const struct kl_pattern_matches *matches)
{
    struct kl_consumer_pattern *pattern =
        kl_consumer_find_pattern(member->group, member->metadata.pattern);
    if (!pattern || !matches || !kl_str_equal(matches->pattern, pattern->text) ||
        (pattern->is_resolved && matches->image_offset < pattern->image_offset)) {
        return false;
    }
    pattern->image_offset = matches->image_offset;
    pattern->matched_wall_ms = context->wall_ms;
    const bool has_changed = !kl_names_equal(pattern->topics, matches->topics);
    return !matches->fault && (has_changed || !pattern->is_resolved) &&
           kl_consumer_write_matches(context, member->group, matches) && has_changed;
}

struct kl_consumer_member *kl_consumer_update_member(struct kl_coordinator_context *context,
                                                     struct kl_group *group,
                                                     const struct kl_consumer_member_update *change)
{
    static const struct kl_consumer_metadata no_metadata;
    const struct kl_consumer_member *before =
        change->replaced ? change->replaced : kl_consumer_find(group, change->member_id);
    const struct kl_consumer_metadata *old = before ? &before->metadata : &no_metadata;
    const struct kl_consumer_metadata *new = &change->metadata;
    bool has_changed = !kl_consumer_of(group);
    if (change->replaced || !before || !kl_consumer_metadata_equal(old, new)) {
        has_changed = has_changed || !kl_names_equal(old->topics, new->topics) ||
                      !kl_str_equal(old->pattern, new->pattern) ||
                      !kl_str_equal(old->assignor, new->assignor);
        const struct kl_str old_pattern = kl_arena_str(&context->scratch, old->pattern);
        if (change->replaced ? !replace_static_member(context, group, change)
                             : !kl_consumer_write_member(context, group, change->member_id, new)) {
            return NULL;
        }
        kl_consumer_write_pattern_removal(context, group, old_pattern);
    }
    struct kl_consumer_member *member = kl_consumer_find(group, change->member_id);
    kl_consumer_renew_session(context, member);
    has_changed = store_matches(context, member, change->matches) || has_changed;
    kl_target_maybe_bump_epoch(context, group, has_changed);
    return member;
}

bool kl_consumer_assign_and_reconcile(struct kl_coordinator_context *context,
                                      struct kl_consumer_member *member,
                                      const struct kl_assignment_set *owned, int64_t interval_ms)
{
    if (!kl_target_update(context, member->group, interval_ms)) {
        return false;
    }
    /* Compare with the group epoch, not the assignment epoch: before the assignor runs again, the
     * member may already need to revoke topics that it has unsubscribed from. */
    const bool is_reconciled = member->current.state == KL_MEMBER_STABLE &&
                               member->current.epoch == kl_consumer_of(member->group)->epoch;
    struct kl_current_assignment next;
    if (is_reconciled || !kl_reconcile(context, member, owned, &next)) {
        return true;
    }
    if (!kl_consumer_write_current_assignment(context, member, &next)) {
        return false;
    }
    restart_revocation_timer(context, member);
    return true;
}

static enum kl_wire_error stale_epoch_error(const struct kl_consumer_member *member)
{
    return kl_consumer_is_classic(&member->metadata) ? KL_WIRE_ILLEGAL_GENERATION
                                                     : KL_WIRE_STALE_MEMBER_EPOCH;
}

/* Whether a commit with an older member epoch is valid. It is if the member has owned each of the
 * partitions continuously since that epoch (KIP-1251). */
static bool has_held_since(const struct kl_consumer_member *member, int32_t epoch,
                           struct kl_offset_changes changes)
{
    KL_EACH(change, changes) {
        const struct kl_assigned_partition probe = { change->topic_id, change->partition, 0 };
        const struct kl_assigned_partition *entry =
            kl_assignment_set_find(member->current.assigned, &probe);
        entry = entry ? entry : kl_assignment_set_find(member->current.pending_revocation, &probe);
        if (!entry || entry->epoch > epoch) {
            return false;
        }
    }
    return epoch < member->current.epoch;
}

enum kl_wire_error kl_consumer_validate_offset_commit(struct kl_coordinator_context *context,
                                                      struct kl_group *group,
                                                      const struct kl_commit_call *call)
{
    (void)context;
    const bool is_transactional = call->producer.id >= 0;
    const bool is_anonymous = call->member_id.size == 0 && !call->instance_id.data;
    if (call->generation < 0 && (kl_group_is_empty(group) || (is_transactional && is_anonymous))) {
        return KL_WIRE_NONE;
    }
    const struct kl_consumer_member *member = kl_consumer_find(group, call->member_id);
    if (!member) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    if (!is_transactional && call->version < 9 && !kl_consumer_is_classic(&member->metadata)) {
        return KL_WIRE_UNSUPPORTED_VERSION;
    }
    if (call->generation == member->current.epoch ||
        has_held_since(member, call->generation, call->changes)) {
        return KL_WIRE_NONE;
    }
    return is_transactional && call->version < 6 ? KL_WIRE_ILLEGAL_GENERATION
                                                 : stale_epoch_error(member);
}

enum kl_wire_error kl_consumer_validate_offset_fetch(const struct kl_group *group,
                                                     const struct kl_offset_fetch_call *call)
{
    if (!call->member_id.data && call->member_epoch < 0) {
        return KL_WIRE_NONE;
    }
    const struct kl_consumer_member *member = kl_consumer_find(group, call->member_id);
    if (!member) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    return call->member_epoch == member->current.epoch ? KL_WIRE_NONE : stale_epoch_error(member);
}
