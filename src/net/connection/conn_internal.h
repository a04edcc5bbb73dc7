/* The fields of an accepted connection, for the files of this folder. Data flows like this:
 *
 *   socket -> input -> calls, in request order -> output -> socket
 *
 * All of it is driven by process_events in conn_io.c, which runs for a socket event, the timer
 * or a posted task. Ending a call only changes state and posts that task, so the request handler
 * is never re-entered.
 * Threads: the loop of the connection's processor. */
#pragma once

#include "connection/processor_internal.h"
#include "klamm/base/executor.h"
#include "klamm/security/access.h"
#include "transport/output.h"

enum kl_conn_state {
    KL_CONN_OPEN,
    /* No more calls start until the connection has moved to another processor; see conn_move.h. */
    KL_CONN_MOVING,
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

/* A job that sends the next part of a reply from a file. It has the connection's stream to itself,
 * so process_events does nothing until it is done. */
struct kl_conn_file_send {
    struct kl_conn *conn; /* Holds a reference. */
    struct kl_job job;
    struct kl_file_send send;
};

/* The run of consecutive calls that preferred one loop. See kl_call_prefer_loop. */
struct kl_loop_preference {
    const struct kl_loop *loop;
    unsigned run_length;
    unsigned calls_since; /* Those started since the last one of the run. */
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
    uint64_t traffic;             /* Since conn_move.c last reset it; see traffic.h. */
    int64_t stays_until_ms;       /* It does not move to another processor before this time. */
    struct kl_loop_preference preference;
    unsigned references; /* One until it closes, one per open call, and one per pending task. */

    struct kl_stream stream;
    struct kl_watch *watch;
    struct kl_budget_account *account;
    struct kl_input input;
    struct kl_output output;
    struct kl_conn_file_send *file_send; /* NULL unless one is in progress. */
    size_t decoded_bytes;                /* Memory that the open calls hold besides their frames. */
    /* What is charged to the budget for decoded_bytes and unsent output. Updated at the end of
     * process_events. */
    size_t charged_bytes;

    struct kl_list calls; /* Open calls, and ended calls whose replies wait for an earlier call. */
    unsigned call_count;  /* The length of calls. */
    unsigned open_count;
    unsigned exclusive_count; /* Open calls that have not allowed overlap. */
    int16_t overlap_key;      /* The API key of the calls that allowed overlap. */

    bool is_running; /* process_events is running, so no task needs to be posted. */
    bool is_task_posted;
    bool is_turn_posted;
    bool has_fitted_send_buffer;
    bool is_socket_full;    /* Output remains, which cannot be sent now. */
    bool needs_file_send;   /* The reason is that its next bytes are in a file. */
    bool has_next_frame;    /* A complete frame waits for open calls that have another API key. */
    bool has_deferred_read; /* The socket became readable while reading was not allowed. */
    bool awaits_budget;     /* Reading is paused until the memory budget has room. */

    struct kl_task task;
    struct kl_task turn_task; /* Sends the next part of the output, after the connection yielded. */
    struct kl_timer timer;
    struct kl_budget_waiter waiter;
    int64_t muted_until_ms;
    /* The start of the stall timeout: when the connection last made progress while holding
     * memory. 0 if the timeout is not running. */
    int64_t progress_ms;
    size_t bytes_since_progress;

    struct kl_listener *listener;
    struct kl_conn_slot slot;
    struct kl_peer peer;
    struct kl_principal principal;
    struct kl_str client_id; /* On the heap; see kl_call_set_client_id. */
    struct kl_client_text software;
    struct kl_list watches;

    struct kl_authenticator *authenticator; /* NULL unless the listener uses SASL. */
    int64_t auth_deadline_ms; /* When TLS and SASL must be finished. Unused once authenticated. */

    char *user; /* The principal's name; NULL for ANONYMOUS. */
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

/* Whether the connection may use the inter-broker tier of the memory budget: it is
 * authenticated, and on the protected listener or the in-process link. It must not be closed. */
static inline bool kl_conn_has_extra_budget(const struct kl_conn *conn)
{
    return conn->conn_set->listener_policy->has_extra_budget &&
           conn->auth_state == KL_CONN_AUTHENTICATED;
}

/* Opens a connection. Consumes the accepted socket and its quota slot. */
void kl_conn_open(struct kl_conn_set *conn_set, const struct kl_accepted_socket *accepted);

/* Closes the connection immediately, and abandons its open calls. It never closes another
 * connection, so the caller may be iterating over a list of them. */
void kl_conn_close(struct kl_conn *conn, enum kl_close_reason reason, const char *format, ...)
    KL_PRINTF(3, 4);

/* Logs the cause now, and closes the connection once the replies to its current calls are sent. */
void kl_conn_close_later(struct kl_conn *conn, enum kl_close_reason reason, const char *cause);

/* Closes the connection and returns true, if the broker is still over max.connections. */
bool kl_conn_evict(struct kl_conn *conn);

/* Detaches each struct kl_conn_watch of the connection, and runs its callback. */
void kl_conn_end_watches(struct kl_conn *conn);

void kl_conn_release(struct kl_conn *conn);

/* Posts a task that runs process_events for the connection before the loop next sleeps. */
void kl_conn_resume_soon(struct kl_conn *conn);

/* The same, but ahead of the loop's other tasks. */
void kl_conn_resume_next(struct kl_conn *conn);

/* Whether the server is the reason that the connection is inactive: it has an open call, is
 * throttled, or waits for memory or for its TLS handshake to run. It does not count as idle
 * then. */
bool kl_conn_is_waiting_for_server(const struct kl_conn *conn);

/* Sets the name of the authenticated principal. Copies name. */
void kl_conn_assign_user(struct kl_conn *conn, const char *name);

/* Event callbacks, which conn_io.c defines and conn.c registers. */
void kl_conn_on_ready(void *arg, unsigned events);
void kl_conn_on_task(struct kl_task *task);
void kl_conn_on_timer(struct kl_timer *timer);
void kl_conn_on_budget(struct kl_task *task);

/* call.c defines the remaining functions. */

/* Takes the frame that kl_input_peek returned, and passes it to the handler as a new call. */
void kl_call_start(struct kl_conn *conn, struct kl_frame frame);

/* Runs the on_abandoned callback of each open call that has one. */
void kl_call_abandon_all(struct kl_conn *conn);

/* Charges each open call of a closed connection to the budget, until it ends. The limit on
 * connections no longer bounds such calls, and they can wait long for a disk. */
void kl_call_charge_all_open(struct kl_conn *conn);

/* Runs the on_next_request callback of each open call that has one. */
void kl_call_notify_next_request(struct kl_conn *conn);

/* Whether any open call holds more than KL_SMALL_FRAME_BYTES. */
bool kl_call_any_is_large(const struct kl_conn *conn);

void kl_call_free_spares(struct kl_processor *processor);

/* Records for the status page that the named limit is closing the connection. */
void kl_conn_note_refusal(const struct kl_conn *conn, const char *limit);
