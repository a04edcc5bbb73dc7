/* Opens and closes accepted connections. conn_io.c serves them while they are open. */
#include "connection/conn_internal.h"

#include <stdio.h>

#include "accept/acceptor.h"
#include "connection/sasl_authenticator.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/refusals.h"

static_assert(sizeof(struct kl_conn) <= 1024, "an idle connection must stay well under 2 KB");

static void init_peer(struct kl_conn *conn, const struct kl_accepted_socket *accepted)
{
    conn->peer = (struct kl_peer){
        .listener = conn->listener->name,
        .protocol = kl_security_protocol_name(conn->listener->protocol),
        .is_local = !accepted->slot.listener,
        .ip = accepted->ip,
        .port = accepted->port,
    };
    kl_ip_format(&accepted->ip, conn->peer.host);
    conn->principal = KL_ANONYMOUS;
    conn->principal.is_this_node = conn->peer.is_local;
}

/* Inserts a new connection into the LRU list by the time of its accept. Other connections may
 * have been active while it was being passed to this loop, so it is not always the most recent. */
static void insert_in_lru_order(struct kl_conn *conn)
{
    struct kl_list *newer = &conn->conn_set->conns;
    while (newer->prev != &conn->conn_set->conns &&
           kl_conn_of(newer->prev)->active_ns > conn->active_ns) {
        newer = newer->prev;
    }
    kl_list_push_back(newer, &conn->link);
}

/* Sets the first authentication state and its deadline. The TLS session is created only when the
 * first bytes arrive, so a peer that sends nothing costs no more than on a plaintext listener. */
static void start_authentication(struct kl_conn *conn)
{
    const struct kl_listener_security *security = &conn->conn_set->listener_policy->security;

    conn->authenticator = security->sasl ? kl_authenticator_new(conn) : NULL;
    if (!security->tls && !security->sasl) {
        conn->auth_state = KL_CONN_AUTHENTICATED;
    } else {
        conn->auth_state = security->tls ? KL_CONN_TLS_HANDSHAKE : KL_CONN_SASL_EXCHANGE;
        conn->auth_deadline_ms = kl_loop_now_ms(conn->processor->loop) +
                                 conn->processor->policy->authentication_timeout_ms;
        kl_timer_start_at(&conn->timer, conn->auth_deadline_ms);
    }
}

void kl_conn_open(struct kl_conn_set *conn_set, const struct kl_accepted_socket *accepted)
{
    struct kl_loop *loop = conn_set->processor->loop;
    struct kl_conn *conn = kl_alloc(sizeof(*conn));
    *conn = (struct kl_conn){
        .processor = conn_set->processor,
        .conn_set = conn_set,
        .active_ns = accepted->at_ns,
        .references = 1,
        .stream.fd = accepted->fd,
        .task.run = kl_conn_on_task,
        .waiter = { .loop = loop, .task.run = kl_conn_on_budget },
        .listener = kl_listener_retain(accepted->listener),
        .slot = accepted->slot,
    };
    conn->account = &conn->processor->server->budget.accounts[kl_ip_bucket(&accepted->ip)];
    conn->input.account = conn->account;
    kl_output_init(&conn->output);
    kl_list_init(&conn->calls);
    kl_list_init(&conn->watches);
    kl_list_init(&conn->tls_handshake.waiting_link);
    kl_list_init(&conn->tls_handshake.in_progress_link);
    kl_timer_init(&conn->timer, loop, kl_conn_on_timer);
    init_peer(conn, accepted);
    insert_in_lru_order(conn);
    const enum kl_status status =
        conn_set->listener_policy->is_protected
            ? kl_watch_open(loop, accepted->fd, kl_conn_on_ready, conn, &conn->watch)
            : kl_new_conn_queue_add(conn_set->processor->new_conns, accepted->fd, kl_conn_on_ready,
                                    conn, &conn->watch);
    if (status != KL_OK) {
        kl_conn_close(conn, KL_CLOSE_FAILED, "its socket cannot be polled");
        return;
    }
    kl_watch_set(conn->watch, KL_READABLE);
    start_authentication(conn);
}

void kl_conn_assign_user(struct kl_conn *conn, const char *name)
{
    KL_ASSERT(!conn->user);
    conn->user = kl_strdup(name);
    conn->principal.name = kl_str_from(conn->user);
}

void kl_conn_release(struct kl_conn *conn)
{
    if (--conn->references == 0) {
        kl_listener_release(conn->listener);
        kl_authenticator_free(conn->authenticator);
        free(conn->user);
        kl_str_free(conn->client_id);
        free(conn);
    }
}

static enum kl_level level_of(enum kl_close_reason reason)
{
    switch (reason) {
    case KL_CLOSE_PEER:
    case KL_CLOSE_SHUTDOWN:
        return KL_LEVEL_DEBUG;
    case KL_CLOSE_IDLE:
        return KL_LEVEL_INFO;
    default:
        return KL_LEVEL_WARN;
    }
}

/* Each close reason has its own log rate limit, so a flood of one reason cannot hide another. */
static void log_close(const struct kl_conn *conn, enum kl_close_reason reason, const char *cause)
{
    static struct kl_logger_rate_limit limits[KL_CLOSE_REASON_COUNT];
    const enum kl_level level = level_of(reason);
    char endpoint[KL_ENDPOINT_TEXT_SIZE];
    const bool has_id = conn->client_id.size > 0;
    kl_logger_write(KL_LOGGER_NET, level, level == KL_LEVEL_DEBUG ? NULL : &limits[reason],
                    "closed the connection from %s on %s%s%.*s%s: %s",
                    kl_endpoint_format(conn->peer.host, conn->peer.port, endpoint),
                    conn->peer.listener, has_id ? " (client id '" : "", KL_STR_ARG(conn->client_id),
                    has_id ? "')" : "", cause);
}

void kl_conn_close_later(struct kl_conn *conn, enum kl_close_reason reason, const char *cause)
{
    if (conn->state == KL_CONN_OPEN || conn->state == KL_CONN_MOVING) {
        conn->state = KL_CONN_CLOSING;
        conn->closing_reason = reason;
        log_close(conn, reason, cause);
    }
}

static void release_resources(struct kl_conn *conn)
{
    struct kl_socket_server *server = conn->processor->server;
    if (conn->slot.listener) {
        kl_acceptor_release(server, conn->slot, false);
    }
    if (conn->awaits_budget && kl_budget_cancel(&server->budget, &conn->waiter)) {
        conn->references--;
    }
    kl_timer_stop(&conn->timer);
    kl_tls_handshake_remove(conn);
    kl_input_fini(&conn->input);
    kl_output_drop_all(&conn->output);
    if (conn->charged_bytes > 0) {
        kl_budget_refund(conn->account, conn->charged_bytes);
    }
    /* Close the socket last, so that the slot and the memory are already released when the peer
     * sees the close and reconnects. */
    kl_watch_close(conn->watch);
    if (conn->file_send) {
        /* The job's completion closes the socket. */
        kl_executor_cancel(conn->file_send->send.extent.pin->executor, &conn->file_send->job);
    } else {
        kl_stream_close(&conn->stream);
    }
}

void kl_conn_end_watches(struct kl_conn *conn)
{
    for (struct kl_list *link; (link = kl_list_pop_front(&conn->watches)) != NULL;) {
        struct kl_conn_watch *watch = KL_CONTAINER_OF(link, struct kl_conn_watch, link);
        watch->on_closed(watch);
    }
}

void kl_conn_close(struct kl_conn *conn, enum kl_close_reason reason, const char *format, ...)
{
    if (kl_conn_is_closed(conn)) {
        return;
    }
    if (conn->state == KL_CONN_CLOSING) {
        reason = conn->closing_reason;
    } else if (level_of(reason) >= kl_logger_level(KL_LOGGER_NET)) {
        struct kl_error cause;
        va_list args;
        va_start(args, format);
        (void)vsnprintf(cause.message, sizeof(cause.message), format, args);
        va_end(args);
        log_close(conn, reason, cause.message);
    }
    kl_series_add(conn->listener->metrics.closed[reason], 1);
    conn->state = KL_CONN_CLOSED;
    conn->peer_state = KL_CONN_PEER_GONE;
    conn->conn_set = NULL;
    kl_list_remove(&conn->link);
    release_resources(conn);
    kl_processor_remove_load(conn->processor);

    kl_call_abandon_all(conn);
    kl_call_charge_all_open(conn);
    kl_conn_end_watches(conn);
    kl_conn_release(conn);
}

void kl_conn_note_refusal(const struct kl_conn *conn, const char *limit)
{
    kl_refusal_note(&(struct kl_refusal){ limit, conn->peer.listener, kl_str_from(conn->peer.host),
                                          conn->client_id });
}

bool kl_conn_evict(struct kl_conn *conn)
{
    const struct kl_socket_policy *policy = conn->processor->policy;
    if (!kl_acceptor_release(conn->processor->server, conn->slot, true)) {
        return false;
    }
    conn->slot.listener = NULL;
    kl_conn_note_refusal(conn, "max.connections");
    kl_conn_close(conn, KL_CLOSE_EVICTED,
                  "it was the least recently used, and the server is over %smax.connections (%d)",
                  policy->is_max_derived ? "the descriptor limit's share for " : "",
                  policy->limits.max_connections);
    return true;
}

static void resume(struct kl_conn *conn, void (*post)(struct kl_loop *, struct kl_task *))
{
    if (!conn->is_running && !conn->is_task_posted) {
        conn->is_task_posted = true;
        conn->references++;
        post(conn->processor->loop, &conn->task);
    }
}

void kl_conn_resume_soon(struct kl_conn *conn)
{
    resume(conn, kl_loop_post);
}

void kl_conn_resume_next(struct kl_conn *conn)
{
    resume(conn, kl_loop_post_first);
}

bool kl_conn_is_waiting_for_server(const struct kl_conn *conn)
{
    return conn->open_count > 0 || conn->awaits_budget || conn->muted_until_ms > 0 ||
           kl_list_is_linked(&conn->tls_handshake.waiting_link);
}
