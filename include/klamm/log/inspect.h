/* Reads a log directory without locking or changing it, so it is safe while Kafka is running there.
 * Threads: any. All functions block. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/status.h"
#include "klamm/record/batch.h"

struct kl_inspected_partition {
    const char *path;
    struct kl_str topic;
    bool has_topic_id;
    size_t old_segment_count; /* Segments whose first message is in format v0 or v1. */
};

struct kl_inspected_dir {
    const char *cluster_id; /* NULL if the directory has no meta.properties. */
    size_t moving_count;    /* Future replicas that Kafka is copying here from another directory. */
    struct {
        struct kl_inspected_partition *items;
        size_t count;
    } partitions;
};

/* Like kl_log_manager_open, fails for a directory that was used in ZooKeeper mode or belongs to
 * another node. KL_NOT_FOUND if the directory does not exist. The result is allocated in arena. */
KL_MUST_USE enum kl_status kl_inspect_dir(const char *path, int32_t node_id, struct kl_arena *arena,
                                          struct kl_inspected_dir *dir, struct kl_error *error);

typedef enum kl_status kl_batch_visitor(void *arg, struct kl_bytes batch,
                                        const struct kl_batch_header *header,
                                        struct kl_error *error);

/* Visits the batches of a partition in order, until a visit fails. Skips messages in formats v0 and
 * v1. Stops reading a segment at its first incomplete or corrupt batch. */
KL_MUST_USE enum kl_status kl_inspect_batches(const char *partition_path, kl_batch_visitor *visit,
                                              void *arg, struct kl_error *error);
