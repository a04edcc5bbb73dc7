/* Looks at a log directory without locking or changing it, so Kafka may be running on it.
 * Threads: any. Everything here blocks. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/status.h"
#include "klamm/record/batch.h"

struct kl_inspected_partition {
    const char *path;
    struct kl_str topic;
    bool has_topic_id;
    size_t old_segment_count; /* Those that begin with a message in format 0 or 1. */
};

struct kl_inspected_dir {
    const char *cluster_id; /* NULL without a meta.properties. */
    size_t moving_count;    /* Partitions that Kafka is copying here from another directory. */
    struct {
        struct kl_inspected_partition *items;
        size_t count;
    } partitions;
};

/* Fails as kl_log_manager_open would for a directory of ZooKeeper's or of another node, and with
 * KL_NOT_FOUND if there is none. The result lives in arena. */
KL_MUST_USE enum kl_status kl_inspect_dir(const char *path, int32_t node_id, struct kl_arena *arena,
                                          struct kl_inspected_dir *dir, struct kl_error *error);

typedef enum kl_status kl_batch_visitor(void *arg, struct kl_bytes batch,
                                        const struct kl_batch_header *header,
                                        struct kl_error *error);

/* Visits the batches of a partition in order, until a visit fails. Messages in formats 0 and 1 are
 * passed over, and a segment ends at the first batch that is not whole and intact. */
KL_MUST_USE enum kl_status kl_inspect_batches(const char *partition_path, kl_batch_visitor *visit,
                                              void *arg, struct kl_error *error);
