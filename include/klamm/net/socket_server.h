/* A socket server: listeners, their connection quota, and connections spread over some loops.
 * A process has one for its broker listeners and one for its controller listeners; they count
 * connections and memory apart.
 *
 * The first loop accepts for every listener, and hands a connection over when another loop has
 * clearly fewer. From then on a connection never leaves its loop.
 *
 *   kl_socket_server_new -> kl_socket_server_start -> [kl_socket_server_stop_accepting] ->
 * kl_socket_server_stop -> kl_socket_server_free
 *
 * Threads: any, except where a function says otherwise. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/loop.h"
#include "klamm/base/status.h"
#include "klamm/net/call.h"

struct kl_rcu_pointer;
struct kl_config;
struct kl_image;
struct kl_socket_server;
struct kl_workers;

/* Which of the configured listeners a server takes. */
enum kl_socket_server_role {
    KL_SOCKET_SERVER_BROKER,
    KL_SOCKET_SERVER_CONTROLLER, /* Those in controller.listener.names; there may be none. */
};

struct kl_socket_server_options {
    enum kl_socket_server_role role;
    struct kl_config *config;     /* The server takes a reference of its own. */
    struct kl_loop *const *loops; /* Copied. At least one; they need not be running yet. */
    size_t loop_count;
    struct kl_workers *workers;

    /* Holds the newest kl_image, for SCRAM credentials. May be NULL. */
    struct kl_rcu_pointer *image;

    /* The most descriptors that storage keeps open. Without max.connections, connections may use
     * what the process's limit leaves after this and a reserve for peers. */
    size_t storage_descriptors;

    /* Runs on the connection's loop, and consumes call. */
    void (*on_call)(void *arg, struct kl_call *call);
    void *arg;
};

/* Binds the listeners, which refuse connections until kl_socket_server_start, and takes in-process
 * links. Threads: any that may block, since it looks up names and reads key stores. */
KL_MUST_USE enum kl_status kl_socket_server_new(const struct kl_socket_server_options *options,
                                                struct kl_socket_server **server,
                                                struct kl_error *error);

/* The port that the named listener is bound to, or -1. */
int kl_socket_server_port(struct kl_socket_server *server, const char *listener);

/* Starts to listen, and to accept once the settings given so far are in force. It can fail only
 * if another process took a port meanwhile. */
KL_MUST_USE enum kl_status kl_socket_server_start(struct kl_socket_server *server,
                                                  struct kl_error *error);

/* Gives the caller a non-blocking socket whose other end this server serves as the node itself,
 * outside quotas, idle expiry and security. kl_client_options.local uses it. */
KL_MUST_USE enum kl_status kl_socket_server_connect_local(struct kl_socket_server *server, int *fd,
                                                          struct kl_error *error);

/* Whether writing this key, even with the value that it has, calls for kl_socket_server_reload. */
bool kl_socket_server_is_security_key(struct kl_str key);

/* Whether kl_socket_server_apply, or else kl_socket_server_reload, could honour config: new names
 * resolve, new listeners can listen, and the key stores that would be read load. Changes nothing.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_socket_server_check(struct kl_socket_server *server,
                                                  struct kl_config *config, bool is_reload,
                                                  struct kl_error *error);

/* Moves to config's limits, idle times, listeners and security settings, soon after returning;
 * takes its own reference. What cannot be honoured is logged, and stays as it was. */
void kl_socket_server_apply(struct kl_socket_server *server, struct kl_config *config);

/* Like kl_socket_server_apply, and reads SASL credentials again even if no setting changed. The
 * process's outgoing clients do so too, when they next connect. For key stores, see
 * kl_node_tls_update. */
void kl_socket_server_reload(struct kl_socket_server *server, struct kl_config *config);

/* Takes the connection_creation_rate quotas from image. Call it when client quotas changed. */
void kl_socket_server_apply_image(struct kl_socket_server *server, const struct kl_image *image);

/* Changes which loops take new connections. The list may grow or shrink at its end only. A loop
 * that was dropped keeps its connections, and must run until kl_socket_server_stop returns. */
void kl_socket_server_set_loops(struct kl_socket_server *server, struct kl_loop *const *loops,
                                size_t count);

/* Closes the listening sockets. Established connections go on. */
void kl_socket_server_stop_accepting(struct kl_socket_server *server);

/* Stops accepting, and closes each connection as soon as it has no request in hand and no reply
 * to send; after drain_ms it closes the rest and abandons their calls. Returns when all are
 * closed. The handler never runs again, but calls that are still open must yet be ended.
 * Threads: any that is neither a loop's nor a worker, while the loops run. */
void kl_socket_server_stop(struct kl_socket_server *server, int64_t drain_ms);

/* Every call must have ended, and no loop may still be running. kl_socket_server_stop must have
 * been called, unless the loops never ran. */
void kl_socket_server_free(struct kl_socket_server *server);
