/* A socket server's insides, shared by the files that make it up:
 *
 *   server.c       its life
 *   reconfigure.c  changes of settings
 *   acceptor.c     listening sockets and the quota, on the home loop
 *   evict.c        the search for the least recently used connections
 *   processor.c    one loop's connections
 *   status.c       what an operator sees
 *
 * The home loop is the first of the server's loops.
 * Threads: as each group of fields says. */
#pragma once

#include <pthread.h>

#include "connection/memory_budget.h"
#include "klamm/base/workers.h"
#include "klamm/net/status.h"
#include "policy.h"

struct kl_acceptor;
struct kl_processor;

struct kl_socket_server {
    /* Immutable. The options' config and loops are not kept. */
    struct kl_socket_server_options options;
    struct kl_loop *acceptor_loop;
    struct kl_acceptor *acceptor;
    struct kl_collector *collector;

    struct kl_budget budget;

    /* Taken to accept and to close, never for a request. Only the home loop changes the policy
     * and the processors, so it reads them without the mutex. */
    pthread_mutex_t mutex;
    pthread_cond_t operations_done;
    struct kl_conn_quota *quota;
    struct kl_socket_policy *policy;
    struct kl_processor *processors[KL_MAX_LOOPS];
    size_t processor_count;
    size_t active_processor_count; /* The first so many processors take new connections. */
    struct kl_config *next_config; /* Waits to be applied. */
    bool must_reload;
    bool is_applying;
    atomic_bool
        awaits_initial_config; /* Started, but the settings of that moment are not in force yet. */
    bool is_started;
    bool is_unbound; /* The listening sockets are closed for good. */
    bool is_stopping;

    size_t pending_operations; /* Work on other threads that stopping waits for. */

    /* The home loop's. */

    bool is_evicting;
};

const char *kl_socket_server_role_name(enum kl_socket_server_role role);

/* False, and nothing began, once the server is stopping. Threads: any. */
bool kl_socket_server_begin_operation(struct kl_socket_server *server);
void kl_socket_server_end_operation(struct kl_socket_server *server);

/* Gives the quota the policy's limits. The caller holds the mutex. */
void kl_socket_server_load_quota(struct kl_socket_server *server);

/* Evicts, soon after returning, until the quota has no excess. Threads: the home loop. */
void kl_socket_server_evict_lru(struct kl_socket_server *server);

/* The status without its tallies, which takes no loop's time. Threads: any. */
void kl_socket_server_summarise(struct kl_socket_server *server, struct kl_arena *arena,
                                struct kl_socket_server_status *status);

/* The setting that shuts a listener's gate. */
struct kl_str kl_socket_server_blocking_limit(const struct kl_socket_policy *policy,
                                              const struct kl_listener *listener,
                                              struct kl_arena *arena);
