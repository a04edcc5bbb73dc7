/* Asks the brokers how much disk their replicas take.
 * Threads: the main thread. */
#pragma once

#include "client/partitions.h"

/* A size is -1 if a broker that it depends on did not tell. */
struct kl_partition_size {
    int64_t leader_bytes;
    int64_t disk_bytes; /* Of all the replicas on running brokers. */
    /* As the leader of a tiered partition reports them. They are not added to a total. */
    int64_t remote_bytes;
    int64_t backlog_bytes;
};

/* Returns the size of each partition in metadata, by the topic's place there and then the
 * partition's. A broker that does not answer, or denies the request, is not reported. */
struct kl_partition_size **kl_partition_sizes(struct kl_cli *cli,
                                              const struct kl_metadata_response *metadata);

/* Adds a size to a total, which becomes unknown if the size is. */
void kl_partition_size_add(struct kl_partition_size *total, struct kl_partition_size size);
