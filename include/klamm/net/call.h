/* One request frame and the place of its reply.
 *
 * The server hands each call to its handler, which must end it exactly once, at once or later:
 * with kl_call_reply, kl_call_skip_reply or kl_call_close. Until then the call, its frame, its
 * arena and its peer stay valid, even if the connection closes; a reply is then dropped.
 *
 * A connection starts its next call only when the last one has ended, or has allowed the overlap.
 * Replies leave in request order. No function here runs the handler or an abandon callback.
 *
 * Threads: the connection's loop. Another thread may use the frame, the arena, the peer's fixed
 * fields and the reply chain while the owner of the call lends them to it. */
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

/* A shorter frame cannot hold a request header, and never reaches the handler. */
#define KL_CALL_MIN_FRAME_BYTES 8

/* How many calls of one connection may be open at once. */
#define KL_CALL_MAX_OVERLAP 16

/* A call that needs no more than this starts however short memory is. */
#define KL_CALL_HEAVY_BYTES (256 * KL_KIB)

/* Who is at the other end. The fields are fixed for the connection's life. */
struct kl_peer {
    const char *listener; /* In upper case; "LOCAL" for the in-process link. */
    const char *protocol; /* "PLAINTEXT", "SSL", "SASL_PLAINTEXT" or "SASL_SSL". */
    bool is_local;        /* The in-process link: this node itself, to be trusted in everything. */
    struct kl_ip ip;      /* Loopback for the in-process link. */
    uint16_t port;
    char host[KL_IP_TEXT_SIZE]; /* ip as text. */
};

/* Why a connection closed; the reason label of klamm_connections_closed_total. */
enum kl_close_reason {
    KL_CLOSE_PEER,           /* The peer left, or its socket failed. */
    KL_CLOSE_IDLE,           /* connections.max.idle.ms */
    KL_CLOSE_EVICTED,        /* max.connections */
    KL_CLOSE_PER_IP,         /* max.connections.per.ip */
    KL_CLOSE_RATE,           /* The address's connection_creation_rate. */
    KL_CLOSE_AUTHENTICATION, /* It failed, took too long or expired. */
    KL_CLOSE_MALFORMED,      /* Its bytes are not a request that we serve. */
    KL_CLOSE_STALLED,        /* It held memory and made no progress. */
    KL_CLOSE_FAILED,         /* A request failed that has no other way to say so. */
    KL_CLOSE_SHUTDOWN,       /* The server stopped, or the listener was removed. */
    KL_CLOSE_REASON_COUNT,
};

/* The request without its length prefix. It may be changed in place. */
uint8_t *kl_call_frame(struct kl_call *call);
size_t kl_call_frame_size(const struct kl_call *call);

/* Finished when the call ends. Its first few KiB, which a small frame shares, cost no allocation.
 */
struct kl_arena *kl_call_arena(struct kl_call *call);

/* Counts memory that the frame has turned into against the server's budget, until the call ends. */
void kl_call_charge(struct kl_call *call, size_t size);

/* The same for memory that may be large: it counts at once, and after the connection has closed.
 * False if the call now has over KL_CALL_HEAVY_BYTES this way while others hold twice the budget;
 * it should then let go and end soon. Threads: any, while the call is open. */
KL_MUST_USE bool kl_call_reserve(struct kl_call *call, size_t size);

/* Whether the call holds more than a small frame does while memory is short, so that it should
 * not park for long. */
bool kl_call_is_in_the_way(const struct kl_call *call);

struct kl_loop *kl_call_loop(const struct kl_call *call);
const struct kl_peer *kl_call_peer(const struct kl_call *call);

/* User:ANONYMOUS unless TLS or SASL proved another. It lasts as long as the call. On a SASL
 * listener, the only call that reaches the handler before authentication is one ApiVersions. */
const struct kl_principal *kl_call_principal(const struct kl_call *call);

/* False for that ApiVersions. */
bool kl_call_is_past_login(const struct kl_call *call);

/* When the frame's last byte was read, on the monotonic clock. */
int64_t kl_call_received_ns(const struct kl_call *call);

/* Both remember the start of the text on the connection, for the status page. */
void kl_call_note_client_id(struct kl_call *call, struct kl_str client_id);
void kl_call_note_software(struct kl_call *call, struct kl_str name, struct kl_str version);

/* on_abandoned runs at most once, before the call ends, when nobody listens for the reply any
 * more: the connection closed, perhaps before this was set. It should see that the call ends
 * soon, and may end it itself. A later registration replaces it, and NULL removes it. */
void kl_call_on_abandoned(struct kl_call *call, void (*on_abandoned)(void *arg), void *arg);

/* Learns when a connection closes, long after a call. Zero it, and set on_closed. */
struct kl_conn_watch {
    void (*on_closed)(struct kl_conn_watch *watch);
    struct kl_list link; /* Private. */
};

/* Moves watch to the call's connection. False, leaving it on none, if that has closed already. */
bool kl_call_watch_connection(struct kl_call *call, struct kl_conn_watch *watch);

/* Harmless on a watch that is on no connection. */
void kl_conn_watch_cancel(struct kl_conn_watch *watch);

/* Says that the call has taken effect and only waits to reply. The next request may then start
 * if it has the same API key, up to KL_CALL_MAX_OVERLAP; any other waits for the open calls. */
void kl_call_allow_overlap(struct kl_call *call);

/* Starts no further request of this connection for delay_ms. Replies still leave. */
void kl_call_mute(struct kl_call *call, int64_t delay_ms);

/* Returns the call's reply chain, emptied but for four bytes that kl_call_reply fills with the
 * length. Append the response header and body. The buffer is recycled from earlier replies. */
struct kl_chain *kl_call_begin_reply(struct kl_call *call);

/* Sends the chain that kl_call_begin_reply gave. Consumes call. */
void kl_call_reply(struct kl_call *call);

/* Sends nothing, as for a Produce with acks=0. Consumes call. */
void kl_call_skip_reply(struct kl_call *call);

/* Closes the connection after the replies to earlier calls, and logs the peer and the cause,
 * rate-limited. No later request starts. Consumes call. */
void kl_call_close(struct kl_call *call, enum kl_close_reason reason, const char *format, ...)
    KL_PRINTF(3, 4);
