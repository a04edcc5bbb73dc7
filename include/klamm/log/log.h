/* One partition's log: its offsets, leader epochs, durability and truncation. Appending, reading
 * and producer state have headers of their own. The offsets always satisfy:
 *
 *     log start offset <= last stable offset <= high watermark <= log end offset
 *     log start offset <= local start offset <= high watermark
 *
 * The log manager owns a log's files; a reference only keeps the object alive. Any call that uses
 * files may return KL_CLOSED once the log is deleted or closed, KL_IO once its log directory is
 * offline, KL_NO_SPACE while that directory is full, and KL_LIMIT when file descriptors run out.
 * The log itself reports disk failures to its directory, so callers need not.
 *
 * Threads: any. The log's mutex is never held across a write, an fsync, an uncached read or a
 * callback.
 * Functions marked "Blocks" must not run on an event loop. The others may be called while the
 * caller holds a mutex of its own. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/executor.h"
#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/base/uuid.h"
#include "klamm/log/config.h"

struct kl_log;

void kl_log_retain(struct kl_log *log);
void kl_log_release(struct kl_log *log);

/* Valid for the lifetime of the log. Only dir_index and path ever change. */
struct kl_log_identity {
    struct kl_str topic;
    int32_t partition;
    struct kl_uuid topic_id; /* Zero if partition.metadata was lost. */
    /* A move to another log directory changes these two fields. An old path stays valid until the
     * log is freed. */
    _Atomic size_t dir_index;
    _Atomic(const char *) path; /* The partition's directory. */
    /* Loading found lost or damaged records, other than an incomplete last write. */
    bool was_damaged;
};

const struct kl_log_identity *kl_log_identity(const struct kl_log *log);

/* Each log directory has an executor for each of these classes of work. */
enum kl_disk_work {
    KL_DISK_WRITES,     /* Appends and rolls, which normally wait for no fsync. */
    KL_DISK_SYNCS,      /* Syncs, truncations, and creating and deleting logs. */
    KL_DISK_READS,      /* Reads that miss the page cache. */
    KL_DISK_READ_AHEAD, /* Loading what a reader will probably fetch next. */
    KL_DISK_SENDS,      /* Sending records that were in the page cache to a socket. */
    KL_DISK_FLUSHES,    /* Flushing rolled segments and indexes, which no request waits for. */
    KL_DISK_PERIODIC,   /* Retention, checkpoints, compaction, moves and scrubbing. */
    KL_DISK_WORK_COUNT,
};

/* The executor of the log's current directory, on which to call the functions that block. */
struct kl_executor *kl_log_executor(const struct kl_log *log, enum kl_disk_work work);

/* Copies config, which applies from the next append or cleanup. Unless config is tiered, the log
 * start offset rises to the local start offset. A loaded log counts as not tiered, but keeps what
 * it knows of the remote tier until the first call. */
void kl_log_configure(struct kl_log *log, const struct kl_log_config *config);

struct kl_log_offsets {
    int64_t start;
    int64_t last_stable;
    int64_t high_watermark;
    int64_t end;
    int64_t synced; /* Records below this offset survive a power failure. */
    /* The first offset on the local disk. It equals start unless the log is tiered. */
    int64_t local_start;
    /* What start would be if the log were tiered again. See keeps_remote_start. */
    int64_t kept_start;
};

struct kl_log_offsets kl_log_offsets(struct kl_log *log);

struct kl_log_stats {
    int64_t size_bytes;
    size_t segment_count;
    size_t producer_count;
    bool is_uncleanable; /* The cleaner found damage, and no longer compacts the log. */
};

struct kl_log_stats kl_log_stats(struct kl_log *log);

/* KL_OK, or the KL_CLOSED, KL_IO or KL_NO_SPACE that a producer's append would get. Takes no
 * lock. */
enum kl_status kl_log_health(const struct kl_log *log);

/* Whether the log's directory has stalled. Takes no lock. */
bool kl_log_is_stalled(const struct kl_log *log);

/* Whether it has stalled, or a write or a sync in it has been blocked for a moment. */
bool kl_log_is_slow(const struct kl_log *log);

/* Both functions clamp offset between the local start offset and the log end offset. The first
 * never lowers the high watermark, and returns whether it moved. The second is for followers, and
 * may lower it. */
bool kl_log_raise_high_watermark(struct kl_log *log, int64_t offset);
void kl_log_set_high_watermark(struct kl_log *log, int64_t offset);

/* Raises the log start offset to offset, but not above the high watermark, and returns whether it
 * moved. The next checkpoint makes the change durable, and retention later deletes the segments. */
bool kl_log_raise_start(struct kl_log *log, int64_t offset);

/* kl_log_raise_start for DeleteRecords. On return, the new log start offset is durable and the
 * segments wholly below it are deleted. The metadata log has no checkpoint, so after a restart it
 * starts at its oldest segment. KL_INVALID if offset is above the high watermark. Blocks. */
KL_MUST_USE enum kl_status kl_log_delete_before(struct kl_log *log, int64_t offset,
                                                struct kl_error *error);

/* Makes compaction keep every tombstone and transaction marker at or above offset, however old. Set
 * it to the lowest offset that every replica is known to have reached, so that a replica that was
 * offline cannot miss them. The initial value, INT64_MAX, keeps nothing extra. */
void kl_log_hold_tombstones(struct kl_log *log, int64_t offset);

/* Leader epochs. */

struct kl_epoch_offset {
    int32_t epoch;
    int64_t offset;
};

/* After either call, the log rejects appends for an older leader epoch, unless they are
 * already reserved. kl_log_become_leader also records that the epoch starts at the log end offset,
 * unless it is already the latest epoch, and returns the epoch's start offset. So no append may be
 * reserved when it is called. */
int64_t kl_log_become_leader(struct kl_log *log, int32_t epoch);
void kl_log_become_follower(struct kl_log *log, int32_t epoch);

/* The latest epoch in the leader epoch cache, or -1. */
int32_t kl_log_latest_epoch(struct kl_log *log);

/* The leader epoch that offset belongs to, or -1. */
int32_t kl_log_epoch_at(struct kl_log *log, int64_t offset);

/* Answers OffsetForLeaderEpoch (KIP-101, KIP-279): the largest known epoch that is not above the
 * requested epoch, and its end offset. Both are -1 if the requested epoch is -1 or above the
 * latest. */
struct kl_epoch_offset kl_log_epoch_end(struct kl_log *log, int32_t epoch);

/* Durability. */

/* Makes the records below offset durable; INT64_MAX means all records so far. Concurrent callers
 * share an fsync. Blocks. */
KL_MUST_USE enum kl_status kl_log_sync(struct kl_log *log, int64_t offset, struct kl_error *error);

/* Whether flush.messages or flush.ms requires a sync before the replica acknowledges the records
 * that it already has. This happens after a failed sync, and after a process died between an append
 * and its sync. */
bool kl_log_needs_sync(struct kl_log *log);

/* Starts a sync on the executor, unless such a sync is already running. */
void kl_log_sync_soon(struct kl_log *log);

/* For code that keeps its own files in the log's directory. Handles a failed file operation as the
 * log handles its own, by marking the log directory full or offline, and returns the status to pass
 * on. */
enum kl_status kl_log_report(struct kl_log *log, enum kl_status status,
                             const struct kl_error *error);

/* Damage. */

/* Asks the scrubber to verify, in the background, the batches that a read at offset returns. Any
 * damage is logged, and reported to the log manager's on_log_changed. */
void kl_log_request_scrub(struct kl_log *log, int64_t offset);

/* The base offset of the first segment that is known to be damaged, or -1. */
int64_t kl_log_first_damaged_offset(struct kl_log *log);

/* Truncates the log at its first damaged segment, if it has one, and keeps the removed segments as
 * *.damaged files. Blocks. */
KL_MUST_USE enum kl_status kl_log_set_damaged_aside(struct kl_log *log, struct kl_error *error);

/* Rolling and truncation. All of these block. */

/* Starts a new active segment, unless the current one is empty. */
KL_MUST_USE enum kl_status kl_log_roll(struct kl_log *log, struct kl_error *error);

/* Durably removes the records from offset on, including the whole of a batch that spans offset.
 * Lowers the log's other offsets, and restores the leader epochs and the producer state to match.
 * If an extent from an earlier read covers removed bytes, its pin's intact_size is lowered. At or
 * beyond the log end offset, this only drops leader epochs that have no records. A tiered log that
 * loses all its local segments restarts at its log start offset, because it has no producer state
 * for an offset in the remote tier. */
KL_MUST_USE enum kl_status kl_log_truncate(struct kl_log *log, int64_t offset,
                                           struct kl_error *error);

/* Like kl_log_truncate, but first saves the records durably in *.truncated files. If saving fails,
 * nothing is removed. */
KL_MUST_USE enum kl_status kl_log_truncate_and_keep(struct kl_log *log, int64_t offset,
                                                    struct kl_error *error);

/* Durably removes all records, producer state and leader epochs, and restarts the log at offset. */
KL_MUST_USE enum kl_status kl_log_truncate_fully(struct kl_log *log, int64_t offset,
                                                 struct kl_error *error);
