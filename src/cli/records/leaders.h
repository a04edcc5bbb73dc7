/* Keeps track of the leaders of some topics' partitions, while brokers fail and topics grow.
 * Threads: the main thread. */
#pragma once

#include "client/partitions.h"
#include "records/retry.h"

/* It stays at one address until kl_leaders_fini. */
struct kl_tracked_partition {
    struct kl_named_partition name;
    int32_t leader_id; /* -1 if there is none. */
    int32_t leader_epoch;
    bool is_missing; /* The last metadata says that the topic does not exist. */
    struct kl_retry retry;
};

struct kl_tracked_topic {
    struct kl_str name;
    struct kl_uuid id;
    KL_VEC(struct kl_tracked_partition *) partitions; /* By index. It never shrinks. */
};

struct kl_leaders {
    struct kl_cli *cli;
    struct {
        struct kl_tracked_topic *items;
        size_t count;
    } topics;
    const struct kl_metadata_response *metadata; /* The latest. */

    /* Private. */
    struct kl_str_array names;
    struct kl_arena metadata_arena;
    int64_t refreshed_ms;
    bool is_stale;
};

/* Retains names, which must be distinct and NUL-terminated. Ends the process unless all exist. */
void kl_leaders_init(struct kl_leaders *leaders, struct kl_cli *cli, struct kl_str_array names);
void kl_leaders_fini(struct kl_leaders *leaders);

/* Fetches the metadata again from any broker that answers, if it is old or a partition has
 * failed. It blocks, and ends the process if a topic was deleted and created again. */
void kl_leaders_refresh_if_due(struct kl_leaders *leaders);

/* Makes the next refresh due soon. */
void kl_leaders_invalidate(struct kl_leaders *leaders);

/* Whether a request for the partition can be sent now. The lack of a leader counts as a failure. */
bool kl_leaders_is_ready(struct kl_leaders *leaders, struct kl_tracked_partition *partition);

/* Records a failure that a retry may cure. */
void kl_leaders_fail(struct kl_leaders *leaders, struct kl_tracked_partition *partition,
                     const char *cause);

/* Holds back the partitions that a broker leads, for as long as its response asked (KIP-219). */
void kl_leaders_throttle(struct kl_leaders *leaders, int32_t broker_id, int32_t throttle_ms);
