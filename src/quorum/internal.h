/* The quorum's state, shared by the files that commit and those that serve.
 * Threads: the control loop, except for the atomic fields and those that never change. */
#pragma once

#include <stdatomic.h>

#include "backend.h"
#include "controller_registration.h"
#include "incarnations.h"
#include "klamm/base/latch.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"
#include "klamm/config/node.h"
#include "klamm/metrics/metrics.h"
#include "klamm/protocol/errors.h"
#include "klamm/quorum/quorum.h"
#include "metadata_log/metadata_log.h"
#include "metadata_log/snapshot_generator.h"
#include "observers/log_dir_reports.h"

/* libraft's files lie inside the metadata log's directory, where Kafka does not look. */
#define KL_RAFT_DIR_NAME "raft"

enum kl_quorum_role {
    KL_QUORUM_FOLLOWER,
    KL_QUORUM_ELECTED, /* The leader change is not yet committed. */
    KL_QUORUM_LEADER,
};

struct kl_quorum {
    /* These never change after kl_quorum_open. */
    struct kl_quorum_options options;
    struct kl_config *config; /* For the settings that are static. */
    const struct kl_node_config *node;
    KL_VEC(int32_t) voter_ids;
    struct kl_uuid directory_id;
    int32_t epoch_at_open; /* The highest that this directory has seen, under Kafka too. */
    struct kl_rcu_pointer *images;
    struct kl_quorum_backend *backend;
    struct kl_raft_client raft_client;

    struct kl_incarnations incarnations; /* Threads: any. */

    struct kl_metadata_log metadata_log;
    struct kl_snapshot_generator snapshot_generator;
    struct kl_controller_registration_manager registration;
    struct kl_socket_server *net;
    const struct kl_image *published_image;

    enum kl_quorum_role role;
    int32_t epoch;
    _Atomic int32_t leader_id; /* This node's only while it is KL_QUORUM_LEADER. */
    int64_t next_offset;       /* For the next proposal. */

    /* The newest leader but this node, or -1 once this node has led and lost the lead again. */
    int32_t other_leader_id;
    int64_t other_leader_heard_at_ms;

    struct kl_raft_client_listener listener; /* Zeroed while nobody listens. */
    bool is_listener_elected;
    int64_t notified_offset;
    struct kl_timer notify_timer;

    struct kl_list parked_fetches;
    struct kl_map observers; /* Of struct kl_replica_progress, by node id. */
    struct kl_log_dir_reports log_dir_reports;

    bool has_failed;
    bool is_stopping;
    size_t work_count;     /* Requests and jobs that will call back, the ledger's apart. */
    struct kl_latch *idle; /* Opened once no work is left, while kl_quorum_stop waits. */
};

/* Threads: that of kl_quorum_open. */
void kl_quorum_init_role(struct kl_quorum *quorum);

/* The ledger's on_progress; arg is the quorum. */
void kl_quorum_on_log_progress(void *arg);

void kl_quorum_begin_work(struct kl_quorum *quorum);
void kl_quorum_end_work(struct kl_quorum *quorum);

/* NULL unless node_id is a voter that has an address. Threads: any. */
const struct kl_voter_config *kl_quorum_voter(const struct kl_quorum *quorum, int32_t node_id);

/* A client for voter, which may be this node. Threads: any. */
struct kl_client *kl_quorum_connect(struct kl_quorum *quorum, struct kl_loop *loop,
                                    const struct kl_voter_config *voter);

/* What to tell a reader that names this cluster, which may be null, and this epoch. */
enum kl_wire_error kl_quorum_check_cluster(const struct kl_quorum *quorum,
                                           struct kl_str cluster_id);
enum kl_wire_error kl_quorum_check_epoch(const struct kl_quorum *quorum, int32_t epoch);

/* Lets every parked fetch look again. */
void kl_quorum_wake_fetches(struct kl_quorum *quorum);

/* Both remember, for DescribeQuorum, that a node's log ends at offset. */
void kl_quorum_note_progress(const struct kl_quorum *quorum, struct kl_replica_progress *progress,
                             struct kl_uuid directory_id, int64_t offset);
void kl_quorum_note_observer(struct kl_quorum *quorum, int32_t node_id, struct kl_uuid directory_id,
                             int64_t offset);
void kl_quorum_forget_observers(struct kl_quorum *quorum);
