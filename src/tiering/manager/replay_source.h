/* The replay of one partition of __remote_log_metadata, shared by replayer.c, which applies its
 * records, and replay_fetcher.c, which fetches them.
 * Threads: the tiering loop. */
#pragma once

#include "manager/internal.h"

struct kl_replay_source {
    struct kl_tiering *tiering;
    int32_t index;
    int32_t leader_id;
    size_t ref_count;

    struct kl_list partitions; /* Those that map to it. */
    struct kl_list waits;
    bool needs_sweep;

    int64_t position;     /* The next offset to fetch. */
    uint64_t generation;  /* Rises when position is moved, which outdates a request in flight. */
    bool is_caught_up;    /* position has reached the high watermark since it was moved. */
    bool is_out_of_range; /* The log start offset must be looked up. */
    /* The highest offset that has been applied, with its leader epoch, or -1 for both. */
    struct kl_epoch_offset last;
    bool is_last_rechecked; /* It has been fetched again, because a later epoch followed it. */
    bool is_requested;
    int64_t retry_at_ms;
    int64_t backoff_ms;
};

void kl_replay_source_release(struct kl_replay_source *source);

/* Applies a Fetch response's batches. Fails if they are damaged. */
KL_MUST_USE enum kl_status kl_replay_source_apply(struct kl_replay_source *source,
                                                  struct kl_bytes batches, int64_t high_watermark,
                                                  struct kl_error *error);

/* Continues after OFFSET_OUT_OF_RANGE, given the log start offset. */
void kl_replay_source_reposition(struct kl_replay_source *source, int64_t start_offset);

/* Schedules kl_replay_fetcher_send, within delay_ms. */
void kl_replayer_poll_in(struct kl_replayer *replayer, int64_t delay_ms);

/* One broker that leads sources. It has at most one request in flight. */
struct kl_replay_fetcher {
    int32_t broker_id;
    bool is_busy;
    bool is_long_poll;
};

/* Requests the next records of count sources, which are all that fetcher's broker leads and that
 * are due. If it is busy, this only cuts short a long poll that leaves one of them out. */
void kl_replay_fetcher_send(struct kl_replay_fetcher *fetcher,
                            struct kl_replay_source *const *sources, size_t count);
