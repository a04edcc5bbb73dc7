/* This voter's copy of the metadata log, __cluster_metadata-0, with its snapshots and the metadata
 * image that results from replaying it. Appends and other operations are queued here, and a worker
 * runs them in order. All the operations that were queued while the worker was busy run next as
 * one group, which needs at most one fsync.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/executors.h"
#include "klamm/metadata/loader.h"
#include "metadata_log/snapshot_writer.h"

struct kl_config;
struct kl_log_manager;
struct kl_metadata_log;

struct kl_metadata_log_options {
    struct kl_loop *loop;
    struct kl_executors *executors;

    /* Whether a node with this metadata is a sole voter. No other node has the records then, so
     * they are synced before they count as committed, and a log that has lost committed records
     * fails to open. Called only by kl_metadata_log_open. */
    bool (*is_only_copy)(void *arg, const struct kl_image *image);

    /* The worker has finished a group of operations or a snapshot, successfully or not. The
     * committed position and the image may have advanced. */
    void (*on_progress)(void *arg);

    /* The log has stopped after a fatal error. */
    void (*on_failed)(void *arg, const char *message);
    void *arg;
};

/* Loads the newest snapshot and replays the log after it. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_metadata_log_open(const struct kl_metadata_log_options *options,
                                                struct kl_log_manager *log_manager,
                                                const struct kl_config *config,
                                                struct kl_metadata_log **metadata_log,
                                                struct kl_error *error);

/* Starts no further group, and cancels the queued operations. The worker may still be writing. */
void kl_metadata_log_stop(struct kl_metadata_log *metadata_log);

/* The worker must not be writing. Does nothing for NULL. Threads: any, once no loop runs. */
void kl_metadata_log_free(struct kl_metadata_log *metadata_log);

/* The partition log, and the snapshot files beside it. Other folders may read and sync them, but
 * must not append or truncate. Threads: any. */
struct kl_log *kl_metadata_log_partition(const struct kl_metadata_log *metadata_log);
struct kl_snapshot_store *kl_metadata_log_snapshots(const struct kl_metadata_log *metadata_log);

/* The high watermark, with the leader epoch of the last committed batch. */
struct kl_position kl_metadata_log_committed(const struct kl_metadata_log *metadata_log);

/* Where the log will end once every queued operation has run. */
struct kl_position kl_metadata_log_queued_end(const struct kl_metadata_log *metadata_log);

/* The image of the committed records. It is borrowed, and valid until the next on_progress. */
const struct kl_image *kl_metadata_log_image(const struct kl_metadata_log *metadata_log);

/* The voters in the newest LeaderChange record after the snapshot, or none if there is no such
 * record. Call it only before anything is queued. */
struct kl_broker_ids kl_metadata_log_voters(const struct kl_metadata_log *metadata_log);

/* Whether a worker is running a group of operations. */
bool kl_metadata_log_is_writing(const struct kl_metadata_log *metadata_log);

/* Whether the last write failed for lack of disk space or file descriptors, and awaits a retry. */
bool kl_metadata_log_is_stalled(const struct kl_metadata_log *metadata_log);

bool kl_metadata_log_is_stopped(const struct kl_metadata_log *metadata_log);

/* Copies whole batches, and queues them to be appended. A batch that the log already has is
 * skipped. A batch whose offset or leader epoch conflicts with the log is reported to on_failed. */
void kl_metadata_log_append(struct kl_metadata_log *metadata_log, struct kl_bytes batches);

/* Copies snapshot, and queues an operation that replaces the whole log and the image with it. */
void kl_metadata_log_install(struct kl_metadata_log *metadata_log, struct kl_position id,
                             struct kl_bytes snapshot);

/* Like kl_metadata_log_install, for a snapshot that writer has written completely. */
void kl_metadata_log_install_file(struct kl_metadata_log *metadata_log,
                                  const struct kl_snapshot_writer *writer);

/* Queues an operation that deletes all records and snapshots. */
void kl_metadata_log_clear(struct kl_metadata_log *metadata_log);

/* Queues an operation that links the segments and snapshots into the subdirectory `replaced`, in
 * place of any earlier ones. Call it before a log that has diverged is replaced. */
void kl_metadata_log_keep_copy(struct kl_metadata_log *metadata_log);

/* Queues an operation after which this node is, or is no longer, a sole voter. */
void kl_metadata_log_set_only_copy(struct kl_metadata_log *metadata_log, bool is_only_copy);

/* A request for the metadata state that results from all the operations queued so far. The caller
 * embeds it in a struct of its own. */
struct kl_capture_request {
    /* Also roll a new segment, so that the log before this point can be deleted as whole files. */
    bool starts_segment;
    bool syncs_log; /* Also make the log durable up to this point. */

    /* Runs exactly once, and takes ownership of capture. capture->image is NULL if the metadata
     * log stopped first. */
    void (*on_captured)(struct kl_capture_request *request, struct kl_capture *capture);
};

/* Queues the request. The metadata log must not have stopped. */
void kl_metadata_log_capture(struct kl_metadata_log *metadata_log,
                             struct kl_capture_request *request);
