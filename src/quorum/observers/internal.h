/* The state that the Fetch, FetchSnapshot and DescribeQuorum handlers share.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/executors.h"
#include "klamm/base/list.h"
#include "klamm/base/map.h"
#include "klamm/log/log.h"
#include "klamm/quorum/serve.h"
#include "observers/log_dir_reports.h"
#include "observers/observers.h"

#define KL_MAX_WAITING_CONTROLLERS 16

/* A controller that follows the log and is not a voter. */
struct kl_waiting_controller {
    struct kl_voter voter;
    int64_t heard_at_ms; /* Monotonic. 0 for a free slot. */
};

struct kl_observers {
    const struct kl_quorum_context *context;
    struct kl_list delayed_fetches; /* Waiting for new records, or for a leader. */
    struct kl_map progress;         /* Of struct kl_replica_progress, by node id. */
    struct kl_waiting_controller controllers[KL_MAX_WAITING_CONTROLLERS];
    struct kl_log_dir_reports log_dir_reports;
};

/* Records, for DescribeQuorum, that a node has fetched from offset. */
void kl_observers_record_fetch(struct kl_observers *observers, int32_t node_id,
                               struct kl_uuid directory_id, int64_t offset);

/* Forgets the observers that have not fetched for five minutes. */
void kl_observers_expire(struct kl_observers *observers, int64_t wall_ms);

/* The error for a fetch that expects this node to lead in epoch. Another controller is served by
 * any node that is not stopping. */
enum kl_wire_error kl_observers_check_leadership(const struct kl_quorum_context *context,
                                                 bool is_from_controller, int32_t epoch);
