/* The API table, which drives dispatch, version checks, ApiVersions and request metrics. Each
 * folder of handlers declares its rows in its own apis.c.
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

/* One row of the table. An API may have one row for brokers and another for controllers. */
struct kl_api {
    const struct kl_api_schema *schema; /* NULL marks the end of an array of rows. */
    struct kl_versions versions;
    unsigned listeners; /* A bit mask of enum kl_api_listener. */

    /* For a controller's row: the API may arrive in an Envelope. Brokers forward it automatically
     * unless it also has a broker row. */
    bool is_forwarded;

    /* The API is specific to Klamm but is listed in ApiVersions, so that its nodes and commands can
     * tell which peers support it. A broker listener does not list it to other software. */
    bool is_advertised_extension;

    void (*handle)(struct kl_request *request);

    /* Responds with the same error for every item in the request. A forwarded API must have this,
     * for when no controller answers. */
    void (*refuse)(struct kl_request *request, enum kl_wire_error error);
};

extern const struct kl_api kl_acl_apis[];
extern const struct kl_api kl_admin_apis[];
extern const struct kl_api kl_balancer_apis[];
extern const struct kl_api kl_configs_apis[];
extern const struct kl_api kl_data_apis[];
extern const struct kl_api kl_delegation_token_apis[];
extern const struct kl_api kl_discovery_apis[];
extern const struct kl_api kl_envelope_apis[];
extern const struct kl_api kl_group_apis[];
extern const struct kl_api kl_quorum_apis[];
extern const struct kl_api kl_quota_apis[];
extern const struct kl_api kl_sasl_apis[];
extern const struct kl_api kl_scram_apis[];
extern const struct kl_api kl_share_coordinator_apis[];
extern const struct kl_api kl_share_fetch_apis[];
extern const struct kl_api kl_share_group_apis[];
extern const struct kl_api kl_status_apis[];
extern const struct kl_api kl_telemetry_apis[];
extern const struct kl_api kl_txn_apis[];
extern const struct kl_api kl_usage_apis[];

/* API keys from this value up are specific to Klamm. ApiVersions omits them unless their row sets
 * is_advertised_extension. */
#define KL_FIRST_PRIVATE_API_KEY 1000

/* An API as served on the broker or the controller listeners. For an API that a broker forwards,
 * handle is kl_request_forward rather than the row's handler. */
struct kl_route {
    const struct kl_api *api;
    void (*handle)(struct kl_request *request);
    struct kl_request_metrics *metrics;
};

struct kl_routes {
    const struct kl_route *items;
    size_t count;
};

/* Returns NULL if that kind of listener does not serve the API. */
const struct kl_route *kl_route_find(enum kl_api_listener listener, int16_t key);

/* Returns all the routes of that kind of listener, sorted by API key. */
struct kl_routes kl_routes_of(enum kl_api_listener listener);
