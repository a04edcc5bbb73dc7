/* Builds the parts of the controller client, connects them, and passes each public function to the
 * part that implements it. A part calls only the parts that its constructor was given:
 *
 *     producer id manager   auto topic creation   forwarding
 *     broker lifecycle      metadata sync
 *     metadata fetcher
 *     controller channels   controller discovery  metadata publisher
 *     context, locator
 *
 * An event that concerns a part on a higher row arrives here as a callback. */
#include "auto_topic_creation.h"
#include "broker/broker_lifecycle.h"
#include "forwarding.h"
#include "klamm/base/clock.h"
#include "metadata/metadata_fetcher.h"
#include "producer_id_manager.h"

/* The timeout of one attempt at a request that makes the controller write records. */
#define SLOW_ATTEMPT_TIMEOUT_MS 30000

/* Each kind of request has its own channel, so that it never queues behind another kind. */
enum channel_use {
    CHANNEL_HEARTBEAT,
    CHANNEL_METADATA_SYNC,
    CHANNEL_URGENT, /* AlterPartition and AllocateProducerIds. */
    CHANNEL_FORWARDING,
    CHANNEL_COUNT,
};

struct kl_cluster {
    struct kl_cluster_context context;
    atomic_bool controller_lacks_balancer;
    void (*on_report_wanted)(void *arg, int64_t report_id);
    void *report_arg;
    struct kl_locator locator;
    struct kl_channel *channels[CHANNEL_COUNT];
    struct kl_discovery *discovery;
    struct kl_metadata_publisher *publisher;
    struct kl_metadata_fetcher *fetcher;
    struct kl_metadata_sync *sync;
    struct kl_broker_lifecycle *lifecycle;
    struct kl_topic_creator *topic_creator;
    struct kl_producer_id_manager *producer_ids;
};

static void fill_discovery_fetch(void *arg, struct kl_log_fetch *fetch)
{
    struct kl_cluster *cluster = arg;
    kl_metadata_fetcher_fill_fetch(cluster->fetcher, fetch);
}

static void on_leader_hint(void *arg, const struct kl_controller_hint *hint)
{
    struct kl_cluster *cluster = arg;
    kl_metadata_fetcher_apply_hint(cluster->fetcher, hint);
}

static void on_leader_confirmed(void *arg)
{
    struct kl_cluster *cluster = arg;
    for (size_t i = 0; i < CHANNEL_COUNT; i++) {
        kl_channel_resume(cluster->channels[i]);
    }
}

static void on_published(void *arg)
{
    struct kl_cluster *cluster = arg;
    kl_locator_set_image(&cluster->locator, kl_metadata_publisher_image(cluster->publisher));
    kl_broker_lifecycle_on_image(cluster->lifecycle);
    kl_metadata_sync_on_image(cluster->sync);
}

static void on_metadata_current(void *arg)
{
    struct kl_cluster *cluster = arg;
    kl_broker_lifecycle_begin(cluster->lifecycle);
}

static bool is_registered(void *arg)
{
    return kl_cluster_broker_epoch(arg) >= 0;
}

static void on_heartbeat(void *arg, int64_t report_id)
{
    struct kl_cluster *cluster = arg;
    atomic_store(&cluster->controller_lacks_balancer, report_id < 0);
    if (report_id > 0 && cluster->on_report_wanted) {
        cluster->on_report_wanted(cluster->report_arg, report_id);
    }
}

static void on_registered(void *arg, int64_t broker_epoch)
{
    struct kl_cluster *cluster = arg;
    kl_producer_id_manager_on_registered(cluster->producer_ids, broker_epoch);
}

static void create_channels(struct kl_cluster *cluster)
{
    const int64_t timeout_ms = cluster->context.request_timeout_ms;
    const struct kl_channel_options options[CHANNEL_COUNT] = {
        [CHANNEL_HEARTBEAT] = { "heartbeat", 1, timeout_ms },
        [CHANNEL_METADATA_SYNC] = { "probe", 1, timeout_ms },
        [CHANNEL_URGENT] = { "partitions", 2, SLOW_ATTEMPT_TIMEOUT_MS },
        [CHANNEL_FORWARDING] = { "forwarding", KL_CHANNEL_MAX_CONNECTIONS,
                                 SLOW_ATTEMPT_TIMEOUT_MS },
    };
    for (size_t i = 0; i < CHANNEL_COUNT; i++) {
        cluster->channels[i] = kl_channel_new(&cluster->context, &cluster->locator, &options[i]);
    }
}

struct kl_cluster *kl_cluster_new(const struct kl_cluster_options *options)
{
    struct kl_cluster *cluster = KL_NEW(struct kl_cluster);
    struct kl_cluster_context *context = &cluster->context;
    kl_cluster_context_init(context, options);
    kl_locator_init(&cluster->locator, context->node, kl_monotonic_ms());
    create_channels(cluster);
    cluster->discovery =
        kl_discovery_new(context, &cluster->locator, fill_discovery_fetch, on_leader_hint, cluster);
    cluster->publisher = kl_metadata_publisher_new(on_published, cluster);

    const struct kl_metadata_fetcher_options fetcher_options = {
        .locator = &cluster->locator,
        .discovery = cluster->discovery,
        .publisher = cluster->publisher,
        .on_leader_confirmed = on_leader_confirmed,
        .on_metadata_current = on_metadata_current,
        .is_registered = is_registered,
        .arg = cluster,
    };
    cluster->fetcher = kl_metadata_fetcher_new(context, &fetcher_options);

    const struct kl_broker_lifecycle_options lifecycle_options = {
        .locator = &cluster->locator,
        .discovery = cluster->discovery,
        .publisher = cluster->publisher,
        .channel = cluster->channels[CHANNEL_HEARTBEAT],
        .on_registered = on_registered,
        .on_heartbeat = on_heartbeat,
        .arg = cluster,
    };
    cluster->lifecycle = kl_broker_lifecycle_new(context, &lifecycle_options);
    cluster->sync = kl_metadata_sync_new(context, cluster->channels[CHANNEL_METADATA_SYNC],
                                         cluster->publisher, cluster->fetcher);
    cluster->topic_creator = kl_topic_creator_new(context, cluster->channels[CHANNEL_FORWARDING],
                                                  cluster->publisher, cluster->sync);
    cluster->producer_ids = kl_producer_id_manager_new(context, cluster->channels[CHANNEL_URGENT]);
    return cluster;
}

void kl_cluster_start(struct kl_cluster *cluster, struct kl_socket_server *broker_net,
                      struct kl_socket_server *controller_net)
{
    KL_ASSERT_OWNER(cluster->context.options.loop);
    cluster->context.broker_net = broker_net;
    cluster->context.controller_net = controller_net;
    kl_metadata_fetcher_start(cluster->fetcher);
}

struct stop_request {
    struct kl_cluster *cluster;
    struct kl_latch idle;
};

static void stop_parts(void *arg)
{
    struct stop_request *request = arg;
    struct kl_cluster *cluster = request->cluster;
    cluster->context.is_stopped = true;
    cluster->context.idle = &request->idle;
    kl_cluster_context_begin_work(&cluster->context);
    kl_metadata_fetcher_stop(cluster->fetcher);
    kl_discovery_stop(cluster->discovery);
    kl_broker_lifecycle_stop(cluster->lifecycle);
    kl_metadata_sync_stop(cluster->sync);
    kl_topic_creator_stop(cluster->topic_creator);
    kl_producer_id_manager_stop(cluster->producer_ids);
    for (size_t i = 0; i < CHANNEL_COUNT; i++) {
        kl_channel_close(cluster->channels[i]);
    }
    kl_cluster_context_end_work(&cluster->context);
}

void kl_cluster_stop(struct kl_cluster *cluster)
{
    struct stop_request request = { .cluster = cluster };
    kl_latch_init(&request.idle);
    kl_loop_call_and_wait(cluster->context.options.loop, stop_parts, &request);
    kl_latch_wait(&request.idle);
}

void kl_cluster_free(struct kl_cluster *cluster)
{
    kl_producer_id_manager_free(cluster->producer_ids);
    kl_topic_creator_free(cluster->topic_creator);
    kl_metadata_sync_free(cluster->sync);
    kl_broker_lifecycle_free(cluster->lifecycle);
    kl_metadata_fetcher_free(cluster->fetcher);
    kl_metadata_publisher_free(cluster->publisher);
    kl_discovery_free(cluster->discovery);
    for (size_t i = 0; i < CHANNEL_COUNT; i++) {
        kl_channel_free(cluster->channels[i]);
    }
    kl_locator_fini(&cluster->locator);
    kl_cluster_context_fini(&cluster->context);
    free(cluster);
}

void kl_cluster_subscribe(struct kl_cluster *cluster, struct kl_cluster_subscriber *subscriber)
{
    KL_ASSERT_OWNER(cluster->context.options.loop);
    kl_metadata_publisher_subscribe(cluster->publisher, subscriber);
}

void kl_cluster_unsubscribe(struct kl_cluster_subscriber *subscriber)
{
    if (subscriber->link.next) {
        kl_list_remove(&subscriber->link);
    }
}

struct kl_rcu_pointer *kl_cluster_images(const struct kl_cluster *cluster)
{
    return kl_metadata_publisher_images(cluster->publisher);
}

const char *kl_cluster_id(const struct kl_cluster *cluster)
{
    return cluster->context.cluster_id;
}

void kl_cluster_note_leader(struct kl_cluster *cluster, int32_t leader_id, int32_t epoch)
{
    KL_ASSERT_OWNER(cluster->context.options.loop);
    kl_metadata_fetcher_apply_hint(cluster->fetcher,
                                   &(struct kl_controller_hint){ .id = leader_id, .epoch = epoch });
}

int64_t kl_cluster_broker_epoch(const struct kl_cluster *cluster)
{
    return kl_broker_lifecycle_broker_epoch(cluster->lifecycle);
}

int64_t kl_cluster_heartbeat_age_ms(const struct kl_cluster *cluster)
{
    return kl_broker_lifecycle_silence_ms(cluster->lifecycle);
}

bool kl_cluster_controller_has_balancer(const struct kl_cluster *cluster)
{
    return !atomic_load(&cluster->controller_lacks_balancer);
}

void kl_cluster_on_load_report_wanted(struct kl_cluster *cluster,
                                      void (*on_wanted)(void *arg, int64_t report_id), void *arg)
{
    KL_ASSERT_OWNER(cluster->context.options.loop);
    cluster->on_report_wanted = on_wanted;
    cluster->report_arg = arg;
}

bool kl_cluster_may_be_fenced(const struct kl_cluster *cluster)
{
    return kl_broker_lifecycle_may_be_fenced(cluster->lifecycle);
}

void kl_cluster_unfence(struct kl_cluster *cluster)
{
    KL_ASSERT_OWNER(cluster->context.options.loop);
    kl_broker_lifecycle_unfence(cluster->lifecycle);
}

bool kl_cluster_shut_down(struct kl_cluster *cluster, int64_t timeout_ms)
{
    return kl_broker_lifecycle_shut_down(cluster->lifecycle, timeout_ms);
}

void kl_cluster_report_failed_dir(struct kl_cluster *cluster, struct kl_uuid directory_id)
{
    kl_broker_lifecycle_report_failed_dir(cluster->lifecycle, directory_id);
}

void kl_cluster_send(struct kl_cluster *cluster, const struct kl_cluster_call *call)
{
    const int16_t key = call->schema->key;
    const bool is_urgent = key == KL_API_ALTER_PARTITION || key == KL_API_ALLOCATE_PRODUCER_IDS;
    kl_forwarding_send(&cluster->context,
                       cluster->channels[is_urgent ? CHANNEL_URGENT : CHANNEL_FORWARDING], call);
}

void kl_cluster_forward(struct kl_cluster *cluster, const struct kl_cluster_forward *forward)
{
    kl_forwarding_send_envelope(&cluster->context, cluster->channels[CHANNEL_FORWARDING],
                                cluster->sync, forward);
}

void kl_cluster_sync_image(struct kl_cluster *cluster, void (*on_done)(void *arg, bool is_synced),
                           void *arg)
{
    kl_forwarding_sync_image(&cluster->context, cluster->sync, on_done, arg);
}

void kl_cluster_create_topic(struct kl_cluster *cluster, const struct kl_topic_creation *creation)
{
    kl_topic_creator_create(cluster->topic_creator, creation);
}

bool kl_cluster_take_producer_id(struct kl_cluster *cluster, int64_t *producer_id)
{
    return kl_producer_id_manager_take(cluster->producer_ids, producer_id);
}

void kl_cluster_await_producer_id(struct kl_cluster *cluster, int64_t timeout_ms,
                                  void (*on_done)(void *arg, int64_t producer_id), void *arg)
{
    kl_producer_id_manager_await(cluster->producer_ids, timeout_ms, on_done, arg);
}
