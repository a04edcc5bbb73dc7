/* Chooses the connections that leave a processor, and passes them to another. */
#include "connection/conn_move.h"

#include "connection/conn_internal.h"
#include "connection/loop_balancer.h"
#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/metrics/metrics.h"
#include "transport/traffic.h"

#define MEASURING_MS 200

/* A connection that still has an open call or an unsent reply after this long stays where it is. */
#define MAX_WAIT_MS 600

/* These bound the work of one move. The first applies to each listener. */
#define MAX_CANDIDATES 1024
#define MAX_MOVED 128

/* Moving the whole excess would only make the target as busy as the source was. So the moved
 * connections together have at most this part of it, and a connection that saturates a loop by
 * itself never moves. */
#define MAX_PART_OF_EXCESS 0.75

/* Traffic only estimates load, so a move may not help. A connection that has left a
 * saturated loop does not move again for this long. */
#define MIN_STAY_MS 30000

KL_METRIC(moved, "klamm_connections_moved_total", KL_COUNTER,
          .help = "Connections that were moved to another network thread, from a saturated one or "
                  "to their group coordinator's.");

struct kl_conn_move {
    struct kl_task task;
    bool is_task_posted;
    struct kl_processor *source;
    struct kl_processor *target;
    double excess;
    int64_t stay_ms; /* How long the connections must then stay on the target. */
    /* Each has a reference: the candidates at first, and then the chosen that have not left yet. */
    KL_VEC(struct kl_conn *) conns;
    struct kl_timer timer; /* Ends the current phase. */
};

static bool is_movable(const struct kl_conn *conn)
{
    KL_LIST_EACH(link, &conn->watches) {
        if (!KL_CONTAINER_OF(link, struct kl_conn_watch, link)->ends_on_move) {
            return false;
        }
    }
    return conn->auth_state == KL_CONN_AUTHENTICATED && !conn->peer.is_local &&
           kl_loop_now_ms(conn->processor->loop) >= conn->stays_until_ms;
}

/* Runs on the target's loop. The target may have stopped, or lost the listener, in the meantime. */
static void on_arrived(struct kl_task *task)
{
    struct kl_conn *conn = KL_CONTAINER_OF(task, struct kl_conn, task);
    struct kl_processor *target = conn->processor;
    struct kl_socket_server *server = target->server;
    conn->task.run = kl_conn_on_task;
    conn->state = KL_CONN_OPEN;
    if (target->state == KL_PROCESSOR_STOPPED || !kl_policy_find(target->policy, conn->listener)) {
        kl_conn_close(conn, KL_CLOSE_SHUTDOWN, "its listener has closed");
    } else if (kl_watch_open(target->loop, conn->stream.fd, kl_conn_on_ready, conn, &conn->watch) !=
               KL_OK) {
        kl_conn_close(conn, KL_CLOSE_FAILED, "its socket cannot be polled");
    } else {
        conn->conn_set = kl_processor_conn_set(target, conn->listener);
        conn->active_ns = kl_monotonic_ns();
        kl_list_push_back(&conn->conn_set->conns, &conn->link);
        kl_socket_set_keepalive(conn->stream.fd, conn->conn_set->listener_policy->socket.keepalive);
        kl_metric_add(&moved, 1);
        kl_conn_resume_soon(conn);
    }
    kl_socket_server_end_operation(server);
}

/* Detaches the connection from its loop, and posts it to the target's. The caller has counted an
 * operation for it. */
static void hand_over(struct kl_conn *conn, const struct kl_conn_move *move)
{
    struct kl_processor *target = move->target;
    struct kl_processor *source = conn->processor;
    KL_ASSERT(!conn->input.source || conn->input.source->references == 1);
    kl_conn_end_watches(conn);
    kl_timer_stop(&conn->timer);
    kl_watch_close(conn->watch);
    conn->watch = NULL;
    kl_list_remove(&conn->link);
    conn->conn_set = NULL;
    kl_processor_remove_load(source);

    target->load++;
    conn->processor = target;
    conn->stays_until_ms = kl_loop_now_ms(source->loop) + move->stay_ms;
    conn->waiter.loop = target->loop;
    kl_timer_init(&conn->timer, target->loop, kl_conn_on_timer);
    conn->task.run = on_arrived;
    kl_loop_post(target->loop, &conn->task);
}

/* Open calls, posted tasks, a file send and a wait for memory each hold a reference, besides the
 * connection's own and the move's. */
static bool is_between_requests(const struct kl_conn *conn)
{
    return conn->references == 2 && conn->output.count == 0 && conn->stream.unsent.size == 0;
}

/* Lets a connection go on where it is, and drops the move's reference to it. */
static void leave_in_place(struct kl_conn *conn)
{
    if (conn->state == KL_CONN_MOVING) {
        conn->state = KL_CONN_OPEN;
        kl_conn_resume_soon(conn);
    }
    kl_conn_release(conn);
}

static void free_move(struct kl_conn_move *move)
{
    struct kl_socket_server *server = move->target->server;
    KL_VEC_FINI(&move->conns);
    free(move);
    kl_socket_server_end_operation(server);
}

void kl_conn_move_cancel(struct kl_processor *source)
{
    struct kl_conn_move *move = source->move;
    if (!move) {
        return;
    }
    source->move = NULL;
    kl_timer_stop(&move->timer);
    KL_EACH(conn, move->conns) {
        leave_in_place(*conn);
    }
    if (!move->is_task_posted) {
        free_move(move);
    }
}

static void hand_over_ready(struct kl_task *task)
{
    struct kl_conn_move *move = KL_CONTAINER_OF(task, struct kl_conn_move, task);
    move->is_task_posted = false;
    if (move->source->move != move) {
        free_move(move);
        return;
    }
    size_t waiting = 0;
    KL_EACH(chosen, move->conns) {
        struct kl_conn *conn = *chosen;
        if (conn->state == KL_CONN_MOVING && !is_between_requests(conn)) {
            move->conns.items[waiting++] = conn;
        } else if (conn->state == KL_CONN_MOVING && is_movable(conn) &&
                   kl_socket_server_begin_operation(move->source->server)) {
            conn->references--;
            hand_over(conn, move);
        } else {
            leave_in_place(conn);
        }
    }
    move->conns.count = waiting;
    if (waiting == 0) {
        kl_conn_move_cancel(move->source);
    }
}

void kl_conn_move_continue(struct kl_processor *source)
{
    struct kl_conn_move *move = source->move;
    if (!move->is_task_posted) {
        move->is_task_posted = true;
        kl_loop_post(source->loop, &move->task);
    }
}

static void on_wait_over(struct kl_timer *timer)
{
    kl_conn_move_cancel(KL_CONTAINER_OF(timer, struct kl_conn_move, timer)->source);
}

/* Starts the second phase, for connections that are in KL_CONN_MOVING. */
static void wait_for_replies(struct kl_conn_move *move)
{
    move->task.run = hand_over_ready;
    kl_timer_init(&move->timer, move->source->loop, on_wait_over);
    kl_timer_start(&move->timer, MAX_WAIT_MS);
    kl_conn_move_continue(move->source);
}

static int most_traffic_first(const void *left, const void *right)
{
    const uint64_t a = (*(struct kl_conn *const *)left)->traffic;
    const uint64_t b = (*(struct kl_conn *const *)right)->traffic;
    return (a < b) - (a > b);
}

/* Takes the busiest connections that fit, until they have half of the excess. */
static void choose(struct kl_timer *timer)
{
    struct kl_conn_move *move = KL_CONTAINER_OF(timer, struct kl_conn_move, timer);
    const double excess = move->excess * (double)kl_thread_traffic;
    if (move->conns.count > 0) {
        qsort(move->conns.items, move->conns.count, sizeof(*move->conns.items), most_traffic_first);
    }
    double chosen_traffic = 0;
    size_t chosen = 0;
    KL_EACH(candidate, move->conns) {
        struct kl_conn *conn = *candidate;
        const double traffic = (double)conn->traffic;
        if (conn->state == KL_CONN_OPEN && traffic > 0 && chosen < MAX_MOVED &&
            chosen_traffic < excess / 2 &&
            chosen_traffic + traffic <= excess * MAX_PART_OF_EXCESS && is_movable(conn)) {
            conn->state = KL_CONN_MOVING;
            chosen_traffic += traffic;
            move->conns.items[chosen++] = conn;
        } else {
            kl_conn_release(conn);
        }
    }
    move->conns.count = chosen;
    wait_for_replies(move);
}

static void start_measuring(struct kl_task *task)
{
    struct kl_conn_move *move = KL_CONTAINER_OF(task, struct kl_conn_move, task);
    struct kl_processor *source = move->source;
    if (source->move || kl_processor_is_draining(source)) {
        free_move(move);
        return;
    }
    source->move = move;
    kl_thread_traffic = 0;
    KL_LIST_EACH(set_link, &source->conn_sets) {
        const struct kl_list *conns = &kl_conn_set_of(set_link)->conns;
        struct kl_list *link = conns->prev;
        for (size_t i = 0; i < MAX_CANDIDATES && link != conns; i++, link = link->prev) {
            struct kl_conn *conn = kl_conn_of(link);
            conn->traffic = 0;
            conn->references++;
            KL_VEC_PUSH(&move->conns, conn);
        }
    }
    kl_timer_init(&move->timer, source->loop, choose);
    kl_timer_start(&move->timer, MEASURING_MS);
}

void kl_conn_move_start(struct kl_processor *source, struct kl_processor *target, double excess)
{
    if (!kl_socket_server_begin_operation(source->server)) {
        return;
    }
    struct kl_conn_move *move = kl_alloc(sizeof(*move));
    *move = (struct kl_conn_move){
        .task.run = start_measuring,
        .source = source,
        .target = target,
        .excess = excess,
        .stay_ms = MIN_STAY_MS,
    };
    kl_loop_post(source->loop, &move->task);
}

/* The connection need not stay, so that the target can pass it on if it becomes saturated. */
void kl_conn_move_to_loop(struct kl_conn *conn, const struct kl_loop *loop)
{
    struct kl_processor *source = conn->processor;
    if (source->move || kl_processor_is_draining(source) || conn->state != KL_CONN_OPEN ||
        !is_movable(conn)) {
        return;
    }
    struct kl_processor *target = kl_loop_balancer_admit(source->server->loop_balancer, loop);
    if (!target || !kl_socket_server_begin_operation(source->server)) {
        return;
    }
    source->move = kl_alloc(sizeof(*source->move));
    *source->move = (struct kl_conn_move){ .source = source, .target = target };
    conn->state = KL_CONN_MOVING;
    conn->references++;
    KL_VEC_PUSH(&source->move->conns, conn);
    wait_for_replies(source->move);
}
