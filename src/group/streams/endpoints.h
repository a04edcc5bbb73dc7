/* Declares what a Streams group tells its members for interactive queries: which partitions each
 * application server has. */
#pragma once

#include "streams/streams_group_internal.h"

/* Returns the endpoint information epoch, which is never negative. A member is sent the endpoints
 * when the epoch that it has differs. The epoch is a hash of that information rather than a
 * counter, so it stays correct when the coordinator moves, although it is not stored. */
int32_t kl_streams_endpoint_epoch(const struct kl_coordinator_context *context,
                                  const struct kl_group *group);

/* Lists each endpoint once, with the partitions of all its members' tasks, allocated in arena. */
struct kl_streams_group_heartbeat_response_host_array
kl_streams_list_endpoints(struct kl_coordinator_context *context, const struct kl_group *group,
                          struct kl_arena *arena);
