/* What happens to the members of a consumer group, whichever protocol they speak. */
#pragma once

#include "consumer/consumer_group_internal.h"
#include "klamm/config/group.h"

/* Whether the group, which may be NULL or classic, has room for a member like this in place of
 * member, which is NULL for a newcomer. If not, says why in *message. */
enum kl_wire_error
kl_consumer_check_limits(const struct kl_coordinator_context *context, const struct kl_group *group,
                         const struct kl_consumer_member *member, size_t id_bytes,
                         const struct kl_consumer_metadata *metadata, const char **message);

/* A member as it wants to be. */
struct kl_consumer_member_update {
    struct kl_str member_id;
    struct kl_consumer_metadata metadata;
    /* A static member whose place and partitions it takes, or NULL. */
    struct kl_consumer_member *replaced;
    const struct kl_pattern_matches *matches; /* Fresh ones for its pattern, or NULL. */
};

/* Stores a change that passed kl_consumer_check_limits, and raises the group's epoch if that calls
 * for a new assignment. Returns the member, or NULL if it could not be stored. */
struct kl_consumer_member *
kl_consumer_update_member(struct kl_coordinator_context *context, struct kl_group *group,
                          const struct kl_consumer_member_update *change);

/* Updates the targets as kl_target_update does, and takes the member a step towards its own.
 * owned is as for kl_reconcile. False if something was too large to store. */
KL_MUST_USE bool kl_consumer_assign_and_reconcile(struct kl_coordinator_context *context,
                                                  struct kl_consumer_member *member,
                                                  const struct kl_assignment_set *owned,
                                                  int64_t interval_ms);

/* Gives the member another session timeout from now. */
void kl_consumer_renew_session(struct kl_coordinator_context *context,
                               struct kl_consumer_member *member);

/* Gives the member its rebalance timeout to take its next step, unless it is on the clock. */
void kl_consumer_start_rebalance_timer(struct kl_coordinator_context *context,
                                       struct kl_consumer_member *member);
void kl_consumer_cancel_rebalance_timer(struct kl_consumer_member *member);

/* Removes and frees the member. kl_consumer_after_removals must follow. */
void kl_consumer_fence_member(struct kl_coordinator_context *context,
                              struct kl_consumer_member *member, const char *cause);

/* Raises the epoch, or makes the group a classic one if only such members are left. */
void kl_consumer_after_removals(struct kl_coordinator_context *context, struct kl_group *group);

/* The machine's activate, for a group of any kind. */
void kl_consumer_activate(struct kl_coordinator_context *context, struct kl_group *group);

enum kl_wire_error kl_consumer_validate_offset_commit(struct kl_coordinator_context *context,
                                                      struct kl_group *group,
                                                      const struct kl_commit_call *call);
enum kl_wire_error kl_consumer_validate_offset_fetch(const struct kl_group *group,
                                                     const struct kl_offset_fetch_call *call);

/* The group's own value, or else the broker's. */
int32_t kl_consumer_setting(const struct kl_coordinator_context *context,
                            const struct kl_group *group, enum kl_group_setting setting);
