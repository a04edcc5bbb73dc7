/* Updates the controller's metrics: counters of elections and fencings, and gauges from the image.
 * Threads: the control loop. */
#pragma once

#include "klamm/metadata/image.h"

enum kl_election_kind {
    KL_CLEAN_ELECTION,
    KL_UNCLEAN_ELECTION,
    KL_RECOVERED_ELECTION, /* An unclean recovery compared the logs of crashed replicas. */
};

enum kl_fence_cause {
    KL_FENCE_REQUESTED,
    KL_FENCE_TIMED_OUT,
    KL_FENCE_CRASHED,
};

void kl_controller_count_election(enum kl_election_kind kind);
void kl_controller_count_fencing(enum kl_fence_cause cause);

/* Sets the gauges from the active controller's image. Pass NULL if this node is not active. */
void kl_controller_update_gauges(const struct kl_image *image);
