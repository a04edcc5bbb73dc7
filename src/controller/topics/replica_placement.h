/* Assigns the replicas of new partitions to brokers, and validates assignments that clients supply.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* The replica lists of consecutive partitions. */
struct kl_assignments {
    struct kl_broker_ids *items;
    size_t count;
};

/* Assigns replicas for count new partitions. Each partition is spread over as many racks as
 * possible, and the topic's leaders and replicas are spread evenly over the brokers. A fenced or
 * shutting-down broker is never the first replica. It gets a replica only if that spreads the
 * partition more evenly over the racks, or if there are too few active brokers. topic is the topic
 * being extended, or NULL for a new topic. */
struct kl_api_error kl_place_partitions(struct kl_operation *op, const struct kl_topic_image *topic,
                                        size_t count, int32_t replication_factor,
                                        struct kl_assignments *assignments);

/* Validates one replica list from a client. Every broker must be registered, must appear once, and
 * must not be cordoned or being decommissioned unless it is in current, the partition's current
 * replicas. */
struct kl_api_error kl_check_replicas(struct kl_operation *op, struct kl_broker_ids replicas,
                                      struct kl_broker_ids current);

/* Validates the replica lists of new partitions as kl_check_replicas does. Each list must also have
 * replication_factor replicas, at least one of them on an active broker. */
struct kl_api_error kl_check_assignments(struct kl_operation *op, struct kl_assignments assignments,
                                         size_t replication_factor);

/* Emits a PartitionRecord for each assignment. op->image must already contain the topic and its
 * configs. */
void kl_emit_partitions(struct kl_operation *op, const struct kl_topic_image *topic,
                        struct kl_assignments assignments);
