/* Registers this controller with the active one, once for each process, so that the metadata
 * holds its listeners and the feature levels that it supports (KIP-919).
 * Threads: the control loop. */
#pragma once

#include "klamm/base/loop.h"
#include "klamm/protocol/messages/controller_registration.h"

struct kl_quorum;

struct kl_controller_registration_manager {
    struct kl_quorum *quorum;
    struct kl_arena arena;
    struct kl_controller_registration_request request;
    struct kl_client *client; /* While a request is out. */
    struct kl_timer retry_timer;
};

void kl_controller_registration_manager_start(struct kl_controller_registration_manager *manager,
                                              struct kl_quorum *quorum);

/* Call when the leader or the image has changed. Harmless on a zeroed one, as is stopping. */
void kl_controller_registration_manager_poll(struct kl_controller_registration_manager *manager);
void kl_controller_registration_manager_stop(struct kl_controller_registration_manager *manager);

/* Threads: any. */
void kl_controller_registration_manager_fini(struct kl_controller_registration_manager *manager);
