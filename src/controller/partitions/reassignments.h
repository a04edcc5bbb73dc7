/* Starts a partition reassignment (KIP-455).
 * Threads: the control loop. */
#pragma once

#include "partitions/leader_election.h"

/* Validates target, and makes update reassign its partition to it. */
struct kl_api_error kl_start_reassignment(struct kl_operation *op,
                                          struct kl_partition_update *update,
                                          struct kl_broker_ids target);
