/* Queues, sends and retries the requests of one controller channel. */
#include "controller/channel.h"

#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"

/* Limits the queue as a whole. Each client connection already limits its own requests. */
#define MAX_QUEUED 10000

KL_METRIC(retries, "klamm_cluster_controller_retries_total", KL_COUNTER,
          .help = "Requests to the controller that had to be sent again.");

struct kl_channel_connection {
    struct kl_channel *channel;
    struct kl_client *client;
    struct kl_controller_request *pending;
};

struct kl_channel {
    struct kl_cluster_context *context;
    const struct kl_locator *locator;
    struct kl_channel_options options;
    struct kl_channel_connection connections[KL_CHANNEL_MAX_CONNECTIONS];
    uint64_t generation; /* The locator's generation that the connections were made for. */
    struct kl_list queue;
    size_t queued_count;
    struct kl_timer retry_timer;
    int64_t backoff_ms;
};

static void send_queued(struct kl_channel *channel);

static void dequeue(struct kl_controller_request *pending)
{
    if (kl_list_is_linked(&pending->link)) {
        kl_list_remove(&pending->link);
        pending->channel->queued_count--;
    }
    kl_timer_stop(&pending->timer);
}

static void on_request_expired(struct kl_timer *timer)
{
    struct kl_controller_request *pending =
        KL_CONTAINER_OF(timer, struct kl_controller_request, timer);
    dequeue(pending);
    pending->on_done(pending, pending->failure, NULL);
}

static void enqueue(struct kl_controller_request *pending,
                    void (*push)(struct kl_list *, struct kl_list *))
{
    struct kl_channel *channel = pending->channel;
    push(&channel->queue, &pending->link);
    channel->queued_count++;
    if (pending->failure == KL_LIMIT) {
        kl_timer_start(&pending->timer, 0);
    } else if (pending->deadline_ms != INT64_MAX) {
        kl_timer_start_at(&pending->timer, pending->deadline_ms);
    }
}

static void note_error(enum kl_wire_error code, void *arg)
{
    *(bool *)arg |= code == KL_WIRE_NOT_CONTROLLER;
}

static bool needs_retry(const struct kl_controller_request *pending, const struct kl_reply *reply)
{
    if (reply->outcome != KL_REPLY_OK) {
        return reply->outcome != KL_REPLY_UNSUPPORTED;
    }
    bool is_misdirected = false;
    kl_message_each_error(&pending->api->response, reply->version, reply->body, note_error,
                          &is_misdirected);
    return is_misdirected;
}

static void retry(struct kl_controller_request *pending, const struct kl_reply *reply)
{
    struct kl_channel *channel = pending->channel;
    kl_metric_add(&retries, 1);
    enqueue(pending, kl_list_push_front);
    if (reply->outcome == KL_REPLY_CANCELLED) {
        return;
    }
    KL_DEBUG(CLUSTER, "retrying %s: %s", pending->api->name,
             reply->cause ? reply->cause : "that node is not the active controller");
    kl_timer_start(&channel->retry_timer,
                   kl_cluster_context_backoff_ms(channel->context, &channel->backoff_ms));
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_channel_connection *connection = arg;
    struct kl_channel *channel = connection->channel;
    struct kl_controller_request *pending = connection->pending;
    connection->pending = NULL;

    if (channel->context->is_stopped) {
        pending->on_done(pending, KL_CLOSED, NULL);
    } else if (needs_retry(pending, reply)) {
        retry(pending, reply);
    } else if (reply->outcome == KL_REPLY_OK) {
        channel->backoff_ms = 0;
        pending->on_done(pending, KL_OK, reply);
    } else {
        pending->on_done(pending, KL_UNSUPPORTED, NULL);
    }
    send_queued(channel);
    kl_cluster_context_end_work(channel->context);
}

static void dispatch(struct kl_channel_connection *connection,
                     struct kl_controller_request *pending, int64_t now_ms)
{
    struct kl_channel *channel = connection->channel;
    if (!connection->client) {
        connection->client = kl_cluster_context_connect(channel->context, channel->locator,
                                                        channel->options.purpose);
    }
    dequeue(pending);
    connection->pending = pending;
    const struct kl_client_request request = {
        .api = pending->api,
        .versions = pending->versions,
        .body = pending->request,
        .timeout_ms = KL_MIN(channel->options.attempt_timeout_ms, pending->deadline_ms - now_ms),
        .on_reply = on_reply,
        .arg = connection,
    };
    kl_cluster_context_begin_work(channel->context);
    kl_client_send(connection->client, &request);
}

/* Skips requests that have expired or were over the queue limit. Their timers complete them. */
static struct kl_controller_request *next_to_send(struct kl_channel *channel, int64_t now_ms)
{
    KL_LIST_EACH(link, &channel->queue) {
        struct kl_controller_request *pending =
            KL_CONTAINER_OF(link, struct kl_controller_request, link);
        if (pending->deadline_ms > now_ms && pending->failure != KL_LIMIT) {
            return pending;
        }
    }
    return NULL;
}

static void send_queued(struct kl_channel *channel)
{
    const struct kl_cluster_context *context = channel->context;
    if (context->is_stopped || !channel->locator->is_confirmed ||
        channel->generation != channel->locator->generation ||
        kl_timer_is_active(&channel->retry_timer)) {
        return;
    }
    const int64_t now_ms = kl_loop_now_ms(context->options.loop);
    for (size_t i = 0; i < channel->options.connection_count; i++) {
        struct kl_controller_request *pending =
            channel->connections[i].pending ? NULL : next_to_send(channel, now_ms);
        if (pending) {
            dispatch(&channel->connections[i], pending, now_ms);
        }
    }
}

static void on_retry_timer(struct kl_timer *timer)
{
    send_queued(KL_CONTAINER_OF(timer, struct kl_channel, retry_timer));
}

struct kl_channel *kl_channel_new(struct kl_cluster_context *context,
                                  const struct kl_locator *locator,
                                  const struct kl_channel_options *options)
{
    KL_ASSERT(options->connection_count <= KL_CHANNEL_MAX_CONNECTIONS);
    struct kl_channel *channel = KL_NEW(struct kl_channel);
    channel->context = context;
    channel->locator = locator;
    channel->options = *options;
    kl_list_init(&channel->queue);
    kl_timer_init(&channel->retry_timer, channel->context->options.loop, on_retry_timer);
    for (size_t i = 0; i < channel->options.connection_count; i++) {
        channel->connections[i].channel = channel;
    }
    return channel;
}

void kl_channel_free(struct kl_channel *channel)
{
    free(channel);
}

void kl_channel_send(struct kl_channel *channel, struct kl_controller_request *pending)
{
    KL_ASSERT(!channel->context->is_stopped);
    pending->channel = channel;
    pending->failure = channel->queued_count < MAX_QUEUED ? KL_TIMEOUT : KL_LIMIT;
    kl_timer_init(&pending->timer, channel->context->options.loop, on_request_expired);
    enqueue(pending, kl_list_push_back);
    send_queued(channel);
}

static void close_connections(struct kl_channel *channel)
{
    for (size_t i = 0; i < channel->options.connection_count; i++) {
        if (channel->connections[i].client) {
            kl_client_close(channel->connections[i].client);
            channel->connections[i].client = NULL;
        }
    }
}

void kl_channel_resume(struct kl_channel *channel)
{
    if (channel->generation != channel->locator->generation) {
        channel->generation = channel->locator->generation;
        close_connections(channel);
    }
    channel->backoff_ms = 0;
    kl_timer_stop(&channel->retry_timer);
    send_queued(channel);
}

void kl_channel_close(struct kl_channel *channel)
{
    kl_timer_stop(&channel->retry_timer);
    close_connections(channel);
    while (!kl_list_is_empty(&channel->queue)) {
        struct kl_controller_request *pending =
            KL_CONTAINER_OF(channel->queue.next, struct kl_controller_request, link);
        dequeue(pending);
        pending->on_done(pending, KL_CLOSED, NULL);
    }
}
