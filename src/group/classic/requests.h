/* The classic protocol's requests, for a classic group. */
#pragma once

#include "classic/classic_group.h"

/* Answers the call, now or later. protocols are the request's. */
void kl_classic_join(struct kl_coordinator_context *context, struct kl_group *group,
                     struct kl_join_call *call);

/* Takes the call over, unless it returns an error. */
enum kl_wire_error kl_classic_sync(struct kl_coordinator_context *context, struct kl_group *group,
                                   struct kl_sync_call *call);

enum kl_wire_error kl_classic_heartbeat(struct kl_coordinator_context *context,
                                        struct kl_group *group,
                                        const struct kl_heartbeat_request *request);

void kl_classic_leave(struct kl_coordinator_context *context, struct kl_group *group,
                      struct kl_leave_call *call);

/* Whether the caller may commit. A member's commit counts as a heartbeat. */
enum kl_wire_error kl_classic_validate_offset_commit(struct kl_coordinator_context *context,
                                                     struct kl_group *group,
                                                     const struct kl_commit_call *call);

/* Answers a join that goes no further. */
void kl_join_reject(struct kl_coordinator_context *context, struct kl_join_call *call,
                    enum kl_wire_error error);

/* A new member id, in the call's arena. */
struct kl_str kl_join_new_member_id(const struct kl_join_call *call);

/* Whether a client without an id must come back with one before it counts (KIP-394). */
bool kl_join_needs_member_id(const struct kl_join_call *call);
