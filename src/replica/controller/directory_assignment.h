/* Tells the controller which log directory holds each replica, with AssignReplicasToDirs (KIP-858),
 * so that it knows which leaders to move when a directory fails.
 *
 * A replica that cannot serve is assigned to the lost directory: its log is damaged or cannot be
 * created, its disk has stalled, or it is a leader on a full disk. The controller then removes it
 * from the ISR and elects another leader. When the replica is assigned to a real directory again,
 * the controller treats it as empty. Threads: the control loop. */
#pragma once

#include "controller/request_batcher.h"

extern const struct kl_request_batch_kind kl_dir_assignment_batch_kind;

/* Whether the metadata assigns the replica to a directory that this broker lacks, and the topic
 * allows no unclean election. That disk may only be unmounted, so the assignment stays until a new
 * replica has fetched from a leader. */
bool kl_dir_assignment_keeps_missing_dir(const struct kl_partition *partition);

/* Queues an assignment if the metadata has the wrong directory for the replica. Starts the repair
 * of a damaged replica once the metadata shows it as lost. */
void kl_dir_assignment_check(struct kl_partition *partition);
