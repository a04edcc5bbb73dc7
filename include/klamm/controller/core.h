/* The controller as a state machine, with no clock, timer or socket of its own: its host supplies
 * those. controller.h is the host in a running node, and tests are another.
 *
 * While it leads, its state is the committed image with its own proposals applied, and the
 * brokers' sessions. Losing the lead drops both.
 * Threads: owner only. */
#pragma once

#include <stdint.h>

#include "klamm/base/list.h"
#include "klamm/controller/operation.h"
#include "klamm/quorum/raft_client.h"

struct kl_controller_core;

/* No function here may call the core. */
struct kl_controller_host {
    int64_t (*now_ms)(void *arg);

    /* Asks for kl_controller_core_run at that time, in place of any earlier wish. INT64_MAX
     * means never. */
    void (*wake_at)(void *arg, int64_t at_ms);

    /* The broker's heartbeat is overdue. If its connection is gone too, and its listener turns
     * out to refuse connections, call kl_controller_core_on_connection_refused. */
    void (*on_overdue)(void *arg, const struct kl_node_image *broker);

    /* If that node was the last active controller, how long it has been silent; else 0. */
    int64_t (*previous_controller_silence_ms)(void *arg, int32_t node_id);

    /* Terminated. Asked for only while leading. */
    const char *(*cluster_id)(void *arg);

    /* May be NULL. Emits further first records of a new cluster. */
    void (*on_bootstrap)(void *arg, struct kl_operation *op);

    /* This node is a broker and the only voter. So the process that last registered under its id
     * has ended, or had another copy of the metadata log, and needs no session. */
    bool is_sole_voter_and_broker;

    void *arg;
};

/* One request and the place of its answer. */
struct kl_controller_call {
    const struct kl_decision *decision;
    const void *request;
    int16_t version;
    struct kl_permissions permissions; /* Used only inside the submitting call. */
    struct kl_arena *arena;

    /* Runs once, never inside the submitting call. response is in the arena, and is the
     * decision's refusal, with NOT_CONTROLLER, if this node does not lead or ceased to. */
    void (*on_done)(struct kl_controller_call *call, void *response);

    /* Private. */
    void *response;
    int64_t end_offset;
    struct kl_list link;
};

/* Copies host, retains journal, and takes a reference to config, which has no dynamic layers.
 * seed drives replica placement. */
struct kl_controller_core *kl_controller_core_new(struct kl_config *config,
                                                  struct kl_raft_client *raft_client,
                                                  const struct kl_controller_host *host,
                                                  uint64_t seed);

/* Stops listening to the journal, and completes every call that waits. */
void kl_controller_core_free(struct kl_controller_core *core);

/* Decides at once. Retains call, with its request and arena, until on_done. */
void kl_controller_core_submit(struct kl_controller_core *core, struct kl_controller_call *call);

/* Completes the calls that are ready, and acts on deadlines that have passed. */
void kl_controller_core_run(struct kl_controller_core *core);

/* Fences the broker if it still has that epoch and its heartbeat is still overdue. */
void kl_controller_core_on_connection_refused(struct kl_controller_core *core, int32_t broker_id,
                                              int64_t broker_epoch);

/* The state with every proposal applied; NULL unless leading. Borrowed until the next call. */
const struct kl_image *kl_controller_core_image(const struct kl_controller_core *core);

/* The decision's response for a request that fails as a whole. Threads: any. */
void *kl_decision_refusal(const struct kl_decision *decision, const void *request,
                          struct kl_api_error outcome, struct kl_arena *arena);
