/* The fields of a socket server that its parts share:
 *
 *   socket_server.c  creating, starting and stopping
 *   policy.c         the settings in force
 *   reconfigure.c    dynamic configuration changes
 *   status.c         the snapshot for the status page
 *   accept/          listeners, connection quotas and the acceptor
 *   connection/      processors, accepted connections, authentication, LRU eviction and moves
 *
 * The acceptor loop is the first of the server's loops.
 * Threads: as each group of fields says. */
#pragma once

#include <pthread.h>

#include "connection/memory_budget.h"
#include "klamm/base/executors.h"
#include "klamm/net/status.h"
#include "policy.h"

struct kl_acceptor;
struct kl_loop_balancer;
struct kl_processor;

struct kl_socket_server {
    /* These fields are immutable. options.config and options.loops are NULL. */
    struct kl_socket_server_options options;
    struct kl_loop *acceptor_loop;
    struct kl_acceptor *acceptor;
    struct kl_loop_balancer *loop_balancer;
    struct kl_collector *collector;

    struct kl_budget budget;

    /* Guards the fields below. It is taken to accept and to close a connection, but not to serve
     * one. Only the acceptor loop changes policy and processors, so that loop reads them without
     * the mutex. */
    pthread_mutex_t mutex;
    pthread_cond_t operations_done;
    struct kl_conn_quota *quota;
    struct kl_socket_policy *policy;
    struct kl_processor *processors[KL_MAX_LOOPS];
    size_t processor_count;
    /* Only this many processors, from the first, get new connections. */
    size_t active_processor_count;
    struct kl_config *next_config; /* The newest settings that are not applied yet. */
    bool must_reload;
    bool is_applying;
    /* The server has started, but does not accept until the changes that were pending at
     * that time are applied. */
    atomic_bool awaits_initial_config;
    bool is_started;
    bool is_unbound; /* The listening sockets are closed permanently. */
    bool is_stopping;

    size_t pending_operations; /* Asynchronous work that kl_socket_server_stop waits for. */

    /* Only the acceptor loop uses this field. */
    bool is_evicting;
};

const char *kl_socket_server_role_name(enum kl_socket_server_role role);

/* Counts an asynchronous operation that kl_socket_server_stop must wait for, until
 * kl_socket_server_end_operation. Returns false, counting nothing, if the server is stopping.
 * Threads: any. */
bool kl_socket_server_begin_operation(struct kl_socket_server *server);
void kl_socket_server_end_operation(struct kl_socket_server *server);

/* Copies the policy's connection limits to the quota. The caller holds the mutex. */
void kl_socket_server_load_quota(struct kl_socket_server *server);

/* Starts to evict the least recently used connections, asynchronously, until the quota has no
 * excess. Threads: the acceptor loop. */
void kl_socket_server_evict_lru(struct kl_socket_server *server);

/* The name of the setting that blocks the listener, or a phrase if the cause is a lack of
 * resources. */
struct kl_str kl_socket_server_blocking_limit(const struct kl_socket_policy *policy,
                                              const struct kl_listener *listener,
                                              struct kl_arena *arena);
