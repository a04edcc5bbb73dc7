/* Passes a controller's status queries to the brokers that wait for them, and takes the results. */
#include "overview/relay_server.h"

#include "klamm/base/clock.h"
#include "klamm/base/latch.h"
#include "klamm/base/list.h"
#include "klamm/protocol/messages/relay_overview.h"

/* A request is answered after this long without a query, so that a dead connection is noticed. */
#define HOLD_MS 20000

/* Longer than a broker waits for a node that has just hung. */
#define QUERY_TIMEOUT_MS 3500

struct waiter {
    struct kl_list link;
    struct kl_timer timer;
    struct kl_request *request;
};

/* Belongs to the asking thread, which waits while the loop uses it. */
struct question {
    struct kl_relay_server *relay;
    const struct kl_status_query *query;
    struct kl_timer timer;
    struct kl_buf overview;
    struct kl_latch done;
};

/* Threads: the loop. */
struct kl_relay_server {
    struct kl_loop *loop;
    struct kl_list waiters;
    struct question *question; /* NULL unless one is open. */
    int64_t query_id;
    int64_t heard_at_ms; /* When the last request arrived. */
    bool is_stopped;
};

static void respond(struct kl_request *request, enum kl_wire_error error)
{
    const struct kl_relay_server *relay = request->services->relay;
    struct kl_relay_overview_response response = kl_relay_overview_response_defaults;
    response.error_code = (int16_t)error;
    if (error == KL_WIRE_NONE && relay->question) {
        const struct kl_status_query *query = relay->question->query;
        response.query_id = relay->query_id;
        response.topic_search = query->topic_search;
        response.group_search = query->group_search;
        response.topic = query->topic;
        response.group = query->group;
    }
    kl_request_finish(request, &response);
}

static void release_waiter(void *arg)
{
    struct waiter *waiter = arg;
    kl_list_remove(&waiter->link);
    kl_timer_stop(&waiter->timer);
    respond(waiter->request, KL_WIRE_NONE);
}

static void on_held_too_long(struct kl_timer *timer)
{
    release_waiter(KL_CONTAINER_OF(timer, struct waiter, timer));
}

static void release_waiters(struct kl_relay_server *relay)
{
    while (!kl_list_is_empty(&relay->waiters)) {
        release_waiter(KL_CONTAINER_OF(relay->waiters.next, struct waiter, link));
    }
}

static void close_question(struct kl_timer *timer)
{
    struct question *question = KL_CONTAINER_OF(timer, struct question, timer);
    kl_timer_stop(timer);
    question->relay->question = NULL;
    kl_latch_open(&question->done);
}

/* A broker that is not waiting may be about to return from the query before. */
static void open_question(void *arg)
{
    struct question *question = arg;
    struct kl_relay_server *relay = question->relay;
    if (kl_list_is_empty(&relay->waiters) &&
        kl_loop_now_ms(relay->loop) - relay->heard_at_ms > QUERY_TIMEOUT_MS) {
        kl_latch_open(&question->done);
        return;
    }
    relay->question = question;
    relay->query_id++;
    kl_timer_start(&question->timer, QUERY_TIMEOUT_MS);
    release_waiters(relay);
}

json_t *kl_relay_server_ask(struct kl_relay_server *relay, const struct kl_status_query *query)
{
    struct question question = { relay, query };
    kl_timer_init(&question.timer, relay->loop, close_question);
    kl_latch_init(&question.done);
    kl_loop_call(relay->loop, open_question, &question);
    kl_latch_wait(&question.done);
    const struct kl_str text = kl_buf_str(&question.overview);
    json_t *overview = json_loadb(text.data, text.size, JSON_ALLOW_NUL, NULL);
    kl_buf_fini(&question.overview);
    return overview;
}

void kl_relay_server_handle(struct kl_request *request)
{
    struct kl_relay_server *relay = request->services->relay;
    if (!relay || relay->is_stopped) {
        respond(request, relay ? KL_WIRE_BROKER_NOT_AVAILABLE : KL_WIRE_INVALID_REQUEST);
        return;
    }
    KL_ASSERT_OWNER(relay->loop);
    const struct kl_relay_overview_request *body = request->body;
    relay->heard_at_ms = kl_loop_now_ms(relay->loop);
    if (relay->question && body->query_id == relay->query_id) {
        kl_buf_append(&relay->question->overview, body->overview.data, body->overview.size);
        close_question(&relay->question->timer);
    }
    if (relay->question) {
        respond(request, KL_WIRE_NONE);
        return;
    }
    struct waiter *waiter = KL_ARENA_NEW(request->arena, struct waiter);
    waiter->request = request;
    kl_list_push_back(&relay->waiters, &waiter->link);
    kl_timer_init(&waiter->timer, relay->loop, on_held_too_long);
    kl_timer_start(&waiter->timer, HOLD_MS);
    kl_request_on_abandoned(request, release_waiter, waiter);
}

struct kl_relay_server *kl_relay_server_new(struct kl_loop *loop)
{
    struct kl_relay_server *relay = KL_NEW(struct kl_relay_server);
    relay->loop = loop;
    relay->heard_at_ms = INT32_MIN;
    relay->query_id = kl_wall_ms(); /* So that no result from before a restart is taken. */
    kl_list_init(&relay->waiters);
    return relay;
}

static void stop_on_loop(void *arg)
{
    struct kl_relay_server *relay = arg;
    relay->is_stopped = true;
    release_waiters(relay);
}

void kl_relay_server_stop(struct kl_relay_server *relay)
{
    kl_loop_call_and_wait(relay->loop, stop_on_loop, relay);
}

void kl_relay_server_free(struct kl_relay_server *relay)
{
    free(relay);
}
