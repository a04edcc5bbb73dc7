/* One partition's log: its offsets, leader epochs, durability and truncation. Appending, reading
 * and producer state have headers of their own.
 *
 *     start <= last stable <= high watermark <= end
 *
 * The store owns a log's files; references only keep the object alive. Any call that touches
 * files may answer KL_CLOSED once the log is deleted or closed, KL_IO once its directory is
 * offline, KL_NO_SPACE while that is full, and KL_LIMIT when descriptors run out. The log reports
 * failures of the disk itself.
 *
 * Threads: any. The log's mutex is never held across an fsync, a cold read or a callback.
 * Functions marked "Blocks" must not run on a loop; the others are safe under a caller's mutex. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/base/uuid.h"
#include "klamm/log/config.h"

struct kl_log;

void kl_log_retain(struct kl_log *log);
void kl_log_release(struct kl_log *log);

/* None of this changes, and it lasts as long as the log. */
struct kl_log_identity {
    struct kl_str topic;
    int32_t partition;
    struct kl_uuid topic_id; /* Zero if partition.metadata was lost. */
    /* A move changes these two. A path stays readable for as long as the log. */
    _Atomic size_t dir_index;
    _Atomic(const char *) path; /* The partition's directory. */
    bool was_damaged;           /* Loading found records missing or damaged, beyond a torn tail. */
};

const struct kl_log_identity *kl_log_identity(const struct kl_log *log);

/* Copies config, which applies from the next append or cleanup. */
void kl_log_configure(struct kl_log *log, const struct kl_log_config *config);

struct kl_log_offsets {
    int64_t start;
    int64_t last_stable;
    int64_t high_watermark;
    int64_t end;
    int64_t synced; /* Records below this survive a power cut. */
};

struct kl_log_offsets kl_log_offsets(struct kl_log *log);

struct kl_log_stats {
    int64_t size_bytes;
    size_t segment_count;
    size_t producer_count;
    bool is_uncleanable; /* The cleaner found damage, and no longer compacts the log. */
};

struct kl_log_stats kl_log_stats(struct kl_log *log);

/* KL_OK, or the KL_CLOSED, KL_IO or KL_NO_SPACE that a producer's append would get. No lock. */
enum kl_status kl_log_health(const struct kl_log *log);

/* Both hold offset between the start and the end. Raising never lowers, and returns whether the
 * high watermark moved; setting, for a follower, may lower it. */
bool kl_log_raise_high_watermark(struct kl_log *log, int64_t offset);
void kl_log_set_high_watermark(struct kl_log *log, int64_t offset);

/* Hides the records below offset, which is held to the high watermark, and returns whether the
 * start moved. The next checkpoint makes it durable, and retention removes the segments. */
bool kl_log_raise_start(struct kl_log *log, int64_t offset);

/* kl_log_raise_start for DeleteRecords: the start is durable, and whole segments below it are
 * gone, on return. The metadata log has no checkpoint, so it reopens at the start of its oldest
 * segment. KL_INVALID above the high watermark. Blocks. */
KL_MUST_USE enum kl_status kl_log_delete_before(struct kl_log *log, int64_t offset,
                                                struct kl_error *error);

/* Compaction keeps every tombstone and transaction marker at or above offset, however old. Set it
 * to the lowest offset that every replica is known to have reached, so that one that was away
 * cannot miss them. INT64_MAX, which holds nothing back, until set. */
void kl_log_hold_tombstones(struct kl_log *log, int64_t offset);

/* Leader epochs. */

struct kl_epoch_offset {
    int32_t epoch;
    int64_t offset;
};

/* Both refuse, from now on, appends made for an older epoch, even those already on a worker.
 * kl_log_become_leader also records that epoch starts at the log's end, unless it is already the
 * latest, and returns where it starts. */
int64_t kl_log_become_leader(struct kl_log *log, int32_t epoch);
void kl_log_become_follower(struct kl_log *log, int32_t epoch);

/* The newest epoch that was led or appended, or -1. */
int32_t kl_log_latest_epoch(struct kl_log *log);

/* The epoch that offset belongs to, or -1. */
int32_t kl_log_epoch_at(struct kl_log *log, int64_t offset);

/* OffsetForLeaderEpoch: the newest known epoch not above the one given, and the offset at which it
 * ends. Both are -1 for epoch -1 and for an epoch above the latest. */
struct kl_epoch_offset kl_log_epoch_end(struct kl_log *log, int32_t epoch);

/* Durability. */

/* Makes the records below offset durable; INT64_MAX means all so far. Callers that overlap share
 * an fsync. Blocks. */
KL_MUST_USE enum kl_status kl_log_sync(struct kl_log *log, int64_t offset, struct kl_error *error);

/* Whether more is unsynced than flush.messages or flush.ms allows a replica to vouch for. That is
 * so after a sync has failed, and when a process died before its own. */
bool kl_log_needs_sync(struct kl_log *log);

/* Has a worker sync the log, unless one is at it. */
void kl_log_sync_soon(struct kl_log *log);

/* For others who keep files in the log's directory: decides what a failed step there means for that
 * directory, as the log does for its own, and returns the status to pass on. */
enum kl_status kl_log_report(struct kl_log *log, enum kl_status status,
                             const struct kl_error *error);

/* Damage. */

/* Has the batches that a read at offset gives verified in the background. Damage is reported, and
 * told to the store's on_log_changed. */
void kl_log_request_scrub(struct kl_log *log, int64_t offset);

/* Where the first segment that is known to be damaged starts, or -1. */
int64_t kl_log_first_damaged_offset(struct kl_log *log);

/* Truncates the log to there, if anywhere, and keeps what is cut off in *.damaged files. Blocks. */
KL_MUST_USE enum kl_status kl_log_set_damaged_aside(struct kl_log *log, struct kl_error *error);

/* Changing the shape of the log. All of these block. */

/* Starts a new segment, unless the last is empty. */
KL_MUST_USE enum kl_status kl_log_roll(struct kl_log *log, struct kl_error *error);

/* Durably removes the records from offset on, with the whole of a batch that spans it, and winds
 * the other offsets, the epochs and the producers back to match. Extents that reach into the cut
 * find their pin's intact_size lowered. At or beyond the end, it only forgets epochs that have no
 * records. */
KL_MUST_USE enum kl_status kl_log_truncate(struct kl_log *log, int64_t offset,
                                           struct kl_error *error);

/* Like kl_log_truncate, but first keeps the records durably in *.truncated files. If that fails,
 * nothing is removed. */
KL_MUST_USE enum kl_status kl_log_truncate_and_keep(struct kl_log *log, int64_t offset,
                                                    struct kl_error *error);

/* Durably removes everything, producers and epochs too, and starts again at offset. */
KL_MUST_USE enum kl_status kl_log_truncate_fully(struct kl_log *log, int64_t offset,
                                                 struct kl_error *error);
