/* Tells the controller which log directory holds each replica (KIP-858), so that it knows which
 * leaders to move when that directory fails.
 * Threads: the control loop. */
#pragma once

#include "courier.h"

extern const struct kl_errand kl_placement_errand;

/* Queues a report if the log is not where the metadata says. */
void kl_placement_check(struct kl_partition *partition);
