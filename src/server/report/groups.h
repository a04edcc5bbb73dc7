/* Reports the groups that this broker coordinates.
 * Threads: any but a loop. */
#pragma once

#include "klamm/protocol/messages/describe_node.h"
#include "lag/monitor.h"

/* Fills in the report's groups, offsets and members. */
void kl_groups_report(const struct kl_services *services, struct kl_lag_monitor *lag,
                      const struct kl_describe_node_request *request, struct kl_arena *arena,
                      struct kl_describe_node_response *report);
