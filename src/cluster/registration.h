/* What a broker tells the controller about itself.
 * Threads: the control loop. */
#pragma once

#include "internal.h"
#include "klamm/protocol/messages/broker_registration.h"

/* Zeroed but for the incarnation id, it is ready. */
struct kl_registration {
    struct kl_uuid incarnation_id;
    struct kl_broker_registration_request request;
    struct kl_arena arena;
};

/* Makes the request describe the broker as it is now. */
void kl_registration_refresh(struct kl_registration *registration,
                             const struct kl_cluster *cluster);

/* Whether the advertised listeners have changed since. */
bool kl_registration_is_outdated(const struct kl_registration *registration,
                                 const struct kl_cluster *cluster);

/* Threads: any. */
void kl_registration_fini(struct kl_registration *registration);

/* Why the controller may have answered a registration with that error. */
const char *kl_registration_explain(int16_t code);
