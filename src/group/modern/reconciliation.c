/* Computes a member's next assignment from its current and target assignments. */
#include "modern/reconciliation.h"

/* Returns the partitions in set that are in the member's subscription. A target assignment can be
 * older than a subscription change or a topic deletion. */
static struct kl_assignment_set keep_subscribed(struct kl_coordinator_context *context,
                                                const struct kl_modern_member *member,
                                                struct kl_assignment_set set)
{
    const struct kl_modern_ops *ops = kl_modern_ops(member->group);
    if (!ops->is_subscribed) {
        return set;
    }
    struct kl_assignment_set kept = { 0 };
    bool is_subscribed = false;
    for (size_t i = 0; i < set.count; i++) {
        if (i == 0 || !kl_uuid_equal(set.items[i].topic_id, set.items[i - 1].topic_id)) {
            is_subscribed = ops->is_subscribed(context, member, set.items[i].topic_id);
        }
        if (is_subscribed) {
            kl_assignment_set_add(&context->scratch, &kept, set.items[i]);
        }
    }
    return kept;
}

static bool may_hold_any(const struct kl_assignment_set *owned, struct kl_assignment_set set)
{
    return owned ? kl_assignment_set_count_common(set, *owned) > 0 : set.count > 0;
}

bool kl_reconcile_is_held_by_another(const struct kl_modern_member *member,
                                     const struct kl_assigned_partition *entry)
{
    const void *owner =
        kl_map_get(&kl_modern_of(member->group)->owners, kl_assigned_partition_key(entry));
    return owner && owner != member;
}

static bool is_unreleased(const struct kl_modern_member *member,
                          const struct kl_assigned_partition *entry)
{
    const struct kl_modern_ops *ops = kl_modern_ops(member->group);
    return ops->is_unreleased && ops->is_unreleased(member, entry);
}

/* Divides the member's assigned partitions: those in wanted go to next->assigned, and the others to
 * next->pending_revocation. */
static void split(struct kl_coordinator_context *context, const struct kl_modern_member *member,
                  struct kl_assignment_set wanted, struct kl_current_assignment *next)
{
    const struct kl_modern_ops *ops = kl_modern_ops(member->group);
    KL_EACH(entry, member->current.assigned) {
        const bool is_kept =
            kl_assignment_set_find(wanted, entry) ||
            (ops->is_replaced_in_place && ops->is_replaced_in_place(member, entry));
        kl_assignment_set_add(&context->scratch,
                              is_kept ? &next->assigned : &next->pending_revocation, *entry);
    }
    kl_assignment_set_sort(&next->pending_revocation);
}

static void enter_epoch(struct kl_coordinator_context *context,
                        const struct kl_modern_member *member, struct kl_assignment_set wanted,
                        struct kl_current_assignment *next)
{
    const int32_t epoch = kl_modern_of(member->group)->assignment_epoch;
    *next = (struct kl_current_assignment){
        .epoch = epoch,
        .previous_epoch = epoch == next->epoch ? next->previous_epoch : next->epoch,
        .state = KL_MEMBER_STABLE,
    };
    KL_EACH(entry, wanted) {
        const struct kl_assigned_partition *kept =
            kl_assignment_set_find(member->current.assigned, entry);
        if (kept || !is_unreleased(member, entry)) {
            kl_assignment_set_add(&context->scratch, &next->assigned,
                                  (struct kl_assigned_partition){ entry->topic_id, entry->partition,
                                                                  kept ? kept->epoch : epoch });
        } else {
            next->state = KL_MEMBER_UNRELEASED_PARTITIONS;
        }
    }
}

bool kl_reconcile(struct kl_coordinator_context *context, const struct kl_modern_member *member,
                  const struct kl_assignment_set *owned, struct kl_current_assignment *next)
{
    const struct kl_current_assignment *now = &member->current;
    *next = (struct kl_current_assignment){
        .epoch = now->epoch,
        .previous_epoch = now->previous_epoch,
        .state = KL_MEMBER_UNREVOKED_PARTITIONS,
    };
    if (may_hold_any(owned, now->pending_revocation)) {
        /* The member is still revoking, so a newer target must wait. Topics that it has
         * unsubscribed from are revoked immediately. */
        next->pending_revocation =
            kl_assignment_set_copy(&context->scratch, now->pending_revocation);
        split(context, member, keep_subscribed(context, member, now->assigned), next);
    } else {
        const struct kl_assignment_set wanted = keep_subscribed(context, member, member->target);
        split(context, member, wanted, next);
        if (!may_hold_any(owned, next->pending_revocation)) {
            enter_epoch(context, member, wanted, next);
        } else if (next->epoch <= 0) {
            /* The member has just replaced a static member. Give it a real epoch, because a
             * heartbeat with epoch 0 would be treated as another join. */
            next->epoch = kl_modern_of(member->group)->assignment_epoch;
        }
    }
    if (kl_modern_ops(member->group)->amend_step) {
        kl_modern_ops(member->group)->amend_step(context, member, next);
    }
    return next->epoch != now->epoch || next->state != now->state ||
           !kl_assignment_set_equal(next->assigned, now->assigned) ||
           !kl_assignment_set_equal(next->pending_revocation, now->pending_revocation);
}

bool kl_reconcile_are_partitions_released(const struct kl_modern_member *member)
{
    if (member->current.state != KL_MEMBER_UNRELEASED_PARTITIONS) {
        return false;
    }
    KL_EACH(entry, member->target) {
        if (is_unreleased(member, entry) &&
            !kl_assignment_set_find(member->current.assigned, entry)) {
            return false;
        }
    }
    return true;
}
