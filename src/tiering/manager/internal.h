/* The state of the remote log manager, shared by the files of this folder.
 *
 * Everything runs on the tiering loop. Other threads only read the fields that are marked as
 * shared, and hold the mutex to do so. The loop holds it to change them. Threads: the tiering loop,
 * except where a function says otherwise. */
#pragma once

#include <pthread.h>

#include "klamm/base/executor.h"
#include "klamm/cluster/cluster.h"
#include "klamm/config/config.h"
#include "klamm/config/topic.h"
#include "klamm/log/tiered.h"
#include "klamm/metadata/image.h"
#include "klamm/replica/throttle.h"
#include "klamm/tiering/tiering.h"

#define SETTLING_INTERVALS 10

/* The most segments in one batch of records. */
#define MAX_RECORDED_SEGMENTS 500

struct kl_tiering {
    struct kl_tiering_options options;
    int32_t node_id;
    bool is_stopped;

    /* Shared. */
    pthread_mutex_t mutex;
    struct kl_map partitions; /* struct kl_tiered_partition by key. */

    struct kl_cluster_subscriber subscriber;     /* Threads: the control loop. */
    _Atomic(const struct kl_image *) next_image; /* Passed from the control loop, or NULL. */
    const struct kl_image *image;                /* The one that partitions reflects. */

    struct kl_replayer *replayer;
    struct kl_broker_clients *fetch_clients;
    struct kl_broker_clients *produce_clients;

    struct kl_executor *copy_executor;
    struct kl_executor *expiration_executor;
    size_t copy_count; /* Of the copies that hold a segment open. */
    struct kl_list
        awaiting_copy; /* Partitions that wait for copy_count to fall, or for the quota. */
    struct kl_tiered_partition *copy_turn; /* The one that may start a copy now, or NULL. */
    struct kl_timer copy_timer;
    struct kl_throttle copy_quota;

    struct kl_collector *collector;
};

struct kl_tiered_key {
    struct kl_uuid topic_id;
    int32_t index;
};

/* The failures of one kind of task since it last succeeded. */
struct kl_task_failures {
    int64_t backoff_ms;
    int64_t retry_at_ms;
    /* Shared. */
    int64_t since_ms; /* 0 if there are none. */
    char *cause;
};

/* A partition whose records in __remote_log_metadata this broker follows. */
struct kl_tiered_partition {
    struct kl_tiering *tiering;
    struct kl_tiered_key key;
    struct kl_str topic;
    size_t ref_count;
    bool is_dropped; /* It is no longer in the table, and its tasks are to end. */

    /* Shared. */
    /* True for a tiered partition with a replica here. Otherwise the topic has been deleted or is
     * no longer tiered, and this broker is to delete its segments. */
    bool is_hosted;
    bool is_loaded; /* The replay has reached the high watermark. */
    int64_t added_ms;
    struct kl_segment_index *index;
    int32_t leader_epoch; /* -1 unless this broker leads. */
    int64_t local_bytes;
    int64_t backlog_bytes;       /* Of the closed segments that are not copied. */
    int64_t local_only_since_ms; /* When the oldest uncopied record was appended, or 0. */

    struct kl_partition *replica; /* NULL if it was never hosted. */
    struct kl_partition_watch *watch;
    struct kl_timer timer;
    int64_t copied_end;  /* Where the search for the first uncopied offset resumes, or 0. */
    size_t notice_count; /* Of the purge notices that copied_end reflects. */

    /* The purge fence's. */
    int64_t purge_possible_ms; /* When tiering may last have been off, or 0. */
    bool needs_barrier;        /* None has been sent since then, or it has failed. */
    bool is_writing_barrier;

    /* The replayer's. */
    struct kl_replay_source *source; /* NULL while __remote_log_metadata does not exist. */
    struct kl_list source_link;
    int64_t applied_end; /* Its records below this offset have been applied. */

    /* The leader check's. Its failures count as the expirer's. */
    int32_t checked_epoch; /* The leader epoch for which it is running, or -1. */
    int64_t check_deadline_ms;
    bool is_continuing; /* A job is restarting the log after the remote segments. */

    /* The copier's. */
    struct kl_segment_copy *copy; /* NULL unless a segment is being copied or rolled. */
    struct kl_list copy_link;
    int64_t unstable_backoff_ms;
    struct kl_task_failures copy_failures;

    /* The expirer's, or the purge's if the partition is not hosted. */
    int64_t leader_since_ms;
    bool is_expiring;
    int64_t next_expiry_ms;
    int64_t deletable_end; /* The kl_partition_remote_deletable_end that was last acted on. */
    struct kl_task_failures expiry_failures;

    /* The deleter's. */
    bool is_deleting;
    struct kl_task_failures delete_failures;

    /* For late_uploads.c. */
    size_t abandoned_count; /* The index's, when redeletion_delay_ms was last reset. */
    int64_t redeletion_delay_ms;
    int64_t next_redeletion_ms;
    bool is_redeleting;
};

/* A hosted partition's log and settings, read once for each update. */
struct kl_tiered_log {
    struct kl_log *log;
    struct kl_log_offsets offsets;
    struct kl_epoch_view history;
    int64_t uncopied_offset; /* The first local offset that no finished copy holds. */
    struct kl_log_backlog backlog;
    struct kl_topic_config config;
};

static inline const struct kl_config *kl_tiering_config(const struct kl_tiering *tiering)
{
    return kl_rcu_read(tiering->options.configs);
}

static inline int64_t kl_tiering_now_ms(const struct kl_tiering *tiering)
{
    return kl_loop_now_ms(tiering->options.loop);
}

/* Whether so many task intervals have passed since since_ms that the uploads and records which
 * other brokers had sent by then are taken to have arrived. */
static inline bool kl_tiering_has_settled(const struct kl_tiering *tiering, int64_t since_ms)
{
    return (kl_tiering_now_ms(tiering) - since_ms) / SETTLING_INTERVALS >=
           kl_config_long(kl_tiering_config(tiering), KL_SET_REMOTE_LOG_MANAGER_TASK_INTERVAL_MS);
}

/* partition.c */

/* Adds a partition to the table, with an empty index. replica is NULL unless it is hosted. */
struct kl_tiered_partition *kl_tiered_partition_add(struct kl_tiering *tiering, struct kl_str topic,
                                                    struct kl_tiered_key key,
                                                    struct kl_partition *replica);

/* Stops treating the partition as hosted, so that its segments are deleted. */
void kl_tiered_partition_unhost(struct kl_tiered_partition *partition);

/* Removes the partition from the table, and ends its tasks. */
void kl_tiered_partition_drop(struct kl_tiered_partition *partition);

void kl_tiered_partition_retain(struct kl_tiered_partition *partition);
void kl_tiered_partition_release(struct kl_tiered_partition *partition);

/* Brings the log's copied offset up to date, and starts the tasks that are due. */
void kl_tiered_partition_update(struct kl_tiered_partition *partition);

/* Schedules an update within delay_ms. */
void kl_tiered_partition_update_in(struct kl_tiered_partition *partition, int64_t delay_ms);

/* Whether a task that has these failures may run now. If not, schedules an update for then. */
bool kl_task_is_due(struct kl_tiered_partition *partition, const struct kl_task_failures *failures);

/* Logs a task's failure, and delays its next attempt. action completes "cannot ...". */
void kl_task_failures_add(struct kl_tiered_partition *partition, struct kl_task_failures *failures,
                          const char *action, const char *cause);
void kl_task_failures_clear(struct kl_tiered_partition *partition,
                            struct kl_task_failures *failures);

/* hosting.c */

/* Adds, drops and unhosts partitions to match image. Consumes image. */
void kl_tiering_apply_image(struct kl_tiering *tiering, const struct kl_image *image);

/* Whether image has a topic with this id, and with remote.storage.enable=true. */
bool kl_tiering_is_tiered(const struct kl_image *image, struct kl_uuid topic_id);

/* Whether image shows that the topic's segments are to be deleted: it has no such topic, or tiering
 * is off with remote.log.delete.on.disable=true. Being untiered is not enough, since metadata that
 * was recovered from an old copy may predate remote.storage.enable=true. */
bool kl_tiering_is_retired(const struct kl_image *image, struct kl_uuid topic_id);

/* The configs of a topic in the published image, which may be newer than tiering->image. */
struct kl_topic_config kl_tiering_topic_config(const struct kl_tiering *tiering,
                                               struct kl_str topic);

/* leader_check.c */

/* If the replica waits to be compared with the remote segments, takes the next step. */
void kl_leader_check_update(struct kl_tiered_partition *partition);

/* copier.c */

void kl_copier_init(struct kl_tiering *tiering);

/* Lets the partitions that wait for their turn start copies, as far as the limits allow. */
void kl_copier_resume(struct kl_tiering *tiering);

/* Starts a leader's next copy or roll, or schedules an update for when that is due. */
void kl_copier_update(struct kl_tiered_partition *partition, const struct kl_tiered_log *tiered);

/* Gives up the partition's copy, because this broker no longer leads it. */
void kl_copier_cancel(struct kl_tiered_partition *partition);

/* Whether the copier is still responsible for the segment. */
bool kl_copier_owns(const struct kl_tiered_partition *partition, struct kl_uuid segment_id);

/* expirer.c */

/* Starts a leader's next step of retention or of DeleteRecords, if one is due. */
void kl_expirer_update(struct kl_tiered_partition *partition, const struct kl_tiered_log *tiered);

/* For a partition whose index is not loaded. While __remote_log_metadata does not exist, nothing
 * can have been copied, so this lets DeleteRecords succeed. */
void kl_expirer_update_unloaded(struct kl_tiered_partition *partition);

/* purge.c */

/* Takes the next step in purging a partition that is not hosted. It may drop the partition. */
void kl_purge_update(struct kl_tiered_partition *partition);

/* purge_fence.c */

/* Notes that tiering may have been off a moment ago, so that a purge may be under way. */
void kl_purge_fence_raise(struct kl_tiered_partition *partition);

/* Whether local retention may rely on the copies that the index counts. If not, takes the next step
 * towards that. */
bool kl_purge_fence_pass(struct kl_tiered_partition *partition);

/* late_uploads.c */

/* Deletes the objects of a leader's abandoned copies again, if that is due. */
void kl_late_uploads_update(struct kl_tiered_partition *partition);

/* deleter.c */

/* Deletes the objects of the next segments whose deletion is recorded as started. */
void kl_deleter_update(struct kl_tiered_partition *partition);

/* As kl_task_failures_add, for a step of a deletion, which it also counts in the metrics. */
void kl_deletion_failures_add(struct kl_tiered_partition *partition,
                              struct kl_task_failures *failures, const char *action,
                              const char *cause);

/* Segments that were taken from a partition's index, which may change meanwhile. */
struct kl_segment_list {
    KL_VEC(struct kl_remote_segment) segments;
    struct kl_arena arena;
};

void kl_segment_list_add(struct kl_segment_list *list, const struct kl_segment_index *index,
                         size_t position);
void kl_segment_list_fini(struct kl_segment_list *list);

/* metrics.c */

struct kl_collector *kl_tiering_collector_new(struct kl_tiering *tiering);
