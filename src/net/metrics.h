/* The metric series that a listener's connections update.
 * Threads: any. */
#pragma once

#include "klamm/metrics/metrics.h"
#include "klamm/net/call.h"

struct kl_socket_server;

struct kl_listener_metrics {
    struct kl_series *accepted;
    struct kl_series *authenticated;
    struct kl_series *received_bytes;
    struct kl_series *sent_bytes;
    struct kl_series *closed[KL_CLOSE_REASON_COUNT];
};

void kl_listener_metrics_init(struct kl_listener_metrics *metrics, const char *listener);
void kl_listener_metrics_fini(struct kl_listener_metrics *metrics);

/* Registers a collector that adds the server's connection counts and limits to every scrape. */
struct kl_collector *kl_socket_server_collector_new(struct kl_socket_server *server);
