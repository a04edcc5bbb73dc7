/* The API table, which drives dispatch, version checks, ApiVersions and request metrics. Each
 * family of handlers declares its rows in its own apis.c.
 * Threads: immutable. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/api/request.h"

enum kl_api_listener {
    KL_ON_BROKER = 1,
    KL_ON_CONTROLLER = 2,
};

/* An API may have one row for brokers and another for controllers. */
struct kl_api {
    const struct kl_api_schema *schema; /* NULL ends a family's rows. */
    struct {
        int16_t min;
        int16_t max;
    } versions;
    unsigned listeners; /* A set of enum kl_api_listener. */

    /* On a controller's row: the API may arrive in an Envelope, and brokers forward it unless
     * they have a row of their own. */
    bool is_forwarded;

    void (*handle)(struct kl_request *request);

    /* Ends a request with one error for everything in it. A forwarded API needs this, for when
     * no controller answers. */
    void (*refuse)(struct kl_request *request, enum kl_wire_error error);
};
