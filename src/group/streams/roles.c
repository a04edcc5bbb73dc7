/* Decides when a member of a Streams group may take a task, and how a task changes its role. */
#include "streams/roles.h"

#include "modern/ops.h"
#include "modern/reconciliation.h"

static bool holds_in_any_role(const struct kl_modern_member *member,
                              const struct kl_assigned_partition *entry)
{
    for (enum kl_task_role role = 0; role < KL_TASK_ROLE_COUNT; role++) {
        const struct kl_assigned_partition probe = kl_task_as(entry, role);
        if (kl_modern_find_owned(member, &probe)) {
            return true;
        }
    }
    return false;
}

bool kl_streams_is_unreleased(const struct kl_modern_member *member,
                              const struct kl_assigned_partition *entry)
{
    if (kl_task_role(entry) == KL_TASK_ACTIVE && kl_reconcile_is_held_by_another(member, entry)) {
        return true;
    }
    struct kl_streams_process *process = kl_streams_member(member)->process;
    if (!process) {
        return false;
    }
    KL_LIST_EACH(link, &process->members) {
        const struct kl_modern_member *other =
            &KL_CONTAINER_OF(link, struct kl_streams_member, process_link)->modern;
        if (other != member && holds_in_any_role(other, entry)) {
            return true;
        }
    }
    return false;
}

static bool has_as(struct kl_assignment_set set, const struct kl_assigned_partition *entry,
                   enum kl_task_role role)
{
    const struct kl_assigned_partition probe = kl_task_as(entry, role);
    return kl_assignment_set_find(set, &probe);
}

bool kl_streams_is_replaced_in_place(const struct kl_modern_member *member,
                                     const struct kl_assigned_partition *entry)
{
    return kl_task_role(entry) != KL_TASK_ACTIVE && has_as(member->target, entry, KL_TASK_ACTIVE);
}

void kl_streams_amend_step(struct kl_coordinator_context *context,
                           const struct kl_modern_member *member,
                           struct kl_current_assignment *next)
{
    struct kl_assignment_set amended = kl_assignment_set_copy(&context->scratch, next->assigned);
    /* A standby that is to become active keeps following the changelog until the active task has
     * been released. */
    KL_EACH(entry, member->current.assigned) {
        if (kl_streams_is_replaced_in_place(member, entry) &&
            !has_as(next->assigned, entry, KL_TASK_ACTIVE)) {
            kl_assignment_set_add(&context->scratch, &amended, *entry);
        }
    }
    /* An active task that is to become a standby does so as it is revoked. */
    KL_EACH(entry, next->pending_revocation) {
        const struct kl_assigned_partition standby = kl_task_as(entry, KL_TASK_STANDBY);
        if (kl_task_role(entry) == KL_TASK_ACTIVE &&
            kl_assignment_set_find(member->target, &standby) &&
            !kl_streams_is_unreleased(member, &standby)) {
            kl_assignment_set_add(&context->scratch, &amended, standby);
        }
    }
    kl_assignment_set_sort(&amended);
    next->assigned = amended;
}
