/* A call: one request that a connection has received, together with its reply.
 *
 * The socket server passes each call to its handler, which must end the call exactly once,
 * immediately or later, with kl_call_reply, kl_call_skip_reply or kl_call_close. Until then the
 * call is "open": it, its frame, its arena and its peer stay valid even if the connection
 * closes, in which case the reply is dropped.
 *
 * A connection starts its next call only when the previous call has ended or has used
 * kl_call_allow_overlap. Replies are sent in request order. No function in this header invokes
 * the handler or an on_abandoned callback.
 *
 * Threads: the connection's loop. The owner of a call may lend the frame, the arena, the peer
 * and the reply chain to another thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/address.h"
#include "klamm/base/arena.h"
#include "klamm/base/chain.h"
#include "klamm/base/list.h"
#include "klamm/base/loop.h"

struct kl_call;
struct kl_principal;

/* A shorter frame cannot hold a request header, so it never reaches the handler. */
#define KL_CALL_MIN_FRAME_BYTES 8

/* The maximum number of open calls on one connection. */
#define KL_CALL_MAX_OVERLAP 16

/* A call that needs at most this much memory is never refused for lack of memory. */
#define KL_CALL_LARGE_BYTES (256 * KL_KIB)

/* The remote end of a connection. The fields do not change while the connection exists. */
struct kl_peer {
    const char *listener; /* In upper case; "LOCAL" for the in-process link. */
    const char *protocol; /* "PLAINTEXT", "SSL", "SASL_PLAINTEXT" or "SASL_SSL". */
    /* True for the in-process link, over which this node sends requests to itself. Such a peer
     * is fully trusted. */
    bool is_local;
    struct kl_ip ip; /* Loopback for the in-process link. */
    uint16_t port;
    char host[KL_IP_TEXT_SIZE]; /* ip as text. */
};

/* Why a connection closed; the reason label of klamm_connections_closed_total. */
enum kl_close_reason {
    KL_CLOSE_PEER,           /* The peer closed the connection, or the socket failed. */
    KL_CLOSE_IDLE,           /* connections.max.idle.ms */
    KL_CLOSE_EVICTED,        /* max.connections */
    KL_CLOSE_PER_IP,         /* max.connections.per.ip */
    KL_CLOSE_RATE,           /* The IP address exceeded its connection_creation_rate quota. */
    KL_CLOSE_AUTHENTICATION, /* Authentication failed or timed out, or the session expired. */
    KL_CLOSE_MALFORMED,      /* The peer sent bytes that are not a supported request. */
    KL_CLOSE_STALLED,        /* The connection held memory without making progress. */
    KL_CLOSE_FAILED,         /* A request failed, and no response can report the failure. */
    KL_CLOSE_SHUTDOWN,       /* The server stopped, or the listener was removed. */
    KL_CLOSE_REASON_COUNT,
};

/* The request's bytes, without the length prefix. The handler may modify them in place. */
uint8_t *kl_call_frame(struct kl_call *call);
size_t kl_call_frame_size(const struct kl_call *call);

/* An arena that is freed when the call ends. Its first few KiB are part of the call and need no
 * allocation; a small frame is stored there too. */
struct kl_arena *kl_call_arena(struct kl_call *call);

/* Charges size bytes, such as the decoded request, to the server's memory budget until the call
 * ends. */
void kl_call_charge(struct kl_call *call, size_t size);

/* Like kl_call_charge, for amounts that may be large: the charge applies immediately, and
 * remains even if the connection closes. Returns false if the call has now reserved more than
 * KL_CALL_LARGE_BYTES while the rest of the server uses twice the budget; the caller should then
 * free the memory and end the call soon. Never false on an authenticated connection of the
 * protected listener.
 * Threads: any, while the call is open. */
KL_MUST_USE bool kl_call_reserve(struct kl_call *call, size_t size);

/* Whether at least half of the memory budget is in use. Always false for a call from the protected
 * listener or the in-process link. */
bool kl_call_is_under_memory_pressure(const struct kl_call *call);

/* Whether the call is under memory pressure and holds more than 16 KiB. Such a call should not be
 * delayed for long. */
bool kl_call_is_large_under_memory_pressure(const struct kl_call *call);

struct kl_loop *kl_call_loop(const struct kl_call *call);
const struct kl_peer *kl_call_peer(const struct kl_call *call);

/* The principal that TLS or SASL authenticated, or User:ANONYMOUS. Valid while the call is open.
 * On a SASL listener, only ApiVersions reaches the handler before authentication. */
const struct kl_principal *kl_call_principal(const struct kl_call *call);

/* Whether the connection has finished the TLS handshake and SASL exchange that its listener
 * requires. The handler sees false only for an ApiVersions request that precedes SASL. */
bool kl_call_is_authenticated(const struct kl_call *call);

/* When the frame's last byte was read, on the monotonic clock. */
int64_t kl_call_received_ns(const struct kl_call *call);

/* These two store the client id or software name on the connection, truncated, for the status
 * page. */
void kl_call_set_client_id(struct kl_call *call, struct kl_str client_id);
void kl_call_set_client_software(struct kl_call *call, struct kl_str name, struct kl_str version);

/* The stored name and version, with a space between them. Empty before ApiVersions. */
struct kl_str kl_call_client_software(const struct kl_call *call);

/* Registers a callback for when the client can no longer receive the reply, because it hung up
 * or the connection closed (possibly before this registration). on_abandoned runs at most once,
 * before the call ends. It should make the call end soon, and may end the call itself. A later
 * registration replaces the callback, and NULL removes it. */
void kl_call_on_abandoned(struct kl_call *call, void (*on_abandoned)(void *arg), void *arg);

/* Registers a callback for when the next request begins to arrive, and has to wait for this call.
 * on_next_request runs at most once, before the call ends, and must not end the call itself. */
void kl_call_on_next_request(struct kl_call *call, void (*on_next_request)(void *arg), void *arg);

/* Notifies its owner when a connection closes, which may be long after a call has ended. Zero
 * the struct and set on_closed before use. */
struct kl_conn_watch {
    void (*on_closed)(struct kl_conn_watch *watch);
    /* The connection may move to another loop, and on_closed then runs on the old one as if it had
     * closed. Without this, the watch keeps the connection on its loop. */
    bool ends_on_move;
    struct kl_list link; /* Private. */
};

/* Attaches watch to the call's connection, detaching it from any other. Returns false, leaving
 * watch detached, if the connection has already closed. */
bool kl_call_watch_connection(struct kl_call *call, struct kl_conn_watch *watch);

/* The watch with this callback that is attached to the call's connection, or NULL. */
struct kl_conn_watch *kl_call_find_watch(const struct kl_call *call,
                                         void (*on_closed)(struct kl_conn_watch *watch));

/* Detaches watch. Does nothing if it is not attached. */
void kl_conn_watch_cancel(struct kl_conn_watch *watch);

/* Declares that the request has taken effect and is only waiting to reply, like a Produce that
 * waits for replication. The connection may then start further requests with the same API key,
 * up to KL_CALL_MAX_OVERLAP. A request with another key waits until the open calls have ended. */
void kl_call_allow_overlap(struct kl_call *call);

/* Declares that the request's work is done on that loop, as a group's is on its coordinator's. A
 * connection whose requests all prefer one processor's loop moves there, unless that is saturated,
 * and so saves two hand-offs for each request. */
void kl_call_prefer_loop(struct kl_call *call, const struct kl_loop *loop);

/* Throttles the connection: it starts no new request for delay_ms, but still sends replies
 * (KIP-219). */
void kl_call_mute(struct kl_call *call, int64_t delay_ms);

/* Returns the call's reply chain, reset to hold only four bytes that kl_call_reply fills with
 * the length. The caller appends the response header and body. The buffer is reused from earlier
 * replies. */
struct kl_chain *kl_call_begin_reply(struct kl_call *call);

/* Sends the chain that kl_call_begin_reply returned. Consumes call. */
void kl_call_reply(struct kl_call *call);

/* Sends nothing, as for a Produce with acks=0. Consumes call. */
void kl_call_skip_reply(struct kl_call *call);

/* Closes the connection once the replies to earlier calls are sent, and logs the peer and the
 * cause with a rate limit. No later request starts. Consumes call. */
void kl_call_close(struct kl_call *call, enum kl_close_reason reason, const char *format, ...)
    KL_PRINTF(3, 4);
