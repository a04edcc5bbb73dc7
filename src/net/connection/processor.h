/* A server's connections on one loop, and what they share there.
 * Threads: that loop, except where something says otherwise. */
#pragma once

#include "connection/input.h"
#include "connection/tls_handshake.h"
#include "server_state.h"

struct kl_conn;

/* One listener's connections on one processor. */
struct kl_conn_set {
    struct kl_list link;
    struct kl_processor *processor;
    const struct kl_listener_policy *listener_policy; /* In the processor's policy. */
    struct kl_list conns;                             /* Least recently used first. */
    struct kl_timer idle_timer;
};

struct kl_processor {
    struct kl_socket_server *server;
    struct kl_loop *loop;
    atomic_size_t load; /* Its connections, and those on their way to it. Threads: any. */

    struct kl_socket_policy *policy;
    struct kl_list conn_sets;
    struct kl_shared_read_buffer shared_buffer;
    struct kl_list spare_calls;
    size_t spare_call_count;

    struct kl_new_conn_queue *new_conns;
    struct kl_tls_handshake_queue tls_handshakes;

    bool is_draining;
    bool is_stopped;
    struct kl_timer drain_timer;
};

/* A socket that was admitted. */
struct kl_accepted_socket {
    int fd;
    struct kl_listener *listener;
    struct kl_conn_slot slot; /* Empty for the in-process link. */
    struct kl_ip ip;
    uint16_t port;
    int64_t at_ns;
};

/* Threads: any, for both; the loop need not be running. */
struct kl_processor *kl_processor_new(struct kl_socket_server *server, struct kl_loop *loop,
                                      struct kl_socket_policy *policy);
void kl_processor_free(struct kl_processor *processor);

/* Consumes the socket and the slot. Threads: the home loop. */
void kl_processor_assign(struct kl_processor *processor, struct kl_accepted_socket *accepted);

/* Moves to policy before any connection that is given later arrives. Threads: the home loop. */
void kl_processor_send_policy(struct kl_processor *processor, struct kl_socket_policy *policy);

/* Closes connections as they fall quiet, and the rest after drain_ms. Then it ends an errand that
 * the caller began. Threads: any. */
void kl_processor_drain(struct kl_processor *processor, int64_t drain_ms);

/* Accounts for a connection that has left its lane. */
void kl_processor_on_conn_closed(struct kl_processor *processor);

static inline struct kl_conn_set *kl_conn_set_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_conn_set, link);
}
