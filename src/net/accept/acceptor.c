#include "accept/acceptor.h"

#include <errno.h>
#include <unistd.h>

#include "connection/processor.h"
#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"

/* How many sockets each listener may take before established connections have their turn. */
#define ACCEPTS_PER_PASS 8

#define RESOURCE_RETRY_MS 100

/* Another processor takes a connection when it has this many fewer than the home loop's. Short
 * connections that come one at a time then never cross threads. */
#define HANDOVER_MARGIN 2

/* A socket that waits, unread, to be closed. The wait slows a client that reconnects at once. */
struct held_socket {
    struct kl_socket_server *net;
    struct kl_list link;
    struct kl_timer timer;
    int fd;
};

static void close_held(struct kl_timer *timer)
{
    struct held_socket *held = KL_CONTAINER_OF(timer, struct held_socket, timer);
    kl_timer_stop(timer);
    kl_list_remove(&held->link);
    held->net->held_count--;
    close(held->fd);
    free(held);
}

static void hold(struct kl_socket_server *net, int fd, int64_t hold_ms)
{
    if (net->held_count >= net->policy->max_held) {
        close(fd);
        return;
    }
    struct held_socket *held = KL_NEW(struct held_socket);
    *held = (struct held_socket){ .net = net, .fd = fd };
    kl_list_push_back(&net->held, &held->link);
    net->held_count++;
    kl_timer_init(&held->timer, net->home, close_held);
    kl_timer_start(&held->timer, hold_ms);
}

static void refuse(struct kl_socket_server *net, const struct kl_arrival *arrival,
                   const struct kl_admission *admission)
{
    const struct kl_listener *listener = arrival->listener;
    char host[KL_IP_TEXT_SIZE];
    kl_ip_format(&arrival->ip, host);
    if (admission->verdict == KL_REFUSED_IP_RATE) {
        kl_series_add(listener->meters.closed[KL_CLOSE_RATE], 1);
        KL_LOG_LIMITED(NET, WARN,
                       "refused a connection from %s on %s: the address is over its "
                       "connection_creation_rate quota (%d a second)",
                       host, listener->name, admission->limit);
        hold(net, arrival->fd, admission->hold_ms);
        return;
    }
    kl_series_add(listener->meters.closed[KL_CLOSE_PER_IP], 1);
    KL_LOG_LIMITED(NET, WARN,
                   "refused a connection from %s on %s: the address is at "
                   "max.connections.per.ip%s (%d)",
                   host, listener->name, admission->is_override ? ".overrides" : "",
                   admission->limit);
    close(arrival->fd);
}

static struct kl_processor *choose_processor(const struct kl_socket_server *net)
{
    struct kl_processor *chosen = net->processors[0];
    size_t to_beat = chosen->load;
    to_beat = to_beat >= HANDOVER_MARGIN ? to_beat - HANDOVER_MARGIN + 1 : 0;
    for (size_t i = 1; i < net->taking_count && to_beat > 0; i++) {
        const size_t load = net->processors[i]->load;
        if (load < to_beat) {
            chosen = net->processors[i];
            to_beat = load;
        }
    }
    return chosen;
}

/* The mutex is held. */
static void set_gate(struct kl_listener *listener, struct kl_gate gate, bool lacks_resources)
{
    const bool was_blocked = kl_listener_is_blocked(listener);
    listener->gate = gate;
    listener->lacks_resources = lacks_resources;
    if (was_blocked != kl_listener_is_blocked(listener)) {
        const int64_t now_ms = kl_monotonic_ms();
        listener->blocked_ms += was_blocked ? now_ms - listener->blocked_since_ms : 0;
        listener->blocked_since_ms = now_ms;
    }
}

static bool is_resting(const struct kl_listener *listener, int64_t now_ms)
{
    return listener->lacks_resources && now_ms < listener->gate.opens_at_ms;
}

static void on_accept_failed(struct kl_socket_server *net, struct kl_listener *listener, int errnum)
{
    if (errnum == EAGAIN) {
        listener->may_have_backlog = false;
        return;
    }
    if (errnum != EMFILE && errnum != ENFILE && errnum != ENOBUFS && errnum != ENOMEM) {
        return; /* It was that one connection's failure. */
    }
    struct kl_error error;
    kl_fail_errno(&error, errnum, "listener %s cannot accept", listener->name);
    KL_LOG_LIMITED(NET, ERROR, "%s", error.message);
    const struct kl_gate rest = { .opens_at_ms = kl_loop_now_ms(net->home) + RESOURCE_RETRY_MS };
    pthread_mutex_lock(&net->mutex);
    set_gate(listener, rest, true);
    pthread_mutex_unlock(&net->mutex);
}

static bool accept_one(struct kl_socket_server *net, struct kl_listener *listener)
{
    const int64_t now_ms = kl_loop_now_ms(net->home);
    if (!listener->watch || !listener->may_have_backlog || is_resting(listener, now_ms)) {
        return false;
    }
    pthread_mutex_lock(&net->mutex);
    const struct kl_gate gate = kl_conn_quota_gate(net->quota, listener->quota, now_ms);
    pthread_mutex_unlock(&net->mutex);
    if (gate.cause != KL_GATE_OPEN) {
        return false;
    }

    union kl_sockaddr address = { .v6 = { 0 } };
    socklen_t size = sizeof(address);
    struct kl_arrival arrival = {
        .fd = accept4(listener->fd, &address.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC),
        .listener = listener,
    };
    if (arrival.fd < 0) {
        on_accept_failed(net, listener, errno);
        return false;
    }
    arrival.ip = kl_ip_from_sockaddr(&address.any, &arrival.port);
    kl_series_add(listener->meters.accepted, 1);

    pthread_mutex_lock(&net->mutex);
    const struct kl_admission admission =
        kl_conn_quota_admit(net->quota, listener->quota, &arrival.ip, now_ms);
    pthread_mutex_unlock(&net->mutex);
    if (admission.verdict == KL_ADMITTED) {
        arrival.slot = admission.slot;
        kl_processor_give(choose_processor(net), &arrival);
    } else {
        refuse(net, &arrival, &admission);
    }
    return true;
}

/* Offers each listener one socket. Whoever was served last goes last, so listeners that wait for
 * the same slots share them evenly. */
static bool accept_round(struct kl_socket_server *net)
{
    const size_t count = net->policy->listeners.count;
    const size_t first = net->next_turn;
    bool any = false;
    for (size_t i = first; i < first + count; i++) {
        const struct kl_listener_policy *rules = &net->policy->listeners.items[i % count];
        if (accept_one(net, rules->listener)) {
            any = true;
            net->next_turn = rules->is_protected ? net->next_turn : (i + 1) % count;
        }
    }
    return any;
}

static void report_blocked(const struct kl_socket_server *net,
                           const struct kl_listener_policy *rules)
{
    const struct kl_listener *listener = rules->listener;
    const enum kl_gate_cause cause = listener->gate.cause;
    const bool is_own = cause == KL_GATE_LISTENER_FULL || cause == KL_GATE_LISTENER_RATE;
    const bool is_rate = cause == KL_GATE_BROKER_RATE || cause == KL_GATE_LISTENER_RATE;
    const struct kl_conn_limits *limits = is_own ? &rules->limits : &net->policy->limits;
    struct kl_arena arena = { 0 };
    const struct kl_str setting = kl_socket_server_blame(net->policy, listener, &arena);
    KL_LOG_LIMITED(NET, WARN, "new connections to listener %s wait: it is at %.*s (%d)",
                   listener->name, KL_STR_ARG(setting),
                   is_rate ? limits->max_rate : limits->max_connections);
    kl_arena_fini(&arena);
}

/* Returns when the gate opens by itself, or INT64_MAX. */
static int64_t update_gate(struct kl_socket_server *net, const struct kl_listener_policy *rules)
{
    struct kl_listener *listener = rules->listener;
    const int64_t now_ms = kl_loop_now_ms(net->home);
    const enum kl_gate_cause before = listener->gate.cause;
    if (!is_resting(listener, now_ms)) {
        pthread_mutex_lock(&net->mutex);
        set_gate(listener, kl_conn_quota_gate(net->quota, listener->quota, now_ms), false);
        pthread_mutex_unlock(&net->mutex);
    }
    const bool is_blocked = kl_listener_is_blocked(listener);
    kl_watch_set(listener->watch, is_blocked ? 0 : KL_READABLE);
    listener->may_have_backlog = listener->may_have_backlog || is_blocked;
    if (listener->gate.cause != KL_GATE_OPEN && listener->gate.cause != before) {
        report_blocked(net, rules);
    }
    return listener->gate.opens_at_ms > now_ms ? listener->gate.opens_at_ms : INT64_MAX;
}

static void on_readable(void *arg, unsigned events)
{
    (void)events;
    struct kl_listener *listener = arg;
    listener->may_have_backlog = true;
    kl_acceptor_run(listener->net);
}

/* Returns when to try again, or INT64_MAX. */
static int64_t tend(struct kl_socket_server *net, const struct kl_listener_policy *rules)
{
    struct kl_listener *listener = rules->listener;
    if (!listener->is_listening || net->is_held_back) {
        return INT64_MAX;
    }
    if (!listener->watch) {
        listener->net = net;
        if (kl_watch_open(net->home, listener->fd, on_readable, listener, &listener->watch) !=
            KL_OK) {
            KL_LOG_LIMITED(NET, ERROR, "listener %s cannot be polled", listener->name);
            return kl_loop_now_ms(net->home) + RESOURCE_RETRY_MS;
        }
    }
    return update_gate(net, rules);
}

void kl_acceptor_run(struct kl_socket_server *net)
{
    KL_ASSERT_OWNER(net->home);
    if (net->is_unbound) {
        return;
    }
    for (int round = 0; round < ACCEPTS_PER_PASS && accept_round(net); round++) {
    }
    int64_t next_ms = INT64_MAX;
    KL_EACH(rules, net->policy->listeners) {
        const int64_t opens_at_ms = tend(net, rules);
        next_ms = KL_MIN(next_ms, opens_at_ms);
    }
    if (next_ms == INT64_MAX) {
        kl_timer_stop(&net->gate_timer);
    } else {
        kl_timer_start_at(&net->gate_timer, next_ms);
    }
    kl_socket_server_evict(net);
}

static void on_gate_timer(struct kl_timer *timer)
{
    kl_acceptor_run(KL_CONTAINER_OF(timer, struct kl_socket_server, gate_timer));
}

static void on_wake(struct kl_task *task)
{
    struct kl_socket_server *net = KL_CONTAINER_OF(task, struct kl_socket_server, wake);
    pthread_mutex_lock(&net->mutex);
    net->is_wake_posted = false;
    pthread_mutex_unlock(&net->mutex);
    kl_acceptor_run(net);
}

void kl_acceptor_init(struct kl_socket_server *net)
{
    net->wake.run = on_wake;
    kl_timer_init(&net->gate_timer, net->home, on_gate_timer);
    kl_list_init(&net->held);
}

enum kl_status kl_acceptor_listen(struct kl_socket_server *net,
                                  const struct kl_listener_policy *rules, struct kl_error *error)
{
    struct kl_listener *listener = rules->listener;
    kl_socket_configure(listener->fd, &rules->socket);
    if (listen(listener->fd, net->policy->backlog) != 0) {
        return kl_listener_fail(listener, errno, error);
    }
    listener->is_listening = true;
    char endpoint[KL_ENDPOINT_TEXT_SIZE];
    KL_INFO(NET, "listener %s (%s) accepts on %s%s", listener->name,
            kl_security_protocol_name(listener->protocol),
            kl_endpoint_format(listener->host, listener->port, endpoint),
            rules->is_protected ? ", protected from the broker's limits" : "");
    return KL_OK;
}

void kl_acceptor_unlisten(struct kl_listener *listener)
{
    if (listener->watch) {
        kl_watch_close(listener->watch);
        listener->watch = NULL;
    }
    listener->is_listening = false;
    set_gate(listener, (struct kl_gate){ .cause = KL_GATE_OPEN }, false);
    kl_listener_unbind(listener);
}

void kl_acceptor_stop(struct kl_socket_server *net)
{
    pthread_mutex_lock(&net->mutex);
    net->is_unbound = true;
    KL_EACH(rules, net->policy->listeners) {
        kl_acceptor_unlisten(rules->listener);
    }
    pthread_mutex_unlock(&net->mutex);
    kl_timer_stop(&net->gate_timer);
    KL_LIST_EACH(link, &net->held) {
        close_held(&KL_CONTAINER_OF(link, struct held_socket, link)->timer);
    }
}

/* The mutex is held. */
static bool a_gate_has_changed(const struct kl_socket_server *net, int64_t now_ms)
{
    KL_EACH(rules, net->policy->listeners) {
        const struct kl_listener *listener = rules->listener;
        if (listener->gate.cause != KL_GATE_OPEN &&
            kl_conn_quota_gate(net->quota, listener->quota, now_ms).cause != listener->gate.cause) {
            return true;
        }
    }
    return false;
}

bool kl_acceptor_release(struct kl_socket_server *net, struct kl_conn_slot slot,
                         bool only_if_excess)
{
    bool is_released = true;
    pthread_mutex_lock(&net->mutex);
    if (only_if_excess) {
        is_released = kl_conn_quota_evict(net->quota, slot);
    } else {
        kl_conn_quota_release(net->quota, slot);
    }
    if (!net->is_wake_posted && a_gate_has_changed(net, kl_loop_now_ms(kl_loop_current()))) {
        net->is_wake_posted = true;
        kl_loop_post(net->home, &net->wake);
    }
    pthread_mutex_unlock(&net->mutex);
    return is_released;
}
