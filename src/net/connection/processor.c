/* Manages the connections of one loop: opening, idle expiry, policy changes and draining. */
#include "connection/processor.h"

#include "accept/acceptor.h"
#include "connection/conn_internal.h"
#include "connection/conn_move.h"
#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"

#define NS_PER_MS 1000000

/* A request to a processor, usually from another thread. */
struct message {
    struct kl_task task;
    struct kl_processor *processor;
    union {
        struct kl_accepted_socket accepted;
        struct kl_socket_policy *policy;
        int64_t drain_ms;
    };
};

static void send_message(struct message message)
{
    struct message *copy = kl_memdup(&message, sizeof(message));
    if (kl_loop_current() == message.processor->loop) {
        copy->task.run(&copy->task);
    } else {
        kl_loop_post(message.processor->loop, &copy->task);
    }
}

static struct message receive_message(struct kl_task *task)
{
    struct message *copy = KL_CONTAINER_OF(task, struct message, task);
    const struct message message = *copy;
    free(copy);
    return message;
}

/* Closes the connections that exceed connections.max.idle.ms. Activity never moves the timer: it
 * is set for the least recently used connection, and the list is checked again when it fires. */
static void close_idle_connections(struct kl_timer *timer)
{
    struct kl_conn_set *conn_set = KL_CONTAINER_OF(timer, struct kl_conn_set, idle_timer);
    const int64_t idle_ms = conn_set->listener_policy->idle_ms;
    const int64_t now_ms = kl_monotonic_ms();
    int64_t wait_ms = idle_ms;
    KL_LIST_EACH(link, &conn_set->conns) {
        struct kl_conn *conn = kl_conn_of(link);
        const int64_t inactive_ms = KL_MAX(now_ms - (conn->active_ns / NS_PER_MS) - 1, 0);
        if (inactive_ms < idle_ms) {
            wait_ms = idle_ms - inactive_ms;
            break;
        }
        /* A connection with a posted task is about to send a reply, so it is not idle. */
        if (!kl_conn_is_waiting_for_server(conn) && !conn->is_task_posted) {
            kl_conn_close(conn, KL_CLOSE_IDLE, "it was silent for connections.max.idle.ms (%lld)",
                          (long long)idle_ms);
        }
    }
    /* Connections that wait for the server stay at the front of the list and are scanned every
     * time, so keep a minimum interval between scans. */
    if (!kl_list_is_empty(&conn_set->conns)) {
        kl_timer_start(timer, KL_MAX(wait_ms, KL_MIN(idle_ms / 32, 1000)));
    }
}

static void start_idle_timer(struct kl_conn_set *conn_set)
{
    if (conn_set->listener_policy->idle_ms >= 0 && !kl_timer_is_active(&conn_set->idle_timer)) {
        kl_timer_start(&conn_set->idle_timer, 0);
    }
}

static struct kl_conn_set *find_or_add_conn_set(struct kl_processor *processor,
                                                const struct kl_listener *listener)
{
    KL_LIST_EACH(link, &processor->conn_sets) {
        if (kl_conn_set_of(link)->listener_policy->listener == listener) {
            return kl_conn_set_of(link);
        }
    }
    struct kl_conn_set *conn_set = KL_NEW(struct kl_conn_set);
    conn_set->processor = processor;
    conn_set->listener_policy = kl_policy_find(processor->policy, listener);
    KL_ASSERT(conn_set->listener_policy);
    kl_list_init(&conn_set->conns);
    kl_timer_init(&conn_set->idle_timer, processor->loop, close_idle_connections);
    kl_list_push_back(&processor->conn_sets, &conn_set->link);
    return conn_set;
}

struct kl_conn_set *kl_processor_conn_set(struct kl_processor *processor,
                                          const struct kl_listener *listener)
{
    struct kl_conn_set *conn_set = find_or_add_conn_set(processor, listener);
    start_idle_timer(conn_set);
    return conn_set;
}

static void close_conn_set(struct kl_conn_set *conn_set, const char *cause)
{
    KL_LIST_EACH(link, &conn_set->conns) {
        kl_conn_close(kl_conn_of(link), KL_CLOSE_SHUTDOWN, "%s", cause);
    }
    kl_timer_stop(&conn_set->idle_timer);
    kl_list_remove(&conn_set->link);
    free(conn_set);
}

static void on_accepted(struct kl_task *task)
{
    const struct message message = receive_message(task);
    kl_conn_open(kl_processor_conn_set(message.processor, message.accepted.listener),
                 &message.accepted);
}

void kl_processor_assign(struct kl_processor *processor, struct kl_accepted_socket *accepted)
{
    processor->load++;
    accepted->at_ns = kl_monotonic_ns();
    send_message((struct message){ { on_accepted }, processor, .accepted = *accepted });
}

static void set_listener_policy(struct kl_conn_set *conn_set,
                                const struct kl_listener_policy *listener_policy)
{
    const struct kl_keepalive *keepalive = &listener_policy->socket.keepalive;
    if (memcmp(keepalive, &conn_set->listener_policy->socket.keepalive, sizeof(*keepalive)) != 0) {
        KL_LIST_EACH(link, &conn_set->conns) {
            kl_socket_set_keepalive(kl_conn_of(link)->stream.fd, *keepalive);
        }
    }
    conn_set->listener_policy = listener_policy;
    kl_timer_stop(&conn_set->idle_timer);
    start_idle_timer(conn_set);
}

static void on_policy(struct kl_task *task)
{
    const struct message message = receive_message(task);
    struct kl_processor *processor = message.processor;
    KL_LIST_EACH(link, &processor->conn_sets) {
        struct kl_conn_set *conn_set = kl_conn_set_of(link);
        const struct kl_listener_policy *listener_policy =
            kl_policy_find(message.policy, conn_set->listener_policy->listener);
        if (listener_policy) {
            set_listener_policy(conn_set, listener_policy);
        } else {
            close_conn_set(conn_set, "its listener was removed");
        }
    }
    kl_policy_release(processor->policy);
    processor->policy = message.policy;
}

void kl_processor_send_policy(struct kl_processor *processor, struct kl_socket_policy *policy)
{
    send_message((struct message){ { on_policy }, processor, .policy = kl_policy_retain(policy) });
}

static void on_drain_over(struct kl_timer *timer)
{
    struct kl_processor *processor = KL_CONTAINER_OF(timer, struct kl_processor, drain_timer);
    processor->state = KL_PROCESSOR_STOPPED;
    KL_LIST_EACH(link, &processor->conn_sets) {
        close_conn_set(kl_conn_set_of(link), "the server is stopping");
    }
    kl_timer_stop(&processor->tls_handshakes.timer);
    kl_new_conn_queue_close(processor->new_conns);
    kl_socket_server_end_operation(processor->server);
}

static void on_drain(struct kl_task *task)
{
    const struct message message = receive_message(task);
    struct kl_processor *processor = message.processor;
    processor->state = KL_PROCESSOR_DRAINING;
    kl_conn_move_cancel(processor);
    kl_timer_start(&processor->drain_timer, processor->load > 0 ? message.drain_ms : 0);
    KL_LIST_EACH(set_link, &processor->conn_sets) {
        KL_LIST_EACH(link, &kl_conn_set_of(set_link)->conns) {
            kl_conn_resume_soon(kl_conn_of(link));
        }
    }
}

void kl_processor_drain(struct kl_processor *processor, int64_t drain_ms)
{
    send_message((struct message){ { on_drain }, processor, .drain_ms = drain_ms });
}

void kl_processor_remove_load(struct kl_processor *processor)
{
    if (--processor->load == 0 && processor->state == KL_PROCESSOR_DRAINING) {
        kl_timer_start(&processor->drain_timer, 0);
    }
}

bool kl_processor_is_draining(const struct kl_processor *processor)
{
    return processor->state != KL_PROCESSOR_RUNNING;
}

struct kl_loop *kl_processor_loop(const struct kl_processor *processor)
{
    return processor->loop;
}

size_t kl_processor_load(const struct kl_processor *processor)
{
    return processor->load;
}

void kl_processor_visit_conns(struct kl_processor *processor, const char *listener,
                              void (*visit)(void *, const struct kl_conn_info *), void *arg)
{
    KL_LIST_EACH(set_link, &processor->conn_sets) {
        struct kl_conn_set *conn_set = kl_conn_set_of(set_link);
        if (conn_set->listener_policy == &processor->policy->local ||
            strcmp(conn_set->listener_policy->listener->name, listener) != 0) {
            continue;
        }
        KL_LIST_EACH(link, &conn_set->conns) {
            const struct kl_conn *conn = kl_conn_of(link);
            struct kl_conn_info info = { .client_id = conn->client_id, .software = conn->software };
            memcpy(info.host, conn->peer.host, sizeof(info.host));
            visit(arg, &info);
        }
    }
}

struct kl_processor *kl_processor_new(struct kl_socket_server *server, struct kl_loop *loop,
                                      struct kl_socket_policy *policy)
{
    struct kl_processor *processor = KL_NEW(struct kl_processor);
    processor->server = server;
    processor->loop = loop;
    processor->policy = kl_policy_retain(policy);
    processor->shared_buffer.budget = &server->budget;
    kl_list_init(&processor->conn_sets);
    kl_list_init(&processor->spare_calls);
    processor->new_conns = kl_new_conn_queue_new(loop);
    kl_tls_handshake_queue_init(&processor->tls_handshakes, loop);
    kl_timer_init(&processor->drain_timer, loop, on_drain_over);
    return processor;
}

void kl_processor_free(struct kl_processor *processor)
{
    KL_ASSERT(processor->load == 0 && kl_list_is_empty(&processor->conn_sets));
    kl_call_free_spares(processor);
    kl_shared_read_buffer_fini(&processor->shared_buffer);
    kl_new_conn_queue_free(processor->new_conns);
    kl_policy_release(processor->policy);
    free(processor);
}
