/* A named endpoint and its listening socket. It outlives the socket while connections or policies
 * refer to it.
 * Threads: counted and immutable, except where a field says otherwise. */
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

    /* The accepting loop writes these under the server's mutex. */
    int fd; /* -1 while it is not bound. */
    int port;
    struct kl_quota_listener *quota;
    atomic_bool is_listening; /* Whoever starts the server sets it. */
    struct kl_accept_block block;
    bool lacks_resources; /* accept failed, and is not tried again before gate.until_ms. */
    int64_t blocked_ms;   /* Up to blocked_since_ms. */
    int64_t blocked_since_ms;

    /* The accepting loop's alone. */
    struct kl_socket_server *server;
    struct kl_watch *watch;
    bool may_have_backlog;
};

/* Resolves the host, so it may block, and binds nothing. */
KL_MUST_USE enum kl_status kl_listener_new(const struct kl_listener_config *config,
                                           struct kl_listener **listener, struct kl_error *error);

/* Stands for the in-process link. */
struct kl_listener *kl_listener_new_local(void);

struct kl_listener *kl_listener_retain(struct kl_listener *listener);
void kl_listener_release(struct kl_listener *listener);

/* Whether config describes this very listener. */
bool kl_listener_matches(const struct kl_listener *listener,
                         const struct kl_listener_config *config);

KL_MUST_USE enum kl_status kl_listener_bind(struct kl_listener *listener, struct kl_error *error);
void kl_listener_unbind(struct kl_listener *listener);

/* Fills error with errno's account of why the listener cannot listen. */
enum kl_status kl_listener_fail(const struct kl_listener *listener, int errnum,
                                struct kl_error *error);

static inline bool kl_listener_is_blocked(const struct kl_listener *listener)
{
    return listener->block.cause != KL_NOT_BLOCKED || listener->lacks_resources;
}
