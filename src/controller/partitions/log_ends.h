/* The log ends that brokers have reported for partitions without a leader, for use in unclean
 * recovery. They are kept in memory only: brokers repeat their reports, so a new controller
 * receives them again.
 *
 * A log does not change while its partition has no leader. A report therefore stays valid as long
 * as the partition's leader epoch, the broker's epoch and the replica's directory are unchanged.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/metadata/log_end_reports.h"

struct kl_log_end {
    int32_t broker_id;
    int64_t broker_epoch;
    int32_t leader_epoch;
    struct kl_uuid directory;
    int64_t first_reported_ms;

    int64_t end_offset;
    size_t epoch_count; /* Zero if the log holds no records. */
    struct {
        int32_t epoch;
        int64_t start_offset;
    } epochs[KL_MAX_REPORTED_EPOCHS]; /* Newest first. */
};

/* A zeroed struct holds no reports. */
struct kl_log_ends {
    struct kl_map partitions;
    int64_t prune_at_ms;
};

void kl_log_ends_fini(struct kl_log_ends *ends);

/* Stores a copy of end, replacing the broker's previous report. If both have the same broker epoch
 * and leader epoch, the earlier first_reported_ms is kept. */
void kl_log_ends_put(struct kl_log_ends *ends, struct kl_uuid topic_id, int32_t index,
                     const struct kl_log_end *end);

/* Returns the broker's report, or NULL if it has none that is still valid in image. The result is
 * valid until ends is modified. */
const struct kl_log_end *kl_log_ends_find(const struct kl_log_ends *ends,
                                          const struct kl_image *image, struct kl_uuid topic_id,
                                          const struct kl_partition_image *partition,
                                          int32_t broker_id);

void kl_log_ends_forget(struct kl_log_ends *ends, struct kl_uuid topic_id, int32_t index);

/* Drops the reports of deleted topics. Runs at most once every 10 seconds. */
void kl_log_ends_prune(struct kl_log_ends *ends, const struct kl_image *image, int64_t now_ms);
