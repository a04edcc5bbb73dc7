/* Creates, connects and stops the components with which a node is monitored. */
#include "monitoring.h"

#include "executor_metrics.h"
#include "http/endpoint.h"
#include "lag/metrics.h"
#include "node_clients.h"
#include "overview/relay_client.h"
#include "overview/relay_server.h"

struct kl_monitoring {
    struct kl_loop *control;
    struct kl_gatherer gatherer; /* Holds the quorum poll, the health checks and the reporter. */
    struct kl_collector *executor_collector;
    struct kl_http *http;

    /* Only on a broker. */
    struct kl_lag_monitor *lag;
    struct kl_collector *lag_collector;
    struct kl_relay_client *relay_client;

    /* Only on a node that serves HTTP and is not a broker. */
    struct kl_relay_server *relay_server;
};

enum kl_status kl_monitoring_open(const struct kl_monitoring_options *options,
                                  struct kl_monitoring **monitoring, struct kl_error *error)
{
    struct kl_services *services = options->services;
    const struct kl_node_config *node = options->node;
    struct kl_monitoring *opened = *monitoring = KL_NEW(struct kl_monitoring);
    struct kl_gatherer *gatherer = &opened->gatherer;
    opened->control = options->control;
    opened->executor_collector = kl_executor_collector_new(services);
    gatherer->services = services;
    gatherer->image = node->is_broker ? services->image : services->controller_image;
    gatherer->quorum = kl_quorum_poll_new(services, node, options->control);
    gatherer->health = kl_node_health_new(&(struct kl_node_health_options){
        .node = node,
        .image = gatherer->image,
        .log_manager = services->log_manager,
        .quorum = gatherer->quorum,
        .tiering = services->tiering,
        .why_starting = options->why_starting,
        .arg = options->arg,
    });
    if (node->is_broker) {
        opened->lag = kl_lag_monitor_new(services, options->control);
        opened->lag_collector = kl_lag_collector_new(opened->lag);
        gatherer->clients = kl_node_clients_new(services, options->control, "status");
    } else if (node->http.host) {
        opened->relay_server = kl_relay_server_new(options->control);
    }
    gatherer->reporter = kl_reporter_new(services, gatherer->health, opened->lag);

    services->reporter = gatherer->reporter;
    services->describe_node = kl_reporter_handle;
    services->relay = opened->relay_server;
    services->relay_overview = kl_relay_server_handle;
    const struct kl_http_options http = { node, gatherer };
    return node->http.host ? kl_http_open(&http, &opened->http, error) : KL_OK;
}

static void start_quorum_poll(void *poll)
{
    kl_quorum_poll_start(poll);
}

static void stop_quorum_poll(void *poll)
{
    kl_quorum_poll_stop(poll);
}

void kl_monitoring_start(struct kl_monitoring *monitoring)
{
    kl_loop_call_and_wait(monitoring->control, start_quorum_poll, monitoring->gatherer.quorum);
    if (monitoring->lag) {
        monitoring->relay_client = kl_relay_client_new(&monitoring->gatherer, monitoring->control);
    }
}

/* Each component stops before those that it uses. */
void kl_monitoring_stop(struct kl_monitoring *monitoring)
{
    if (!monitoring) {
        return;
    }
    const struct kl_gatherer *gatherer = &monitoring->gatherer;
    kl_http_close(monitoring->http);
    if (monitoring->relay_server) {
        kl_relay_server_stop(monitoring->relay_server);
    }
    if (monitoring->relay_client) {
        kl_relay_client_close(monitoring->relay_client);
    }
    kl_reporter_stop(gatherer->reporter);
    if (monitoring->lag) {
        kl_node_clients_close(gatherer->clients);
        kl_collector_free(monitoring->lag_collector);
        kl_lag_monitor_close(monitoring->lag);
    }
    kl_collector_free(monitoring->executor_collector);
    kl_node_health_free(gatherer->health);
    kl_loop_call_and_wait(monitoring->control, stop_quorum_poll, gatherer->quorum);
}

void kl_monitoring_free(struct kl_monitoring *monitoring)
{
    if (monitoring) {
        kl_relay_server_free(monitoring->relay_server);
        kl_reporter_free(monitoring->gatherer.reporter);
        kl_quorum_poll_free(monitoring->gatherer.quorum);
        free(monitoring);
    }
}
