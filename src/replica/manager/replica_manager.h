/* The replica manager's components, for the files of this area.
 * Threads: the control loop; other threads use only the fields that are marked for them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "klamm/base/rcu.h"
#include "klamm/base/vec.h"
#include "klamm/cluster/cluster.h"
#include "klamm/metrics/metrics.h"
#include "klamm/replica/replica_manager.h"
#include "klamm/replica/table.h"
#include "klamm/replica/throttle.h"
#include "klamm/replica/wakeup.h"
#include "partition/partition.h"

struct kl_subscription {
    struct kl_str topic;
    void (*on_hosted)(void *arg, struct kl_partition *partition);
    void *arg;
};

struct kl_replica_manager {
    /* These fields are set at construction, and any thread may use them. */
    struct kl_replica_manager_options options;
    int32_t node_id;
    struct kl_rcu_pointer *tables;
    struct kl_wakers *wakers;
    struct kl_session_cache *sessions;
    struct kl_throttle leader_throttle;
    struct kl_throttle follower_throttle;
    /* For the new replicas of the balancer's moves, on their followers and on their leaders. */
    struct kl_throttle move_in_throttle;
    struct kl_throttle move_out_throttle;
    struct kl_partition_context partition_context;

    struct kl_replica_table *table; /* The current table. tables holds the reference. */
    struct kl_cluster_subscriber subscriber;
    KL_VEC(struct kl_subscription) subscriptions;
    struct kl_log_lifecycle *log_lifecycle;
    struct kl_request_batcher *alter_partitions;
    struct kl_request_batcher *dir_assignments;
    struct kl_log_end_reporter *log_end_reporter;
    struct kl_load_reporter *load_reporter;
    struct kl_running_moves *running_moves;
    struct kl_fetcher_manager *fetchers;
    struct kl_periodic_checks *checks;
    struct kl_refresh *refresh;
    struct kl_collector *collector;

    bool has_stalled_replicas; /* Some partition has is_disk_stalled set. */
    bool has_full_replicas;    /* Some partition has is_disk_full set. */
    bool is_started;
    atomic_bool is_stopping; /* Any thread may read it. */
    size_t stop_holds;
    void (*on_stopped)(void *arg);
    void *stopped_arg;
};

/* kl_replica_manager_stop completes only when every hold has been released. */
void kl_replica_manager_hold_stop(struct kl_replica_manager *replicas);
void kl_replica_manager_release_stop(struct kl_replica_manager *replicas);

/* Calls visit for every partition in table. */
void kl_table_visit(const struct kl_replica_table *table,
                    void (*visit)(void *arg, struct kl_partition *partition), void *arg);
