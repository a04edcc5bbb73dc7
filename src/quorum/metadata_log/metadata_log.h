/* This voter's copy of the metadata: __cluster_metadata-0 and the image that it gives. Changes
 * are queued here, and carried out in order on a worker. All that queued up during one round of
 * that work shares the next round's fsync.
 * Threads: the control loop, except kl_metadata_log_open. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/list.h"
#include "klamm/base/workers.h"
#include "klamm/metadata/loader.h"
#include "metadata_log/snapshot_store.h"
#include "metadata_log/synced_offset.h"

struct kl_config;
struct kl_log_manager;

struct kl_metadata_log_options {
    struct kl_loop *loop;
    struct kl_workers *workers;

    /* No other voter has the records. They are synced before they count as committed, and a log
     * that has lost some is refused. */
    bool is_only_copy;

    /* A round has ended, and committed and image are up to date. */
    void (*on_progress)(void *arg);
    void (*on_failed)(void *arg, const char *message);
    void *arg;
};

struct kl_metadata_log {
    /* Others may read these. */
    struct kl_log *log;
    struct kl_snapshot_store *snapshots;
    struct kl_position queued_end; /* Where the log will end once the queue is done. */
    struct kl_position committed;  /* Its high watermark. */
    const struct kl_image *image;
    int64_t appended_bytes; /* Counted from the newest snapshot at kl_metadata_log_open. */

    struct kl_metadata_log_options options;
    struct kl_list queue;
    struct kl_timer retry_timer;
    bool is_working;
    bool is_stopped;

    /* The worker's, while is_working. */
    struct kl_job job;
    struct kl_list group;
    struct kl_loader *loader;
    struct kl_file synced_offset_file;
    enum kl_status status;
    struct kl_error error;
};

/* Loads the newest snapshot and the log after it. The ledger needs kl_metadata_log_fini even after
 * a failure. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_metadata_log_open(struct kl_metadata_log *metadata_log,
                                                const struct kl_metadata_log_options *options,
                                                struct kl_log_manager *log_manager,
                                                const struct kl_config *config,
                                                struct kl_error *error);

/* Whether its rounds fail for want of space or descriptors. */
static inline bool kl_metadata_log_is_stalled(const struct kl_metadata_log *metadata_log)
{
    return kl_timer_is_active(&metadata_log->retry_timer);
}

/* Starts no further round, and cancels the captures. A round may still be at work. */
void kl_metadata_log_stop(struct kl_metadata_log *metadata_log);
void kl_metadata_log_fini(struct kl_metadata_log *metadata_log);

/* Copies and queues whole batches. Those that the log already has are skipped, once it is clear
 * that they are the same; a batch that does not fit the log is reported to on_failed. */
void kl_metadata_log_append(struct kl_metadata_log *metadata_log, struct kl_bytes batches);

/* Replaces everything with a copy of snapshot. */
void kl_metadata_log_install(struct kl_metadata_log *metadata_log, struct kl_position id,
                             struct kl_bytes snapshot);

/* Embedded in whoever wants the state after all that is queued so far. */
struct kl_capture_request {
    bool starts_segment; /* So that the log before this point can be removed in one piece. */

    /* Runs exactly once, and takes over capture, whose image is NULL if the ledger stopped. */
    void (*on_captured)(struct kl_capture_request *request, struct kl_capture *capture);
};

/* The ledger must not have stopped. */
void kl_metadata_log_capture(struct kl_metadata_log *metadata_log,
                             struct kl_capture_request *request);
