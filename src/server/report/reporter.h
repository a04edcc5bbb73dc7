/* Makes this node's report, which is its part of any node's status page: its traffic, its topics,
 * its groups, and the limits that are refusing its clients. Reports are made on a worker thread.
 * Threads: any but a loop, except where a function says otherwise. */
#pragma once

#include "health/node_health.h"
#include "klamm/api/request.h"
#include "klamm/protocol/messages/describe_node.h"

struct kl_lag_monitor;
struct kl_reporter;

/* Retains the arguments. lag is NULL on a node without the broker role. */
struct kl_reporter *kl_reporter_new(const struct kl_services *services,
                                    struct kl_node_health *health, struct kl_lag_monitor *lag);

/* Waits for the reports in progress. Later requests get BROKER_NOT_AVAILABLE. Call it before the
 * node's components stop. */
void kl_reporter_stop(struct kl_reporter *reporter);

/* Threads: any, once the loops have stopped. */
void kl_reporter_free(struct kl_reporter *reporter);

/* Returns the report, which is allocated in arena. */
const struct kl_describe_node_response *
kl_reporter_report(struct kl_reporter *reporter, const struct kl_describe_node_request *request,
                   struct kl_arena *arena);

/* Answers an authorised DescribeNode request with the reporter of its services.
 * Threads: the request's loop. */
void kl_reporter_handle(struct kl_request *request);
