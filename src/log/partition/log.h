/* The operations on a partition's log that the rest of the log area uses. The cleaner, the scrubber
 * and moves also have compaction.h, verify.h and relocate.h.
 * Threads: any. Unless stated otherwise, hold none of the log's locks. */
#pragma once

#include "dir/dir.h"

#define KL_TOPIC_ID_FILE "partition.metadata"

/* Returns a log without segments. Follow it with kl_log_load or kl_log_create. */
struct kl_log *kl_log_new(struct kl_log_dir *dir, struct kl_str topic, int32_t partition);

/* What the log directory's checkpoints and clean-shutdown marker say about a log to be loaded. */
struct kl_log_saved_state {
    const int64_t *saved; /* Indexed by enum kl_checkpoint. */
    bool has_start;       /* The saved log start offset is an entry, and not the default of 0. */
    bool was_clean;
    /* The recovery point is reliable, so a gap in the offsets after it means that records were
     * lost. */
    bool knows_recovery_point;
};

/* Load an existing log from disk, or create an empty one. log comes from kl_log_new, and no other
 * thread may see it yet. Both block. */
KL_MUST_USE enum kl_status kl_log_load(struct kl_log *log, const struct kl_log_saved_state *origin,
                                       struct kl_error *error);
KL_MUST_USE enum kl_status kl_log_create(struct kl_log *log, struct kl_uuid topic_id,
                                         struct kl_error *error);

/* kl_log_load for the metadata log, whose directory is created if it is missing. Blocks. */
KL_MUST_USE enum kl_status kl_log_load_metadata(struct kl_log *log,
                                                const struct kl_log_config *config,
                                                struct kl_error *error);

/* "<topic>-<partition>", which is also the name of the log's directory. NUL-terminated. */
struct kl_str kl_log_name(const struct kl_log *log);
struct kl_log_manager *kl_log_manager_of(const struct kl_log *log);
struct kl_log_dir *kl_log_dir_of(const struct kl_log *log);
bool kl_log_is_closed(const struct kl_log *log);

/* KL_OK, KL_CLOSED if the log is closed, or KL_IO if its directory is offline. Takes no lock. */
KL_MUST_USE enum kl_status kl_log_check_usable(const struct kl_log *log, struct kl_error *error);

/* The path "<topic>-<partition>.<32 random hex digits><ending>" in dir. The topic is shortened if
 * the name would be too long. */
struct kl_path kl_log_suffixed_path(const struct kl_log *log, const struct kl_log_dir *dir,
                                    const char *ending);

/* The log's current offset for that checkpoint file. */
int64_t kl_log_checkpoint_offset(struct kl_log *log, enum kl_checkpoint checkpoint);

/* Compaction, moves and the scrubber claim a log while they work on it, to keep each other out.
 * The claim fails if the log is already claimed, or is no longer in dir. */
#define KL_CLAIM_RETRY_MS 100
bool kl_log_try_claim(struct kl_log *log, const struct kl_log_dir *dir);
void kl_log_unclaim(struct kl_log *log);

/* Deletes the segments that are past retention or below the log start offset. Reports a failure to
 * the log directory. Blocks. */
enum kl_status kl_log_apply_retention(struct kl_log *log, int64_t now_ms, struct kl_error *error);

/* Expires the producers that were last active before before_ms and have no open transaction. */
void kl_log_expire_producers(struct kl_log *log, int64_t before_ms);

/* Starts a sync on the executor if a record has been unsynced for flush.ms. */
void kl_log_sync_if_due(struct kl_log *log, int64_t monotonic_ms);

/* A log is new until its directory and partition.metadata are durable. Call kl_log_clear_new after
 * syncing the whole file system. */
bool kl_log_is_new(struct kl_log *log);
void kl_log_clear_new(struct kl_log *log);

/* Waits for running operations to finish, and makes later ones return KL_CLOSED. Blocks. */
void kl_log_close(struct kl_log *log);

/* Whether kl_log_flush_closed has records, leader epochs or directory entries to make durable. */
bool kl_log_needs_flush(struct kl_log *log);

/* Advances the recovery point of a closed log to its end offset. With sync false, the active
 * segment is not synced, and the caller must sync the file system before any checkpoint is written.
 * KL_NO_SPACE means that an index or a producer snapshot did not fit; with sync true, the records
 * are durable even then. Blocks. */
KL_MUST_USE enum kl_status kl_log_flush_closed(struct kl_log *log, bool sync,
                                               struct kl_error *error);

/* Closes the log's cached files. A file that a response still pins stays open until it is
 * released. */
void kl_log_close_files(struct kl_log *log);
