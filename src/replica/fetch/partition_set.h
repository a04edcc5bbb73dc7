/* The set of partitions that a fetch reads, and which of them need reading. A fetch session keeps
 * its set between requests; a sessionless fetch builds a set in its arena. An entry is active while
 * it needs reading, and changed once its partition has reported a change:
 *
 *              read to the end
 *     active ---------------------------------> listening on its partition
 *        ^                                                 | any thread
 *        +---------- kl_fetch_set_collect ---- changed <---+
 *
 * Threads: one thread at a time owns the set; any thread may add to the changed list. */
#pragma once

#include <pthread.h>

#include "klamm/base/map.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/replica/session_cache.h"
#include "klamm/replica/table.h"
#include "partition/read.h"

struct kl_fetch_topic {
    struct kl_fetch_set *set;
    struct kl_str name; /* Empty if the request identifies topics by id. */
    struct kl_uuid id;
    /* The entries by partition index. Only a session fills this in. */
    struct kl_map entries;

    /* found is valid only while pass equals the set's pass. */
    uint64_t pass;
    struct kl_found_topic found;
};

struct kl_fetch_entry {
    struct kl_fetch_topic *topic;
    int32_t index;
    bool has_listened;
    bool was_behind; /* The current request's previous pass left it to be read again. */
    struct kl_fetch_position position;
    int64_t seen_high_watermark; /* The value in the last response; -1 before the first. */
    int64_t seen_log_start_offset;

    /* Retained; NULL if the partition is not hosted here. */
    struct kl_partition *partition;
    /* The result for the current request; NULL until the entry is read. */
    struct kl_fetch_result *result;
    struct kl_cold_read *cold_read;
    struct kl_partition_listener listener;
    struct kl_list changed_link;
    struct kl_list active_link;
};

struct kl_fetch_set {
    struct kl_session_slot slot;
    struct kl_fetch_params params;
    struct kl_map topics; /* In a session only. */
    size_t entry_count;
    size_t size_bytes;
    uint64_t pass;
    int64_t arrived_ns; /* When the current request arrived, if it is from a follower. */
    /* The entries to read, in the order in which they use up max_bytes. */
    struct kl_list active;

    pthread_mutex_t mutex; /* Guards the rest. */
    struct kl_list changed;
    struct kl_wakeup *waiter;
    unsigned waking_changes;
};

/* Creates the set of a sessionless fetch in arena, with every entry active. Before the arena is
 * freed, call kl_fetch_entry_bind with NULL on each entry. */
struct kl_fetch_set *kl_fetch_set_transient(const struct kl_fetch_request *request,
                                            struct kl_arena *arena);

/* Creates an empty session, and estimates the memory that a session for request would use. */
struct kl_fetch_set *kl_fetch_session_new(void);
size_t kl_fetch_session_estimate(const struct kl_fetch_request *request);

/* Frees the session that slot is part of. */
void kl_fetch_session_destroy(struct kl_session_slot *slot);

/* Adds or updates the partitions that request lists, and makes them active. */
void kl_fetch_session_update(struct kl_fetch_set *set, const struct kl_fetch_request *request);

/* Removes the partitions in the request's forgotten topics. */
void kl_fetch_session_forget(struct kl_fetch_set *set, const struct kl_fetch_request *request);

/* Stores params. If they differ from those of the session's last request, every entry becomes
 * active. */
void kl_fetch_set_update_params(struct kl_fetch_set *set, const struct kl_fetch_params *params);

/* Makes the changed entries active. From now on, waiter is signalled when a partition has a change
 * that matters to this fetch. Pass NULL to stop the signals. */
void kl_fetch_set_collect(struct kl_fetch_set *set, struct kl_wakeup *waiter);

/* Appends entry to the active list. An entry that is already active keeps its position. */
void kl_fetch_entry_activate(struct kl_fetch_entry *entry);

/* Points entry at partition, which may be NULL. */
void kl_fetch_entry_bind(struct kl_fetch_entry *entry, struct kl_partition *partition);

/* Fills in the entry's result from its partition. */
void kl_fetch_entry_read(struct kl_fetch_entry *entry, const struct kl_fetch_limits *limits);
