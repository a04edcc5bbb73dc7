/* The state of a restore while its plan is made, and the steps that make and apply the plan.
 * Threads: owner only. */
#pragma once

#include "format/folder.h"
#include "format/metadata.h"
#include "klamm/backup/restore.h"
#include "klamm/base/map.h"
#include "klamm/log/tiered.h"
#include "klamm/remote/segment.h"

/* What a run of `klamm restore` works with. */
struct kl_restore {
    const struct kl_config *config;
    const struct kl_restore_options *options;
    struct kl_backup_folder folder;
    struct kl_backup_cipher cipher;
    struct kl_arena arena;
    struct kl_backup_listing listing;

    struct kl_backup_header newest;    /* Of the newest backup of the metadata. */
    struct kl_loaded_archive metadata; /* The one to restore. */
    size_t damaged_count;              /* Of the backups that were passed over to find it. */
    bool may_be_running;               /* The old cluster has just saved a backup, or saves none. */
};

/* Orders the records about one partition or shard: the one from the backed-up cluster itself, with
 * the highest leader epoch, and then with the latest time is the newest. */
struct kl_backup_rank {
    bool is_same_cluster;
    bool is_late; /* It is from after as_of_ms. Such a one is the last choice, and the earliest
                     wins. */
    int32_t leader_epoch;
    int64_t time_ms;
};

struct kl_planned_key {
    struct kl_uuid topic_id;
    int32_t index;
};

/* A remote segment whose three objects exist. */
struct kl_found_segment {
    struct kl_remote_segment segment; /* It owns its epochs. */
    bool is_readable;                 /* Its manifest is valid. */
    bool is_used;
};

/* A partition of a user's topic. */
struct kl_planned_partition {
    struct kl_planned_key key;
    const struct kl_topic_image *topic;
    bool is_tiered;

    /* From its leader's newest backup. The offsets are -1 without one. */
    struct kl_backup_rank rank;
    int64_t saved_start_offset;
    int64_t saved_end_offset;
    struct kl_epoch_history saved_epochs;

    KL_VEC(struct kl_found_segment) segments;
    int64_t start_offset;
    int64_t end_offset;
    int32_t last_epoch; /* The highest leader epoch in any of its segments. */
    struct kl_buf epoch_checkpoint;
    struct kl_buf producer_snapshot;
};

/* The newest complete backup of a coordinator's shard. */
struct kl_saved_shard {
    struct kl_backup_rank rank;
    struct kl_arena arena;
    KL_VEC(struct kl_backup_offset) offsets;
};

struct kl_saved_shards {
    struct kl_saved_shard *items; /* By partition of the coordinator's topic. */
    size_t count;
};

struct kl_planner {
    struct kl_restore *restore;
    const struct kl_image *image; /* The old cluster's. */
    struct kl_archive_writer plan;
    int64_t time_ms;

    KL_VEC(struct kl_planned_partition *) partitions; /* In the order of the image. */
    struct kl_map partitions_by_key;
    struct kl_saved_shards group_shards;
    struct kl_saved_shards share_shards;
    int64_t newest_offsets_ms; /* When a broker last saved its offsets, or 0. */
};

/* saved_state.c. Fills in the shards, and the saved offsets of the partitions. */
KL_MUST_USE enum kl_status kl_planner_load_offsets(struct kl_planner *planner,
                                                   struct kl_error *error);

/* plan.c. Makes the plan of a cluster with that id. Its memory belongs to the restore's arena. */
KL_MUST_USE enum kl_status kl_restore_make_plan(struct kl_restore *restore, const char *cluster_id,
                                                struct kl_loaded_archive *plan,
                                                struct kl_error *error);
void kl_planner_note(struct kl_planner *planner, const char *format, ...) KL_PRINTF(2, 3);

/* NULL if the backup has no such partition of a user's topic. */
struct kl_planned_partition *kl_planner_partition(const struct kl_planner *planner,
                                                  struct kl_uuid topic_id, int32_t index);

/* segments.c. Finds the remote segments, and sets the start and end of every partition. */
KL_MUST_USE enum kl_status kl_planner_find_segments(struct kl_planner *planner,
                                                    struct kl_error *error);

/* new_metadata.c. Gives the new cluster's image, which the caller releases. */
KL_MUST_USE enum kl_status kl_planner_build_image(struct kl_planner *planner,
                                                  const struct kl_image **image,
                                                  struct kl_error *error);

struct kl_broker_list {
    KL_VEC(int32_t) ids;
};

/* Lists the brokers that hold the image's replicas, in order. The caller frees list->ids. */
void kl_list_replica_brokers(const struct kl_image *image, struct kl_broker_list *list);

/* internal_topics.c. Adds the records of the new image's internal topics to the plan. */
void kl_planner_fill_internal_topics(struct kl_planner *planner, const struct kl_image *image);

/* directories.c. */
KL_MUST_USE enum kl_status kl_restore_check_directories(const struct kl_restore *restore,
                                                        struct kl_error *error);

/* Writes this node's directories from the plan, whose image is given. */
KL_MUST_USE enum kl_status kl_restore_write_directories(const struct kl_restore *restore,
                                                        const struct kl_loaded_archive *plan,
                                                        const struct kl_image *image,
                                                        struct kl_error *error);
