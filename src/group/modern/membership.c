/* Admits, times out, reconciles and fences the members of a modern group. */
#include "modern/membership.h"

#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "modern/reconciliation.h"
#include "modern/records.h"
#include "modern/target_assignment.h"

enum kl_wire_error kl_modern_check_limits(struct kl_coordinator_context *context,
                                          enum kl_group_type type, struct kl_str group_id,
                                          const struct kl_member_update *update,
                                          const char **message)
{
    const size_t size = update->metadata_bytes;
    const size_t old_size = update->member ? update->member->metadata_bytes : 0;
    if (group_id.size + update->member_id.size + size > context->max_record_bytes) {
        *message = "The subscription is too large for max.message.bytes of the offsets topic.";
        return KL_WIRE_INVALID_REQUEST;
    }
    const struct kl_group *group = kl_group_find(context->state, group_id);
    const size_t count = group && group->type == type ? kl_modern_of(group)->members.count : 0;
    const enum kl_setting max_size = kl_group_types[type]->modern->max_size;
    if (!update->member && count >= (size_t)kl_config_int(context->config, max_size)) {
        *message = kl_arena_format(&context->scratch, "The group has as many members as %s allows.",
                                   kl_setting_row(max_size)->name)
                       .data;
        return KL_WIRE_GROUP_MAX_SIZE_REACHED;
    }
    if (size > old_size &&
        !kl_group_may_grow(context, update->member ? KL_ALLOCATION_GROWTH : KL_ALLOCATION_NEW,
                           size - old_size)) {
        *message = KL_GROUP_MEMORY_MESSAGE;
        return KL_WIRE_GROUP_MAX_SIZE_REACHED;
    }
    return KL_WIRE_NONE;
}

static void fence_and_bump_epoch(struct kl_coordinator_context *context,
                                 struct kl_modern_member *member, const char *cause)
{
    struct kl_group *group = member->group;
    kl_modern_fence_member(context, member, cause);
    kl_modern_after_removals(context, group);
}

static void on_session_timeout(struct kl_coordinator_timer *timer,
                               struct kl_coordinator_context *context)
{
    fence_and_bump_epoch(context, KL_CONTAINER_OF(timer, struct kl_modern_member, session_timer),
                         "let its session expire");
}

static void on_rebalance_timeout(struct kl_coordinator_timer *timer,
                                 struct kl_coordinator_context *context)
{
    fence_and_bump_epoch(context, KL_CONTAINER_OF(timer, struct kl_modern_member, rebalance_timer),
                         "overran its rebalance timeout");
}

void kl_modern_renew_session(struct kl_coordinator_context *context,
                             struct kl_modern_member *member)
{
    const int32_t timeout_ms =
        member->metadata.is_classic
            ? member->metadata.session_timeout_ms
            : kl_modern_setting(context, member->group,
                                kl_modern_ops(member->group)->session_timeout);
    member->session_timer.on_expired = on_session_timeout;
    kl_coordinator_timer_set(member->group->shard->timers, &member->session_timer,
                             context->now_ms + timeout_ms);
}

void kl_modern_start_rebalance_timer(struct kl_coordinator_context *context,
                                     struct kl_modern_member *member)
{
    if (!kl_coordinator_timer_is_set(&member->rebalance_timer)) {
        member->rebalance_timer.on_expired = on_rebalance_timeout;
        kl_coordinator_timer_set(member->group->shard->timers, &member->rebalance_timer,
                                 context->now_ms + member->metadata.rebalance_timeout_ms);
    }
}

void kl_modern_cancel_rebalance_timer(struct kl_modern_member *member)
{
    kl_coordinator_timer_cancel(member->group->shard->timers, &member->rebalance_timer);
}

/* Restarts the rebalance timer if the member has partitions to revoke, and otherwise cancels it. A
 * classic member's timer starts later, when it is told to rejoin. */
static void restart_revocation_timer(struct kl_coordinator_context *context,
                                     struct kl_modern_member *member)
{
    kl_modern_cancel_rebalance_timer(member);
    if (member->current.pending_revocation.count > 0 && !member->metadata.is_classic) {
        kl_modern_start_rebalance_timer(context, member);
    }
}

void kl_modern_activate(struct kl_coordinator_context *context, struct kl_group *group)
{
    KL_MAP_EACH(struct kl_modern_member, member, &kl_modern_of(group)->members) {
        kl_modern_renew_session(context, member);
        restart_revocation_timer(context, member);
    }
}

void kl_modern_fence_member(struct kl_coordinator_context *context, struct kl_modern_member *member,
                            const char *cause)
{
    KL_LOG_LIMITED(GROUP, INFO, "group %.*s: member %.*s %s", KL_STR_ARG(member->group->id),
                   KL_STR_ARG(member->id), cause);
    kl_modern_write_removal(context, member);
}

void kl_modern_after_removals(struct kl_coordinator_context *context, struct kl_group *group)
{
    const struct kl_modern_ops *ops = kl_modern_ops(group);
    (ops->after_removals ? ops->after_removals : kl_modern_bump_after_removals)(context, group);
}

void kl_modern_bump_after_removals(struct kl_coordinator_context *context, struct kl_group *group)
{
    kl_target_maybe_bump_epoch(context, group, true);
    if (kl_group_is_empty(group)) {
        /* Record when the group became empty, because offset retention is measured from that
         * time. */
        kl_modern_write_assignment_epoch(context, group, kl_modern_of(group)->epoch,
                                         context->wall_ms);
    }
}

/* Replaces a static member with its new instance, which starts at epoch 0 and inherits the target
 * and current assignments. A join sends all of the metadata, so none of it points into the old
 * member. */
static bool replace_static_member(struct kl_coordinator_context *context, struct kl_group *group,
                                  const struct kl_member_update *update)
{
    const struct kl_modern_ops *ops = kl_modern_ops(group);
    struct kl_modern_member *old = update->member;
    const struct kl_assignment_set target = kl_assignment_set_copy(&context->scratch, old->target);
    const struct kl_current_assignment current = {
        .state = old->current.state,
        .assigned = kl_assignment_set_copy(&context->scratch, old->current.assigned),
        .pending_revocation =
            kl_assignment_set_copy(&context->scratch, old->current.pending_revocation),
    };
    if (!kl_modern_write_removal(context, old) ||
        !ops->write_member(context, group, update->member_id, update->metadata)) {
        return false;
    }
    const struct kl_modern_member *member = kl_modern_find(group, update->member_id);
    return ops->write_target(context, member, target) &&
           ops->write_current(context, member, &current);
}

struct kl_modern_member *kl_modern_write_update(struct kl_coordinator_context *context,
                                                enum kl_group_type type, struct kl_group *group,
                                                const struct kl_member_update *update)
{
    const bool is_written = update->member && !kl_str_equal(update->member->id, update->member_id)
                                ? replace_static_member(context, group, update)
                                : kl_group_types[type]->modern->write_member(
                                      context, group, update->member_id, update->metadata);
    struct kl_modern_member *member = kl_modern_find(group, update->member_id);
    if (member) {
        kl_modern_renew_session(context, member);
    }
    return is_written ? member : NULL;
}

bool kl_modern_is_reconciled(const struct kl_modern_member *member)
{
    /* Compare with the group epoch, not the assignment epoch: before the assignor runs again, the
     * member may already need to revoke topics that it has unsubscribed from. */
    return member->current.state == KL_MEMBER_STABLE &&
           member->current.epoch == kl_modern_of(member->group)->epoch;
}

bool kl_modern_reconcile(struct kl_coordinator_context *context, struct kl_modern_member *member,
                         const struct kl_assignment_set *owned)
{
    struct kl_current_assignment next;
    if (kl_modern_is_reconciled(member) || !kl_reconcile(context, member, owned, &next)) {
        return true;
    }
    if (!kl_modern_ops(member->group)->write_current(context, member, &next)) {
        return false;
    }
    restart_revocation_timer(context, member);
    return true;
}
