/* The size, traffic and state of this broker's replicas, by topic, for the status page.
 * Threads: any but a loop, because the cost is proportional to the number of replicas. */
#pragma once

#include "klamm/replica/replica_manager.h"

struct kl_topic_stats {
    struct kl_str name;
    struct kl_uuid id;
    int64_t size_bytes;    /* Of all the replicas here. */
    int32_t under_min_isr; /* The partitions led here that refuse acks=all. */
    /* The counters of the klamm_topic_* metrics. */
    int64_t bytes_in;
    int64_t bytes_out;
    int64_t records_in;
    /* There are more topics than those metrics have series, and the counters are those of the
     * series that the remaining topics share. */
    bool shares_counters;
};

/* Calls visit for each topic that has a replica here, in order of name. */
void kl_replica_manager_visit_topics(struct kl_replica_manager *replicas,
                                     void (*visit)(void *arg, const struct kl_topic_stats *topic),
                                     void *arg);

struct kl_replica_stats {
    struct kl_partition_state state;
    int64_t size_bytes;
    bool is_under_min_isr;
};

/* Returns false if this broker has no replica of the partition. */
bool kl_replica_manager_replica_stats(struct kl_replica_manager *replicas, struct kl_str topic,
                                      int32_t index, struct kl_replica_stats *stats);
