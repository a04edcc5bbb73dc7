#include "handshakes.h"

#include "conn.h"
#include "klamm/base/clock.h"

/* The loop's clock counts milliseconds, so a slice of one is sure to end in a later pass. */
#define SLICE_NS 1000000

static bool has_time(struct kl_handshakes *handshakes)
{
    const int64_t now_ms = kl_loop_now_ms(handshakes->timer.loop);
    if (now_ms != handshakes->pass_ms) {
        handshakes->pass_ms = now_ms;
        handshakes->spent_ns = 0;
    }
    return handshakes->spent_ns < SLICE_NS;
}

static void call_waiting(struct kl_timer *timer)
{
    struct kl_handshakes *handshakes = KL_CONTAINER_OF(timer, struct kl_handshakes, timer);
    while (!kl_list_is_empty(&handshakes->waiting) && has_time(handshakes)) {
        handshakes->called = KL_CONTAINER_OF(kl_list_pop_front(&handshakes->waiting),
                                             struct kl_conn, handshake_link);
        kl_conn_on_ready(handshakes->called, KL_READABLE);
        handshakes->called = NULL;
    }
    if (!kl_list_is_empty(&handshakes->waiting)) {
        kl_timer_start(timer, 1);
    }
}

void kl_handshakes_init(struct kl_handshakes *handshakes, struct kl_loop *loop)
{
    kl_list_init(&handshakes->waiting);
    kl_timer_init(&handshakes->timer, loop, call_waiting);
}

bool kl_handshake_take_turn(struct kl_conn *conn)
{
    struct kl_handshakes *handshakes = &conn->processor->handshakes;
    const struct kl_listener_policy *rules = conn->lane->rules;
    /* Peers go first, and so does a handshake that is half paid for. */
    const bool is_urgent = rules->is_protected || conn->stream.tls;
    const bool is_next = is_urgent || kl_list_is_empty(&handshakes->waiting);
    if (conn != handshakes->called && !(is_next && has_time(handshakes))) {
        (is_urgent ? kl_list_push_front : kl_list_push_back)(&handshakes->waiting,
                                                             &conn->handshake_link);
        if (!kl_timer_is_active(&handshakes->timer)) {
            kl_timer_start(&handshakes->timer, 1);
        }
        return false;
    }
    handshakes->turn_began_ns = kl_monotonic_ns();
    if (!conn->stream.tls) {
        conn->stream.tls = kl_tls_new(rules->security.tls, NULL);
    }
    return true;
}

enum kl_status kl_handshake_end_turn(struct kl_conn *conn, enum kl_status status,
                                     struct kl_error *error)
{
    struct kl_handshakes *handshakes = &conn->processor->handshakes;
    handshakes->spent_ns += kl_monotonic_ns() - handshakes->turn_began_ns;
    if (status != KL_OK || kl_stream_is_handshaking(&conn->stream)) {
        return status;
    }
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
