/* Declares the request handlers of classic groups. kl_group_ops has their contracts. */
#pragma once

#include "classic/classic_group.h"

void kl_classic_join(struct kl_coordinator_context *context, struct kl_group *group,
                     struct kl_join_call *call);

enum kl_wire_error kl_classic_sync(struct kl_coordinator_context *context, struct kl_group *group,
                                   struct kl_sync_call *call);

enum kl_wire_error kl_classic_heartbeat(struct kl_coordinator_context *context,
                                        struct kl_group *group,
                                        const struct kl_heartbeat_request *request);

void kl_classic_leave(struct kl_coordinator_context *context, struct kl_group *group,
                      struct kl_leave_call *call);

/* Also restarts the member's session timer, if the commit is valid and not transactional. */
enum kl_wire_error kl_classic_validate_offset_commit(struct kl_coordinator_context *context,
                                                     struct kl_group *group,
                                                     const struct kl_commit_call *call);

/* Answers a JoinGroup with an error. */
void kl_join_reject(struct kl_coordinator_context *context, struct kl_join_call *call,
                    enum kl_wire_error error);

/* Generates a member id from the instance id or client id and a UUID, in the call's arena. */
struct kl_str kl_join_new_member_id(const struct kl_join_call *call);

/* Whether the join must fail with MEMBER_ID_REQUIRED, so that the client retries with a member id
 * (KIP-394). */
bool kl_join_needs_member_id(const struct kl_join_call *call);
