/* What a socket server is doing now, for an operator: who is connected, and what holds back whom.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/slice.h"

struct kl_socket_server;

/* How many addresses, client ids and kinds of software a listener lists. */
#define KL_SOCKET_SERVER_TOP_COUNT 10

/* A limit that is not set. */
#define KL_SOCKET_SERVER_UNLIMITED INT32_MAX

struct kl_socket_server_count {
    struct kl_str name; /* A client may have chosen it, so it can hold any bytes. */
    size_t connections;
};

/* Most connections first. */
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
    const char *stopped_by; /* The setting, or a few words if it is none; NULL while accepting. */
    size_t connections;
    size_t backlog; /* Waiting in the kernel. */
    int32_t max_connections;
    int32_t max_creation_rate;
    int64_t max_idle_ms; /* Negative when connections never expire. */
    double blocked_seconds;
    int64_t certificate_expiry_ms; /* On the wall clock; -1 without TLS. */
    struct kl_socket_server_top addresses;
    struct kl_socket_server_top client_ids;
    struct kl_socket_server_top software;
};

struct kl_socket_server_status {
    size_t connections;
    int32_t max_connections;
    bool is_max_derived; /* From the descriptor limit, since max.connections is not set. */
    int32_t max_connections_per_ip;
    int32_t max_creation_rate;
    size_t buffered_bytes;
    size_t max_buffered_bytes;
    struct {
        struct kl_listener_status *items;
        size_t count;
    } listeners;
};

/* Asks every loop, and waits for them. The result lives in arena.
 * Threads: any that is neither a loop's nor a worker, while the loops run. */
void kl_socket_server_describe(struct kl_socket_server *server, struct kl_arena *arena,
                               struct kl_socket_server_status *status);
