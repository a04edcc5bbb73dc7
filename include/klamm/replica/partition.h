/* This broker's replica of one partition: its log, its role and, on a leader, the ISR and the high
 * watermark. Coordinators use this header to append to, read and watch the partitions that store
 * their state.
 *
 * A partition is shared between threads and reference-counted. After its topic is deleted or its
 * replica is reassigned, the object stays valid but every operation fails. A topic that is created
 * again gets new partition objects.
 * Threads: any loop, except where a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/loop.h"
#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"
#include "klamm/log/log.h"
#include "klamm/protocol/errors.h"

struct kl_partition;
struct kl_partition_watch;

/* Threads: any. */
void kl_partition_retain(struct kl_partition *partition);
void kl_partition_release(struct kl_partition *partition);

/* These never change. Threads: any. */
struct kl_str kl_partition_topic(const struct kl_partition *partition);
struct kl_uuid kl_partition_topic_id(const struct kl_partition *partition);
int32_t kl_partition_index(const struct kl_partition *partition);

/* The executor for blocking work on the partition's log. Without a log, such work fails at once,
 * and this returns the first directory's executor. */
struct kl_executor *kl_partition_executor(const struct kl_partition *partition,
                                          enum kl_disk_work work);

enum kl_partition_role {
    /* A worker is opening the log, or an append or a truncation from an earlier epoch must finish
     * before this broker can lead, or the log must be compared with the remote tier. */
    KL_ROLE_OPENING,
    KL_ROLE_FOLLOWER, /* Also while the partition has no leader. */
    KL_ROLE_LEADER,
    KL_ROLE_OFFLINE, /* Its log directory failed, or that comparison is overdue. */
    KL_ROLE_REMOVED, /* Deleted or moved away, or the broker is stopping. Final. */
};

/* A consistent snapshot. The offsets are -1 unless the role is leader or follower. */
struct kl_partition_state {
    enum kl_partition_role role;
    int32_t leader_id; /* -1 if there is none. */
    int32_t leader_epoch;
    int64_t log_start_offset;
    int64_t last_stable_offset;
    int64_t high_watermark;
    int64_t log_end_offset;
    /* The first offset of this leader epoch; -1 unless leader. */
    int64_t epoch_start_offset;
    int32_t max_batch_bytes; /* The topic's max.message.bytes. */
    /* This broker is the leader, the ISR meets its minimums, and the replica is not isolated. */
    bool accepts_writes;
    /* Neither the controller nor the other replicas can be reached, so this snapshot may be
     * stale. */
    bool is_cut_off;
};

/* Threads: any. */
struct kl_partition_state kl_partition_state(struct kl_partition *partition);

/* Returns the latest kl_monotonic_ns time at which this broker is known to have still been the
 * leader: INT64_MAX if no other replica could take over, and INT64_MIN if it is not the leader. If
 * that time is before wanted_ns, which must be in the past, the leader starts confirming its
 * leadership with the followers. A watch reports a later result as KL_CHANGE_READ_INDEX or
 * KL_CHANGE_REPLICAS. */
int64_t kl_partition_confirm_leadership(struct kl_partition *partition, int64_t wanted_ns);

/* The conditions that a replica must meet to serve a request. */
struct kl_partition_access {
    int32_t leader_epoch; /* The client's current leader epoch; -1 skips the check. */
    bool needs_leader;
};

/* Returns the log, for queries such as those of klamm/log/producers.h. The log is valid as long as
 * the partition, and must not be changed through this pointer. If the replica does not meet access,
 * returns NULL and sets *error to NOT_LEADER_OR_FOLLOWER, FENCED_LEADER_EPOCH, UNKNOWN_LEADER_EPOCH
 * or KAFKA_STORAGE_ERROR.
 * Threads: any. */
struct kl_log *kl_partition_log(struct kl_partition *partition, struct kl_partition_access access,
                                enum kl_wire_error *error);

enum kl_partition_change {
    KL_CHANGE_LOG_END = 1,
    KL_CHANGE_COMMITTED = 2, /* The high watermark, last stable offset or log start offset. */
    KL_CHANGE_ROLE = 4,      /* The role, the leader or its epoch. */
    KL_CHANGE_TRUNCATED = 8,
    KL_CHANGE_LOW_WATERMARK = 16, /* The log start offset, here or on a follower. */
    /* The ISR, a replica's fencing, or the connectivity may have changed. */
    KL_CHANGE_REPLICAS = 32,
    KL_CHANGE_READ_INDEX = 64, /* See kl_partition_confirm_leadership. */
    KL_CHANGE_SEGMENTS = 128,  /* A leader's log may have rolled, or deleted segments. */
    /* Records have been loaded from the remote tier, or their load has failed. */
    KL_CHANGE_REMOTE_READ = 256,
    KL_CHANGE_REMOTE_CHECK = 512, /* See kl_partition_awaits_remote_check. */
};

struct kl_partition_event {
    unsigned changes; /* A set of enum kl_partition_change, since the previous call. */
    /* The lowest offset that the log was truncated to since the previous call, or INT64_MAX.
     * Records that were read at or above that offset are no longer valid. */
    int64_t truncated_to;
    struct kl_partition_state state; /* As of just before this call. */
};

/* Calls on_event on this loop: once soon with KL_CHANGE_ROLE, and then after each change, but at
 * most once per loop iteration. interest is a set of enum kl_partition_change; role changes and
 * truncations are always reported. If leadership was lost and regained between two calls, the event
 * shows a new leader epoch. Retains partition. */
struct kl_partition_watch *
kl_partition_watch_open(struct kl_partition *partition, unsigned interest,
                        void (*on_event)(void *arg, const struct kl_partition_event *event),
                        void *arg);

/* Consumes watch; no callback follows. May be called from on_event. Threads: the watch's loop. */
void kl_partition_watch_close(struct kl_partition_watch *watch);

/* A batch that the broker built itself, and so needs no validation. */
struct kl_partition_write {
    /* One whole v2 batch with a correct checksum: records, or a transaction marker. It is copied
     * if need be. Its base offset and partition leader epoch are assigned here. The sequence of a
     * transactional batch is not checked, but its producer epoch is, and a marker's coordinator
     * epoch too. */
    struct kl_bytes batch;
    /* The write fails with NOT_LEADER_OR_FOLLOWER unless this broker is the leader in this epoch.
     * -1 skips the check. */
    int32_t leader_epoch;
    /* The write fails with OFFSET_OUT_OF_RANGE unless the batch would start at this offset. This
     * lets a partition's only writer know its offsets in advance, and stops later writes from being
     * appended after a failed one. -1 skips the check. */
    int64_t expected_offset;
    /* For a marker, the transaction version from WriteTxnMarkers; otherwise 0. */
    int8_t transaction_version;
    int64_t timeout_ms;
    /* If not NULL, runs with on_done's arg when the batch is in the log and waits to commit. It is
     * skipped if the write is done by then. */
    void (*on_appended)(void *arg);
};

struct kl_write_result {
    /* Before the batch is written: the errors described in struct kl_partition_write,
     * NOT_ENOUGH_REPLICAS, RECORD_LIST_TOO_LARGE, KAFKA_STORAGE_ERROR, INVALID_PRODUCER_EPOCH and
     * TRANSACTION_COORDINATOR_FENCED. After it is written: REQUEST_TIMED_OUT,
     * NOT_ENOUGH_REPLICAS_AFTER_APPEND, NOT_LEADER_OR_FOLLOWER and KAFKA_STORAGE_ERROR. */
    enum kl_wire_error error;
    /* -1 if the batch was not written. If it was, it may yet be committed despite an error. */
    int64_t base_offset;
    int64_t end_offset; /* One past its last record. */
};

/* Appends as with acks=all. on_done runs exactly once, on this loop and never inside this call,
 * when the high watermark has passed the batch (and it is synced, if flush.messages says so) or
 * with an error. Writes from one loop reach the log in the order of the calls. Those that commit
 * at about the same time may complete in any order. */
void kl_partition_write(struct kl_partition *partition, const struct kl_partition_write *write,
                        void (*on_done)(void *arg, const struct kl_write_result *result),
                        void *arg);

struct kl_partition_batches {
    /* OFFSET_OUT_OF_RANGE, KAFKA_STORAGE_ERROR, or NOT_LEADER_OR_FOLLOWER once removed. */
    enum kl_wire_error error;
    /* Whole batches, borrowed for the callback. The first may begin before the offset that was
     * asked for. Empty if the log holds nothing more below end_offset. */
    struct kl_bytes batches;
    /* The offset to read next. It may skip offsets that compaction removed. */
    int64_t next_offset;
};

/* Reads the log, in either tier, as leader or follower, from offset up to end_offset (INT64_MAX for
 * the log end). It returns about max_bytes, but always at least one batch. Reads that need the disk
 * run on a worker. on_read runs exactly once, on this loop and never inside this call. The batches
 * were in the log at some moment during the read; use a watch to learn whether they have been
 * truncated since. */
void kl_partition_read(struct kl_partition *partition, int64_t offset, int64_t end_offset,
                       size_t max_bytes,
                       void (*on_read)(void *arg, const struct kl_partition_batches *result),
                       void *arg);
