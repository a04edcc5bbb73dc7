/* Moves a classic group through its rebalances, and answers the calls that wait for them. Each
 * step costs O(1) or O(log n), but for the few per rebalance that speak to every member. */
#pragma once

#include "classic/classic_group.h"

/* Gives the member another session timeout from now. */
void kl_rebalance_renew_session(struct kl_coordinator_context *context,
                                struct kl_classic_member *member);

/* The machine's activate, for one group. */
void kl_rebalance_activate(struct kl_coordinator_context *context, struct kl_group *group);

/* Remembers an id that a client is to come back with. Rebalances wait for it until then. */
void kl_rebalance_add_pending_member(struct kl_coordinator_context *context, struct kl_group *group,
                                     struct kl_str member_id, int32_t timeout_ms);

/* Has the call wait for the next generation. kl_rebalance_start must follow. */
void kl_rebalance_await_join(struct kl_coordinator_context *context,
                             struct kl_classic_member *member, struct kl_join_call *call);

/* Starts a rebalance because of a member, or carries on with the one that is under way. */
void kl_rebalance_start(struct kl_coordinator_context *context, struct kl_group *group,
                        struct kl_str member_id, const char *cause);

/* Ends the wait for joins if nobody is missing any more. */
void kl_rebalance_try_complete_join(struct kl_coordinator_context *context, struct kl_group *group);

/* Fills in the reply that tells a member of the current generation. */
void kl_rebalance_fill_join_response(const struct kl_classic_member *member,
                                     struct kl_join_call *call);

/* Answers a valid sync, at once or when the leader's has come. */
void kl_rebalance_sync(struct kl_coordinator_context *context, struct kl_classic_member *member,
                       struct kl_sync_call *call);

/* Fails the member's waiting calls. */
void kl_rebalance_fail_requests(struct kl_coordinator_context *context,
                                struct kl_classic_member *member, enum kl_wire_error error);

/* Dismisses and removes the member. kl_rebalance_start must follow. */
void kl_rebalance_remove_member(struct kl_coordinator_context *context,
                                struct kl_classic_member *member);
