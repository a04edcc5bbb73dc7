/* The state that a partition's mutex guards, and the functions that need the mutex held.
 *
 * Lock order: the partition, then its log or a kl_fetch_set, then a waker.
 * Threads: any. */
#pragma once

#include <pthread.h>

#include "partition/partition.h"

struct kl_partition_guarded {
    struct kl_partition *partition; /* The owner, for the jobs below. Never changes. */
    pthread_mutex_t mutex;          /* Guards the fields below. */

    enum kl_partition_role role;
    /* The log is being appended to or truncated, with the mutex released. */
    bool is_writing;
    int32_t writing_epoch; /* The epoch in which this broker leads for that write, or -1. */
    enum kl_connectivity connectivity;
    int32_t role_epoch; /* The leader epoch for which role was last computed. */
    int32_t led_epoch;  /* The last leader epoch that this process led in, or -1. */
    /* The previous epoch's leader, if this log was a prefix of its log. */
    int32_t predecessor_id;
    /* The log has not been compared with a leader's or with the remote tier since it was opened, or
     * since this replica was elected uncleanly. See remote_check.c. */
    bool may_lack_committed;
    int32_t refused_epoch; /* The leader epoch in which requests no longer wait for that, or -1. */
    /* See kl_partition_allow_remote_deletion and kl_partition_on_remote_deletion_recorded. */
    int64_t remote_deletable_end;
    int64_t remote_deleted_end;
    struct kl_isr isr;
    /* The time for which leadership is being confirmed. See read_index.c. */
    int64_t read_index_ns;

    /* A follower's state in the current leader epoch. */
    int64_t leader_high_watermark;
    /* The leader has confirmed that this log is a prefix of its log. */
    bool matches_leader;
    /* The leader's last response was an error. Needs no lock. */
    _Atomic bool has_fetch_failed;

    /* Listeners that want log end changes are listed separately, so that an append which does not
     * move the high watermark skips the consumers. */
    struct kl_list end_listeners;
    struct kl_list commit_listeners;

    /* Pending appends. The two awaiting lists are sorted by end offset. */
    struct kl_list queued;
    struct kl_list awaiting_sync;
    struct kl_list awaiting_commit;
    /* Until the log is synced up to this offset, the high watermark stops at the synced offset. */
    int64_t sync_target;
    bool is_preparing;
    bool is_syncing;
    struct kl_job prepare_job;
    struct kl_job sync_job;
};

static inline void kl_partition_lock(struct kl_partition *partition)
{
    pthread_mutex_lock(&partition->guarded->mutex);
}

/* Unlocks, and then delivers the wake-ups that were signalled with the mutex held. */
static inline void kl_partition_unlock(struct kl_partition *partition)
{
    pthread_mutex_unlock(&partition->guarded->mutex);
    kl_wakeups_flush();
}

/* The rest of this header needs the mutex held. */

/* Computes the role again, after the assignment, the log or a status flag has changed. */
void kl_partition_update_role(struct kl_partition *partition);

enum kl_wire_error kl_partition_check(const struct kl_partition *partition,
                                      struct kl_partition_access access);

struct kl_partition_state kl_partition_snapshot(const struct kl_partition *partition);

/* Adds a listener, or moves one that is already registered. Without wants_log_end, the listener is
 * not called when only the log end changes. */
void kl_partition_listen(struct kl_partition *partition, struct kl_partition_listener *listener,
                         bool wants_log_end);

void kl_partition_notify(struct kl_partition *partition, unsigned changes);
void kl_partition_notify_truncated(struct kl_partition *partition, int64_t truncated_to);

/* On a leader: raises the high watermark as far as the ISR allows, completes the appends that
 * waited for it, and notifies the listeners of that and of changes. */
void kl_partition_advance_high_watermark(struct kl_partition *partition, unsigned changes,
                                         int64_t now_ms);

/* Schedules the AlterPartition request for the proposal that was just started. */
void kl_partition_submit_proposal(struct kl_partition *partition);

/* Between these two, the caller may append to or truncate the log without holding the mutex. */
void kl_partition_begin_write(struct kl_partition *partition);
void kl_partition_end_write(struct kl_partition *partition);

/* remote_check.c */

/* Whether this replica is to lead, but must first be compared with the remote tier. */
bool kl_partition_needs_remote_check(const struct kl_partition *partition);

/* read_index.c */

/* Records a valid fetch that arrived at arrived_ns. Returns whether the leader must respond at
 * once, as a probe. */
bool kl_read_index_on_fetch(struct kl_partition *partition, struct kl_follower_state *follower,
                            int32_t session_id, int64_t arrived_ns);

/* append.c */

/* Fails the waiting appends that can no longer succeed, and resumes the queued
 * appends and a pending fsync. */
void kl_appends_recheck(struct kl_partition *partition);

/* Completes the acks=all appends that end at or below high_watermark. */
void kl_appends_commit(struct kl_partition *partition, int64_t high_watermark);
