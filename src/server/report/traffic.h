/* Turns a broker's counters into rates, and reports them with its topics. The counters are sampled
 * only when a report is made, so the first report after a pause has no rates.
 * Threads: one at a time, and not a loop. */
#pragma once

#include "klamm/protocol/messages/describe_node.h"

struct kl_replica_manager;
struct kl_traffic_sampler;

/* Retains replicas. */
struct kl_traffic_sampler *kl_traffic_sampler_new(struct kl_replica_manager *replicas);
void kl_traffic_sampler_free(struct kl_traffic_sampler *traffic);

/* Fills in the report's rates, topics and partitions. */
void kl_traffic_sampler_report(struct kl_traffic_sampler *traffic,
                               const struct kl_describe_node_request *request,
                               struct kl_arena *arena, struct kl_describe_node_response *report);
