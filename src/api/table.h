/* The API table, which drives dispatch, version checks, ApiVersions and request metrics. Each
 * family of handlers declares its rows in its own apis.c.
 * Threads: immutable. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/api/request.h"
#include "klamm/protocol/schema.h"

enum kl_api_listener {
    KL_ON_BROKER = 1,
    KL_ON_CONTROLLER = 2,
};

/* An API may have one row for brokers and another for controllers. */
struct kl_api {
    const struct kl_api_schema *schema; /* NULL ends a family's rows. */
    struct kl_versions versions;
    unsigned listeners; /* A set of enum kl_api_listener. */

    /* On a controller's row: the API may arrive in an Envelope, and brokers forward it unless
     * they have a row of their own. */
    bool is_forwarded;

    /* Klamm's own, but listed in ApiVersions, because not every controller serves it. */
    bool is_advertised_extension;

    void (*handle)(struct kl_request *request);

    /* Ends a request with one error for everything in it. A forwarded API needs this, for when
     * no controller answers. */
    void (*refuse)(struct kl_request *request, enum kl_wire_error error);
};

extern const struct kl_api kl_acl_apis[];
extern const struct kl_api kl_admin_apis[];
extern const struct kl_api kl_configs_apis[];
extern const struct kl_api kl_data_apis[];
extern const struct kl_api kl_discovery_apis[];
extern const struct kl_api kl_envelope_apis[];
extern const struct kl_api kl_group_apis[];
extern const struct kl_api kl_quorum_apis[];
extern const struct kl_api kl_quota_apis[];
extern const struct kl_api kl_sasl_apis[];
extern const struct kl_api kl_scram_apis[];
extern const struct kl_api kl_txn_apis[];

/* Keys from here on are Klamm's own, and are not advertised unless their row says so. */
#define KL_FIRST_PRIVATE_API_KEY 1000

/* A row as one kind of listener serves it. */
struct kl_route {
    const struct kl_api *api;
    void (*handle)(struct kl_request *request);
    struct kl_request_metrics *metrics;
};

struct kl_routes {
    const struct kl_route *items;
    size_t count;
};

/* NULL if that kind of listener does not serve the API. */
const struct kl_route *kl_route_find(enum kl_api_listener listener, int16_t key);

/* In the order of their keys. */
struct kl_routes kl_routes_of(enum kl_api_listener listener);
