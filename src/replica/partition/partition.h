/* What the rest of the replica area may read of a partition, and the functions that change it.
 * Only the files in this folder take a partition's mutex or touch the state in internal.h.
 * Threads: any, except where a field or function says otherwise. */
#pragma once

#include "balancer/traffic.h"
#include "klamm/base/executor.h"
#include "klamm/base/list.h"
#include "klamm/base/ref.h"
#include "klamm/log/read.h"
#include "klamm/metrics/metrics.h"
#include "klamm/replica/isr.h"
#include "klamm/replica/partition.h"
#include "klamm/replica/wakeup.h"

struct kl_cluster;
struct kl_partition_guarded;
struct kl_remote_tier;
struct kl_replica_manager;
struct kl_throttle;

/* The dependencies and callbacks that all partitions share. It never changes. */
struct kl_partition_context {
    int32_t node_id;
    struct kl_log_manager *log_manager;
    struct kl_wakers *wakers;
    const struct kl_cluster *cluster;
    const struct kl_throttle *leader_throttle;
    const struct kl_throttle *move_out_throttle;
    const struct kl_remote_tier *remote_tier; /* NULL if the broker has no store. */
    /* The leader has an ISR change to send to the controller. Runs on the control loop, possibly
     * with the partition's mutex held. */
    void (*on_isr_proposed)(struct kl_partition *partition);
    /* The assignment has been replaced, or the log opened. Runs on the control loop. */
    void (*on_updated)(struct kl_partition *partition);
    /* An fsync failed for lack of space or file descriptors, so kl_partition_retry_sync must be
     * called later. Runs on a worker. */
    void (*on_sync_failed)(struct kl_partition *partition);
};

/* The replica's state according to the metadata and the settings. */
struct kl_assignment {
    int32_t leader_id;
    int32_t leader_epoch;
    int32_t partition_epoch;
    bool is_recovering;
    bool is_in_isr;
    bool is_flushed; /* flush.messages or flush.ms may make an append wait for a sync. */
    bool is_leader_throttled;
    bool is_follower_throttled;
    bool is_moved_by_balancer; /* So the plan's throttle applies to the replicas being added. */
    bool is_being_added;
    int32_t max_batch_bytes;
    struct kl_isr_rules rules;
    KL_VEC(struct kl_isr_member) members;
};

/* Whether a replica can reach the replicas that it depends on. It counts as full as long as the
 * controller is reachable; a replica with less is called isolated. */
enum kl_connectivity {
    KL_CONNECTIVITY_FULL,
    /* Some ISR followers have stopped fetching, so nothing can be committed. */
    KL_CONNECTIVITY_PARTIAL,
    /* All ISR followers have stopped fetching, or this follower's leader does not serve it. */
    KL_CONNECTIVITY_NONE,
};

enum kl_fetcher_kind {
    KL_FETCHER_OF_RECORDS,
    KL_FETCHER_OF_WATERMARKS, /* See KL_FETCH_WATERMARKS_ONLY. */
    KL_FETCHER_KIND_COUNT,
};

/* Receives a partition's changes on the thread that makes them, with the partition's mutex held. */
struct kl_partition_listener {
    struct kl_list link;
    /* changes is a set of enum kl_partition_change. Returns whether to go on listening. */
    bool (*on_change)(struct kl_partition_listener *listener, unsigned changes,
                      int64_t truncated_to);
};

struct kl_partition {
    struct kl_ref ref;
    uintptr_t self; /* The partition's own address, as a key for maps. */
    const struct kl_partition_context *context;
    struct kl_partition_guarded *guarded; /* Defined in internal.h. */
    struct kl_replica_manager *replicas;  /* The owner. This folder does not use it. */
    struct kl_str topic;
    struct kl_uuid topic_id;
    int32_t index;
    struct kl_series *bytes_in;
    struct kl_series *records_in;
    struct kl_series *bytes_out;

    /* Only the control loop uses these fields. */
    struct kl_uuid directory; /* This replica's log directory according to the metadata. */
    struct kl_log_config log_config;
    struct kl_fetcher_handle *fetchers[KL_FETCHER_KIND_COUNT]; /* NULL where there is none. */
    int32_t fetcher_epoch; /* The leader epoch that was last sent to the fetchers. */
    struct kl_wakeup proposal_wakeup;
    struct kl_traffic traffic;
    /* True from the start of a damaged log's repair until the leader knows the new log end. */
    bool is_repairing;
    bool is_disk_stalled;    /* See manager/stalled_disk.h. */
    int64_t disk_full_at_ms; /* When this replica's log directory was last seen full. */

    /* Only the functions of this folder change these fields, on the control loop and with the mutex
     * held. Code on the control loop may read them without the mutex. */
    _Atomic(struct kl_log *) log; /* Set once. */
    struct kl_assignment assignment;
    bool is_removed;
    bool is_offline;
    bool is_disk_full; /* See manager/full_disk.h. */
};

/* Creates a partition in KL_ROLE_OPENING, with one reference. Retains context.
 * Threads: the control loop. */
struct kl_partition *kl_partition_new(const struct kl_partition_context *context,
                                      struct kl_replica_manager *replicas, struct kl_str topic,
                                      struct kl_uuid topic_id, int32_t index);

/* Replaces the assignment and updates the role. Consumes assignment->members.
 * Threads: the control loop. */
void kl_partition_assign(struct kl_partition *partition, const struct kl_assignment *assignment);

/* Gives the partition its log, and consumes a reference to it. NULL means that the log could not be
 * opened.
 * Threads: the control loop. */
void kl_partition_set_log(struct kl_partition *partition, struct kl_log *log);

/* Threads: the control loop. */
void kl_partition_set_offline(struct kl_partition *partition);
void kl_partition_remove(struct kl_partition *partition);

/* Takes a listener off the partition. Its callback does not run after this returns. */
void kl_partition_remove_listener(struct kl_partition *partition,
                                  struct kl_partition_listener *listener);

/* Notifies the listeners that the log has raised its own start offset, or rolled, as retention
 * does. */
void kl_partition_on_start_raised(struct kl_partition *partition);

/* Whether the record at offset is in the log, but only in the remote tier. */
static inline bool kl_is_remote_offset(struct kl_log_offsets offsets, int64_t offset)
{
    return offset < offsets.local_start && offset >= offsets.start;
}

/* Reads such records, through the read callback of struct kl_remote_tier. The partition must have a
 * log. Call kl_read_result_fini after KL_OK. */
KL_MUST_USE enum kl_status kl_partition_read_remote(struct kl_partition *partition,
                                                    const struct kl_read_request *request,
                                                    size_t max_load_bytes,
                                                    struct kl_read_result *result,
                                                    struct kl_error *error);

/* Explains that the broker has no remote tier, and returns KL_UNSUPPORTED. */
enum kl_status kl_fail_without_remote_tier(struct kl_error *error);

/* Starts an fsync again, if appends or the high watermark are still waiting for one. */
void kl_partition_retry_sync(struct kl_partition *partition);

/* Whether the leader of the current epoch has confirmed that this log is a prefix of its log. */
bool kl_partition_matches_leader(struct kl_partition *partition);

/* Whether this broker is the leader, or has had a successful fetch from the current leader. */
bool kl_partition_has_working_leader(struct kl_partition *partition);

/* Whether this broker is the leader, and could hand over without losing a record or leaving the
 * ISR too small. See kl_isr_can_replace_leader. */
bool kl_partition_can_resign(struct kl_partition *partition);

/* Calls inspect with the mutex held, so that the log's end stays fixed. Does nothing while the log
 * is being appended to or truncated. */
void kl_partition_inspect_log(struct kl_partition *partition,
                              void (*inspect)(void *arg, const struct kl_partition *partition),
                              void *arg);

/* A consistent view of a partition, for the metrics. */
struct kl_partition_stats {
    enum kl_partition_role role;
    struct kl_log *log;  /* NULL until it is opened. */
    int64_t lag_records; /* On a follower: committed records that it has yet to fetch. */
    bool is_isolated;
    bool is_under_replicated;
    bool is_under_min_isr;
};

struct kl_partition_stats kl_partition_stats(struct kl_partition *partition);
