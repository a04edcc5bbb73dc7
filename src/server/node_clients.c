/* Keeps connections to other nodes on a loop, and lets other threads make calls on them. */
#include "node_clients.h"

#include <stdio.h>

#include "klamm/base/latch.h"
#include "klamm/base/map.h"
#include "klamm/base/rcu.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/api_versions.h"

#define IDLE_TIMEOUT_MS 60000
#define PROBE_TIMEOUT_MS 2000
#define PROBE_INTERVAL_MS 500
#define MAX_RESPONSE_BYTES (16 * KL_MIB)

/* The loop does its other work after it has encoded this many requests. */
#define CALLS_PER_TASK 8

struct peer {
    struct kl_node_clients *clients;
    int32_t id;
    struct kl_uuid incarnation_id;
    struct kl_client *client; /* NULL once closed. */
    size_t references;        /* One while it is open, and one for each request. */
    struct kl_timer idle_timer;
    struct kl_timer probe_timer;
    char *silence; /* The cause of the last timeout; NULL once the node has answered again. */
};

struct kl_node_clients {
    const struct kl_services *services;
    struct kl_loop *loop;
    const char *purpose;
    struct kl_map by_id;
};

/* The calls of one kl_node_clients_call. The loop uses the arena while the caller waits. */
struct batch {
    struct kl_node_clients *clients;
    struct kl_node_call *calls;
    size_t count;
    int64_t timeout_ms;
    struct kl_arena *arena;
    struct kl_task task;
    struct kl_timer timer;
    size_t started_count;
    size_t pending_count; /* The calls in flight, and one more until all have started. */
    struct kl_latch done;
};

struct pending_call {
    struct batch *batch;
    struct kl_node_call *call;
    struct peer *peer;
};

static const struct kl_node_image *find_node(const struct kl_image *image, int32_t id)
{
    const struct kl_node_image *broker = kl_image_broker(image, id);
    return broker ? broker : kl_image_controller(image, id);
}

struct kl_client *kl_node_client_new(const struct kl_services *services, struct kl_loop *loop,
                                     const struct kl_image *image, int32_t node_id,
                                     const char *purpose)
{
    const struct kl_node_config *own = kl_config_node(kl_rcu_read(services->config));
    const struct kl_node_image *node = find_node(image, node_id);
    const bool is_broker = kl_image_broker(image, node_id) != NULL;
    const char *listener =
        is_broker ? own->inter_broker_listener->name : own->controller_listener_name;
    const struct kl_node_endpoint *endpoint =
        node && listener ? kl_node_image_endpoint(node, kl_str_from(listener)) : NULL;
    if (!endpoint) {
        return NULL;
    }
    char client_id[64];
    (void)snprintf(client_id, sizeof(client_id), "broker-%d-%s", own->id, purpose);
    return kl_client_new(&(struct kl_client_options){
        .loop = loop,
        .executors = services->executors,
        .config = services->config,
        .target = is_broker ? KL_TO_BROKER : KL_TO_CONTROLLER,
        .host = endpoint->host.data,
        .port = endpoint->port,
        .local = node_id == own->id ? services->broker_socket_server : NULL,
        .client_id = client_id,
        .max_response_bytes = MAX_RESPONSE_BYTES,
    });
}

static void release_peer(struct peer *peer)
{
    if (--peer->references == 0) {
        free(peer->silence);
        free(peer);
    }
}

static void close_peer(struct peer *peer)
{
    kl_map_remove(&peer->clients->by_id, KL_BYTES_OF(peer->id));
    kl_timer_stop(&peer->idle_timer);
    kl_timer_stop(&peer->probe_timer);
    kl_client_close(peer->client);
    peer->client = NULL;
    release_peer(peer);
}

static void on_idle(struct kl_timer *timer)
{
    close_peer(KL_CONTAINER_OF(timer, struct peer, idle_timer));
}

/* Any outcome but a timeout ends the silence, because calls that fail quickly hold nobody up. */
static void on_probe_reply(void *arg, struct kl_reply *reply)
{
    struct peer *peer = arg;
    if (reply->outcome != KL_REPLY_TIMEOUT) {
        free(peer->silence);
        peer->silence = NULL;
    } else if (peer->client) {
        kl_timer_start(&peer->probe_timer, PROBE_INTERVAL_MS);
    }
    release_peer(peer);
}

static void send_probe(struct kl_timer *timer)
{
    struct peer *peer = KL_CONTAINER_OF(timer, struct peer, probe_timer);
    peer->references++;
    kl_client_send(peer->client, &(struct kl_client_request){
                                     .api = &kl_api_versions_schema,
                                     .body = &kl_api_versions_request_defaults,
                                     .timeout_ms = PROBE_TIMEOUT_MS,
                                     .on_reply = on_probe_reply,
                                     .arg = peer,
                                 });
}

/* A node that has restarted gets a new connection, because its address or its version may have
 * changed. Returns NULL if its address is not known. */
static struct peer *find_or_open_peer(struct kl_node_clients *clients, int32_t id)
{
    const struct kl_image *image = kl_rcu_read(clients->services->image);
    const struct kl_node_image *node = find_node(image, id);
    struct peer *peer = kl_map_get(&clients->by_id, KL_BYTES_OF(id));
    if (!node || (peer && kl_uuid_equal(peer->incarnation_id, node->incarnation_id))) {
        return node ? peer : NULL;
    }
    if (peer) {
        close_peer(peer);
    }
    struct kl_client *client =
        kl_node_client_new(clients->services, clients->loop, image, id, clients->purpose);
    if (!client) {
        return NULL;
    }
    peer = KL_NEW(struct peer);
    *peer = (struct peer){ clients, id, node->incarnation_id, client, .references = 1 };
    kl_timer_init(&peer->idle_timer, clients->loop, on_idle);
    kl_timer_init(&peer->probe_timer, clients->loop, send_probe);
    kl_map_put(&clients->by_id, KL_BYTES_OF(peer->id), peer);
    return peer;
}

static void count_done(struct batch *batch)
{
    if (--batch->pending_count == 0) {
        kl_latch_open(&batch->done);
    }
}

static void fail_call(struct batch *batch, struct kl_node_call *call, enum kl_reply_outcome outcome,
                      const char *cause)
{
    call->outcome = outcome;
    call->cause = kl_arena_str(batch->arena, kl_str_from(cause)).data;
    call->response = NULL;
}

static void release_reply(void *reply)
{
    kl_reply_release(reply);
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    const struct pending_call *pending = arg;
    struct peer *peer = pending->peer;
    if (reply->outcome == KL_REPLY_OK) {
        kl_reply_retain(reply);
        kl_arena_on_fini(pending->batch->arena, release_reply, reply);
        pending->call->outcome = KL_REPLY_OK;
        pending->call->response = reply->body;
    } else {
        fail_call(pending->batch, pending->call, reply->outcome, reply->cause);
    }
    if (reply->outcome == KL_REPLY_TIMEOUT && peer->client && !peer->silence) {
        peer->silence = kl_strdup(reply->cause);
        kl_timer_start(&peer->probe_timer, 0);
    }
    release_peer(peer);
    count_done(pending->batch);
}

static void start_call(struct batch *batch, struct kl_node_call *call)
{
    struct peer *peer = find_or_open_peer(batch->clients, call->node_id);
    if (!peer) {
        fail_call(batch, call, KL_REPLY_UNREACHABLE, "its address is not known");
        return;
    }
    kl_timer_start(&peer->idle_timer, IDLE_TIMEOUT_MS);
    if (peer->silence) {
        fail_call(batch, call, KL_REPLY_TIMEOUT, peer->silence);
        return;
    }
    struct pending_call *pending = KL_ARENA_NEW(batch->arena, struct pending_call);
    *pending = (struct pending_call){ batch, call, peer };
    peer->references++;
    batch->pending_count++;
    kl_client_send(peer->client, &(struct kl_client_request){
                                     .api = call->api,
                                     .versions = call->versions,
                                     .body = call->request,
                                     .timeout_ms = batch->timeout_ms,
                                     .on_reply = on_reply,
                                     .arg = pending,
                                 });
}

static void start_some_calls(struct kl_task *task)
{
    struct batch *batch = KL_CONTAINER_OF(task, struct batch, task);
    const size_t end = KL_MIN(batch->count, batch->started_count + CALLS_PER_TASK);
    while (batch->started_count < end) {
        start_call(batch, &batch->calls[batch->started_count++]);
    }
    if (end < batch->count) {
        kl_timer_start(&batch->timer, 1);
    } else {
        count_done(batch);
    }
}

static void on_pause_over(struct kl_timer *timer)
{
    start_some_calls(&KL_CONTAINER_OF(timer, struct batch, timer)->task);
}

void kl_node_clients_call(struct kl_node_clients *clients, struct kl_node_call *calls, size_t count,
                          int64_t timeout_ms, struct kl_arena *arena)
{
    if (count == 0) {
        return;
    }
    struct batch batch = { clients, calls, count, timeout_ms, arena, .pending_count = 1 };
    kl_latch_init(&batch.done);
    kl_timer_init(&batch.timer, clients->loop, on_pause_over);
    batch.task.run = start_some_calls;
    kl_loop_post(clients->loop, &batch.task);
    kl_latch_wait(&batch.done);
}

struct kl_node_clients *kl_node_clients_new(const struct kl_services *services,
                                            struct kl_loop *loop, const char *purpose)
{
    struct kl_node_clients *clients = KL_NEW(struct kl_node_clients);
    *clients = (struct kl_node_clients){ services, loop, purpose };
    return clients;
}

static void close_all(void *arg)
{
    struct kl_node_clients *clients = arg;
    KL_MAP_EACH(struct peer, peer, &clients->by_id) {
        close_peer(peer);
    }
}

void kl_node_clients_close(struct kl_node_clients *clients)
{
    kl_loop_call_and_wait(clients->loop, close_all, clients);
    kl_map_fini(&clients->by_id);
    free(clients);
}
