/* One outgoing connection to another node, or to this one over the in-process link.
 *
 * It connects when there is something to send, secures the connection, and asks which versions
 * the peer speaks. Requests are pipelined, and complete in the order of sending. Any failure of
 * the connection, a timeout included, fails every request that is outstanding; the next send
 * connects afresh. Retries and back-off are the caller's.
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
struct kl_workers;

/* Whose security settings a client uses. */
enum kl_client_target {
    KL_TO_BROKER,     /* The inter-broker listener's. */
    KL_TO_CONTROLLER, /* Those of the first controller listener name. */
};

/* The text is copied. */
struct kl_client_options {
    struct kl_loop *loop;
    struct kl_workers *workers;    /* For name look-ups and credentials. */
    struct kl_rcu_pointer *config; /* Read at each connect. */
    enum kl_client_target target;
    const char *host;
    uint16_t port;
    struct kl_socket_server
        *local; /* If not NULL, the in-process link to this server replaces all that. */
    const char *client_id;
    int32_t receive_buffer_bytes; /* SO_RCVBUF; zero or less leaves it to the kernel. */
    size_t max_response_bytes;    /* Zero for no limit but the protocol's. */
};

enum kl_reply_outcome {
    KL_REPLY_OK,
    KL_REPLY_REFUSED,     /* Nothing listens at any of the host's addresses. */
    KL_REPLY_UNREACHABLE, /* The name is unknown, or connecting failed in another way. */
    KL_REPLY_DENIED,      /* TLS or SASL failed. */
    KL_REPLY_UNSUPPORTED, /* No version in common. This request alone fails. */
    KL_REPLY_DISCONNECTED,
    KL_REPLY_MALFORMED,
    KL_REPLY_TIMEOUT,   /* Of this request, or of another on the connection. */
    KL_REPLY_CANCELLED, /* By kl_client_reset or kl_client_close. */
};

/* Borrowed for the callback, unless that calls kl_reply_keep. */
struct kl_reply {
    enum kl_reply_outcome outcome;
    const char *cause; /* Unless OK: one line that names the peer. */
    int16_t version;
    void *body;          /* The decoded response, if OK. It points into raw, which is writable. */
    struct kl_bytes raw; /* The response behind its header. */
    struct kl_arena *arena; /* Holds body; the callback may use it too. */
};

/* Makes the reply last until kl_reply_release, which any thread may call. */
void kl_reply_keep(struct kl_reply *reply);
void kl_reply_release(struct kl_reply *reply);

struct kl_client_request {
    const struct kl_api_schema *api;
    struct kl_versions versions; /* The highest of these that the peer speaks is used. */

    /* A generated request struct, without extents. It must last until on_reply. */
    const void *body;
    /* Instead of body: encoded bytes, which are copied. versions must then be a single one. */
    struct kl_bytes raw_body;

    /* The API is not one that peers advertise, so versions.max is used unchecked. */
    bool is_unadvertised;

    int64_t timeout_ms; /* Positive, and counted from now, connecting included. */

    /* Runs exactly once, never inside a call to the client. It may send, reset or close. */
    void (*on_reply)(void *arg, struct kl_reply *reply);
    void *arg;
};

/* Does no I/O. Threads: any. */
struct kl_client *kl_client_new(const struct kl_client_options *options);

/* Copies request. The queue has no bound of its own: callers limit what they have outstanding. */
void kl_client_send(struct kl_client *client, const struct kl_client_request *request);

/* The version that a request would use; -1 if there is none, or the peer's are not known yet. */
int16_t kl_client_version(const struct kl_client *client, const struct kl_api_schema *api,
                          struct kl_versions versions);

/* How many requests have not completed. */
size_t kl_client_outstanding(const struct kl_client *client);

/* Drops the connection, and cancels what is outstanding. */
void kl_client_reset(struct kl_client *client);

/* Like kl_client_reset, and consumes client. The cancelled requests' callbacks run before the
 * loop next sleeps, and must not use the client. Their bodies are not read again. */
void kl_client_close(struct kl_client *client);
