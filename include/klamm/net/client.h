/* A client for one outgoing connection to another node, or to this node over the in-process
 * link.
 *
 * The client connects when it has a request to send, performs TLS and SASL, and learns the
 * peer's API versions. Requests are pipelined and complete in the order they were sent. Any
 * connection failure, including one request's timeout, fails all outstanding requests; the next
 * send reconnects. The caller is responsible for retries and back-off.
 *
 * Threads: the client's loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/loop.h"
#include "klamm/base/status.h"
#include "klamm/protocol/schema.h"

struct kl_rcu_pointer;
struct kl_client;
struct kl_socket_server;
struct kl_executors;

/* Selects the listener whose security settings the client uses. */
enum kl_client_target {
    KL_TO_BROKER,     /* inter.broker.listener.name */
    KL_TO_CONTROLLER, /* The first of controller.listener.names. */
};

/* kl_client_new copies the strings. */
struct kl_client_options {
    struct kl_loop *loop;
    struct kl_executors *executors; /* Resolve host names and load credentials. */
    struct kl_rcu_pointer *config;  /* Read at each connect. */
    enum kl_client_target target;
    const char *host;
    uint16_t port;
    /* If not NULL, the client uses the in-process link to this server, and does not connect
     * to host and port. */
    struct kl_socket_server *local;
    const char *client_id;
    int32_t receive_buffer_bytes; /* SO_RCVBUF; zero or less leaves it to the kernel. */
    size_t max_response_bytes;    /* Zero allows the protocol's maximum. */
};

enum kl_reply_outcome {
    KL_REPLY_OK,
    KL_REPLY_REFUSED,     /* Every address of the host refused the connection. */
    KL_REPLY_UNREACHABLE, /* The host did not resolve, or connecting failed otherwise. */
    KL_REPLY_DENIED,      /* TLS or SASL failed. */
    KL_REPLY_UNSUPPORTED, /* No API version in common. Only this request fails. */
    KL_REPLY_DISCONNECTED,
    KL_REPLY_MALFORMED,
    KL_REPLY_TIMEOUT,   /* This request, or another on the connection, timed out. */
    KL_REPLY_CANCELLED, /* By kl_client_reset or kl_client_close. */
};

/* The result of a request. It is valid only during on_reply, unless on_reply calls
 * kl_reply_retain. */
struct kl_reply {
    enum kl_reply_outcome outcome;
    const char *cause; /* For a failure: a one-line message that names the peer. */
    int16_t version;
    void *body;          /* The decoded response, if OK. It points into raw, which is writable. */
    struct kl_bytes raw; /* The response's bytes after the header. */
    struct kl_arena *arena; /* Holds body; the callback may use it too. */
};

/* Keeps the reply valid until kl_reply_release, which any thread may call. */
void kl_reply_retain(struct kl_reply *reply);
void kl_reply_release(struct kl_reply *reply);

struct kl_client_request {
    const struct kl_api_schema *api;
    struct kl_versions versions; /* The highest of these that the peer supports is used. */

    /* A generated request struct that refers to no file extents. It must stay valid until
     * on_reply. */
    const void *body;
    /* An already encoded body, which is copied; used if body is NULL. versions must then hold a
     * single version. */
    struct kl_bytes raw_body;

    /* Set for an API that peers do not list in ApiVersions. versions.max is then used without a
     * check. */
    bool is_unadvertised;

    int64_t timeout_ms; /* Positive. Counts from kl_client_send, and includes connecting. */

    /* Runs exactly once, and never from inside a kl_client function. It may send, reset or
     * close. */
    void (*on_reply)(void *arg, struct kl_reply *reply);
    void *arg;
};

/* Does no I/O. Threads: any. */
struct kl_client *kl_client_new(const struct kl_client_options *options);

/* Queues a copy of request. The queue is unbounded, so callers must limit their outstanding
 * requests. */
void kl_client_send(struct kl_client *client, const struct kl_client_request *request);

/* The version that a request would use; -1 if there is no common version, or the peer's versions
 * are not yet known. */
int16_t kl_client_version(const struct kl_client *client, const struct kl_api_schema *api,
                          struct kl_versions versions);

/* How many requests have not completed. */
size_t kl_client_outstanding(const struct kl_client *client);

/* Closes the connection, and completes the outstanding requests with KL_REPLY_CANCELLED. */
void kl_client_reset(struct kl_client *client);

/* Like kl_client_reset, and consumes client. The callbacks of the cancelled requests run before
 * the loop next sleeps, and must not use the client. The requests' bodies are not read again. */
void kl_client_close(struct kl_client *client);
