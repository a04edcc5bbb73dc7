/* Decides when the ledger gets a snapshot, writes it, and prunes what it makes redundant. Commits
 * go on meanwhile.
 * Threads: the control loop. */
#pragma once

#include "metadata_log/metadata_log.h"

struct kl_snapshot_generator {
    struct kl_metadata_log *metadata_log;
    int64_t max_bytes;
    int64_t max_interval_ms;
    struct kl_snapshot_retention retention;

    int64_t snapshotted_bytes; /* The ledger's appended_bytes at the last attempt. */
    struct kl_timer timer;     /* Runs from the first record that no snapshot covers. */
    bool is_overdue;
    bool is_working;
    bool is_stopped;

    struct kl_capture_request request;
    struct kl_capture capture;
    struct kl_job job;
};

/* Threads: any. */
void kl_snapshot_generator_init(struct kl_snapshot_generator *generator,
                                struct kl_metadata_log *metadata_log,
                                const struct kl_config *config);

/* Call after each of the ledger's rounds. The end of a snapshot is reported like a round. */
void kl_snapshot_generator_poll(struct kl_snapshot_generator *generator);

/* A snapshot may still be at work. */
void kl_snapshot_generator_stop(struct kl_snapshot_generator *generator);
