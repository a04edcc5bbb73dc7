#include "connection/tls_handshake.h"

#include "connection/conn_internal.h"
#include "klamm/base/clock.h"
#include "klamm/config/config.h"

/* The loop's clock counts milliseconds, so a slice of one is sure to end in a later pass. */
#define SLICE_NS 1000000

/* How long a handshake may hold its memory while others wait for it. */
#define GRACE_MS 500

#define MIN_SHARE_BYTES KL_MIB

static bool has_time(struct kl_handshakes *handshakes)
{
    const int64_t now_ms = kl_loop_now_ms(handshakes->timer.loop);
    if (now_ms != handshakes->pass_ms) {
        handshakes->pass_ms = now_ms;
        handshakes->spent_ns = 0;
    }
    return handshakes->spent_ns < SLICE_NS;
}

static struct kl_processor *processor_of(const struct kl_handshakes *handshakes)
{
    return KL_CONTAINER_OF(handshakes, struct kl_processor, handshakes);
}

/* All processors together get a third of the budget, which leaves room for requests of any size. */
static size_t share_bytes(const struct kl_handshakes *handshakes)
{
    const struct kl_processor *processor = processor_of(handshakes);
    const size_t count =
        (size_t)kl_config_int(processor->policy->config, KL_SET_NUM_NETWORK_THREADS);
    return KL_MAX(processor->net->budget.limit_bytes / 3 / count, MIN_SHARE_BYTES);
}

static bool has_room(const struct kl_handshakes *handshakes)
{
    return handshakes->charged_bytes < share_bytes(handshakes);
}

/* Peers do not wait for room, and a handshake may grow after it has begun. */
static bool is_far_over(const struct kl_handshakes *handshakes)
{
    return handshakes->charged_bytes / 2 > share_bytes(handshakes);
}

static void set_charge(struct kl_conn *conn, size_t size)
{
    struct kl_budget *budget = &conn->processor->net->budget;
    const size_t before = conn->handshake.charged_bytes;
    conn->handshake.charged_bytes = size;
    conn->processor->handshakes.charged_bytes += size - before;
    if (size > before) {
        kl_budget_charge(budget, size - before);
    } else if (size < before) {
        kl_budget_refund(budget, before - size);
    }
}

static void make_room(struct kl_handshakes *handshakes)
{
    const int64_t now_ms = kl_loop_now_ms(handshakes->timer.loop);
    while (!has_room(handshakes)) {
        struct kl_conn *oldest =
            KL_CONTAINER_OF(handshakes->begun.next, struct kl_conn, handshake.begun_link);
        /* One that waits for its turn is not stalling. */
        const bool is_stalling = now_ms - oldest->handshake.begun_ms >= GRACE_MS &&
                                 !kl_list_is_linked(&oldest->handshake.waiting_link) &&
                                 !kl_stream_has_input(&oldest->stream);
        if (!is_far_over(handshakes) && (!is_stalling || kl_list_is_empty(&handshakes->waiting))) {
            return;
        }
        kl_conn_close(oldest, KL_CLOSE_STALLED,
                      "its TLS handshake was the oldest, and unfinished ones hold their share of "
                      "queued.max.request.bytes");
    }
}

static void call_from(struct kl_handshakes *handshakes, struct kl_list *queue)
{
    handshakes->called =
        KL_CONTAINER_OF(kl_list_pop_front(queue), struct kl_conn, handshake.waiting_link);
    kl_conn_on_ready(handshakes->called, KL_READABLE);
    handshakes->called = NULL;
}

static void call_waiting(struct kl_timer *timer)
{
    struct kl_handshakes *handshakes = KL_CONTAINER_OF(timer, struct kl_handshakes, timer);
    make_room(handshakes);
    while (!kl_list_is_empty(&handshakes->urgent) && has_time(handshakes)) {
        call_from(handshakes, &handshakes->urgent);
    }
    while (!kl_list_is_empty(&handshakes->waiting) && has_time(handshakes) &&
           has_room(handshakes)) {
        call_from(handshakes, &handshakes->waiting);
    }
    if (!kl_list_is_empty(&handshakes->urgent) || !kl_list_is_empty(&handshakes->waiting)) {
        kl_timer_start(timer, 1);
    }
}

static void look_soon(struct kl_handshakes *handshakes)
{
    if (!kl_timer_is_active(&handshakes->timer)) {
        kl_timer_start(&handshakes->timer, 1);
    }
}

void kl_handshakes_init(struct kl_handshakes *handshakes, struct kl_loop *loop)
{
    kl_list_init(&handshakes->urgent);
    kl_list_init(&handshakes->waiting);
    kl_list_init(&handshakes->begun);
    kl_timer_init(&handshakes->timer, loop, call_waiting);
}

void kl_handshake_forget(struct kl_conn *conn)
{
    kl_list_remove(&conn->handshake.waiting_link);
    kl_list_remove(&conn->handshake.begun_link);
    set_charge(conn, 0);
}

bool kl_handshake_take_turn(struct kl_conn *conn)
{
    struct kl_handshakes *handshakes = &conn->processor->handshakes;
    const struct kl_listener_policy *rules = conn->lane->rules;
    /* Peers go first, and so does a handshake that is half paid for. */
    const bool is_urgent = rules->is_protected || conn->stream.tls;
    const bool is_next =
        is_urgent || (kl_list_is_empty(&handshakes->urgent) &&
                      kl_list_is_empty(&handshakes->waiting) && has_room(handshakes));
    if (conn != handshakes->called && !(is_next && has_time(handshakes))) {
        kl_list_push_back(is_urgent ? &handshakes->urgent : &handshakes->waiting,
                          &conn->handshake.waiting_link);
        look_soon(handshakes);
        return false;
    }
    handshakes->turn_began_ns = kl_monotonic_ns();
    if (!conn->stream.tls) {
        conn->stream.tls = kl_tls_new(rules->security.tls, NULL);
        conn->handshake.begun_ms = kl_loop_now_ms(handshakes->timer.loop);
        kl_list_push_back(&handshakes->begun, &conn->handshake.begun_link);
    }
    return true;
}

enum kl_status kl_handshake_end_turn(struct kl_conn *conn, enum kl_status status,
                                     struct kl_error *error)
{
    struct kl_handshakes *handshakes = &conn->processor->handshakes;
    handshakes->spent_ns += kl_monotonic_ns() - handshakes->turn_began_ns;
    if (status != KL_OK || kl_stream_is_handshaking(&conn->stream)) {
        set_charge(conn, kl_tls_handshake_bytes(conn->stream.tls));
        if (is_far_over(handshakes)) {
            look_soon(handshakes);
        }
        return status;
    }
    kl_handshake_forget(conn);
    /* Under SASL, a certificate only opens the door; the name comes from the login. */
    if (!conn->login) {
        char *name = NULL;
        if (kl_tls_peer_name(conn->stream.tls, &name, error) != KL_OK) {
            return KL_DENIED;
        }
        if (name) {
            kl_conn_set_user(conn, name);
            free(name);
        }
        conn->trusted_by_ms = 0;
        kl_series_add(conn->listener->meters.authenticated, 1);
    }
    conn->is_handshaking = false;
    return KL_OK;
}
