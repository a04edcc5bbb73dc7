/* Declares the membership changes of a consumer group, which apply to members of both protocols. */
#pragma once

#include "consumer/consumer_group_internal.h"
#include "klamm/config/group.h"

/* Checks that a member with this metadata fits the limits on record size, group size and memory.
 * group may be NULL or of another type. member is the member being updated or replaced, or NULL for
 * a new one. On failure, sets *message. */
enum kl_wire_error
kl_consumer_check_limits(const struct kl_coordinator_context *context, const struct kl_group *group,
                         const struct kl_consumer_member *member, size_t id_bytes,
                         const struct kl_consumer_metadata *metadata, const char **message);

/* The new state of a member, as requested by a heartbeat or a join. */
struct kl_consumer_member_update {
    struct kl_str member_id;
    struct kl_consumer_metadata metadata;
    /* The static member whose instance id and partitions this member takes over, or NULL. */
    struct kl_consumer_member *replaced;
    const struct kl_pattern_matches *matches; /* New matches for the regular expression, or NULL. */
};

/* Stores an update that has passed kl_consumer_check_limits, and bumps the group epoch if a new
 * assignment is needed. Returns the member, or NULL if a record was too large. */
struct kl_consumer_member *
kl_consumer_update_member(struct kl_coordinator_context *context, struct kl_group *group,
                          const struct kl_consumer_member_update *change);

/* Calls kl_target_update with interval_ms, and then reconciles the member by one step. See
 * kl_reconcile for owned. Returns false if an assignment is too large to store. */
KL_MUST_USE bool kl_consumer_assign_and_reconcile(struct kl_coordinator_context *context,
                                                  struct kl_consumer_member *member,
                                                  const struct kl_assignment_set *owned,
                                                  int64_t interval_ms);

/* Restarts the member's session timer. */
void kl_consumer_renew_session(struct kl_coordinator_context *context,
                               struct kl_consumer_member *member);

/* Starts the member's rebalance timer, unless it is already running. The member is removed if the
 * timer expires. */
void kl_consumer_start_rebalance_timer(struct kl_coordinator_context *context,
                                       struct kl_consumer_member *member);
void kl_consumer_cancel_rebalance_timer(struct kl_consumer_member *member);

/* Removes and frees the member. Call kl_consumer_after_removals afterwards. */
void kl_consumer_fence_member(struct kl_coordinator_context *context,
                              struct kl_consumer_member *member, const char *cause);

/* Bumps the group epoch, or downgrades the group to a classic group if only classic members
 * remain. */
void kl_consumer_after_removals(struct kl_coordinator_context *context, struct kl_group *group);

/* These three implement the kl_group_ops fields of the same names. */
void kl_consumer_activate(struct kl_coordinator_context *context, struct kl_group *group);

enum kl_wire_error kl_consumer_validate_offset_commit(struct kl_coordinator_context *context,
                                                      struct kl_group *group,
                                                      const struct kl_commit_call *call);
enum kl_wire_error kl_consumer_validate_offset_fetch(const struct kl_group *group,
                                                     const struct kl_offset_fetch_call *call);

/* Returns the group's config override for the setting, or the broker's value if there is none. */
int32_t kl_consumer_setting(const struct kl_coordinator_context *context,
                            const struct kl_group *group, enum kl_group_setting setting);
