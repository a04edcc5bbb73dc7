/* A processor serves a socket server's connections on one event loop, like a Kafka network
 * thread.
 * Threads: the processor's loop, except where a function says otherwise. */
#pragma once

#include "server_state.h"

struct kl_processor;

#define KL_CLIENT_TEXT_BYTES 63

/* A software name that a client sent, truncated to fit. It is not NUL-terminated. */
struct kl_client_text {
    uint8_t size;
    char text[KL_CLIENT_TEXT_BYTES];
};

/* What the status page shows about one connection. */
struct kl_conn_info {
    char host[KL_IP_TEXT_SIZE];
    struct kl_str client_id; /* Borrowed from the connection. */
    struct kl_client_text software;
};

/* A socket that is not yet a connection. The quota has admitted it, unless it is the in-process
 * link, which needs no slot. */
struct kl_accepted_socket {
    int fd;
    struct kl_listener *listener;
    struct kl_conn_slot slot; /* Empty for the in-process link. */
    struct kl_ip ip;
    uint16_t port;
    int64_t at_ns;
};

/* Threads: any, for these two; the loop need not be running. */
struct kl_processor *kl_processor_new(struct kl_socket_server *server, struct kl_loop *loop,
                                      struct kl_socket_policy *policy);
void kl_processor_free(struct kl_processor *processor);

/* Has the processor open a connection for the socket. Consumes the socket and its quota slot.
 * Threads: the acceptor loop. */
void kl_processor_assign(struct kl_processor *processor, struct kl_accepted_socket *accepted);

/* Switches the processor to policy, before it opens any connection that is assigned after this
 * call. Threads: the acceptor loop. */
void kl_processor_send_policy(struct kl_processor *processor, struct kl_socket_policy *policy);

/* Closes each connection as soon as it has no request in progress, and the rest after drain_ms.
 * Then calls kl_socket_server_end_operation, for an operation that the caller must have counted.
 * Threads: any. */
void kl_processor_drain(struct kl_processor *processor, int64_t drain_ms);

/* Whether draining has begun. It stays true after the processor has stopped. */
bool kl_processor_is_draining(const struct kl_processor *processor);

/* Threads: any. */
struct kl_loop *kl_processor_loop(const struct kl_processor *processor);

/* The number of connections, including those assigned but not yet opened. Threads: any. */
size_t kl_processor_load(const struct kl_processor *processor);

/* Calls visit for each connection of the named listener, but never for an in-process link. */
void kl_processor_visit_conns(struct kl_processor *processor, const char *listener,
                              void (*visit)(void *arg, const struct kl_conn_info *info), void *arg);
