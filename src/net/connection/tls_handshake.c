/* Schedules the TLS handshakes of a processor's connections within its CPU and memory limits. */
#include "connection/tls_handshake.h"

#include "connection/conn_internal.h"
#include "klamm/base/clock.h"
#include "klamm/config/config.h"

/* The CPU time for handshakes in each loop iteration. Iterations are told apart by the loop's
 * millisecond clock, so the slice must be at least 1 ms to ensure that the clock has moved on
 * afterwards. */
#define SLICE_NS 1000000

/* An unfinished handshake that is this old may be closed if others are waiting for memory. */
#define STALLED_AFTER_MS 500

#define MIN_SHARE_BYTES KL_MIB

static bool has_cpu_time(struct kl_tls_handshake_queue *queue)
{
    const int64_t now_ms = kl_loop_now_ms(queue->timer.loop);
    if (now_ms != queue->iteration_ms) {
        queue->iteration_ms = now_ms;
        queue->spent_ns = 0;
    }
    return queue->spent_ns < SLICE_NS;
}

static struct kl_processor *processor_of(const struct kl_tls_handshake_queue *queue)
{
    return KL_CONTAINER_OF(queue, struct kl_processor, tls_handshakes);
}

/* The memory for one processor's handshakes. All processors together get a third of the budget,
 * which stays below every tier's threshold, so requests of any size can still be read. */
static size_t share_bytes(const struct kl_tls_handshake_queue *queue)
{
    const struct kl_processor *processor = processor_of(queue);
    const size_t count =
        (size_t)kl_config_int(processor->policy->config, KL_SET_NUM_NETWORK_THREADS);
    return KL_MAX(processor->server->budget.limit_bytes / 3 / count, MIN_SHARE_BYTES);
}

static bool has_memory(const struct kl_tls_handshake_queue *queue)
{
    return queue->charged_bytes < share_bytes(queue);
}

/* The share can be exceeded, because handshakes on the protected listener do not wait for
 * memory, and a handshake can grow after it has begun. */
static bool is_over_twice_share(const struct kl_tls_handshake_queue *queue)
{
    return queue->charged_bytes / 2 > share_bytes(queue);
}

static void set_charged_bytes(struct kl_conn *conn, size_t size)
{
    const size_t before = conn->tls_handshake.charged_bytes;
    conn->tls_handshake.charged_bytes = size;
    conn->processor->tls_handshakes.charged_bytes += size - before;
    if (size > before) {
        kl_budget_charge(conn->account, size - before);
    } else if (size < before) {
        kl_budget_refund(conn->account, before - size);
    }
}

static void close_stalled(struct kl_tls_handshake_queue *queue)
{
    const int64_t now_ms = kl_loop_now_ms(queue->timer.loop);
    while (!has_memory(queue)) {
        struct kl_conn *oldest = KL_CONTAINER_OF(queue->in_progress.next, struct kl_conn,
                                                 tls_handshake.in_progress_link);
        /* A handshake that is queued, or has unread input, is waiting for the server and has not
         * stalled. */
        const bool is_stalling = now_ms - oldest->tls_handshake.started_ms >= STALLED_AFTER_MS &&
                                 !kl_list_is_linked(&oldest->tls_handshake.waiting_link) &&
                                 !kl_stream_has_input(&oldest->stream);
        if (!is_over_twice_share(queue) && (!is_stalling || kl_list_is_empty(&queue->waiting))) {
            return;
        }
        kl_conn_note_refusal(oldest, "queued.max.request.bytes");
        kl_conn_close(oldest, KL_CLOSE_STALLED,
                      "its TLS handshake was the oldest, and unfinished ones hold their share of "
                      "queued.max.request.bytes");
    }
}

static void resume_first(struct kl_tls_handshake_queue *queue, struct kl_list *list)
{
    queue->resumed =
        KL_CONTAINER_OF(kl_list_pop_front(list), struct kl_conn, tls_handshake.waiting_link);
    kl_conn_on_ready(queue->resumed, KL_READABLE);
    queue->resumed = NULL;
}

static void resume_waiting(struct kl_timer *timer)
{
    struct kl_tls_handshake_queue *queue =
        KL_CONTAINER_OF(timer, struct kl_tls_handshake_queue, timer);
    close_stalled(queue);
    while (!kl_list_is_empty(&queue->priority) && has_cpu_time(queue)) {
        resume_first(queue, &queue->priority);
    }
    while (!kl_list_is_empty(&queue->waiting) && has_cpu_time(queue) && has_memory(queue)) {
        resume_first(queue, &queue->waiting);
    }
    if (!kl_list_is_empty(&queue->priority) || !kl_list_is_empty(&queue->waiting)) {
        kl_timer_start(timer, 1);
    }
}

static void start_timer(struct kl_tls_handshake_queue *queue)
{
    if (!kl_timer_is_active(&queue->timer)) {
        kl_timer_start(&queue->timer, 1);
    }
}

void kl_tls_handshake_queue_init(struct kl_tls_handshake_queue *queue, struct kl_loop *loop)
{
    kl_list_init(&queue->priority);
    kl_list_init(&queue->waiting);
    kl_list_init(&queue->in_progress);
    kl_timer_init(&queue->timer, loop, resume_waiting);
}

void kl_tls_handshake_remove(struct kl_conn *conn)
{
    kl_list_remove(&conn->tls_handshake.waiting_link);
    kl_list_remove(&conn->tls_handshake.in_progress_link);
    set_charged_bytes(conn, 0);
}

bool kl_tls_handshake_begin_read(struct kl_conn *conn)
{
    struct kl_tls_handshake_queue *queue = &conn->processor->tls_handshakes;
    const struct kl_listener_policy *listener_policy = conn->conn_set->listener_policy;
    /* Handshakes on the protected listener have priority, and so do those already in progress,
     * whose cost is partly spent. */
    const bool has_priority = listener_policy->is_protected || conn->stream.tls;
    const bool may_skip_queue =
        has_priority || (kl_list_is_empty(&queue->priority) && kl_list_is_empty(&queue->waiting) &&
                         has_memory(queue));
    if (conn != queue->resumed && !(may_skip_queue && has_cpu_time(queue))) {
        kl_list_push_back(has_priority ? &queue->priority : &queue->waiting,
                          &conn->tls_handshake.waiting_link);
        start_timer(queue);
        return false;
    }
    queue->read_began_ns = kl_monotonic_ns();
    if (!conn->stream.tls) {
        conn->stream.tls = kl_tls_new(listener_policy->security.tls, NULL);
        conn->tls_handshake.started_ms = kl_loop_now_ms(queue->timer.loop);
        kl_list_push_back(&queue->in_progress, &conn->tls_handshake.in_progress_link);
    }
    return true;
}

enum kl_status kl_tls_handshake_end_read(struct kl_conn *conn, enum kl_status status,
                                         struct kl_error *error)
{
    struct kl_tls_handshake_queue *queue = &conn->processor->tls_handshakes;
    queue->spent_ns += kl_monotonic_ns() - queue->read_began_ns;
    if (status != KL_OK || kl_stream_is_handshaking(&conn->stream)) {
        set_charged_bytes(conn, kl_tls_handshake_bytes(conn->stream.tls));
        if (is_over_twice_share(queue)) {
            start_timer(queue);
        }
        return status;
    }
    kl_tls_handshake_remove(conn);
    /* With SASL_SSL, the principal comes from SASL and not from the client's certificate. */
    if (!conn->authenticator) {
        char *name = NULL;
        if (kl_tls_peer_name(conn->stream.tls, &name, error) != KL_OK) {
            return KL_DENIED;
        }
        if (name) {
            kl_conn_assign_user(conn, name);
            free(name);
        }
        kl_series_add(conn->listener->metrics.authenticated, 1);
    }
    conn->auth_state = conn->authenticator ? KL_CONN_SASL_EXCHANGE : KL_CONN_AUTHENTICATED;
    return KL_OK;
}
