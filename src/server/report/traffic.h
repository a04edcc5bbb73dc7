/* Turns a broker's counters into rates, and reports them with its topics. The counters are sampled
 * only when a report is made, so the first report after a pause has no rates.
 * Threads: one at a time, and not a loop. */
#pragma once

#include "klamm/protocol/messages/describe_node.h"

struct kl_replica_manager;
struct kl_traffic;

/* Retains replicas. */
struct kl_traffic *kl_traffic_new(struct kl_replica_manager *replicas);
void kl_traffic_free(struct kl_traffic *traffic);

/* Fills in the report's rates, topics and partitions. */
void kl_traffic_report(struct kl_traffic *traffic, const struct kl_describe_node_request *request,
                       struct kl_arena *arena, struct kl_describe_node_response *report);
