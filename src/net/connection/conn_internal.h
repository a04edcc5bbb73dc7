/* An accepted connection and its calls.
 *
 *   socket -> input -> calls, in request order -> output -> socket
 *
 * Everything that moves it along happens in one function, reached from the socket, the timer or a
 * posted task. So a handler that ends a call only changes state, and is never re-entered.
 *
 * A closed connection has no lane, and lasts until its open calls have ended.
 * Threads: its processor's loop. */
#pragma once

#include "connection/processor_internal.h"
#include "klamm/security/access.h"
#include "transport/output.h"

enum kl_conn_state {
    KL_CONN_OPEN,
    /* No more calls start. The socket closes once the replies to earlier calls are sent. */
    KL_CONN_CLOSING,
    /* The socket is closed. The struct stays until its open calls and posted tasks have ended. */
    KL_CONN_CLOSED,
};

/* A connection starts in the first state that its listener's security protocol needs. SASL
 * re-authentication (KIP-368) goes from KL_CONN_AUTHENTICATED back to KL_CONN_SASL_EXCHANGE. */
enum kl_conn_auth_state {
    KL_CONN_TLS_HANDSHAKE,
    KL_CONN_SASL_EXCHANGE,
    KL_CONN_AUTHENTICATED,
};

/* What is known about the peer's end of the socket. The state only moves down this list. */
enum kl_conn_peer_state {
    KL_CONN_PEER_CONNECTED,
    /* The peer has closed its sending side. Requests that it sent earlier may still be unread. */
    KL_CONN_PEER_HUNG_UP,
    /* The peer will not read replies, so open calls are abandoned and their replies dropped. */
    KL_CONN_PEER_GONE,
};

struct kl_conn {
    enum kl_conn_state state;
    enum kl_close_reason closing_reason; /* Set on entering KL_CONN_CLOSING. */
    enum kl_conn_auth_state auth_state;
    enum kl_conn_peer_state peer_state;

    struct kl_processor *processor;
    struct kl_conn_set *conn_set; /* NULL once the connection is closed. */
    struct kl_list link;          /* In conn_set->conns. */
    int64_t active_ns;            /* The last activity, for LRU eviction and idle expiry. */
    int64_t read_ns;              /* The last successful read. */
    unsigned references;          /* One while open, and one for each call and each task. */

    struct kl_stream stream;
    struct kl_watch *watch;
    struct kl_input input;
    struct kl_output output;
    size_t decoded_bytes; /* What the open calls hold beside their frames. */
    size_t charged_bytes; /* For those and the output, when the connection last came to rest. */

    struct kl_list calls; /* Open, or ended behind one that is. */
    unsigned call_count;  /* Of that list. */
    unsigned open_count;
    unsigned exclusive_count; /* Open calls that have not allowed the overlap. */
    int16_t overlap_key;      /* The API key of the calls that allowed overlap. */

    bool is_running; /* Its function is on the stack, and will see any change. */
    bool is_task_posted;
    bool is_socket_full;
    bool has_next_frame;    /* Whole, but it cannot start yet. */
    bool has_deferred_read; /* The socket was readable when we could not read. */
    bool awaits_budget;     /* It waits for the budget. */

    struct kl_task task;
    struct kl_timer timer;
    struct kl_budget_waiter waiter;
    int64_t muted_until_ms;
    int64_t progress_ms; /* When what holds memory last made progress; 0 if nothing does. */
    size_t bytes_since_progress;

    struct kl_listener *listener;
    struct kl_conn_slot slot;
    struct kl_peer peer;
    struct kl_principal principal;
    struct kl_client_text client_id;
    struct kl_client_text software;
    struct kl_list watches;

    struct kl_authenticator *authenticator; /* NULL unless the listener uses SASL. */
    int64_t auth_deadline_ms; /* The deadline of TLS and SASL; 0 once both are through. */

    char *user; /* The principal's name, unless that is ANONYMOUS. */
    struct kl_tls_handshake tls_handshake;
};

static inline bool kl_conn_is_closed(const struct kl_conn *conn)
{
    return conn->state == KL_CONN_CLOSED;
}

static inline struct kl_conn *kl_conn_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_conn, link);
}

/* Whether it is a peer's, which may use more of the budget. The connection is open. */
static inline bool kl_conn_has_extra_budget(const struct kl_conn *conn)
{
    return conn->conn_set->listener_policy->has_extra_budget &&
           conn->auth_state == KL_CONN_AUTHENTICATED;
}

/* Consumes the arrival's socket and slot. */
void kl_conn_open(struct kl_conn_set *conn_set, const struct kl_accepted_socket *accepted);

/* Closes at once, and abandons the open calls. Closing closes no other connection. */
void kl_conn_close(struct kl_conn *conn, enum kl_close_reason reason, const char *format, ...)
    KL_PRINTF(3, 4);

/* Logs the cause now, and closes after the replies so far. */
void kl_conn_close_later(struct kl_conn *conn, enum kl_close_reason reason, const char *cause);

/* Closes the connection if the quota still needs that. */
bool kl_conn_evict(struct kl_conn *conn);

void kl_conn_release(struct kl_conn *conn);

/* Has the connection look at its state again before the loop sleeps. */
void kl_conn_resume_soon(struct kl_conn *conn);

/* Whether its silence is our doing, so that it is not idle. */
bool kl_conn_is_waiting_for_server(const struct kl_conn *conn);

/* Copies name. */
void kl_conn_assign_user(struct kl_conn *conn, const char *name);

/* For conn.c, from pump.c. */
void kl_conn_on_ready(void *arg, unsigned events);
void kl_conn_on_task(struct kl_task *task);
void kl_conn_on_timer(struct kl_timer *timer);
void kl_conn_on_budget(struct kl_task *task);

/* The rest is call.c's. */

/* Takes the frame that was peeked, and runs the handler. */
void kl_call_start(struct kl_conn *conn, struct kl_frame frame);

/* Tells each open call that asked for it that nobody listens. */
void kl_call_abandon_all(struct kl_conn *conn);

/* Whether an open call holds more than a small frame's memory. */
bool kl_call_any_is_large(const struct kl_conn *conn);

void kl_call_free_spares(struct kl_processor *processor);
