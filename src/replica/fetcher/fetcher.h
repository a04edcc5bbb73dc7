/* Copies partitions from one leader over one connection, in a fetch session. It works in rounds:
 * fetch, apply the response, wait for any work that this left to a worker, and fetch again.
 * Threads: a fetcher runs on its processor; these functions are for the control loop. */
#pragma once

#include "manager/replica_manager.h"
#include "partition/partition.h"

struct kl_fetcher;

#define KL_FETCHER_REMOVE (-1)

struct kl_fetcher_command {
    struct kl_partition *partition; /* Counted. */
    int32_t leader_epoch;           /* Follow it in this epoch, or KL_FETCHER_REMOVE. */
};

struct kl_fetcher_commands {
    KL_VEC(struct kl_fetcher_command) items;
    bool is_last; /* They leave it no partition, and it is to free itself. */
};

/* The fetcher holds the manager's stop back until it is gone. */
struct kl_fetcher *kl_fetcher_new(struct kl_replica_manager *replicas, struct kl_loop *loop,
                                  enum kl_fetcher_kind kind, int32_t leader_id,
                                  const struct kl_node_endpoint *endpoint);

/* Takes the contents of orders, and leaves it empty. */
void kl_fetcher_send_commands(struct kl_fetcher *fetcher, struct kl_fetcher_commands *commands);
