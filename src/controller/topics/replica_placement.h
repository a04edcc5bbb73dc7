/* Where new partitions go.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* The replicas of consecutive partitions. */
struct kl_assignments {
    struct kl_broker_ids *items;
    size_t count;
};

/* Spreads each partition over as many racks as there are, and the topic's leaders and replicas
 * evenly over the brokers. A broker that is down gets a replica only if its rack has no other,
 * and never comes first. topic is the one being extended, or NULL. */
struct kl_api_error kl_place_partitions(struct kl_operation *op, const struct kl_topic_image *topic,
                                        size_t count, int32_t replication_factor,
                                        struct kl_assignments *assignments);

/* Checks replicas that a client chose: registered brokers, each once, and none that is cordoned
 * unless it is among the partition's present replicas. */
struct kl_api_error kl_check_replicas(struct kl_operation *op, struct kl_broker_ids replicas,
                                      struct kl_broker_ids current);

/* The same for new partitions, which also need that many replicas and one of them up. */
struct kl_api_error kl_check_assignments(struct kl_operation *op, struct kl_assignments assignments,
                                         size_t replication_factor);

/* Adds the partitions to the topic, which op->image must hold along with its configs. */
void kl_emit_partitions(struct kl_operation *op, const struct kl_topic_image *topic,
                        struct kl_assignments assignments);
