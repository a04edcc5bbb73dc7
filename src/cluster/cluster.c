/* The link as a whole: its life, its image and its subscribers. */

#include "internal.h"
#include "klamm/base/backoff.h"
#include "klamm/base/clock.h"

/* How long one attempt may take when the controller has real work to do for it. */
#define SLOW_ATTEMPT_TIMEOUT_MS 30000
#define MAX_BACKOFF_FACTOR 10

KL_METRIC(offset_gauge, "klamm_cluster_metadata_offset", KL_GAUGE,
          .help = "The offset of the last metadata record that this broker has applied.");
KL_METRIC(publish_seconds, "klamm_cluster_metadata_publish_seconds", KL_HISTOGRAM,
          .buckets = &kl_latency_buckets, .per_unit = KL_FROM_NS,
          .help = "Time that the broker's parts took to act on a new metadata image.");

static void init_channel(struct kl_cluster *cluster, enum kl_channel_use use, const char *purpose,
                         size_t lane_count, int64_t attempt_timeout_ms)
{
    cluster->channels[use] = (struct kl_channel){
        .cluster = cluster,
        .purpose = purpose,
        .attempt_timeout_ms = attempt_timeout_ms,
        .lane_count = lane_count,
    };
    kl_channel_init(&cluster->channels[use]);
}

struct kl_cluster *kl_cluster_new(const struct kl_cluster_options *options)
{
    struct kl_cluster *cluster = KL_NEW(struct kl_cluster);
    cluster->options = *options;
    cluster->first_config = kl_rcu_acquire(options->config);
    cluster->node = kl_config_node(cluster->first_config);
    cluster->request_timeout_ms =
        kl_config_long(cluster->first_config, KL_SET_CONTROLLER_QUORUM_REQUEST_TIMEOUT_MS);
    cluster->images = kl_image_rcu_new();
    cluster->image = kl_rcu_acquire(cluster->images);
    cluster->broker_epoch = -1;
    cluster->answered_at_ms = INT64_MIN;
    kl_list_init(&cluster->subscribers);
    kl_locator_init(&cluster->locator, cluster->node, kl_monotonic_ms());

    init_channel(cluster, KL_CHANNEL_LEASE, "heartbeat", 1, cluster->request_timeout_ms);
    init_channel(cluster, KL_CHANNEL_PROBE, "probe", 1, cluster->request_timeout_ms);
    init_channel(cluster, KL_CHANNEL_URGENT, "partitions", 2, SLOW_ATTEMPT_TIMEOUT_MS);
    init_channel(cluster, KL_CHANNEL_ADMIN, "forwarding", KL_CHANNEL_MAX_LANES,
                 SLOW_ATTEMPT_TIMEOUT_MS);

    cluster->follower = kl_metadata_fetcher_new(cluster);
    cluster->scout = kl_scout_new(cluster);
    cluster->lease = kl_lease_new(cluster);
    cluster->sync = kl_sync_new(cluster);
    cluster->topic_maker = kl_topic_maker_new(cluster);
    cluster->id_supply = kl_id_supply_new(cluster);
    return cluster;
}

void kl_cluster_start(struct kl_cluster *cluster, struct kl_socket_server *broker_net,
                      struct kl_socket_server *controller_net)
{
    KL_ASSERT_OWNER(cluster->options.loop);
    cluster->broker_net = broker_net;
    cluster->controller_net = controller_net;
    kl_metadata_fetcher_start(cluster->follower);
}

struct stop_order {
    struct kl_cluster *cluster;
    struct kl_latch idle;
};

static void stop_parts(void *arg)
{
    struct stop_order *order = arg;
    struct kl_cluster *cluster = order->cluster;
    cluster->is_stopped = true;
    cluster->idle = &order->idle;
    kl_cluster_begin_work(cluster);
    kl_metadata_fetcher_stop(cluster->follower);
    kl_scout_stop(cluster->scout);
    kl_lease_stop(cluster->lease);
    kl_sync_stop(cluster->sync);
    kl_topic_maker_stop(cluster->topic_maker);
    kl_id_supply_stop(cluster->id_supply);
    for (size_t i = 0; i < KL_CHANNEL_COUNT; i++) {
        kl_channel_close(&cluster->channels[i]);
    }
    kl_cluster_end_work(cluster);
}

void kl_cluster_stop(struct kl_cluster *cluster)
{
    struct stop_order order = { .cluster = cluster };
    kl_latch_init(&order.idle);
    kl_loop_call_and_wait(cluster->options.loop, stop_parts, &order);
    kl_latch_wait(&order.idle);
}

void kl_cluster_free(struct kl_cluster *cluster)
{
    kl_id_supply_free(cluster->id_supply);
    kl_topic_maker_free(cluster->topic_maker);
    kl_sync_free(cluster->sync);
    kl_lease_free(cluster->lease);
    kl_scout_free(cluster->scout);
    kl_metadata_fetcher_free(cluster->follower);
    kl_locator_fini(&cluster->locator);
    kl_image_release(cluster->image);
    kl_rcu_free(cluster->images);
    kl_config_release(cluster->first_config);
    free(cluster->id);
    free(cluster);
}

void kl_cluster_begin_work(struct kl_cluster *cluster)
{
    cluster->work_count++;
}

void kl_cluster_end_work(struct kl_cluster *cluster)
{
    if (--cluster->work_count == 0 && cluster->idle) {
        struct kl_latch *idle = cluster->idle;
        cluster->idle = NULL;
        kl_latch_open(idle);
    }
}

void kl_cluster_fail(struct kl_cluster *cluster, const char *format, ...)
{
    if (cluster->has_failed) {
        return;
    }
    cluster->has_failed = true;
    struct kl_buf message = { 0 };
    va_list args;
    va_start(args, format);
    kl_buf_vprintf(&message, format, args);
    va_end(args);
    cluster->options.on_failed(cluster->options.arg, kl_buf_str(&message).data);
    kl_buf_fini(&message);
}

static struct kl_client *new_client(struct kl_cluster *cluster, const char *host, uint16_t port,
                                    struct kl_socket_server *local, const char *purpose)
{
    char *client_id = kl_format("broker-%d-%s", cluster->node->id, purpose);
    const struct kl_client_options options = {
        .loop = cluster->options.loop,
        .workers = cluster->options.workers,
        .config = cluster->options.config,
        .target = KL_TO_CONTROLLER,
        .host = host,
        .port = port,
        .local = local,
        .client_id = client_id,
    };
    struct kl_client *client = kl_client_new(&options);
    free(client_id);
    return client;
}

struct kl_client *kl_cluster_connect(struct kl_cluster *cluster, const char *purpose)
{
    const struct kl_locator *locator = &cluster->locator;
    return new_client(cluster, locator->host, locator->port,
                      locator->is_local ? cluster->controller_net : NULL, purpose);
}

struct kl_client *kl_cluster_connect_to(struct kl_cluster *cluster,
                                        const struct kl_host_port *address, const char *purpose)
{
    return new_client(cluster, address->host, address->port, NULL, purpose);
}

int64_t kl_cluster_backoff_ms(const struct kl_cluster *cluster, int64_t *backoff_ms)
{
    const int64_t base_ms =
        kl_config_long(cluster->first_config, KL_SET_CONTROLLER_QUORUM_RETRY_BACKOFF_MS);
    return kl_backoff_next_ms(backoff_ms, base_ms, base_ms * MAX_BACKOFF_FACTOR);
}

static void tell_subscribers(struct kl_cluster *cluster, const struct kl_image *old_image,
                             const struct kl_image *new_image, bool is_early)
{
    KL_LIST_EACH(link, &cluster->subscribers) {
        struct kl_cluster_subscriber *subscriber =
            KL_CONTAINER_OF(link, struct kl_cluster_subscriber, link);
        if (subscriber->is_early == is_early) {
            subscriber->on_image(subscriber, old_image, new_image);
        }
    }
}

void kl_cluster_publish(struct kl_cluster *cluster, const struct kl_image *image)
{
    const struct kl_image *old_image = cluster->image;
    if (image->offset <= old_image->offset) {
        return;
    }
    const int64_t started_ns = kl_monotonic_ns();
    tell_subscribers(cluster, old_image, image, true);
    cluster->image = kl_image_retain(image);
    kl_rcu_publish(cluster->images, (void *)kl_image_retain(image));
    tell_subscribers(cluster, old_image, image, false);
    kl_image_release(old_image);
    kl_series_set(kl_metric_series(&offset_gauge), image->offset);
    kl_series_observe(kl_metric_series(&publish_seconds), kl_monotonic_ns() - started_ns);

    kl_lease_on_image(cluster->lease);
    kl_sync_on_image(cluster->sync);
}

void kl_cluster_subscribe(struct kl_cluster *cluster, struct kl_cluster_subscriber *subscriber)
{
    KL_ASSERT_OWNER(cluster->options.loop);
    kl_list_push_back(&cluster->subscribers, &subscriber->link);
    const struct kl_image *empty = kl_image_new_empty();
    subscriber->on_image(subscriber, empty, cluster->image);
    kl_image_release(empty);
}

void kl_cluster_unsubscribe(struct kl_cluster_subscriber *subscriber)
{
    if (subscriber->link.next) {
        kl_list_remove(&subscriber->link);
    }
}

struct kl_rcu_pointer *kl_cluster_images(const struct kl_cluster *cluster)
{
    return cluster->images;
}

int64_t kl_cluster_broker_epoch(const struct kl_cluster *cluster)
{
    return cluster->broker_epoch;
}

const char *kl_cluster_id(const struct kl_cluster *cluster)
{
    return cluster->id;
}

static int64_t session_ms(const struct kl_cluster *cluster)
{
    return kl_config_long(kl_rcu_read(cluster->options.config), KL_SET_BROKER_SESSION_TIMEOUT_MS);
}

void kl_cluster_note_answer(struct kl_cluster *cluster)
{
    const int64_t now_ms = kl_monotonic_ms();
    if (cluster->answered_at_ms != INT64_MIN &&
        kl_cluster_silence_ms(cluster) > session_ms(cluster)) {
        cluster->suspect_until_ms = now_ms + session_ms(cluster);
    }
    cluster->answered_at_ms = now_ms;
}

bool kl_cluster_may_be_fenced(const struct kl_cluster *cluster)
{
    return kl_cluster_silence_ms(cluster) > session_ms(cluster) ||
           kl_monotonic_ms() < cluster->suspect_until_ms;
}

int64_t kl_cluster_silence_ms(const struct kl_cluster *cluster)
{
    const int64_t answered_at_ms = cluster->answered_at_ms;
    return answered_at_ms == INT64_MIN ? INT64_MAX : kl_monotonic_ms() - answered_at_ms;
}
