/* Declares the steps of a classic group's rebalance, which also answer the waiting JoinGroup and
 * SyncGroup requests. Each step costs O(1) or O(log n) in the number of members, except for a few
 * per rebalance that visit every member. */
#pragma once

#include "classic/classic_group.h"

/* Restarts the member's session timer. */
void kl_rebalance_renew_session(struct kl_coordinator_context *context,
                                struct kl_classic_member *member);

/* Implements kl_group_ops.activate. Also starts a rebalance if the group exceeds group.max.size. */
void kl_rebalance_activate(struct kl_coordinator_context *context, struct kl_group *group);

/* Records a member id that was returned with MEMBER_ID_REQUIRED (KIP-394). A rebalance waits for
 * that member until it joins or timeout_ms passes. */
void kl_rebalance_add_pending_member(struct kl_coordinator_context *context, struct kl_group *group,
                                     struct kl_str member_id, int32_t timeout_ms);

/* Holds the member's JoinGroup until the join phase ends. Call kl_rebalance_start afterwards. */
void kl_rebalance_await_join(struct kl_coordinator_context *context,
                             struct kl_classic_member *member, struct kl_join_call *call);

/* Starts a rebalance unless the group is already in PreparingRebalance, and ends the join phase if
 * every member has joined. member_id and cause are for the log. */
void kl_rebalance_start(struct kl_coordinator_context *context, struct kl_group *group,
                        struct kl_str member_id, const char *cause);

/* Ends the join phase if every member has joined, no member is pending, and the initial delay is
 * over. */
void kl_rebalance_try_complete_join(struct kl_coordinator_context *context, struct kl_group *group);

/* Fills in a JoinGroup response for the current generation. The leader's also lists the members. */
void kl_rebalance_fill_join_response(const struct kl_classic_member *member,
                                     struct kl_join_call *call);

/* Handles a validated SyncGroup. It is answered immediately if the group is Stable, and otherwise
 * when the leader's SyncGroup arrives. */
void kl_rebalance_sync(struct kl_coordinator_context *context, struct kl_classic_member *member,
                       struct kl_sync_call *call);

/* Answers the member's waiting JoinGroup and SyncGroup, if any, with error. */
void kl_rebalance_fail_requests(struct kl_coordinator_context *context,
                                struct kl_classic_member *member, enum kl_wire_error error);

/* Fails the member's waiting requests and frees the member. Call kl_rebalance_start afterwards. */
void kl_rebalance_remove_member(struct kl_coordinator_context *context,
                                struct kl_classic_member *member);
