/* The partitions that a fetch reads, and which of them are worth reading. A session keeps its set
 * from one request to the next; a fetch without one builds a set in its arena.
 *
 *              read, with nothing left over
 *     active ---------------------------------> listening on its partition
 *        ^                                                 | any thread
 *        +---------- kl_fetch_set_collect ------ fired <---+
 *
 * Threads: whoever holds the set, one thread at a time; the fired list is shared. */
#pragma once

#include <pthread.h>

#include "klamm/base/map.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/replica/session_cache.h"
#include "klamm/replica/table.h"
#include "partition/read.h"

struct kl_fetch_topic {
    struct kl_fetch_set *set;
    struct kl_str name; /* Empty if the topic goes by id. */
    struct kl_uuid id;
    struct kl_map entries; /* By index; in a session only. */

    /* The look-up of the pass with this number, good only during it. */
    uint64_t pass;
    struct kl_found_topic found;
};

struct kl_fetch_entry {
    struct kl_fetch_topic *topic;
    int32_t index;
    bool has_listened;
    struct kl_fetch_position position;
    int64_t seen_high_watermark; /* What the client was last told; -1 for nothing. */
    int64_t seen_log_start_offset;

    struct kl_partition *partition; /* Counted; NULL if it is not here. */
    struct kl_fetch_result *result; /* Of the request under way, once it has been read. */
    struct kl_partition_listener listener;
    struct kl_list fired_link;
    struct kl_list active_link;
};

struct kl_fetch_set {
    struct kl_session_slot slot;
    struct kl_fetch_params params;
    struct kl_map topics; /* In a session only. */
    size_t entry_count;
    size_t size_bytes;
    uint64_t pass;
    int64_t arrived_ns;    /* When the request under way came, if it is a follower's. */
    struct kl_list active; /* In the order in which they get a share of the response. */

    pthread_mutex_t mutex; /* Guards the rest. */
    struct kl_list fired;
    struct kl_wakeup *waiter;
    unsigned waking_changes;
};

/* A set whose entries live in the arena, and are all active. Before the arena is finished, pass
 * each entry to kl_fetch_entry_bind with NULL. */
struct kl_fetch_set *kl_fetch_set_transient(const struct kl_fetch_request *request,
                                            struct kl_arena *arena);

/* An empty session, and about what it would be charged with the partitions of request. */
struct kl_fetch_set *kl_fetch_session_new(void);
size_t kl_fetch_session_estimate(const struct kl_fetch_request *request);

/* Frees the session that slot is part of. */
void kl_fetch_session_destroy(struct kl_session_slot *slot);

/* Adds or moves the partitions that request lists, which become active. */
void kl_fetch_session_update(struct kl_fetch_set *set, const struct kl_fetch_request *request);

/* Drops the partitions that request forgets. */
void kl_fetch_session_forget(struct kl_fetch_set *set, const struct kl_fetch_request *request);

/* A view that differs from the session's last makes every entry active. */
void kl_fetch_set_update_params(struct kl_fetch_set *set, const struct kl_fetch_params *params);

/* Makes the fired entries active. From now on, waiter is signalled when another has a change that
 * the view must not wait for; NULL ends that. */
void kl_fetch_set_collect(struct kl_fetch_set *set, struct kl_wakeup *waiter);

/* Harmless on an active entry, which keeps its place. */
void kl_fetch_entry_activate(struct kl_fetch_entry *entry);

/* Points entry at partition, which may be NULL. */
void kl_fetch_entry_bind(struct kl_fetch_entry *entry, struct kl_partition *partition);

/* Fills in the entry's result from its partition. Returns what kl_partition_fetch does. */
bool kl_fetch_entry_read(struct kl_fetch_entry *entry, const struct kl_fetch_limits *limits);
