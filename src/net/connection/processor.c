#include "connection/processor.h"

#include "accept/acceptor.h"
#include "connection/conn_internal.h"
#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"

#define NS_PER_MS 1000000

/* Something for a processor to do, from another thread. */
struct message {
    struct kl_task task;
    struct kl_processor *processor;
    union {
        struct kl_arrival arrival;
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

/* Traffic never touches the timer: it fires for the connection that was oldest when it was set,
 * and finds out then who still is. */
static void reap_idle(struct kl_timer *timer)
{
    struct kl_processor_listener *lane =
        KL_CONTAINER_OF(timer, struct kl_processor_listener, idle_timer);
    const int64_t idle_ms = lane->rules->idle_ms;
    const int64_t now_ms = kl_monotonic_ms();
    int64_t wait_ms = idle_ms;
    KL_LIST_EACH(link, &lane->conns) {
        struct kl_conn *conn = kl_conn_of(link);
        const int64_t silent_ms = KL_MAX(now_ms - (conn->active_ns / NS_PER_MS) - 1, 0);
        if (silent_ms < idle_ms) {
            wait_ms = idle_ms - silent_ms;
            break;
        }
        /* A posted task is about to send a reply, which counts as activity. */
        if (!kl_conn_is_waiting_for_us(conn) && !conn->is_task_posted) {
            kl_conn_close(conn, KL_CLOSE_IDLE, "it was silent for connections.max.idle.ms (%lld)",
                          (long long)idle_ms);
        }
    }
    /* Connections that we keep waiting stay in front, so the walks are kept apart. */
    if (!kl_list_is_empty(&lane->conns)) {
        kl_timer_start(timer, KL_MAX(wait_ms, KL_MIN(idle_ms / 32, 1000)));
    }
}

static void watch_for_idle(struct kl_processor_listener *lane)
{
    if (lane->rules->idle_ms >= 0 && !kl_timer_is_active(&lane->idle_timer)) {
        kl_timer_start(&lane->idle_timer, 0);
    }
}

static struct kl_processor_listener *lane_for(struct kl_processor *processor,
                                              const struct kl_listener *listener)
{
    KL_LIST_EACH(link, &processor->lanes) {
        if (kl_lane_of(link)->rules->listener == listener) {
            return kl_lane_of(link);
        }
    }
    struct kl_processor_listener *lane = KL_NEW(struct kl_processor_listener);
    lane->processor = processor;
    lane->rules = kl_policy_find(processor->policy, listener);
    KL_ASSERT(lane->rules);
    kl_list_init(&lane->conns);
    kl_timer_init(&lane->idle_timer, processor->loop, reap_idle);
    kl_list_push_back(&processor->lanes, &lane->link);
    return lane;
}

static void close_lane(struct kl_processor_listener *lane, const char *cause)
{
    KL_LIST_EACH(link, &lane->conns) {
        kl_conn_close(kl_conn_of(link), KL_CLOSE_SHUTDOWN, "%s", cause);
    }
    kl_timer_stop(&lane->idle_timer);
    kl_list_remove(&lane->link);
    free(lane);
}

static void on_arrival(struct kl_task *task)
{
    const struct message message = receive_message(task);
    struct kl_processor *processor = message.processor;
    struct kl_processor_listener *lane = lane_for(processor, message.arrival.listener);
    kl_conn_open(lane, &message.arrival);
    watch_for_idle(lane);
}

void kl_processor_give(struct kl_processor *processor, struct kl_arrival *arrival)
{
    processor->load++;
    arrival->at_ns = kl_monotonic_ns();
    send_message((struct message){ { on_arrival }, processor, .arrival = *arrival });
}

static void change_rules(struct kl_processor_listener *lane, const struct kl_listener_policy *rules)
{
    const struct kl_keepalive *keepalive = &rules->socket.keepalive;
    if (memcmp(keepalive, &lane->rules->socket.keepalive, sizeof(*keepalive)) != 0) {
        KL_LIST_EACH(link, &lane->conns) {
            kl_socket_set_keepalive(kl_conn_of(link)->stream.fd, *keepalive);
        }
    }
    lane->rules = rules;
    kl_timer_stop(&lane->idle_timer);
    watch_for_idle(lane);
}

static void on_policy(struct kl_task *task)
{
    const struct message message = receive_message(task);
    struct kl_processor *processor = message.processor;
    KL_LIST_EACH(link, &processor->lanes) {
        struct kl_processor_listener *lane = kl_lane_of(link);
        const struct kl_listener_policy *rules =
            kl_policy_find(message.policy, lane->rules->listener);
        if (rules) {
            change_rules(lane, rules);
        } else {
            close_lane(lane, "its listener was removed");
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
    processor->is_stopped = true;
    KL_LIST_EACH(link, &processor->lanes) {
        close_lane(kl_lane_of(link), "the server is stopping");
    }
    kl_timer_stop(&processor->handshakes.timer);
    kl_new_conn_queue_close(processor->lobby);
    kl_socket_server_end_errand(processor->net);
}

static void on_drain(struct kl_task *task)
{
    const struct message message = receive_message(task);
    struct kl_processor *processor = message.processor;
    processor->is_draining = true;
    kl_timer_start(&processor->drain_timer, processor->load > 0 ? message.drain_ms : 0);
    KL_LIST_EACH(lane_link, &processor->lanes) {
        KL_LIST_EACH(link, &kl_lane_of(lane_link)->conns) {
            kl_conn_resume_soon(kl_conn_of(link));
        }
    }
}

void kl_processor_drain(struct kl_processor *processor, int64_t drain_ms)
{
    send_message((struct message){ { on_drain }, processor, .drain_ms = drain_ms });
}

void kl_processor_forget(struct kl_processor *processor)
{
    if (--processor->load == 0 && processor->is_draining && !processor->is_stopped) {
        kl_timer_start(&processor->drain_timer, 0);
    }
}

struct kl_processor *kl_processor_new(struct kl_socket_server *net, struct kl_loop *loop,
                                      struct kl_socket_policy *policy)
{
    struct kl_processor *processor = KL_NEW(struct kl_processor);
    processor->net = net;
    processor->loop = loop;
    processor->policy = kl_policy_retain(policy);
    processor->slab.budget = &net->budget;
    kl_list_init(&processor->lanes);
    kl_list_init(&processor->spare_calls);
    processor->lobby = kl_new_conn_queue_new(loop);
    kl_handshakes_init(&processor->handshakes, loop);
    kl_timer_init(&processor->drain_timer, loop, on_drain_over);
    return processor;
}

void kl_processor_free(struct kl_processor *processor)
{
    KL_ASSERT(processor->load == 0 && kl_list_is_empty(&processor->lanes));
    kl_call_free_spares(processor);
    kl_slab_fini(&processor->slab);
    kl_new_conn_queue_free(processor->lobby);
    kl_policy_release(processor->policy);
    free(processor);
}
