/* Reads one partition for a Fetch request: validates the position, updates the follower's state,
 * and finds the records.
 * Threads: any, but only one thread at a time may use a request's listener and result. */
#pragma once

#include "klamm/log/read.h"
#include "partition/cold_read.h"
#include "partition/partition.h"

/* The parameters of a Fetch request that apply to all of its partitions. */
struct kl_fetch_params {
    int32_t replica_id; /* -1 for a consumer. */
    int64_t broker_epoch;
    bool is_read_committed;
    bool needs_leader;
    /* The consumer's rack if fetching from followers is enabled (KIP-392); else zero. */
    uint64_t rack;
    /* The follower serves consumers, so it must learn of a new high watermark at once. */
    bool wants_high_watermark;
    bool wants_no_records; /* The request's max_bytes is KL_FETCH_WATERMARKS_ONLY. */
};

struct kl_fetch_position {
    int64_t offset;
    int64_t log_start_offset;
    int32_t leader_epoch;
    int32_t last_fetched_epoch;
    int32_t max_bytes;
    bool is_disk_full; /* Only a follower sets this. */
};

struct kl_fetch_result {
    /* These two belong to the caller, and kl_fetch_result_clear keeps them. */
    struct kl_fetch_entry *entry;
    struct kl_fetch_result *next;

    enum kl_wire_error error;
    int32_t preferred_replica;
    struct kl_epoch_offset diverging;
    /* read.offsets are all -1 if there is an error, unless it is OFFSET_MOVED_TO_TIERED_STORAGE. */
    struct kl_read_result read;

    bool is_opening;        /* The log is still being opened, so there is no result yet. */
    bool is_loading;        /* A cold read is running, so there are no records yet. */
    bool is_remote;         /* The records, or the error, come from the remote tier. */
    bool is_loading_remote; /* They are being loaded, and the listener is registered. */
    bool is_move_throttled; /* The records count against the balancer's throttle. */
    bool is_throttled;      /* The records count against the leader's replication throttle. */
    bool needs_reread;      /* The partition must be read again even if it does not change. */
    /* Respond at once: the leader needs this follower's next fetch to confirm its leadership. */
    bool is_probed;
};

/* Resets the result to no records and no error. */
void kl_fetch_result_clear(struct kl_fetch_result *result);

struct kl_fetch_limits {
    size_t max_bytes;
    size_t max_copy_bytes; /* As in struct kl_read_request. */
    bool at_least_one;
    bool was_woken;               /* As in struct kl_read_request. */
    size_t max_cold_bytes;        /* The most for which a cold read may be started. */
    size_t max_remote_bytes;      /* The most to return from the remote tier. */
    size_t max_remote_load_bytes; /* The most for which a load from there may be started. */
    bool listen;                  /* Register the listener for the first change after this read. */
    int64_t now_ms;
};

/* One partition's part of a Fetch request. */
struct kl_partition_fetch {
    const struct kl_fetch_params *params;
    const struct kl_fetch_position *position;
    int32_t session_id;
    int64_t arrived_ns; /* When the request arrived, if it is from a follower. */
    struct kl_partition_listener *listener;
    struct kl_cold_read **cold_read; /* Starts as NULL. The caller drops it. */
    struct kl_fetch_result *result;
};

/* Fills in request->result, which must be clear. A follower's fetch also updates the leader's
 * record of that follower. Never waits for the disk: it starts a cold read instead, and uses that
 * in a later call. */
void kl_partition_fetch(struct kl_partition *partition, const struct kl_partition_fetch *request,
                        const struct kl_fetch_limits *limits);
