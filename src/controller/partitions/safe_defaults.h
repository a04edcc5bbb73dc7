/* Gives a cluster of three or more nodes defaults that survive the loss of one: a replication
 * factor of 3 and a min.insync.replicas of 2, unless the controller's file sets them. They are
 * stored as cluster configs when the cluster gets its third node, rather than built in, so that a
 * cluster which is already that large keeps the defaults that it has. Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* For a new cluster whose first voters are three or more combined nodes. */
void kl_emit_new_cluster_defaults(struct kl_operation *op);

/* Call these after emitting a node's first registration. If it is the cluster's third node, they
 * emit the defaults, and give the internal topics the replicas and the minimum ISR that they would
 * have been created with. */
void kl_emit_defaults_for_new_broker(struct kl_operation *op);
void kl_emit_defaults_for_new_controller(struct kl_operation *op);
