/* What one partition answers to one entry of a fetch.
 * Threads: whoever holds the entry's set. */
#pragma once

#include "klamm/log/read.h"
#include "partition/partition.h"

/* All that decides, besides a position, what a partition answers. */
struct kl_fetch_params {
    int32_t replica_id; /* -1 for a consumer. */
    int64_t broker_epoch;
    bool is_read_committed;
    bool needs_leader;
    uint64_t rack;             /* A consumer's, if it may be sent to a follower; else zero. */
    bool wants_high_watermark; /* A follower that serves consumers must hear of it at once. */
    bool wants_no_records;     /* KL_FETCH_WATERMARKS_ONLY */
};

struct kl_fetch_position {
    int64_t offset;
    int64_t log_start_offset;
    int32_t leader_epoch;
    int32_t last_fetched_epoch;
    int32_t max_bytes;
    bool is_disk_full; /* A follower's. */
};

struct kl_fetch_result {
    /* These two belong to the caller, and kl_fetch_result_clear keeps them. */
    struct kl_fetch_entry *entry;
    struct kl_fetch_result *next;

    enum kl_wire_error error;
    int32_t preferred_replica;
    struct kl_epoch_offset diverging;
    struct kl_read_result read; /* Its offsets are -1 with an error. */

    bool is_opening;   /* There is no answer yet. */
    bool is_throttled; /* Its bytes count against the leader's throttle. */
    bool needs_reread; /* It must be read again even if the partition does not change. */
    bool is_probed;    /* A roll call waits for this follower's next fetch. */
};

/* Back to no records and no error. */
void kl_fetch_result_clear(struct kl_fetch_result *result);

struct kl_fetch_limits {
    size_t max_bytes;
    bool at_least_one;
    bool may_block;
    bool listen; /* Have the entry fire at the first change after this read. */
    int64_t now_ms;
};

/* One partition's part of a Fetch request. */
struct kl_partition_fetch {
    const struct kl_fetch_params *params;
    const struct kl_fetch_position *position;
    int32_t session_id;
    int64_t arrived_ns; /* When the request arrived, if it is from a follower. */
    struct kl_partition_listener *listener;
    struct kl_fetch_result *result;
};

/* Fills the entry's result, which is clear, from its partition. A follower's fetch also tells the
 * leader how far that follower is. False if it must be repeated with may_block. */
bool kl_partition_fetch(struct kl_partition *partition, const struct kl_partition_fetch *request,
                        const struct kl_fetch_limits *limits);
