#include "controller/channel.h"

#include "internal.h"
#include "klamm/base/logging.h"

/* Callers are bounded by their connections already; this bounds them together. */
#define MAX_QUEUED 10000

KL_METRIC(retries, "klamm_cluster_controller_retries_total", KL_COUNTER,
          .help = "Requests to the controller that had to be sent again.");

static void pump(struct kl_channel *channel);

static void dequeue(struct kl_controller_request *errand)
{
    if (kl_list_is_linked(&errand->link)) {
        kl_list_remove(&errand->link);
        errand->channel->queued_count--;
    }
    kl_timer_stop(&errand->timer);
}

static void on_errand_expired(struct kl_timer *timer)
{
    struct kl_controller_request *errand =
        KL_CONTAINER_OF(timer, struct kl_controller_request, timer);
    dequeue(errand);
    errand->on_done(errand, errand->failure, NULL);
}

static void enqueue(struct kl_controller_request *errand,
                    void (*push)(struct kl_list *, struct kl_list *))
{
    struct kl_channel *channel = errand->channel;
    push(&channel->queue, &errand->link);
    channel->queued_count++;
    if (errand->failure == KL_LIMIT) {
        kl_timer_start(&errand->timer, 0);
    } else if (errand->deadline_ms != INT64_MAX) {
        kl_timer_start_at(&errand->timer, errand->deadline_ms);
    }
}

static void note_error(enum kl_wire_error code, void *arg)
{
    *(bool *)arg |= code == KL_WIRE_NOT_CONTROLLER;
}

static bool needs_retry(const struct kl_controller_request *errand, const struct kl_reply *reply)
{
    if (reply->outcome != KL_REPLY_OK) {
        return reply->outcome != KL_REPLY_UNSUPPORTED;
    }
    bool is_misdirected = false;
    kl_message_each_error(&errand->api->response, reply->version, reply->body, note_error,
                          &is_misdirected);
    return is_misdirected;
}

static void retry(struct kl_controller_request *errand, const struct kl_reply *reply)
{
    struct kl_channel *channel = errand->channel;
    kl_metric_add(&retries, 1);
    enqueue(errand, kl_list_push_front);
    if (reply->outcome == KL_REPLY_CANCELLED) {
        return;
    }
    KL_DEBUG(CLUSTER, "%s goes again: %s", errand->api->name,
             reply->cause ? reply->cause : "that node is not the active controller");
    kl_timer_start(&channel->pause, kl_cluster_backoff_ms(channel->cluster, &channel->backoff_ms));
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_channel_connection *lane = arg;
    struct kl_channel *channel = lane->channel;
    struct kl_controller_request *errand = lane->errand;
    lane->errand = NULL;

    if (channel->cluster->is_stopped) {
        errand->on_done(errand, KL_CLOSED, NULL);
    } else if (needs_retry(errand, reply)) {
        retry(errand, reply);
    } else if (reply->outcome == KL_REPLY_OK) {
        channel->backoff_ms = 0;
        errand->on_done(errand, KL_OK, reply);
    } else {
        errand->on_done(errand, KL_UNSUPPORTED, NULL);
    }
    pump(channel);
    kl_cluster_end_work(channel->cluster);
}

static void dispatch(struct kl_channel_connection *lane, struct kl_controller_request *errand,
                     int64_t now_ms)
{
    struct kl_channel *channel = lane->channel;
    if (!lane->client) {
        lane->client = kl_cluster_connect(channel->cluster, channel->purpose);
    }
    dequeue(errand);
    lane->errand = errand;
    const struct kl_client_request request = {
        .api = errand->api,
        .versions = errand->versions,
        .body = errand->request,
        .timeout_ms = KL_MIN(channel->attempt_timeout_ms, errand->deadline_ms - now_ms),
        .on_reply = on_reply,
        .arg = lane,
    };
    kl_cluster_begin_work(channel->cluster);
    kl_client_send(lane->client, &request);
}

/* An errand whose time is up is left for its timer. */
static struct kl_controller_request *next_errand(struct kl_channel *channel, int64_t now_ms)
{
    KL_LIST_EACH(link, &channel->queue) {
        struct kl_controller_request *errand =
            KL_CONTAINER_OF(link, struct kl_controller_request, link);
        if (errand->deadline_ms > now_ms && errand->failure != KL_LIMIT) {
            return errand;
        }
    }
    return NULL;
}

static void pump(struct kl_channel *channel)
{
    const struct kl_cluster *cluster = channel->cluster;
    if (cluster->is_stopped || !cluster->locator.is_confirmed ||
        channel->generation != cluster->locator.generation || kl_timer_is_active(&channel->pause)) {
        return;
    }
    const int64_t now_ms = kl_loop_now_ms(cluster->options.loop);
    for (size_t i = 0; i < channel->lane_count; i++) {
        struct kl_controller_request *errand =
            channel->lanes[i].errand ? NULL : next_errand(channel, now_ms);
        if (errand) {
            dispatch(&channel->lanes[i], errand, now_ms);
        }
    }
}

static void on_pause_over(struct kl_timer *timer)
{
    pump(KL_CONTAINER_OF(timer, struct kl_channel, pause));
}

void kl_channel_init(struct kl_channel *channel)
{
    KL_ASSERT(channel->lane_count <= KL_CHANNEL_MAX_LANES);
    kl_list_init(&channel->queue);
    kl_timer_init(&channel->pause, channel->cluster->options.loop, on_pause_over);
    for (size_t i = 0; i < channel->lane_count; i++) {
        channel->lanes[i].channel = channel;
    }
}

void kl_channel_send(struct kl_channel *channel, struct kl_controller_request *errand)
{
    KL_ASSERT(!channel->cluster->is_stopped);
    errand->channel = channel;
    errand->failure = channel->queued_count < MAX_QUEUED ? KL_TIMEOUT : KL_LIMIT;
    kl_timer_init(&errand->timer, channel->cluster->options.loop, on_errand_expired);
    enqueue(errand, kl_list_push_back);
    pump(channel);
}

static void close_lanes(struct kl_channel *channel)
{
    for (size_t i = 0; i < channel->lane_count; i++) {
        if (channel->lanes[i].client) {
            kl_client_close(channel->lanes[i].client);
            channel->lanes[i].client = NULL;
        }
    }
}

void kl_channel_resume(struct kl_channel *channel)
{
    if (channel->generation != channel->cluster->locator.generation) {
        channel->generation = channel->cluster->locator.generation;
        close_lanes(channel);
    }
    channel->backoff_ms = 0;
    kl_timer_stop(&channel->pause);
    pump(channel);
}

void kl_channel_close(struct kl_channel *channel)
{
    kl_timer_stop(&channel->pause);
    close_lanes(channel);
    while (!kl_list_is_empty(&channel->queue)) {
        struct kl_controller_request *errand =
            KL_CONTAINER_OF(channel->queue.next, struct kl_controller_request, link);
        dequeue(errand);
        errand->on_done(errand, KL_CLOSED, NULL);
    }
}
