/* Writes the response to each path of the HTTP endpoint. */
#include "http/pages.h"

#include <microhttpd.h>

#include "http/cluster_page.h"
#include "http/connections_page.h"
#include "klamm/base/clock.h"
#include "klamm/base/rcu.h"
#include "klamm/metrics/metrics.h"
#include "overview/gather.h"
#include "overview/relay_server.h"

#define JSON "application/json"

/* Returns the value of a query parameter: empty if it has none, and null if it is absent. */
static struct kl_str parameter(const struct kl_page_request *request, const char *name)
{
    struct kl_str value = KL_STR_NULL;
    if (MHD_lookup_connection_value_n(request->connection, MHD_GET_ARGUMENT_KIND, name,
                                      strlen(name), &value.data, &value.size) != MHD_YES) {
        return KL_STR_NULL;
    }
    return value.data ? value : KL_STR("");
}

static unsigned write_metrics(const struct kl_page_request *request, struct kl_buf *body)
{
    (void)request;
    kl_metrics_scrape(body);
    return MHD_HTTP_OK;
}

static unsigned write_health(const struct kl_page_request *request, struct kl_buf *body)
{
    (void)request;
    kl_buf_printf(body, "ok\n");
    return MHD_HTTP_OK;
}

/* The reason can name a directory, so only a trusted client gets it. */
static unsigned write_readiness(const struct kl_page_request *request, struct kl_buf *body)
{
    struct kl_node_health *health = request->options->gatherer->health;
    struct kl_arena arena = { 0 };
    const char *reason = parameter(request, "serving").data
                             ? kl_node_health_why_not_serving(health)
                             : kl_node_health_why_unready(health, &arena);
    const char *refusal = request->is_trusted ? reason : "not ready";
    kl_buf_printf(body, "%s\n", reason ? refusal : "ready");
    kl_arena_fini(&arena);
    return reason ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
}

static unsigned write_connections(const struct kl_page_request *request, struct kl_buf *body)
{
    const struct kl_services *services = request->options->gatherer->services;
    kl_http_describe_connections(services->broker_socket_server, services->controller_socket_server,
                                 body);
    return MHD_HTTP_OK;
}

static unsigned write_cluster(const struct kl_page_request *request, struct kl_buf *body)
{
    const struct kl_gatherer *gatherer = request->options->gatherer;
    const struct kl_image *image = kl_rcu_acquire(gatherer->image);
    kl_http_describe_cluster(request->options->node, gatherer->health, image, body);
    kl_image_release(image);
    return MHD_HTTP_OK;
}

/* A controller that no broker helps describes what it knows by itself. */
static unsigned write_overview(const struct kl_page_request *request, struct kl_buf *body)
{
    const struct kl_node_config *node = request->options->node;
    const struct kl_gatherer *gatherer = request->options->gatherer;
    const struct kl_status_query query = {
        .topic_search = parameter(request, "topics"),
        .group_search = parameter(request, "groups"),
        .topic = parameter(request, "topic"),
        .group = parameter(request, "group"),
    };
    struct kl_relay_server *relay = gatherer->services->relay;
    json_t *cluster = relay ? kl_relay_server_ask(relay, &query) : NULL;
    json_t *page = KL_JSON_OBJECT(
        { "node_id", json_integer(node->id) }, { "is_broker", json_boolean(node->is_broker) },
        { "is_controller", json_boolean(node->is_controller) },
        { "cluster", cluster ? cluster : kl_gather_overview(gatherer, &query) });
    kl_json_write(body, page, JSON_COMPACT | JSON_REAL_PRECISION(12));
    json_decref(page);
    return MHD_HTTP_OK;
}

const struct kl_page kl_pages[KL_PAGE_COUNT] = {
    { "/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics },
    { "/healthz", KL_PLAIN_TEXT, write_health, .is_health_check = true },
    { "/readyz", KL_PLAIN_TEXT, write_readiness, .is_health_check = true },
    { "/connections", JSON, write_connections },
    { "/cluster", JSON, write_cluster },
    { "/overview", JSON, write_overview },
};
