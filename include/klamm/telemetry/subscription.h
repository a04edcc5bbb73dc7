/* Works out what one client should push (KIP-714), from all the subscriptions that match it.
 * Threads: any. */
#pragma once

#include "klamm/config/client_metrics.h"
#include "klamm/protocol/types.h"

struct kl_image;

struct kl_telemetry_subscription {
    /* Changes with the other two fields, and is the same on every Klamm broker. */
    int32_t id;
    int32_t interval_ms;
    struct kl_str_array prefixes; /* Sorted. Empty for no metrics, and "*" alone for all. */
};

bool kl_telemetry_has_subscriptions(const struct kl_image *image);

/* The result is in arena. Runs the operator's patterns on the client's properties, so it must not
 * be called on an event loop if there are any subscriptions. */
struct kl_telemetry_subscription
kl_telemetry_subscription_of(const struct kl_image *image,
                             const struct kl_str client[KL_CLIENT_PROPERTY_COUNT],
                             struct kl_arena *arena);

bool kl_telemetry_subscription_wants(const struct kl_telemetry_subscription *subscription,
                                     struct kl_str metric_name);
