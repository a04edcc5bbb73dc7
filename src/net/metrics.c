/* Declares the network metrics, and collects a socket server's gauges for each scrape. */
#include "metrics.h"

#include "klamm/net/security.h"
#include "server_state.h"

#define BY_LISTENER .labels = { "listener" }
#define BY_SERVER .labels = { "server" }, .is_collected = true

KL_METRIC(accepted, "klamm_connections_accepted_total", KL_COUNTER, BY_LISTENER,
          .help = "Sockets accepted, those refused for their address included.");
KL_METRIC(closed, "klamm_connections_closed_total", KL_COUNTER, .labels = { "listener", "reason" },
          .help = "Connections closed or refused, by reason.");
KL_METRIC(received_bytes, "klamm_network_received_bytes_total", KL_COUNTER, BY_LISTENER,
          .help = "Bytes of requests read.");
KL_METRIC(sent_bytes, "klamm_network_sent_bytes_total", KL_COUNTER, BY_LISTENER,
          .help = "Bytes of replies written.");
KL_METRIC(authenticated, "klamm_authentications_total", KL_COUNTER, BY_LISTENER,
          .help = "Connections that got through TLS and SASL, and each re-authentication.");

KL_METRIC(connections, "klamm_connections", KL_GAUGE, BY_LISTENER, .is_collected = true,
          .help = "Open connections.");
KL_METRIC(accepting, "klamm_listener_accepting", KL_GAUGE, BY_LISTENER, .is_collected = true,
          .help = "1 while the listener accepts, and 0 while it does not.");
KL_METRIC(blocked, "klamm_listener_blocked_seconds_total", KL_COUNTER, BY_LISTENER,
          .is_collected = true, .per_unit = KL_FROM_MS,
          .help = "Time for which a limit has kept the listener from accepting.");
KL_METRIC(backlog, "klamm_listener_backlog", KL_GAUGE, BY_LISTENER, .is_collected = true,
          .help = "Connections that wait in the kernel to be accepted.");
KL_METRIC(listener_limit, "klamm_listener_max_connections", KL_GAUGE, BY_LISTENER,
          .is_collected = true, .help = "The listener's max.connections in force.");
KL_METRIC(listener_rate, "klamm_listener_max_connection_creation_rate", KL_GAUGE, BY_LISTENER,
          .is_collected = true, .help = "The listener's max.connection.creation.rate in force.");
KL_METRIC(expiry, "klamm_tls_certificate_expiry_timestamp_seconds", KL_GAUGE, BY_LISTENER,
          .is_collected = true, .per_unit = KL_FROM_MS,
          .help = "When the first certificate of the listener's chain expires.");

KL_METRIC(server_limit, "klamm_max_connections", KL_GAUGE, BY_SERVER,
          .help = "max.connections in force, or the limit derived in its place.");
KL_METRIC(server_rate, "klamm_max_connection_creation_rate", KL_GAUGE, BY_SERVER,
          .help = "max.connection.creation.rate in force.");
KL_METRIC(ip_limit, "klamm_max_connections_per_ip", KL_GAUGE, BY_SERVER,
          .help = "max.connections.per.ip in force.");
KL_METRIC(buffered, "klamm_network_buffered_bytes", KL_GAUGE, BY_SERVER,
          .help = "Memory held for large or unfinished requests and for unsent replies.");
KL_METRIC(buffer_limit, "klamm_network_max_buffered_bytes", KL_GAUGE, BY_SERVER,
          .help = "The buffered memory at which large requests stop being read.");

static const char *const reason_names[KL_CLOSE_REASON_COUNT] = {
    [KL_CLOSE_PEER] = "peer",           [KL_CLOSE_IDLE] = "idle",
    [KL_CLOSE_EVICTED] = "evicted",     [KL_CLOSE_PER_IP] = "per_ip",
    [KL_CLOSE_RATE] = "rate",           [KL_CLOSE_AUTHENTICATION] = "authentication",
    [KL_CLOSE_MALFORMED] = "malformed", [KL_CLOSE_STALLED] = "stalled",
    [KL_CLOSE_FAILED] = "failed",       [KL_CLOSE_SHUTDOWN] = "shutdown",
};

void kl_listener_metrics_init(struct kl_listener_metrics *metrics, const char *listener)
{
    const struct kl_str name = kl_str_from(listener);
    metrics->accepted = KL_SERIES(&accepted, name);
    metrics->authenticated = KL_SERIES(&authenticated, name);
    metrics->received_bytes = KL_SERIES(&received_bytes, name);
    metrics->sent_bytes = KL_SERIES(&sent_bytes, name);
    for (size_t i = 0; i < KL_CLOSE_REASON_COUNT; i++) {
        metrics->closed[i] = KL_SERIES(&closed, name, kl_str_from(reason_names[i]));
    }
}

void kl_listener_metrics_fini(struct kl_listener_metrics *metrics)
{
    kl_series_release(metrics->accepted);
    kl_series_release(metrics->authenticated);
    kl_series_release(metrics->received_bytes);
    kl_series_release(metrics->sent_bytes);
    for (size_t i = 0; i < KL_CLOSE_REASON_COUNT; i++) {
        kl_series_release(metrics->closed[i]);
    }
}

static void collect_metrics(void *arg, struct kl_scrape *scrape)
{
    struct kl_socket_server *server = arg;
    struct kl_arena arena = { 0 };
    struct kl_socket_server_status status;
    kl_socket_server_summarise(server, &arena, &status);
    KL_EACH(listener, status.listeners) {
        const struct kl_str name = kl_str_from(listener->name);
        KL_EMIT(scrape, &connections, (int64_t)listener->connections, name);
        KL_EMIT(scrape, &accepting, listener->is_accepting, name);
        KL_EMIT(scrape, &blocked, (int64_t)(listener->blocked_seconds * 1000), name);
        KL_EMIT(scrape, &backlog, (int64_t)listener->backlog, name);
        KL_EMIT(scrape, &listener_limit, listener->max_connections, name);
        KL_EMIT(scrape, &listener_rate, listener->max_creation_rate, name);
        if (listener->certificate_expiry_ms >= 0) {
            KL_EMIT(scrape, &expiry, listener->certificate_expiry_ms, name);
        }
    }
    const struct kl_str role = kl_str_from(kl_socket_server_role_name(server->options.role));
    KL_EMIT(scrape, &server_limit, status.max_connections, role);
    KL_EMIT(scrape, &server_rate, status.max_creation_rate, role);
    KL_EMIT(scrape, &ip_limit, status.max_connections_per_ip, role);
    KL_EMIT(scrape, &buffered, (int64_t)status.buffered_bytes, role);
    KL_EMIT(scrape, &buffer_limit, (int64_t)status.max_buffered_bytes, role);
    kl_arena_fini(&arena);
}

void kl_node_tls_emit_expiry(struct kl_scrape *scrape, const char *listener)
{
    struct kl_tls_context *context = kl_node_tls_server_context(listener);
    KL_EMIT(scrape, &expiry, kl_tls_context_expiry_ms(context), kl_str_from(listener));
    kl_tls_context_release(context);
}

struct kl_collector *kl_socket_server_collector_new(struct kl_socket_server *server)
{
    return kl_collector_new(collect_metrics, server);
}
