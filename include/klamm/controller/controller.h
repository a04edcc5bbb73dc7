/* The KRaft controller of a running node. It runs the state machine of core.h on the control loop,
 * connects it to the quorum, and detects crashed brokers by probing their listeners.
 *
 * Lifecycle: kl_controller_new, kl_controller_start, kl_controller_stop, kl_controller_free.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include "klamm/base/executors.h"
#include "klamm/base/loop.h"
#include "klamm/controller/core.h"

struct kl_call;
struct kl_controller;
struct kl_quorum;

struct kl_controller_options {
    struct kl_loop *loop; /* The control loop; it need not be running yet. */
    struct kl_executors *executors;
    /* The static config, without dynamic configs. The controller takes a reference. */
    struct kl_config *config;
    struct kl_quorum *quorum;

    /* Optional. Emits extra bootstrap records for a new cluster, such as its first SCRAM users. */
    void (*on_bootstrap)(void *arg, struct kl_operation *op);
    void *arg;
};

/* Threads: any. */
struct kl_controller *kl_controller_new(const struct kl_controller_options *options);

/* Starts listening for the quorum's leadership changes and commits. */
void kl_controller_start(struct kl_controller *controller);

/* Completes all pending calls. Calls submitted before kl_controller_start or after this function
 * fail with NOT_CONTROLLER. */
void kl_controller_stop(struct kl_controller *controller);

/* A controller that was started must be stopped first. Accepts NULL.
 * Threads: any, once no loop is running. */
void kl_controller_free(struct kl_controller *controller);

/* Handles one request; see kl_controller_core_submit. */
void kl_controller_submit(struct kl_controller *controller, struct kl_controller_call *call);

/* Records that the broker's heartbeats arrive on the connection of call. While that connection is
 * open, the broker is not probed for a crash. */
void kl_controller_watch_broker(struct kl_controller *controller, int32_t broker_id,
                                struct kl_call *call);
