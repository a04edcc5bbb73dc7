/* Runs a share-partition's state machine (klamm/share/partition.h) while this broker leads the
 * partition: loads its state, stores its changes, expires its locks and reads its records.
 *
 *     Opening -> Loading -> Active -> Closed
 *
 * It closes when the leader epoch changes or the share coordinator fences it, and also once it is
 * idle and no session lists it. The next fetch then loads a new one. Pending dead letters can keep
 * it open through an offset reset, so the first session to list it again waits for a write.
 * Threads: the group's loop. */
#pragma once

#include "klamm/base/executor.h"
#include "klamm/base/list.h"
#include "klamm/replica/scan.h"
#include "klamm/share/partition.h"
#include "klamm/share/persister.h"
#include "leader/dead_letters.h"
#include "leader/group.h"

enum kl_leader_partition_stage {
    KL_LEADER_PARTITION_OPENING, /* The log is being opened, or the leader epoch is not known. */
    KL_LEADER_PARTITION_LOADING, /* The state is being read, or the start offset chosen. */
    KL_LEADER_PARTITION_ACTIVE,
    KL_LEADER_PARTITION_CLOSED,
};

enum kl_load_step {
    KL_LOAD_SUMMARY, /* Finds the leader epoch in which the state was stored. */
    /* Reads the state in that epoch, to compare it with the log (truncation.h). Reading it in the
     * new epoch replaces the stored one, so a loss would go unnoticed if loading then stopped. */
    KL_LOAD_PREVIEW,
    KL_LOAD_READ, /* Reads it in this leader's epoch, which fences earlier leaders. */
};

struct kl_share_failure {
    enum kl_wire_error error;
    const char *message; /* Static, or NULL. */
};

/* A fetch that waits for one share-partition. */
struct kl_share_waiter {
    struct kl_list link;
    /* Records may be available, or the share-partition has closed. It may remove the waiter from
     * the list, but no other waiter. */
    void (*on_woken)(struct kl_share_waiter *waiter);
};

/* An acknowledgement that waits to be stored. */
struct kl_pending_acknowledgement {
    struct kl_list link;
    int64_t counts[KL_ACKNOWLEDGE_TYPE_COUNT];
    struct kl_share_failure failure;
    void (*on_done)(struct kl_pending_acknowledgement *pending);
};

/* A scan of the log that needed the disk. Only one runs at a time, since the waiting fetches all
 * want the same offset. */
struct kl_cold_scan {
    struct kl_job job;
    struct kl_scan_query query;
    struct kl_scan scan;
    bool is_running;
    bool has_result;
};

/* A scan that went beyond what one fetch needed. It serves the next fetches of a backlog, which
 * thereby need no search in the offset index. */
struct kl_read_ahead {
    struct kl_scan scan;
    int64_t offset; /* Where the scan began. */
    bool is_read_committed;
    int64_t last_scan_ms; /* When a fetch last needed a scan, or part of this one. */
    /* Drops the scan soon, because it pins a segment and its pages may leave the page cache. */
    struct kl_timer timer;
};

struct kl_leader_partition {
    struct kl_leader_group *group;
    struct kl_share_partition_id id;
    struct kl_partition *replica;
    struct kl_partition_watch *watch;
    enum kl_leader_partition_stage stage;
    /* Why it closed. There is no error if loading it again may succeed. */
    struct kl_share_failure failure;
    size_t reference_count;
    size_t session_count; /* The sessions that list it. Each also holds a reference. */
    size_t charged_bytes;

    int32_t leader_epoch;
    int32_t state_epoch;
    /* The stored epochs from before this leader read the state, which replaces the leader epoch. */
    struct kl_share_state summary;
    enum kl_load_step load_step;
    /* When state is initialized again, Kafka's coordinator stores leader epoch 0, and a read in the
     * epoch that it had before does not correct that. Writes must then have no end marker. */
    bool may_have_stale_epoch;
    /* While loading, what remains of the state if the log has lost records. */
    struct kl_share_state rewound;
    struct kl_arena rewound_arena;
    bool loads_without_session;      /* To write the dead letters that an earlier leader left. */
    struct kl_share_partition state; /* Valid from Active on. */
    bool is_read_committed;
    /* Nothing is delivered until a start offset that share.auto.offset.reset chose is stored.
     * Otherwise the next leader would choose a later one, and skip records that were delivered but
     * not acknowledged. It is also cleared while a write checks for an offset reset. */
    bool has_stored_start;

    struct kl_list waiters; /* The longest-waiting fetch is first. */
    struct kl_task update_task;
    bool is_update_posted;
    struct kl_timer lock_timer;

    struct kl_persister_call call;
    struct kl_arena call_arena;
    struct kl_timer retry_timer;
    int64_t backoff_ms;
    struct kl_list unwritten; /* The acknowledgements that wait for the next write. */
    struct kl_list writing;   /* Those of the write in progress. */
    int64_t call_started_ns;
    /* When the last successful call to the share coordinator started. No newer leader had loaded
     * the state by then, or the call would have been fenced. */
    int64_t confirmed_ns;

    size_t bytes_per_offset; /* An estimate from the last scan, to size the next one. */
    struct kl_cold_scan cold;
    struct kl_read_ahead ahead;
    struct kl_dead_letters dead_letters;
};

/* Returns the share-partition unless it is closed or absent. It is borrowed. */
struct kl_leader_partition *kl_leader_partition_find(const struct kl_leader_group *group,
                                                     struct kl_share_partition_id id);

/* Finds the share-partition or starts loading it, for a session that lists it. Returns NULL if the
 * memory limit allows no new one. */
struct kl_leader_partition *kl_leader_partition_join(struct kl_leader_group *group,
                                                     struct kl_partition *replica);
void kl_leader_partition_leave(struct kl_leader_partition *partition);

/* Loads the share-partition unless it is open, and keeps it until it is idle. It does
 * nothing if the memory limit allows no new one. */
void kl_leader_partition_resume(struct kl_leader_group *group, struct kl_partition *replica);

void kl_leader_partition_retain(struct kl_leader_partition *partition);
void kl_leader_partition_release(struct kl_leader_partition *partition);

/* Fails the acknowledgements that no write includes yet, and wakes the waiters. */
void kl_leader_partition_close(struct kl_leader_partition *partition,
                               struct kl_share_failure failure);

/* Applies the group's current settings. */
void kl_leader_partition_configure(struct kl_leader_partition *partition,
                                   const struct kl_share_config *config);

/* Call after changing the state. Before the loop next sleeps, this starts the writes that are due,
 * and wakes the waiters. The changes of one loop iteration thereby share one write. */
void kl_leader_partition_schedule_update(struct kl_leader_partition *partition);

/* Wakes the waiters in order, for as long as there are records for them. */
void kl_leader_partition_serve_waiters(struct kl_leader_partition *partition);

/* Returns true if pending->on_done will run later. Otherwise pending->failure is the outcome. */
bool kl_leader_partition_acknowledge(struct kl_leader_partition *partition,
                                     struct kl_share_acknowledgement *acknowledgement,
                                     struct kl_pending_acknowledgement *pending);

/* Completes every acknowledgement in the list. */
void kl_pending_acknowledgements_finish(struct kl_list *list, struct kl_share_failure failure);
