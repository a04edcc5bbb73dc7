/* The inside of a partition, for the files of this area.
 *
 * Locks nest in this order: a partition, then its log or a fetch's set of entries, then a waker.
 * Threads: any, except where a function says otherwise. */
#pragma once

#include <pthread.h>

#include "klamm/base/list.h"
#include "klamm/base/ref.h"
#include "klamm/base/workers.h"
#include "klamm/log/log.h"
#include "klamm/metrics/metrics.h"
#include "klamm/replica/isr.h"
#include "klamm/replica/partition.h"
#include "klamm/replica/wakeup.h"

struct kl_replica_manager;

/* What the metadata and the settings say of our replica. */
struct kl_assignment {
    int32_t leader_id;
    int32_t leader_epoch;
    int32_t partition_epoch;
    bool is_recovering;
    bool is_in_isr;
    bool is_flushed; /* flush.messages or flush.ms may make an append wait for a sync. */
    bool is_leader_throttled;
    bool is_follower_throttled;
    int32_t max_batch_bytes;
    struct kl_isr_rules rules;
    KL_VEC(struct kl_isr_member) members;
};

/* While the controller cannot be reached, who else cannot. */
enum kl_reach {
    KL_REACH_ENOUGH,
    KL_REACH_SOME, /* A follower in the ISR is silent, so nothing more can be committed. */
    KL_REACH_NONE, /* The followers in the ISR, or our leader, are all silent. */
};

enum kl_fetcher_kind {
    KL_FETCHER_OF_RECORDS,
    KL_FETCHER_OF_WATERMARKS, /* See KL_FETCH_WATERMARKS_ONLY. */
    KL_FETCHER_KIND_COUNT,
};

/* Hears of a partition's changes on the thread that makes them, under the partition's mutex. */
struct kl_partition_listener {
    struct kl_list link;
    /* changes is a set of enum kl_partition_change. Returns whether to go on listening. */
    bool (*on_change)(struct kl_partition_listener *listener, unsigned changes,
                      int64_t truncated_to);
};

struct kl_partition {
    struct kl_ref ref;
    uintptr_t self; /* Its own address, as a key for maps. */
    struct kl_replica_manager *replicas;
    struct kl_str topic;
    struct kl_uuid topic_id;
    int32_t index;
    struct kl_series *bytes_in;
    struct kl_series *records_in;
    struct kl_series *bytes_out;

    /* The control loop's. */
    struct kl_uuid directory; /* Where the metadata places our replica. */
    struct kl_log_config log_config;
    struct kl_fetcher_post *fetchers[KL_FETCHER_KIND_COUNT]; /* NULL where there is none. */
    int32_t fetcher_epoch; /* The leader epoch that they were told. */
    struct kl_wakeup proposal_wakeup;
    bool is_mending;         /* From giving up a damaged log until the leader knows its new end. */
    int64_t disk_full_at_ms; /* When its log directory was last seen full. */

    pthread_mutex_t mutex; /* Guards the rest. */

    /* Only the control loop changes these, so it may read them unlocked. */
    struct kl_log *log; /* Set once. */
    struct kl_assignment assignment;
    bool is_removed;
    bool is_offline;
    bool is_disk_full; /* See full_disk.h. */

    enum kl_partition_role role;
    bool is_copying; /* A worker is making the log match a leader's. */
    enum kl_reach reach;
    int32_t role_epoch;     /* The leader epoch for which role was last worked out. */
    int32_t led_epoch;      /* The last leader epoch that this process led in, or -1. */
    int32_t predecessor_id; /* The leader of the epoch before, if our log matched its own. */
    struct kl_isr isr;
    int64_t roll_call_ns; /* Each follower is to show that it was ours at this time. */

    /* As a follower, in this epoch. */
    int64_t leader_high_watermark;
    bool matches_leader;     /* It has confirmed that our log is a prefix of its own. */
    _Atomic bool is_refused; /* Its last answer was an error. Needs no lock. */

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

/* partition.c */

/* Opening, with one reference. Threads: the control loop. */
struct kl_partition *kl_partition_new(struct kl_replica_manager *replicas, struct kl_str topic,
                                      struct kl_uuid topic_id, int32_t index);

static inline void kl_partition_lock(struct kl_partition *partition)
{
    pthread_mutex_lock(&partition->mutex);
}

/* Also delivers the wake-ups that were raised under the mutex. */
static inline void kl_partition_unlock(struct kl_partition *partition)
{
    pthread_mutex_unlock(&partition->mutex);
    kl_wakeups_flush();
}

/* Consumes the members of assignment. Threads: the control loop. */
void kl_partition_assign(struct kl_partition *partition, const struct kl_assignment *assignment);

/* Consumes a reference to log. NULL says that it could not be opened. Threads: the control loop. */
void kl_partition_set_log(struct kl_partition *partition, struct kl_log *log);

/* Threads: the control loop. */
void kl_partition_set_offline(struct kl_partition *partition);
void kl_partition_remove(struct kl_partition *partition);

/* The rest of this header needs the mutex held. */

/* Works out the role again, after one of its causes has changed. */
void kl_partition_settle(struct kl_partition *partition);

enum kl_wire_error kl_partition_check(const struct kl_partition *partition,
                                      struct kl_partition_access access);

struct kl_partition_state kl_partition_snapshot(const struct kl_partition *partition);

/* Harmless on a listener that already listens. One that does not hear_end is told only of other
 * changes. */
void kl_partition_listen(struct kl_partition *partition, struct kl_partition_listener *listener,
                         bool hear_end);

void kl_partition_announce(struct kl_partition *partition, unsigned changes);
void kl_partition_announce_cut(struct kl_partition *partition, int64_t truncated_to);

/* On a leader: raises the high watermark as far as the ISR allows, ends the appends that waited
 * for it, and announces that together with changes. */
void kl_partition_advance(struct kl_partition *partition, unsigned changes, int64_t now_ms);

/* Sends the proposal that the ISR has just started on its way to the controller. */
void kl_partition_propose(struct kl_partition *partition);

/* roll_call.c */

/* Notes a sound fetch that came at that time. Returns whether it must be answered at once. */
bool kl_roll_call_hear(struct kl_partition *partition, struct kl_follower_state *follower,
                       int32_t session_id, int64_t arrived_ns);

/* append.c */

/* Ends the waiting appends whose fate is known, and sees to the queued ones and to a sync that is
 * owed. */
void kl_appends_review(struct kl_partition *partition);

/* Ends the appends that waited for the high watermark to get here. */
void kl_appends_commit(struct kl_partition *partition, int64_t high_watermark);
