/* The controller in a running node: the state machine of core.h, given a loop, and told of
 * brokers that have crashed.
 *
 *   kl_controller_new -> kl_controller_start -> kl_controller_stop -> kl_controller_free
 *
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include "klamm/base/loop.h"
#include "klamm/base/workers.h"
#include "klamm/controller/core.h"

struct kl_call;
struct kl_controller;
struct kl_quorum;

struct kl_controller_options {
    struct kl_loop *loop; /* The control loop; it need not be running yet. */
    struct kl_workers *workers;
    struct kl_config *config; /* As loaded, with no dynamic layers. Takes a reference. */
    struct kl_quorum *quorum;

    /* May be NULL. Emits further first records of a new cluster, such as its first users. */
    void (*on_bootstrap)(void *arg, struct kl_operation *op);
    void *arg;
};

/* Threads: any. */
struct kl_controller *kl_controller_new(const struct kl_controller_options *options);

/* Starts to listen to the quorum. */
void kl_controller_start(struct kl_controller *controller);

/* Answers the calls that wait. Those made before the start or after this are refused. */
void kl_controller_stop(struct kl_controller *controller);

/* One that was started must have been stopped. Harmless on NULL.
 * Threads: any, once no loop runs. */
void kl_controller_free(struct kl_controller *controller);

/* As kl_controller_core_submit. */
void kl_controller_submit(struct kl_controller *controller, struct kl_controller_call *call);

/* Notes that the broker's heartbeats arrive on the connection of call. While that stays open, the
 * broker is not taken for crashed. */
void kl_controller_watch_broker(struct kl_controller *controller, int32_t broker_id,
                                struct kl_call *call);
