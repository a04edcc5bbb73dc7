/* Builds the broker's and the controller's routing tables from the API rows, and looks up routes by
 * API key. */
#include "table.h"

#include <pthread.h>

#include "klamm/api/dispatch.h"
#include "request_metrics.h"

#define MAX_ROUTES 128

static const struct kl_api *const families[] = {
    kl_acl_apis,         kl_admin_apis,
    kl_balancer_apis,    kl_configs_apis,
    kl_data_apis,        kl_delegation_token_apis,
    kl_discovery_apis,   kl_envelope_apis,
    kl_group_apis,       kl_quorum_apis,
    kl_quota_apis,       kl_sasl_apis,
    kl_scram_apis,       kl_share_coordinator_apis,
    kl_share_fetch_apis, kl_share_group_apis,
    kl_status_apis,      kl_telemetry_apis,
    kl_txn_apis,         kl_usage_apis,
};

struct table {
    struct kl_route routes[MAX_ROUTES]; /* Sorted by key. */
    size_t count;
};

static struct table broker_table;
static struct table controller_table;

static struct table *table_of(enum kl_api_listener listener)
{
    return listener == KL_ON_BROKER ? &broker_table : &controller_table;
}

/* Binary search: returns the index of key's route, or the index at which it would be inserted. */
static size_t position_of(const struct table *table, int16_t key)
{
    size_t low = 0;
    for (size_t high = table->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (table->routes[middle].api->schema->key < key) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

const struct kl_route *kl_route_find(enum kl_api_listener listener, int16_t key)
{
    const struct table *table = table_of(listener);
    const size_t position = position_of(table, key);
    const struct kl_route *route = &table->routes[position];
    return position < table->count && route->api->schema->key == key ? route : NULL;
}

struct kl_routes kl_routes_of(enum kl_api_listener listener)
{
    return (struct kl_routes){ table_of(listener)->routes, table_of(listener)->count };
}

static void add_route(enum kl_api_listener listener, const struct kl_api *api,
                      void (*handle)(struct kl_request *))
{
    struct table *table = table_of(listener);
    KL_ASSERT(table->count < MAX_ROUTES && !kl_route_find(listener, api->schema->key));
    KL_ASSERT(kl_versions_have(api->schema->versions, api->versions.min) &&
              kl_versions_have(api->schema->versions, api->versions.max));

    const size_t position = position_of(table, api->schema->key);
    struct kl_route *route = &table->routes[position];
    memmove(route + 1, route, (table->count++ - position) * sizeof(*route));
    *route = (struct kl_route){ api, handle, kl_request_metrics_new(api->schema, listener) };
}

static void add_served(const struct kl_api *api)
{
    if (api->listeners & KL_ON_BROKER) {
        add_route(KL_ON_BROKER, api, api->handle);
    }
    if (api->listeners & KL_ON_CONTROLLER) {
        add_route(KL_ON_CONTROLLER, api, api->handle);
    }
}

static void add_forwarded(const struct kl_api *api)
{
    if (api->is_forwarded && !kl_route_find(KL_ON_BROKER, api->schema->key)) {
        KL_ASSERT(api->refuse);
        add_route(KL_ON_BROKER, api, kl_request_forward);
    }
}

static void each_row(void (*visit)(const struct kl_api *))
{
    for (size_t i = 0; i < KL_COUNT_OF(families); i++) {
        for (const struct kl_api *api = families[i]; api->schema; api++) {
            visit(api);
        }
    }
}

static void build_tables(void)
{
    each_row(add_served);
    each_row(add_forwarded);
}

void kl_api_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, build_tables);
}
