/* A socket server accepts connections on its listeners, enforces the connection quotas, and
 * serves the connections on a set of event loops. A process has one server for its broker
 * listeners and one for its controller listeners; each has its own connection counts and memory
 * budget.
 *
 * The first loop accepts for all listeners. It keeps a new connection, unless another loop has
 * clearly fewer. A connection then stays on its loop.
 *
 * The life cycle is kl_socket_server_new, kl_socket_server_start, optionally
 * kl_socket_server_stop_accepting, kl_socket_server_stop, and kl_socket_server_free.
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
struct kl_executors;

/* Selects which of the configured listeners a server serves. */
enum kl_socket_server_role {
    KL_SOCKET_SERVER_BROKER,
    /* The listeners in controller.listener.names; there may be none. */
    KL_SOCKET_SERVER_CONTROLLER,
};

struct kl_socket_server_options {
    enum kl_socket_server_role role;
    struct kl_config *config;     /* The server takes a reference of its own. */
    struct kl_loop *const *loops; /* Copied. At least one; they need not be running yet. */
    size_t loop_count;
    struct kl_executors *executors;

    /* Holds the newest kl_image, for SCRAM credentials. May be NULL. */
    struct kl_rcu_pointer *image;

    /* The maximum number of file descriptors that storage keeps open. If max.connections is not
     * set, it defaults to the process's descriptor limit minus this number and a reserve. */
    size_t storage_descriptors;

    /* The request handler. It runs on the connection's loop, and consumes call. */
    void (*on_call)(void *arg, struct kl_call *call);
    void *arg;
};

/* Creates the server and binds its listeners, which refuse connections until
 * kl_socket_server_start. In-process links work immediately.
 * Threads: any that may block, since it resolves host names and reads credentials. */
KL_MUST_USE enum kl_status kl_socket_server_new(const struct kl_socket_server_options *options,
                                                struct kl_socket_server **server,
                                                struct kl_error *error);

/* The port that the named listener is bound to, or -1. */
int kl_socket_server_port(struct kl_socket_server *server, const char *listener);

/* Starts listening. Accepting begins once the settings passed to kl_socket_server_apply so far
 * are in force. Fails only if another process has taken a port since it was bound. */
KL_MUST_USE enum kl_status kl_socket_server_start(struct kl_socket_server *server,
                                                  struct kl_error *error);

/* Opens an in-process link: *fd is a non-blocking socket whose other end the server treats as
 * this node itself, exempt from quotas, idle expiry and authentication. kl_client_options.local
 * uses it. */
KL_MUST_USE enum kl_status kl_socket_server_connect_local(struct kl_socket_server *server, int *fd,
                                                          struct kl_error *error);

/* Whether key is a TLS, SASL or JAAS setting. Altering such a key needs kl_socket_server_reload,
 * even if its value stays the same, because the files that it names may have changed. */
bool kl_socket_server_is_security_key(struct kl_str key);

/* Checks that kl_socket_server_apply (or kl_socket_server_reload, if is_reload) could apply
 * config: new host names resolve, new listeners can bind, and the key stores load. Changes
 * nothing.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_socket_server_check(struct kl_socket_server *server,
                                                  struct kl_config *config, bool is_reload,
                                                  struct kl_error *error);

/* Applies config's limits, idle timeouts, listeners and security settings asynchronously, and
 * takes its own reference to config. A setting that cannot be applied is logged and keeps its
 * old value. */
void kl_socket_server_apply(struct kl_socket_server *server, struct kl_config *config);

/* Like kl_socket_server_apply, but also reloads the SASL credentials even if no setting changed.
 * The process's outgoing clients reload theirs when they next connect. For key stores, see
 * kl_node_tls_update. */
void kl_socket_server_reload(struct kl_socket_server *server, struct kl_config *config);

/* Applies the connection_creation_rate quotas in image. Call it when client quotas have changed. */
void kl_socket_server_apply_image(struct kl_socket_server *server, const struct kl_image *image);

/* Changes which loops are assigned new connections. The list may only grow or shrink at its end.
 * A removed loop keeps its connections, and must run until kl_socket_server_stop returns. */
void kl_socket_server_set_loops(struct kl_socket_server *server, struct kl_loop *const *loops,
                                size_t count);

/* Closes the listening sockets. Established connections are still served. */
void kl_socket_server_stop_accepting(struct kl_socket_server *server);

/* Stops accepting, and closes each connection as soon as it has no request in progress and no
 * reply to send. After drain_ms, closes the remaining connections and abandons their calls.
 * Returns when all are closed. The handler never runs again, but the owners of open calls must
 * still end them.
 * Threads: any but a loop or a worker, while the loops are running. */
void kl_socket_server_stop(struct kl_socket_server *server, int64_t drain_ms);

/* Every call must have ended, and no loop may still be running. kl_socket_server_stop must have
 * been called, unless the loops never ran. */
void kl_socket_server_free(struct kl_socket_server *server);
