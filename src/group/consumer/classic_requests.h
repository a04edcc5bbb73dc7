/* The classic protocol's requests, for a consumer group that still has classic members. The
 * coordinator plays their leader: a join takes a member one step towards its target, with its
 * epoch for a generation, and a sync tells it what it now has. Nobody waits for anybody.
 * The functions end their calls as those of classic_calls.h do. */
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
