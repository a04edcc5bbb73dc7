/* Connection I/O: reads requests, starts calls, sends replies, and closes connections that stall
 * or hold too much memory. */
#include "connection/conn_internal.h"
#include "connection/conn_move.h"
#include "connection/sasl_authenticator.h"
#include "klamm/base/clock.h"
#include "klamm/base/endian.h"
#include "transport/traffic.h"

/* Replies to pipelined requests are batched into one write, up to these limits. */
#define WRITE_BATCH_BYTES (64 * KL_KIB)
#define WRITE_BATCH_REPLIES 64

/* A connection must transfer this much to restart its stall timeout, so that a slow trickle
 * cannot hold memory forever. */
#define PROGRESS_BYTES (64 * KL_KIB)

/* While other connections wait for memory, the stall timeout of a connection that holds a large
 * unfinished frame or large unread replies is divided by this. */
#define SHORT_TIMEOUT_DIVISOR 10

/* An unfinished frame up to this size uses no more memory than the connection itself, so it is
 * never a reason to close. */
#define NEGLIGIBLE_FRAME_BYTES KL_KIB

/* How long one connection's pipelined requests may occupy the loop before it yields to other
 * connections. */
#define TIME_SLICE_NS 10000000

/* Each turn of sending costs system calls and a partly filled packet. So a connection takes longer
 * turns when no other on its loop has been active for a while. */
#define LONG_TURN_BYTES KL_MIB
#define ALONE_AFTER_NS 100000000

/* A connection that sends this much at once has its send buffer fitted to its link. */
#define BULK_SEND_BYTES (64 * KL_KIB)

static void process_events(struct kl_conn *conn, unsigned events);

static int64_t now_ms(const struct kl_conn *conn)
{
    return kl_loop_now_ms(conn->processor->loop);
}

static struct kl_budget *budget_of(const struct kl_conn *conn)
{
    return &conn->processor->server->budget;
}

static void mark_recently_used(struct kl_conn *conn)
{
    struct kl_processor *processor = conn->processor;
    if (processor->latest_conn != conn) {
        processor->latest_conn = conn;
        processor->others_active_ns = processor->latest_active_ns;
    }
    conn->active_ns = processor->latest_active_ns = kl_monotonic_ns();
    kl_list_remove(&conn->link);
    kl_list_push_back(&conn->conn_set->conns, &conn->link);
}

static void count_progress(struct kl_conn *conn, size_t size)
{
    conn->traffic += kl_traffic_count(size);
    conn->bytes_since_progress += size;
    if (conn->bytes_since_progress >= PROGRESS_BYTES) {
        conn->progress_ms = 0;
    }
}

static bool may_start_call(const struct kl_conn *conn)
{
    return conn->state == KL_CONN_OPEN && !conn->is_socket_full && conn->exclusive_count == 0 &&
           conn->call_count < KL_CALL_MAX_OVERLAP && conn->muted_until_ms == 0;
}

static bool may_read(const struct kl_conn *conn)
{
    return may_start_call(conn) && !conn->has_next_frame && conn->input.unread_size == 0 &&
           !conn->awaits_budget && !kl_list_is_linked(&conn->tls_handshake.waiting_link);
}

static bool budget_allows_reading(struct kl_conn *conn)
{
    if (!kl_input_needs_budget(&conn->input)) {
        return true;
    }
    const enum kl_budget_result result = kl_budget_request(
        conn->account, &conn->waiter,
        kl_conn_has_extra_budget(conn) ? KL_BUDGET_INTER_BROKER : kl_input_tier(&conn->input));
    if (result == KL_BUDGET_WAIT) {
        conn->awaits_budget = true;
        conn->references++;
        return false;
    }
    if (result == KL_BUDGET_EXEMPT) {
        kl_input_take_exemption(&conn->input);
    }
    return true;
}

static void close_after_failure(struct kl_conn *conn, enum kl_status status,
                                const struct kl_error *error)
{
    enum kl_close_reason reason = status == KL_CLOSED ? KL_CLOSE_PEER : KL_CLOSE_FAILED;
    if (status == KL_DENIED) {
        reason = conn->auth_state == KL_CONN_TLS_HANDSHAKE ? KL_CLOSE_AUTHENTICATION
                                                           : KL_CLOSE_MALFORMED;
    }
    kl_conn_close(conn, reason, "%s", error->message);
}

static void receive(struct kl_conn *conn)
{
    if (!may_read(conn) || !budget_allows_reading(conn) ||
        (conn->auth_state == KL_CONN_TLS_HANDSHAKE && !kl_tls_handshake_begin_read(conn))) {
        conn->has_deferred_read = true;
        return;
    }
    size_t size = 0;
    struct kl_error error;
    enum kl_status status =
        kl_input_read(&conn->input, &conn->processor->shared_buffer, &conn->stream, &size, &error);
    if (conn->auth_state == KL_CONN_TLS_HANDSHAKE) {
        status = kl_tls_handshake_end_read(conn, status, &error);
    }
    if (status == KL_OK) {
        mark_recently_used(conn);
        conn->read_ns = conn->active_ns;
        count_progress(conn, size);
        kl_series_add(conn->listener->metrics.received_bytes, (int64_t)size);
    } else if (status != KL_AGAIN) {
        close_after_failure(conn, status, &error);
    }
}

static void on_sent(struct kl_conn *conn, size_t size, enum kl_status status,
                    const struct kl_error *error)
{
    count_progress(conn, size);
    kl_series_add(conn->listener->metrics.sent_bytes, (int64_t)size);
    if (size >= BULK_SEND_BYTES && !conn->has_fitted_send_buffer) {
        conn->has_fitted_send_buffer = true;
        if (conn->conn_set->listener_policy->socket.send_buffer_bytes <= 0) {
            kl_socket_fit_send_buffer(conn->stream.fd);
        }
    }
    conn->needs_file_send = status == KL_BUSY;
    conn->is_socket_full = status == KL_AGAIN || conn->needs_file_send;
    if (status != KL_OK && !conn->is_socket_full) {
        close_after_failure(conn, status, error);
    }
}

static bool is_alone(const struct kl_conn *conn)
{
    const struct kl_processor *processor = conn->processor;
    return processor->latest_conn == conn &&
           conn->active_ns - processor->others_active_ns > ALONE_AFTER_NS;
}

static void send_replies(struct kl_conn *conn)
{
    conn->output.max_turn_bytes = is_alone(conn) ? LONG_TURN_BYTES : KL_OUTPUT_TURN_BYTES;
    size_t size = 0;
    struct kl_error error;
    const enum kl_status status = kl_output_send(&conn->output, &conn->stream, &size, &error);
    on_sent(conn, size, status, &error);
}

static void on_turn(struct kl_task *task)
{
    struct kl_conn *conn = KL_CONTAINER_OF(task, struct kl_conn, turn_task);
    conn->is_turn_posted = false;
    if (!kl_conn_is_closed(conn)) {
        process_events(conn, KL_WRITABLE);
    }
    kl_conn_release(conn);
}

/* Lets the loop answer the other connections' requests before this one sends again. */
static void wait_for_turn(struct kl_conn *conn)
{
    if (!conn->is_turn_posted) {
        conn->is_turn_posted = true;
        conn->references++;
        conn->turn_task.run = on_turn;
        kl_loop_post_after_poll(conn->processor->loop, &conn->turn_task);
    }
}

static void run_file_send(struct kl_job *job)
{
    kl_file_send_run(&KL_CONTAINER_OF(job, struct kl_conn_file_send, job)->send);
}

static void on_file_sent(struct kl_job *job)
{
    struct kl_conn_file_send *file_send = KL_CONTAINER_OF(job, struct kl_conn_file_send, job);
    struct kl_file_send *send = &file_send->send;
    struct kl_conn *conn = file_send->conn;
    conn->file_send = NULL;
    const enum kl_status status =
        kl_file_send_end(send, kl_conn_is_closed(conn) ? NULL : &conn->output);
    if (kl_conn_is_closed(conn)) {
        kl_stream_close(&conn->stream);
    } else {
        on_sent(conn, send->sent_bytes, status, &send->error);
        process_events(conn, status == KL_OK ? KL_WRITABLE : 0);
    }
    free(file_send);
    kl_conn_release(conn);
}

static void start_file_send(struct kl_conn *conn)
{
    struct kl_conn_file_send *file_send = kl_alloc(sizeof(*file_send));
    file_send->conn = conn;
    file_send->job = (struct kl_job){ .work = run_file_send, .done = on_file_sent };
    kl_file_send_begin(&file_send->send, &conn->output, &conn->stream);
    conn->file_send = file_send;
    conn->references++;
    kl_executor_run_inline(file_send->send.extent.pin->executor, &file_send->job);
}

/* Returns false if no request is ready to start. */
static bool start_next_call(struct kl_conn *conn)
{
    struct kl_frame_limits limits = {
        .min_bytes = KL_CALL_MIN_FRAME_BYTES,
        .max_bytes = conn->peer.is_local ? INT32_MAX : conn->processor->policy->max_frame_bytes,
        .max_name = "socket.request.max.bytes",
    };
    if (conn->authenticator) {
        kl_authenticator_limit_frames(conn->authenticator, &limits);
    }
    struct kl_frame frame;
    struct kl_error error;
    const enum kl_frame_state state = kl_input_peek(&conn->input, &limits, &frame, &error);
    if (state == KL_FRAME_TOO_LARGE) {
        kl_conn_note_refusal(conn, limits.max_name);
    }
    if (state == KL_FRAME_INVALID || state == KL_FRAME_TOO_LARGE) {
        kl_conn_close_later(conn, KL_CLOSE_MALFORMED, error.message);
    }
    conn->has_next_frame = state == KL_FRAME_READY && conn->open_count > 0 &&
                           kl_load_i16(frame.data) != conn->overlap_key;
    if (state != KL_FRAME_READY || conn->has_next_frame) {
        return false;
    }
    conn->progress_ms = 0;
    kl_call_start(conn, frame);
    if (conn->input.unread_size > 0 && kl_monotonic_ns() - conn->active_ns > TIME_SLICE_NS) {
        conn->muted_until_ms = KL_MAX(conn->muted_until_ms, now_ms(conn) + 1);
    }
    return true;
}

/* Handles a peer that hung up while the connection was waiting for the server. The peer is
 * assumed to read no more replies to open calls. Requests that it sent earlier are still
 * processed, because they may include a Produce with acks=0. */
static void handle_hangup(struct kl_conn *conn)
{
    if (conn->peer_state == KL_CONN_PEER_CONNECTED || !kl_conn_is_waiting_for_server(conn)) {
        return;
    }
    /* If the TLS handshake has not begun, the unread bytes cannot lead to a request. */
    const bool has_input = conn->has_next_frame || conn->input.unread_size > 0 ||
                           (!(conn->auth_state == KL_CONN_TLS_HANDSHAKE && !conn->stream.tls) &&
                            kl_stream_has_input(&conn->stream));
    if (!has_input && (conn->open_count > 0 || !conn->is_socket_full)) {
        kl_conn_close(conn, KL_CLOSE_PEER, "the peer closed the connection");
    } else if (conn->open_count > 0) {
        conn->peer_state = KL_CONN_PEER_GONE;
    }
}

static void process_requests(struct kl_conn *conn)
{
    bool has_changed = true;
    while (has_changed) {
        while (may_start_call(conn) && conn->output.memory_bytes < WRITE_BATCH_BYTES &&
               conn->output.count < WRITE_BATCH_REPLIES && start_next_call(conn)) {
        }
        has_changed = !kl_conn_is_closed(conn) &&
                      (conn->output.count > 0 || conn->stream.unsent.size > 0) &&
                      !conn->is_socket_full;
        if (has_changed) {
            send_replies(conn);
        } else if (!kl_conn_is_closed(conn)) {
            handle_hangup(conn);
        }
        if (conn->peer_state == KL_CONN_PEER_GONE && conn->open_count > 0) {
            const unsigned open_before = conn->open_count;
            kl_call_abandon_all(conn);
            has_changed = has_changed || conn->open_count != open_before;
        }
    }
}

static bool is_finished(const struct kl_conn *conn)
{
    if (conn->call_count > 0 || conn->is_socket_full) {
        return false;
    }
    return conn->state == KL_CONN_CLOSING ||
           (kl_processor_is_draining(conn->processor) && kl_input_is_empty(&conn->input) &&
            !kl_stream_has_input(&conn->stream));
}

/* Charges decoded requests and unsent replies to the budget. Small frames are always read, but
 * they can decode to, or be answered with, much more memory. Pausing cannot prevent that, so
 * close the connection if it holds more than a small frame while the rest of the server uses
 * twice the budget. */
static void charge_held_memory(struct kl_conn *conn)
{
    struct kl_budget *budget = budget_of(conn);
    const size_t request_and_reply_bytes = conn->output.memory_bytes + conn->decoded_bytes;
    const size_t size = request_and_reply_bytes + conn->stream.unsent.size;
    const size_t before = conn->charged_bytes;
    conn->charged_bytes = size;
    if (size < before) {
        kl_budget_refund(conn->account, before - size);
    } else if (size > before) {
        kl_budget_charge(conn->account, size - before);
        if (request_and_reply_bytes > KL_SMALL_FRAME_BYTES && !kl_conn_has_extra_budget(conn) &&
            kl_budget_others_reach_twice_limit(budget, size)) {
            kl_conn_note_refusal(conn, "queued.max.request.bytes");
            kl_conn_close(conn, KL_CLOSE_STALLED,
                          "it would hold %zu bytes in waiting requests and unread replies, and "
                          "twice queued.max.request.bytes is in use",
                          size);
        }
    }
}

static bool awaits_rest_of_frame(const struct kl_conn *conn)
{
    return conn->input.prefix_size > 0 && may_read(conn);
}

/* Closes a connection with an unfinished small frame once three times the budget is in use.
 * Reading a small frame is never paused, so enough connections could otherwise exhaust memory
 * with partial frames. No other use of memory reaches that level. */
static void limit_small_frames(struct kl_conn *conn)
{
    const struct kl_input_block *partial = conn->input.partial;
    if (partial && partial->capacity > NEGLIGIBLE_FRAME_BYTES && !partial->is_exempt &&
        !kl_input_needs_budget(&conn->input) && !kl_conn_has_extra_budget(conn) &&
        kl_budget_reaches_three_times_limit(budget_of(conn))) {
        kl_conn_note_refusal(conn, "queued.max.request.bytes");
        kl_conn_close(conn, KL_CLOSE_STALLED,
                      "its request came in pieces, and three times queued.max.request.bytes is in "
                      "use");
    }
}

static bool has_short_stall_timeout(const struct kl_conn *conn)
{
    const struct kl_input_block *partial = conn->input.partial;
    const bool holds_frame = awaits_rest_of_frame(conn) && partial &&
                             (partial->is_exempt || kl_input_needs_budget(&conn->input));
    const bool holds_replies = conn->is_socket_full && conn->charged_bytes > KL_CALL_LARGE_BYTES;
    return (holds_frame || holds_replies) && kl_budget_has_waiters(budget_of(conn));
}

/* The time at which the connection counts as stalled, or INT64_MAX if it cannot stall now.
 * Starts or clears the stall timeout as needed. */
static int64_t stall_deadline_ms(struct kl_conn *conn)
{
    if (conn->peer.is_local || !(awaits_rest_of_frame(conn) || conn->is_socket_full ||
                                 (conn->open_count > 0 && kl_call_any_is_large(conn)))) {
        conn->progress_ms = 0;
        return INT64_MAX;
    }
    if (conn->progress_ms == 0) {
        conn->progress_ms = now_ms(conn);
        conn->bytes_since_progress = 0;
    }
    return conn->progress_ms + conn->processor->policy->stall_ms /
                                   (has_short_stall_timeout(conn) ? SHORT_TIMEOUT_DIVISOR : 1);
}

/* Sets the events to poll for and the next timeout. Polling for input stops only once input has
 * arrived that cannot be read yet, so a delayed request normally costs no epoll_ctl. The timer
 * is never postponed: it fires early, and the deadlines are checked again. */
static void update_watch_and_timer(struct kl_conn *conn)
{
    conn->has_deferred_read = conn->has_deferred_read && !may_read(conn);
    unsigned events = 0;
    if (conn->is_socket_full && conn->output.has_yielded) {
        wait_for_turn(conn);
    } else if (conn->is_socket_full) {
        events |= KL_WRITABLE;
    }
    if (!conn->has_deferred_read) {
        events |= KL_READABLE;
    } else if (conn->peer_state == KL_CONN_PEER_CONNECTED) {
        events |= KL_HANGUP;
    }
    kl_watch_set(conn->watch, events);

    int64_t deadline_ms = stall_deadline_ms(conn);
    /* No event signals that other connections have begun to wait for memory, which shortens the
     * stall timeout, so check periodically. */
    if (deadline_ms != INT64_MAX) {
        const int64_t poll_ms =
            now_ms(conn) + conn->processor->policy->stall_ms / SHORT_TIMEOUT_DIVISOR;
        deadline_ms = KL_MIN(deadline_ms, poll_ms);
    }
    if (conn->muted_until_ms > 0) {
        deadline_ms = KL_MIN(deadline_ms, conn->muted_until_ms);
    }
    if (conn->auth_state != KL_CONN_AUTHENTICATED) {
        deadline_ms = KL_MIN(deadline_ms, conn->auth_deadline_ms);
    }
    if (deadline_ms != INT64_MAX) {
        kl_timer_start_no_later_than(&conn->timer, deadline_ms);
    }
}

static void process_events(struct kl_conn *conn, unsigned events)
{
    if (conn->file_send) {
        if (events != 0) {
            kl_watch_set(conn->watch, 0);
        }
        return;
    }
    conn->references++;
    conn->is_running = true;
    if (events & KL_WRITABLE) {
        mark_recently_used(conn);
        send_replies(conn);
        process_requests(conn);
    }
    /* After a socket error no reply can be sent, but requests that arrived earlier can still be
     * read. */
    if (events & KL_FAILED) {
        conn->peer_state = KL_CONN_PEER_GONE;
        conn->is_socket_full = conn->needs_file_send = false;
        kl_output_drop_all(&conn->output);
        kl_buf_fini(&conn->stream.unsent);
    }
    if ((events & KL_HANGUP) && conn->peer_state == KL_CONN_PEER_CONNECTED) {
        conn->peer_state = KL_CONN_PEER_HUNG_UP;
    }
    if (!kl_conn_is_closed(conn) && (events & (KL_READABLE | KL_FAILED))) {
        receive(conn);
    }
    process_requests(conn);
    if (conn->has_deferred_read || conn->input.unread_size > 0) {
        kl_call_notify_next_request(conn);
    }
    if (!kl_conn_is_closed(conn) && is_finished(conn)) {
        kl_conn_close(conn, KL_CLOSE_SHUTDOWN, "the server is stopping");
    }
    if (!kl_conn_is_closed(conn)) {
        kl_input_copy_unread(&conn->input, &conn->processor->shared_buffer);
        charge_held_memory(conn);
    }
    if (!kl_conn_is_closed(conn)) {
        limit_small_frames(conn);
    }
    if (!kl_conn_is_closed(conn) && conn->needs_file_send) {
        start_file_send(conn);
    } else if (!kl_conn_is_closed(conn)) {
        update_watch_and_timer(conn);
    }
    if (conn->state == KL_CONN_MOVING) {
        kl_conn_move_continue(conn->processor);
    }
    conn->is_running = false;
    kl_conn_release(conn);
}

void kl_conn_on_ready(void *arg, unsigned events)
{
    process_events(arg, events);
}

void kl_conn_on_task(struct kl_task *task)
{
    struct kl_conn *conn = KL_CONTAINER_OF(task, struct kl_conn, task);
    conn->is_task_posted = false;
    if (!kl_conn_is_closed(conn)) {
        mark_recently_used(conn);
    }
    process_events(conn, 0);
    kl_conn_release(conn);
}

void kl_conn_on_budget(struct kl_task *task)
{
    struct kl_conn *conn = KL_CONTAINER_OF(task, struct kl_conn, waiter.task);
    conn->awaits_budget = false;
    if (!kl_conn_is_closed(conn)) {
        if (conn->waiter.got_exemption) {
            kl_input_take_exemption(&conn->input);
        }
        mark_recently_used(conn);
        process_events(conn, 0);
    } else if (conn->waiter.got_exemption) {
        kl_budget_release_exemption(budget_of(conn));
    }
    kl_conn_release(conn);
}

/* Why a connection whose stall timeout has passed must close, or NULL if it may stay. Unread
 * replies and delayed requests are tolerated unless memory is short or the connection is already
 * closing. */
static const char *stall_cause(const struct kl_conn *conn)
{
    if (awaits_rest_of_frame(conn)) {
        return "the rest of a request did not arrive";
    }
    const struct kl_budget *budget = budget_of(conn);
    if (!kl_budget_is_exhausted(budget) && !kl_budget_has_waiters(budget) &&
        conn->state != KL_CONN_CLOSING) {
        return NULL;
    }
    if (conn->is_socket_full) {
        return conn->charged_bytes > KL_SMALL_FRAME_BYTES || conn->state == KL_CONN_CLOSING
                   ? "queued.max.request.bytes is running out, and it did not read its replies"
                   : NULL;
    }
    return "queued.max.request.bytes is running out, and its large request did not finish";
}

void kl_conn_on_timer(struct kl_timer *timer)
{
    struct kl_conn *conn = KL_CONTAINER_OF(timer, struct kl_conn, timer);
    if (conn->auth_state != KL_CONN_AUTHENTICATED && now_ms(conn) >= conn->auth_deadline_ms) {
        kl_conn_close(conn, KL_CLOSE_AUTHENTICATION,
                      "it did not finish %s within klamm.authentication.timeout.ms (%lld)",
                      conn->auth_state == KL_CONN_TLS_HANDSHAKE ? "the TLS handshake" : "SASL",
                      (long long)conn->processor->policy->authentication_timeout_ms);
        return;
    }
    if (now_ms(conn) >= stall_deadline_ms(conn)) {
        const char *cause = stall_cause(conn);
        if (cause) {
            kl_conn_close(conn, KL_CLOSE_STALLED,
                          "%s within %sklamm.socket.stall.timeout.ms (%lld)", cause,
                          has_short_stall_timeout(conn) ? "a tenth of " : "",
                          (long long)conn->processor->policy->stall_ms);
            return;
        }
        conn->progress_ms = 0;
    }
    if (conn->muted_until_ms > 0 && now_ms(conn) >= conn->muted_until_ms) {
        conn->muted_until_ms = 0;
        mark_recently_used(conn);
    }
    process_events(conn, 0);
}
