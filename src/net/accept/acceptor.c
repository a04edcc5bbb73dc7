/* Accepts sockets within the connection quotas, and assigns each to a processor. */
#include "accept/acceptor.h"

#include <errno.h>
#include <unistd.h>

#include "connection/processor.h"
#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/base/time_slice.h"
#include "klamm/metrics/refusals.h"

/* The most sockets that each listener accepts in one time slice. */
#define ACCEPTS_PER_RUN 8

#define RESOURCE_RETRY_MS 100

/* A new connection goes to another loop only if that loop has at least this many fewer
 * connections than the acceptor loop. Short connections that arrive one at a time thus never
 * cross threads. */
#define HANDOVER_MARGIN 2

struct kl_acceptor {
    struct kl_socket_server *server;
    struct kl_task wake; /* Posted when a closed connection may have unblocked a listener. */
    bool is_wake_posted; /* Guarded by the server's mutex. */
    struct kl_timer retry_timer; /* Fires when a rate limit or a back-off ends. */
    size_t next_listener;        /* The index of the listener that gets the next free slot. */
    struct kl_list throttled;    /* Of struct throttled_socket. */
    size_t throttled_count;
};

/* A socket whose address exceeded its creation rate. It stays unread and is closed after a
 * delay, which slows down a client that reconnects immediately (KIP-612). */
struct throttled_socket {
    struct kl_socket_server *server;
    struct kl_list link;
    struct kl_timer timer;
    int fd;
};

static void close_throttled(struct kl_timer *timer)
{
    struct throttled_socket *throttled = KL_CONTAINER_OF(timer, struct throttled_socket, timer);
    kl_timer_stop(timer);
    kl_list_remove(&throttled->link);
    throttled->server->acceptor->throttled_count--;
    close(throttled->fd);
    free(throttled);
}

static void close_after_delay(struct kl_socket_server *server, int fd, int64_t close_delay_ms)
{
    if (server->acceptor->throttled_count >= server->policy->max_throttled_sockets) {
        close(fd);
        return;
    }
    struct throttled_socket *throttled = KL_NEW(struct throttled_socket);
    *throttled = (struct throttled_socket){ .server = server, .fd = fd };
    kl_list_push_back(&server->acceptor->throttled, &throttled->link);
    server->acceptor->throttled_count++;
    kl_timer_init(&throttled->timer, server->acceptor_loop, close_throttled);
    kl_timer_start(&throttled->timer, close_delay_ms);
}

static void refuse(struct kl_socket_server *server, const struct kl_accepted_socket *accepted,
                   const struct kl_admission *admission)
{
    const struct kl_listener *listener = accepted->listener;
    char host[KL_IP_TEXT_SIZE];
    kl_ip_format(&accepted->ip, host);
    struct kl_refusal refusal = { "connection_creation_rate", listener->name, kl_str_from(host) };
    if (admission->result == KL_REFUSED_IP_RATE) {
        kl_refusal_note(&refusal);
        kl_series_add(listener->metrics.closed[KL_CLOSE_RATE], 1);
        KL_LOG_LIMITED(NET, WARN,
                       "refused a connection from %s on %s: the address is over its "
                       "connection_creation_rate quota (%d a second)",
                       host, listener->name, admission->limit);
        close_after_delay(server, accepted->fd, admission->close_delay_ms);
        return;
    }
    refusal.limit =
        admission->is_override ? "max.connections.per.ip.overrides" : "max.connections.per.ip";
    kl_refusal_note(&refusal);
    kl_series_add(listener->metrics.closed[KL_CLOSE_PER_IP], 1);
    KL_LOG_LIMITED(NET, WARN, "refused a connection from %s on %s: the address is at %s (%d)", host,
                   listener->name, refusal.limit, admission->limit);
    close(accepted->fd);
}

static struct kl_processor *choose_processor(const struct kl_socket_server *server)
{
    struct kl_processor *chosen = server->processors[0];
    size_t threshold = kl_processor_load(chosen);
    threshold = threshold >= HANDOVER_MARGIN ? threshold - HANDOVER_MARGIN + 1 : 0;
    for (size_t i = 1; i < server->active_processor_count && threshold > 0; i++) {
        const size_t load = kl_processor_load(server->processors[i]);
        if (load < threshold) {
            chosen = server->processors[i];
            threshold = load;
        }
    }
    return chosen;
}

/* Records why the listener is blocked, and accounts for the time blocked. The caller holds the
 * server's mutex. */
static void set_block(struct kl_listener *listener, struct kl_accept_block block,
                      bool lacks_resources)
{
    const bool was_blocked = kl_listener_is_blocked(listener);
    listener->block = block;
    listener->lacks_resources = lacks_resources;
    if (was_blocked != kl_listener_is_blocked(listener)) {
        const int64_t now_ms = kl_monotonic_ms();
        listener->blocked_ms += was_blocked ? now_ms - listener->blocked_since_ms : 0;
        listener->blocked_since_ms = now_ms;
    }
}

static bool is_backing_off(const struct kl_listener *listener, int64_t now_ms)
{
    return listener->lacks_resources && now_ms < listener->block.until_ms;
}

static void on_accept_failed(struct kl_socket_server *server, struct kl_listener *listener,
                             int errnum)
{
    if (errnum == EAGAIN) {
        listener->accepts_left = 0;
        return;
    }
    if (errnum != EMFILE && errnum != ENFILE && errnum != ENOBUFS && errnum != ENOMEM) {
        return; /* Only that connection failed; the listener is healthy. */
    }
    struct kl_error error;
    kl_fail_errno(&error, errnum, "listener %s cannot accept", listener->name);
    KL_LOG_LIMITED(NET, ERROR, "%s", error.message);
    const struct kl_accept_block backoff = { .until_ms = kl_loop_now_ms(server->acceptor_loop) +
                                                         RESOURCE_RETRY_MS };
    pthread_mutex_lock(&server->mutex);
    set_block(listener, backoff, true);
    pthread_mutex_unlock(&server->mutex);
}

static bool accept_one(struct kl_socket_server *server, struct kl_listener *listener)
{
    const int64_t now_ms = kl_loop_now_ms(server->acceptor_loop);
    if (!listener->watch || listener->accepts_left == 0 || is_backing_off(listener, now_ms)) {
        return false;
    }
    pthread_mutex_lock(&server->mutex);
    const struct kl_accept_block block =
        kl_conn_quota_check(server->quota, listener->quota, now_ms);
    pthread_mutex_unlock(&server->mutex);
    if (block.cause != KL_NOT_BLOCKED) {
        return false;
    }

    listener->accepts_left--;
    union kl_sockaddr address = { .v6 = { 0 } };
    socklen_t size = sizeof(address);
    struct kl_accepted_socket accepted = {
        .fd = accept4(listener->fd, &address.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC),
        .listener = listener,
    };
    if (accepted.fd < 0) {
        on_accept_failed(server, listener, errno);
        return false;
    }
    accepted.ip = kl_ip_from_sockaddr(&address.any, &accepted.port);
    kl_series_add(listener->metrics.accepted, 1);

    pthread_mutex_lock(&server->mutex);
    const struct kl_admission admission =
        kl_conn_quota_admit(server->quota, listener->quota, &accepted.ip, now_ms);
    pthread_mutex_unlock(&server->mutex);
    if (admission.result == KL_ADMITTED) {
        accepted.slot = admission.slot;
        kl_processor_assign(choose_processor(server), &accepted);
    } else {
        refuse(server, &accepted, &admission);
    }
    return true;
}

/* Accepts at most one socket from each listener. The next round starts after the last
 * unprotected listener that accepted, so listeners that compete for the same slots share them
 * evenly. */
static bool accept_round(struct kl_socket_server *server)
{
    const size_t count = server->policy->listeners.count;
    const size_t first = server->acceptor->next_listener;
    bool any = false;
    for (size_t i = first; i < first + count; i++) {
        const struct kl_listener_policy *listener_policy =
            &server->policy->listeners.items[i % count];
        if (accept_one(server, listener_policy->listener)) {
            any = true;
            server->acceptor->next_listener =
                listener_policy->is_protected ? server->acceptor->next_listener : (i + 1) % count;
        }
    }
    return any;
}

static void report_blocked(const struct kl_socket_server *server,
                           const struct kl_listener_policy *listener_policy)
{
    const struct kl_listener *listener = listener_policy->listener;
    const enum kl_accept_block_cause cause = listener->block.cause;
    const bool is_own = cause == KL_BLOCKED_LISTENER_FULL || cause == KL_BLOCKED_LISTENER_RATE;
    const bool is_rate = cause == KL_BLOCKED_BROKER_RATE || cause == KL_BLOCKED_LISTENER_RATE;
    const struct kl_conn_limits *limits =
        is_own ? &listener_policy->limits : &server->policy->limits;
    struct kl_arena arena = { 0 };
    const struct kl_str setting = kl_socket_server_blocking_limit(server->policy, listener, &arena);
    if (is_rate) {
        /* Such a block comes and goes too quickly for the status page to catch it. */
        kl_refusal_note(&(struct kl_refusal){ setting.data, listener->name, .is_delay = true });
    }
    KL_LOG_LIMITED(NET, WARN, "new connections to listener %s wait: it is at %.*s (%d)",
                   listener->name, KL_STR_ARG(setting),
                   is_rate ? limits->max_rate : limits->max_connections);
    kl_arena_fini(&arena);
}

/* Checks the quota again, and polls the listener only if it is not blocked. Returns the time at
 * which a rate limit or back-off ends, or INT64_MAX if there is none. */
static int64_t update_block(struct kl_socket_server *server,
                            const struct kl_listener_policy *listener_policy)
{
    struct kl_listener *listener = listener_policy->listener;
    const int64_t now_ms = kl_loop_now_ms(server->acceptor_loop);
    const enum kl_accept_block_cause before = listener->block.cause;
    if (!is_backing_off(listener, now_ms)) {
        pthread_mutex_lock(&server->mutex);
        set_block(listener, kl_conn_quota_check(server->quota, listener->quota, now_ms), false);
        pthread_mutex_unlock(&server->mutex);
    }
    const bool is_blocked = kl_listener_is_blocked(listener);
    kl_watch_set(listener->watch, is_blocked ? 0 : KL_READABLE);
    if (is_blocked) {
        listener->accepts_left = ACCEPTS_PER_RUN;
    }
    if (listener->block.cause != KL_NOT_BLOCKED && listener->block.cause != before) {
        report_blocked(server, listener_policy);
    }
    return listener->block.until_ms > now_ms ? listener->block.until_ms : INT64_MAX;
}

/* An accept that finds nothing costs almost as much as one that succeeds, because the kernel
 * allocates the socket first. So assume that one socket waits, unless the listener was readable in
 * the previous iteration too. */
static void on_readable(void *arg, unsigned events)
{
    (void)events;
    struct kl_listener *listener = arg;
    const uint64_t iteration = kl_loop_iteration(listener->server->acceptor_loop);
    listener->accepts_left = iteration == listener->readable_iteration + 1 ? ACCEPTS_PER_RUN : 1;
    listener->readable_iteration = iteration;
    kl_acceptor_run(listener->server);
}

/* Opens the listener's watch if needed, and updates its blocked state. Returns the time at which
 * to do so again, or INT64_MAX. */
static int64_t update_listener(struct kl_socket_server *server,
                               const struct kl_listener_policy *listener_policy)
{
    struct kl_listener *listener = listener_policy->listener;
    if (!listener->is_listening || server->awaits_initial_config) {
        return INT64_MAX;
    }
    if (!listener->watch) {
        listener->server = server;
        if (kl_watch_open(server->acceptor_loop, listener->fd, on_readable, listener,
                          &listener->watch) != KL_OK) {
            KL_LOG_LIMITED(NET, ERROR, "listener %s cannot be polled", listener->name);
            return kl_loop_now_ms(server->acceptor_loop) + RESOURCE_RETRY_MS;
        }
    }
    return update_block(server, listener_policy);
}

void kl_acceptor_run(struct kl_socket_server *server)
{
    KL_ASSERT_OWNER(server->acceptor_loop);
    if (server->is_unbound) {
        return;
    }
    struct kl_time_slice slice = kl_time_slice_begin(server->acceptor_loop);
    while (accept_round(server) && kl_time_slice_charge(&slice)) {
    }
    int64_t next_ms = INT64_MAX;
    KL_EACH(listener_policy, server->policy->listeners) {
        const int64_t until_ms = update_listener(server, listener_policy);
        next_ms = KL_MIN(next_ms, until_ms);
    }
    if (next_ms == INT64_MAX) {
        kl_timer_stop(&server->acceptor->retry_timer);
    } else {
        kl_timer_start_at(&server->acceptor->retry_timer, next_ms);
    }
    kl_socket_server_evict_lru(server);
}

static void on_retry_timer(struct kl_timer *timer)
{
    kl_acceptor_run(KL_CONTAINER_OF(timer, struct kl_acceptor, retry_timer)->server);
}

static void on_wake(struct kl_task *task)
{
    struct kl_socket_server *server = KL_CONTAINER_OF(task, struct kl_acceptor, wake)->server;
    pthread_mutex_lock(&server->mutex);
    server->acceptor->is_wake_posted = false;
    pthread_mutex_unlock(&server->mutex);
    kl_acceptor_run(server);
}

struct kl_acceptor *kl_acceptor_new(struct kl_socket_server *server)
{
    struct kl_acceptor *acceptor = KL_NEW(struct kl_acceptor);
    acceptor->server = server;
    acceptor->wake.run = on_wake;
    kl_timer_init(&acceptor->retry_timer, server->acceptor_loop, on_retry_timer);
    kl_list_init(&acceptor->throttled);
    return acceptor;
}

void kl_acceptor_free(struct kl_acceptor *acceptor)
{
    free(acceptor);
}

enum kl_status kl_acceptor_listen(struct kl_socket_server *server,
                                  const struct kl_listener_policy *listener_policy,
                                  struct kl_error *error)
{
    struct kl_listener *listener = listener_policy->listener;
    kl_socket_configure(listener->fd, &listener_policy->socket);
    if (listen(listener->fd, server->policy->backlog) != 0) {
        return kl_listener_fail(listener, errno, error);
    }
    listener->is_listening = true;
    char endpoint[KL_ENDPOINT_TEXT_SIZE];
    KL_INFO(NET, "listener %s (%s) accepts on %s%s", listener->name,
            kl_security_protocol_name(listener->protocol),
            kl_endpoint_format(listener->host, listener->port, endpoint),
            listener_policy->is_protected ? ", protected from the broker's limits" : "");
    return KL_OK;
}

void kl_acceptor_unlisten(struct kl_listener *listener)
{
    if (listener->watch) {
        kl_watch_close(listener->watch);
        listener->watch = NULL;
    }
    listener->is_listening = false;
    set_block(listener, (struct kl_accept_block){ .cause = KL_NOT_BLOCKED }, false);
    kl_listener_unbind(listener);
}

void kl_acceptor_stop(struct kl_socket_server *server)
{
    pthread_mutex_lock(&server->mutex);
    server->is_unbound = true;
    KL_EACH(listener_policy, server->policy->listeners) {
        kl_acceptor_unlisten(listener_policy->listener);
    }
    pthread_mutex_unlock(&server->mutex);
    kl_timer_stop(&server->acceptor->retry_timer);
    KL_LIST_EACH(link, &server->acceptor->throttled) {
        close_throttled(&KL_CONTAINER_OF(link, struct throttled_socket, link)->timer);
    }
}

/* Whether a blocked listener is now unblocked, or blocked by another limit. The caller holds the
 * server's mutex. */
static bool any_block_has_changed(const struct kl_socket_server *server, int64_t now_ms)
{
    KL_EACH(listener_policy, server->policy->listeners) {
        const struct kl_listener *listener = listener_policy->listener;
        if (listener->block.cause != KL_NOT_BLOCKED &&
            kl_conn_quota_check(server->quota, listener->quota, now_ms).cause !=
                listener->block.cause) {
            return true;
        }
    }
    return false;
}

bool kl_acceptor_release(struct kl_socket_server *server, struct kl_conn_slot slot,
                         bool only_if_excess)
{
    bool is_released = true;
    pthread_mutex_lock(&server->mutex);
    if (only_if_excess) {
        is_released = kl_conn_quota_evict(server->quota, slot);
    } else {
        kl_conn_quota_release(server->quota, slot);
    }
    if (!server->acceptor->is_wake_posted &&
        any_block_has_changed(server, kl_loop_now_ms(kl_loop_current()))) {
        server->acceptor->is_wake_posted = true;
        kl_loop_post(server->acceptor_loop, &server->acceptor->wake);
    }
    pthread_mutex_unlock(&server->mutex);
    return is_released;
}
