/* A snapshot of a socket server for the status page: its limits, its clients, and what blocks
 * each listener.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/slice.h"

struct kl_socket_server;

/* The maximum length of a listener's lists of addresses, client ids and client software. */
#define KL_SOCKET_SERVER_TOP_COUNT 10

/* The value of a limit that is not set. */
#define KL_SOCKET_SERVER_UNLIMITED INT32_MAX

struct kl_socket_server_count {
    struct kl_str name; /* May come from a client, so it can hold any bytes. */
    size_t connections;
};

/* Sorted by the number of connections, highest first. */
struct kl_socket_server_top {
    struct kl_socket_server_count *items;
    size_t count;
};

struct kl_listener_status {
    const char *name;
    const char *protocol;
    const char *host; /* As configured; empty for every interface. */
    int port;
    bool is_protected;
    bool is_accepting;
    /* Why the listener is not accepting: the name of a setting, or a short phrase. NULL while it
     * accepts. */
    const char *stopped_by;
    size_t connections;
    size_t backlog; /* Connections in the kernel's accept queue. */
    int32_t max_connections;
    int32_t max_creation_rate;
    int64_t max_idle_ms;        /* Negative when connections never expire. */
    double blocked_seconds;     /* In all, since the node started. */
    double blocked_now_seconds; /* How long the present block has lasted; 0 if there is none. */
    int64_t refused_count;      /* For their address, since the node started. */
    int64_t evicted_count;
    int64_t certificate_expiry_ms; /* On the wall clock; -1 without TLS. */
    struct kl_socket_server_top addresses;
    struct kl_socket_server_top client_ids;
    struct kl_socket_server_top software;
};

struct kl_socket_server_status {
    size_t connections;
    int32_t max_connections;
    /* max.connections is not set, so the limit was derived from the descriptor limit. */
    bool is_max_derived;
    int32_t max_connections_per_ip;
    size_t ip_override_count; /* The entries of max.connections.per.ip.overrides. */
    size_t ip_rate_count;     /* The connection_creation_rate quotas, including a default. */
    int32_t max_creation_rate;
    size_t buffered_bytes;
    size_t max_buffered_bytes;
    struct {
        struct kl_listener_status *items;
        size_t count;
    } listeners;
};

/* Collects the status from every loop, and waits until all have answered. The result is
 * allocated in arena.
 * Threads: any but a loop or a worker, while the loops are running. */
void kl_socket_server_describe(struct kl_socket_server *server, struct kl_arena *arena,
                               struct kl_socket_server_status *status);

/* Like kl_socket_server_describe without the lists of top addresses, client ids and software, so
 * it does not involve the loops. */
void kl_socket_server_summarise(struct kl_socket_server *server, struct kl_arena *arena,
                                struct kl_socket_server_status *status);
