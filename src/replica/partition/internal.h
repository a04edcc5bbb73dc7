/* The state that a partition's mutex guards, and the functions that need the mutex held.
 *
 * Lock order: the partition, then its log or a kl_fetch_set, then a waker.
 * Threads: any. */
#pragma once

#include <pthread.h>

#include "partition/partition.h"

struct kl_partition_guarded {
    struct kl_partition *partition; /* The owner, for the worker jobs below. Never changes. */
    pthread_mutex_t mutex;

    enum kl_partition_role role;
    bool is_worker_writing; /* A worker is making the log match a leader's. */
    enum kl_isolation isolation;
    int32_t role_epoch;     /* The leader epoch for which role was last worked out. */
    int32_t led_epoch;      /* The last leader epoch that this process led in, or -1. */
    int32_t predecessor_id; /* The leader of the epoch before, if our log matched its own. */
    struct kl_isr isr;
    int64_t read_index_ns; /* Each follower is to show that it was ours at this time. */

    /* As a follower, in this epoch. */
    int64_t leader_high_watermark;
    bool matches_leader;           /* It has confirmed that our log is a prefix of its own. */
    _Atomic bool has_fetch_failed; /* Its last answer was an error. Needs no lock. */

    /* An append that does not move the high watermark need not walk past the consumers. */
    struct kl_list end_listeners;
    struct kl_list commit_listeners;

    /* Appends. Those that wait are in order of their end offsets. */
    struct kl_list queued;
    struct kl_list awaiting_sync;
    struct kl_list awaiting_commit;
    int64_t sync_target; /* Nothing is committed beyond the synced offset until it gets here. */
    bool is_draining;
    bool is_syncing;
    struct kl_job drain_job;
    struct kl_job sync_job;
};

static inline void kl_partition_lock(struct kl_partition *partition)
{
    pthread_mutex_lock(&partition->guarded->mutex);
}

/* Also delivers the wake-ups that were raised under the mutex. */
static inline void kl_partition_unlock(struct kl_partition *partition)
{
    pthread_mutex_unlock(&partition->guarded->mutex);
    kl_wakeups_flush();
}

/* The rest of this header needs the mutex held. */

/* Works out the role again, after one of its causes has changed. */
void kl_partition_update_role(struct kl_partition *partition);

enum kl_wire_error kl_partition_check(const struct kl_partition *partition,
                                      struct kl_partition_access access);

struct kl_partition_state kl_partition_snapshot(const struct kl_partition *partition);

/* Harmless on a listener that already listens. One that does not wants_log_end is told only of
 * other changes. */
void kl_partition_listen(struct kl_partition *partition, struct kl_partition_listener *listener,
                         bool wants_log_end);

void kl_partition_notify(struct kl_partition *partition, unsigned changes);
void kl_partition_notify_truncated(struct kl_partition *partition, int64_t truncated_to);

/* On a leader: raises the high watermark as far as the ISR allows, ends the appends that waited
 * for it, and announces that together with changes. */
void kl_partition_advance_high_watermark(struct kl_partition *partition, unsigned changes,
                                         int64_t now_ms);

/* Sends the proposal that the ISR has just started on its way to the controller. */
void kl_partition_submit_proposal(struct kl_partition *partition);

/* read_index.c */

/* Notes a sound fetch that came at that time. Returns whether it must be answered at once. */
bool kl_read_index_on_fetch(struct kl_partition *partition, struct kl_follower_state *follower,
                            int32_t session_id, int64_t arrived_ns);

/* append.c */

/* Ends the waiting appends whose fate is known, and sees to the queued ones and to a sync that is
 * owed. */
void kl_appends_recheck(struct kl_partition *partition);

/* Ends the appends that waited for the high watermark to get here. */
void kl_appends_commit(struct kl_partition *partition, int64_t high_watermark);
