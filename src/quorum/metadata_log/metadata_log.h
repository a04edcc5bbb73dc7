/* This voter's copy of the metadata: __cluster_metadata-0 and the image that it gives. Changes
 * are queued here, and carried out in order on a worker. All that queued up during one round of
 * that work shares the next round's fsync.
 * Threads: the control loop, except kl_ledger_open. */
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

struct kl_ledger_options {
    struct kl_loop *loop;
    struct kl_workers *workers;

    /* No other voter has the records. They are synced before they count as committed, and a log
     * that has lost some is refused. */
    bool is_only_copy;

    /* A round has ended, and committed and image are up to date. */
    void (*on_round)(void *arg);
    void (*on_failed)(void *arg, const char *message);
    void *arg;
};

struct kl_ledger {
    /* Others may read these. */
    struct kl_log *log;
    struct kl_archive *archive;
    struct kl_position accepted;  /* Where the log will end once the queue is done. */
    struct kl_position committed; /* Its high watermark. */
    const struct kl_image *image;
    int64_t appended_bytes; /* Counted from the newest snapshot at kl_ledger_open. */

    struct kl_ledger_options options;
    struct kl_list queue;
    struct kl_timer retry_timer;
    bool is_working;
    bool is_stopped;

    /* The worker's, while is_working. */
    struct kl_job job;
    struct kl_list round;
    struct kl_loader *loader;
    struct kl_file sync_mark;
    enum kl_status status;
    struct kl_error error;
};

/* Loads the newest snapshot and the log after it. The ledger needs kl_ledger_fini even after a
 * failure. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_ledger_open(struct kl_ledger *ledger,
                                          const struct kl_ledger_options *options,
                                          struct kl_log_manager *store,
                                          const struct kl_config *config, struct kl_error *error);

/* Whether its rounds fail for want of space or descriptors. */
static inline bool kl_ledger_is_stalled(const struct kl_ledger *ledger)
{
    return kl_timer_is_active(&ledger->retry_timer);
}

/* Starts no further round, and cancels the captures. A round may still be at work. */
void kl_ledger_stop(struct kl_ledger *ledger);
void kl_ledger_fini(struct kl_ledger *ledger);

/* Copies and queues whole batches. Those that the log already has are skipped, once it is clear
 * that they are the same; a batch that does not fit the log is reported to on_failed. */
void kl_ledger_append(struct kl_ledger *ledger, struct kl_bytes batches);

/* Replaces everything with a copy of snapshot. */
void kl_ledger_install(struct kl_ledger *ledger, struct kl_position id, struct kl_bytes snapshot);

/* Embedded in whoever wants the state after all that is queued so far. */
struct kl_capture_order {
    bool starts_segment; /* So that the log before this point can be removed in one piece. */

    /* Runs exactly once, and takes over capture, whose image is NULL if the ledger stopped. */
    void (*on_captured)(struct kl_capture_order *order, struct kl_capture *capture);
};

/* The ledger must not have stopped. */
void kl_ledger_capture(struct kl_ledger *ledger, struct kl_capture_order *order);
