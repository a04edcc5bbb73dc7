/* Keeps each client instance's latest pushed metrics, and adds them to every scrape. They are
 * dropped when the instance has not pushed for three intervals, or for a minute if that is longer.
 * Threads: any but an event loop. */
#pragma once

#include "klamm/base/uuid.h"
#include "klamm/protocol/errors.h"
#include "klamm/telemetry/subscription.h"

struct kl_telemetry_store;

struct kl_telemetry_store *kl_telemetry_store_new(void);
void kl_telemetry_store_free(struct kl_telemetry_store *store);

struct kl_telemetry_push {
    struct kl_uuid instance_id;
    struct kl_str user;
    struct kl_str client_id;
    const struct kl_telemetry_subscription *subscription;
    struct kl_bytes metrics; /* Not compressed. */
    bool is_terminating;
};

/* Replaces the instance's metrics with those in push that its subscription asks for. Returns:
 *
 * INVALID_RECORD              The metrics are malformed.
 * INVALID_REQUEST             The instance has terminated, or belongs to another user.
 * THROTTLING_QUOTA_EXCEEDED   The push came too soon, or would take the store over max_bytes. */
enum kl_wire_error kl_telemetry_store_put(struct kl_telemetry_store *store,
                                          const struct kl_telemetry_push *push, size_t max_bytes,
                                          int64_t now_ms);
