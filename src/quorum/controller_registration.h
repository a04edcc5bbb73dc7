/* Registers this controller with the active controller, once per process, so that the metadata
 * records its listeners and its supported feature levels (KIP-919).
 * Threads: the control loop. */
#pragma once

#include "klamm/base/loop.h"
#include "klamm/protocol/messages/controller_registration.h"

struct kl_quorum;

struct kl_controller_registration_manager {
    struct kl_quorum *quorum;
    struct kl_arena arena;
    struct kl_controller_registration_request request;
    struct kl_client *client; /* Non-NULL while a request is in flight. */
    struct kl_timer retry_timer;
};

void kl_controller_registration_manager_start(struct kl_controller_registration_manager *manager,
                                              struct kl_quorum *quorum);

/* Sends a registration if one is needed. Call it when the leader or the image has changed. Polling
 * and stopping do nothing on a zeroed manager. */
void kl_controller_registration_manager_poll(struct kl_controller_registration_manager *manager);
void kl_controller_registration_manager_stop(struct kl_controller_registration_manager *manager);

/* Threads: any. */
void kl_controller_registration_manager_fini(struct kl_controller_registration_manager *manager);
