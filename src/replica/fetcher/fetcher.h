/* A replica fetcher: replicates partitions from one leader over one connection, in a fetch session.
 * Each round sends a Fetch, applies the response, and waits for the asynchronous steps that the
 * response started.
 * Threads: a fetcher runs on its processor loop; these functions are for the control loop. */
#pragma once

#include "manager/replica_manager.h"
#include "partition/partition.h"

struct kl_fetcher;

#define KL_FETCHER_REMOVE (-1)

struct kl_fetcher_command {
    struct kl_partition *partition; /* Retained. */
    int32_t leader_epoch;           /* The epoch to fetch in, or KL_FETCHER_REMOVE. */
};

struct kl_fetcher_commands {
    KL_VEC(struct kl_fetcher_command) items;
    /* These commands remove the fetcher's last partition, and it must then free itself. */
    bool is_last;
};

/* kl_replica_manager_stop does not complete until the fetcher has freed itself. */
struct kl_fetcher *kl_fetcher_new(struct kl_replica_manager *replicas, struct kl_loop *loop,
                                  enum kl_fetcher_kind kind, int32_t leader_id,
                                  const struct kl_node_endpoint *endpoint);

/* Passes the contents of commands to the fetcher's loop, and leaves commands empty. */
void kl_fetcher_send_commands(struct kl_fetcher *fetcher, struct kl_fetcher_commands *commands);
