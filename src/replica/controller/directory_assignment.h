/* Tells the controller which log directory holds each replica (KIP-858), so that it knows which
 * leaders to move when that directory fails.
 *
 * A single replica that cannot serve, because its log is damaged or cannot be created, or because
 * it leads on a full disk, is reported as being in the lost directory. The controller then takes it
 * out of the ISR and elects another, and counts it as empty when it turns up in a real directory
 * again. Threads: the control loop. */
#pragma once

#include "controller/request_batcher.h"

extern const struct kl_request_batch_kind kl_dir_assignment_batch_kind;

/* Whether the metadata assigns the replica to a directory that this broker lacks, and the topic
 * allows no unclean election. That disk may only be unmounted, so the assignment stays until a new
 * replica has fetched from a leader. */
bool kl_dir_assignment_keeps_missing_dir(const struct kl_partition *partition);

/* Queues a report if the log is not where the metadata says, and has a lost replica mended. */
void kl_dir_assignment_check(struct kl_partition *partition);
