/* The quorum's own state, for the files in this folder. Sub-folders use context.h instead.
 * Threads: the control loop, except for the atomic fields and those that never change. */
#pragma once

#include <stdatomic.h>

#include "backend.h"
#include "context.h"
#include "controller_registration.h"
#include "klamm/base/latch.h"
#include "klamm/base/vec.h"
#include "klamm/metrics/metrics.h"
#include "membership/voter_change.h"
#include "metadata_log/snapshot_generator.h"
#include "observers/observers.h"

enum kl_quorum_role {
    KL_QUORUM_FOLLOWER, /* Also while no leader is known. */
    KL_QUORUM_ELECTED,  /* Won the election, but its LeaderChange record is not yet committed. */
    KL_QUORUM_LEADER,
};

struct kl_quorum {
    /* These never change after kl_quorum_open. */
    struct kl_quorum_options options;
    struct kl_quorum_context context;
    struct kl_rcu_pointer *images;
    struct kl_quorum_backend *sole_voter;
    struct kl_quorum_backend *libraft; /* NULL in a build without libraft. */
    struct kl_voter_changes *voter_changes;
    struct kl_observers *observers;
    struct kl_snapshot_generator *snapshot_generator;
    struct kl_raft_client raft_client;

    struct kl_incarnations incarnations; /* Threads: any. */
    struct kl_controller_registration_manager registration;
    struct kl_socket_server *socket_server; /* Set once, by kl_quorum_start. */
    const struct kl_image *published_image;

    struct kl_quorum_backend *backend; /* sole_voter or libraft. */
    struct kl_timer switch_timer;

    enum kl_quorum_role role;
    int32_t epoch;
    _Atomic int32_t leader_id; /* Equals this node's id only in the role KL_QUORUM_LEADER. */
    int64_t next_offset;       /* The offset that the next proposed record gets. */

    /* The most recent leader other than this node. Reset to -1 when this node loses leadership. */
    int32_t other_leader_id;
    int64_t other_leader_heard_at_ms;

    struct kl_raft_client_listener listener; /* Zeroed while no listener is registered. */
    bool is_listener_elected;                /* Between on_elected and on_leadership_lost. */
    int64_t notified_offset;                 /* The last committed offset given to the listener. */
    struct kl_timer notify_timer;

    bool has_failed;
    bool is_stopping;
    size_t work_count;     /* kl_quorum_begin_work calls that have not yet ended. */
    struct kl_latch *idle; /* Set while kl_quorum_stop waits, and opened when no work is left. */
};

/* Initializes the role, the epoch and the raft client. Threads: the caller of kl_quorum_open. */
void kl_quorum_init_role(struct kl_quorum *quorum);

/* The metadata log's on_progress callback; arg is the quorum. */
void kl_quorum_on_log_progress(void *arg);

/* Changes the backend if the number of voters has gone from one to two, or from two to one. */
void kl_quorum_switch_backend_if_due(struct kl_quorum *quorum);

/* Call it on a node that is not the only voter. */
void kl_quorum_warn_if_file_names_no_other(const struct kl_quorum *quorum);
