/* Declares how the members of a modern group are admitted, timed out, reconciled and fenced. */
#pragma once

#include "modern/modern_group.h"

/* The new state of a member, as requested by a heartbeat or a JoinGroup. */
struct kl_member_update {
    struct kl_str member_id;
    /* The member that is updated, or the static member whose instance id and assignment the new
     * member id takes over. NULL for a new member. */
    struct kl_modern_member *member;
    const struct kl_modern_metadata *metadata; /* The start of the type's metadata struct. */
    size_t metadata_bytes;                     /* As for kl_modern_set_metadata. */
};

/* Checks that the update fits the limits on record size, group size and memory. The group, which is
 * to have the given type, may not exist yet or have another type. On failure, sets *message, in
 * context->scratch. */
enum kl_wire_error kl_modern_check_limits(struct kl_coordinator_context *context,
                                          enum kl_group_type type, struct kl_str group_id,
                                          const struct kl_member_update *update,
                                          const char **message);

/* Stores an update that has passed kl_modern_check_limits, which gives the group that type. Returns
 * the member, or NULL if a record was too large. The caller decides whether to bump the group
 * epoch. */
struct kl_modern_member *kl_modern_write_update(struct kl_coordinator_context *context,
                                                enum kl_group_type type, struct kl_group *group,
                                                const struct kl_member_update *update);

/* Whether the member has its whole target assignment for the group epoch. */
bool kl_modern_is_reconciled(const struct kl_modern_member *member);

/* Reconciles the member by one step. See kl_reconcile for owned. Returns false if the assignment is
 * too large to store. */
KL_MUST_USE bool kl_modern_reconcile(struct kl_coordinator_context *context,
                                     struct kl_modern_member *member,
                                     const struct kl_assignment_set *owned);

/* Restarts the member's session timer. */
void kl_modern_renew_session(struct kl_coordinator_context *context,
                             struct kl_modern_member *member);

/* Starts the member's rebalance timer, unless it is already running. The member is removed if the
 * timer expires. */
void kl_modern_start_rebalance_timer(struct kl_coordinator_context *context,
                                     struct kl_modern_member *member);
void kl_modern_cancel_rebalance_timer(struct kl_modern_member *member);

/* Removes and frees the member. Call kl_modern_after_removals afterwards. */
void kl_modern_fence_member(struct kl_coordinator_context *context, struct kl_modern_member *member,
                            const char *cause);

/* Calls the type's after_removals, or kl_modern_bump_after_removals if it has none. */
void kl_modern_after_removals(struct kl_coordinator_context *context, struct kl_group *group);

/* Bumps the group epoch, and records the time if the group is now empty. */
void kl_modern_bump_after_removals(struct kl_coordinator_context *context, struct kl_group *group);

/* Implements kl_group_ops.activate. */
void kl_modern_activate(struct kl_coordinator_context *context, struct kl_group *group);
