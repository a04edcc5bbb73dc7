/* A listener: a named endpoint and its listening socket. Connections and policies hold
 * references, so the struct can outlive the socket.
 * Threads: any. It is reference-counted and immutable, except where a field says otherwise. */
#pragma once

#include "klamm/base/loop.h"
#include "klamm/base/ref.h"
#include "klamm/config/node.h"
#include "klamm/net/conn_quota.h"
#include "metrics.h"
#include "transport/socket.h"

struct kl_listener {
    struct kl_ref ref;
    char *name;
    enum kl_security_protocol protocol;
    char *host; /* As configured. */
    uint16_t configured_port;
    union kl_sockaddr address;
    struct kl_listener_metrics metrics;

    /* The acceptor loop writes the following fields while it holds the server's mutex. */
    int fd; /* -1 while it is not bound. */
    int port;
    struct kl_quota_listener *quota;
    atomic_bool is_listening; /* Also set by the thread that starts the server. */
    struct kl_accept_block block;
    /* accept() ran out of descriptors or memory, and is not retried before block.until_ms. */
    bool lacks_resources;
    int64_t blocked_ms; /* The total time blocked before blocked_since_ms. */
    int64_t blocked_since_ms;

    /* Only the acceptor loop uses the following fields. */
    struct kl_socket_server *server;
    struct kl_watch *watch;
    unsigned accepts_left;       /* How many more accepts to try before the next poll. */
    uint64_t readable_iteration; /* The loop's last iteration in which the socket was readable. */
};

/* Resolves the host, which may block. Does not bind the socket. */
KL_MUST_USE enum kl_status kl_listener_new(const struct kl_listener_config *config,
                                           struct kl_listener **listener, struct kl_error *error);

/* Creates the socketless listener "LOCAL", to which in-process links belong. */
struct kl_listener *kl_listener_new_local(void);

struct kl_listener *kl_listener_retain(struct kl_listener *listener);
void kl_listener_release(struct kl_listener *listener);

/* Whether config has the listener's name, protocol, host and port. */
bool kl_listener_matches(const struct kl_listener *listener,
                         const struct kl_listener_config *config);

KL_MUST_USE enum kl_status kl_listener_bind(struct kl_listener *listener, struct kl_error *error);
void kl_listener_unbind(struct kl_listener *listener);

/* Sets error to say that the listener cannot listen, with errnum as the cause. */
enum kl_status kl_listener_fail(const struct kl_listener *listener, int errnum,
                                struct kl_error *error);

static inline bool kl_listener_is_blocked(const struct kl_listener *listener)
{
    return listener->block.cause != KL_NOT_BLOCKED || listener->lacks_resources;
}
