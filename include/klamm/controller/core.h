/* The controller's state machine, which has no clock, timer or socket of its own. A host supplies
 * those: controller.h in a running node, and a fixture in the unit tests.
 *
 * While this node is the active controller, its state consists of the brokers' sessions and a
 * metadata image: the committed image plus the records that it has proposed. Both are dropped when
 * the node loses leadership.
 * Threads: owner only. */
#pragma once

#include <stdint.h>

#include "klamm/base/list.h"
#include "klamm/controller/operation.h"
#include "klamm/quorum/raft_client.h"

struct kl_controller_core;
struct kl_job;

/* The callbacks that the host provides. None of them may call back into the core. */
struct kl_controller_host {
    int64_t (*now_ms)(void *arg);

    /* Schedules a call of kl_controller_core_run at at_ms, replacing the previously scheduled call.
     * INT64_MAX means never. */
    void (*wake_at)(void *arg, int64_t at_ms);

    /* Called when a broker's heartbeat is overdue. If the broker's connection is closed too, the
     * host should probe its listener, and call kl_controller_core_on_connection_refused if that
     * refuses the connection. */
    void (*on_overdue)(void *arg, const struct kl_node_image *broker);

    /* If node_id was the previous active controller, returns the time since it was last heard from.
     * Otherwise returns 0. */
    int64_t (*previous_controller_silence_ms)(void *arg, int32_t node_id);

    /* Returns the NUL-terminated cluster id. Called only on the active controller. */
    const char *(*cluster_id)(void *arg);

    /* Optional. Emits extra bootstrap records whenever a controller becomes active in a cluster
     * that no broker has registered with. */
    void (*on_bootstrap)(void *arg, struct kl_operation *op);

    /* Returns the milliseconds since the Unix epoch. */
    int64_t (*wall_ms)(void *arg);

    /* Runs job->work on a worker. Called only for the balancer's plans. */
    void (*submit_job)(void *arg, struct kl_job *job);

    /* True if this node is a broker and the only voter. The broker process that last registered
     * under this node's id has then either ended or used another copy of the metadata log, so no
     * session is opened for it on activation. */
    bool is_sole_voter_and_broker;

    void *arg;
};

/* One request to the controller, and the callback that receives its response. */
struct kl_controller_call {
    const struct kl_decision *decision;
    const void *request;
    int16_t version;
    struct kl_permissions permissions; /* Used only during kl_controller_core_submit. */
    struct kl_arena *arena;

    /* Called exactly once, and never from inside kl_controller_core_submit. response is allocated
     * in arena. It carries NOT_CONTROLLER if this node is not the active controller, or lost
     * leadership before the response was ready. */
    void (*on_done)(struct kl_controller_call *call, void *response);

    /* Private. */
    void *response;
    int64_t end_offset;
    struct kl_list link;
};

/* Copies host, retains raft_client, and takes a reference to config, which must be the static
 * config without dynamic configs. seed seeds the random choices of replica placement. */
struct kl_controller_core *kl_controller_core_new(struct kl_config *config,
                                                  struct kl_raft_client *raft_client,
                                                  const struct kl_controller_host *host,
                                                  uint64_t seed);

/* Stops listening to the Raft client, and completes all pending calls. */
void kl_controller_core_free(struct kl_controller_core *core);

/* Runs the call's decision immediately. on_done is called once all records proposed so far are
 * committed. Retains call, its request and its arena until then. */
void kl_controller_core_submit(struct kl_controller_core *core, struct kl_controller_call *call);

/* Completes the calls whose responses are ready, checks the broker sessions, and runs the automatic
 * leader rebalance, the balancer and the removal of expired delegation tokens if they are due. */
void kl_controller_core_run(struct kl_controller_core *core);

/* Reports that the broker's listener refused a connection. Fences the broker if it is still
 * registered with broker_epoch and its heartbeat is still overdue. */
void kl_controller_core_on_connection_refused(struct kl_controller_core *core, int32_t broker_id,
                                              int64_t broker_epoch);

/* Returns the image that includes all proposed records, committed or not, or NULL if this node is
 * not the active controller. Valid until the next call into the core. */
const struct kl_image *kl_controller_core_image(const struct kl_controller_core *core);

/* Builds the decision's error response for a request that fails as a whole.
 * Threads: any. */
void *kl_decision_refusal(const struct kl_decision *decision, const void *request,
                          struct kl_api_error outcome, struct kl_arena *arena);
