/* Detects a replica that can reach neither the controller nor the replicas that it depends on. Its
 * metadata may be stale, so it sends its clients to other brokers.
 * Threads: the control loop. */
#pragma once

#include "partition/partition.h"

struct kl_connectivity_check {
    bool is_controller_silent;
    /* Whether a leader has stopped responding to this broker's fetches, or a follower has stopped
     * fetching from this broker. Runs with the partition's mutex held. */
    bool (*is_silent)(void *arg, int32_t broker_id, bool is_leader);
    void *arg;
};

/* Returns whether the replica is now isolated, partly or fully. If it is, the appends that wait
 * for the high watermark fail. */
bool kl_partition_update_connectivity(struct kl_partition *partition,
                                      const struct kl_connectivity_check *check);
