/* Declares the handlers with which a consumer group serves members that use the classic protocol,
 * as during an online migration (KIP-848).
 *
 * The coordinator takes the role of the group leader. JoinGroup reconciles the member by one step,
 * and returns the member epoch as the generation. SyncGroup returns the member's current
 * assignment. No request waits for other members. A JoinGroup to an empty consumer group converts
 * it to a classic group. kl_group_ops has the functions' contracts. */
#pragma once

#include "consumer/consumer_group_internal.h"

void kl_consumer_classic_join(struct kl_coordinator_context *context, struct kl_group *group,
                              struct kl_join_call *call);
enum kl_wire_error kl_consumer_classic_sync(struct kl_coordinator_context *context,
                                            struct kl_group *group, struct kl_sync_call *call);
enum kl_wire_error kl_consumer_classic_heartbeat(struct kl_coordinator_context *context,
                                                 struct kl_group *group,
                                                 const struct kl_heartbeat_request *request);
void kl_consumer_classic_leave(struct kl_coordinator_context *context, struct kl_group *group,
                               struct kl_leave_call *call);
