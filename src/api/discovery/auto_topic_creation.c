/* Asks the controller to create the missing topics of a Metadata request, and waits briefly for the
 * results. */
#include "discovery/auto_topic_creation.h"

#include "klamm/cluster/calls.h"
#include "klamm/config/config.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/share/share_coordinator.h"
#include "klamm/tiering/metadata_record.h"
#include "klamm/txn/txn_coordinator.h"
#include "throttle.h"

/* How long the Metadata response waits for the topics. It is short because the connection's later
 * requests wait too. */
#define MAX_WAIT_MS 2000

/* The most topics that one request creates. Any others are reported as unknown, and are created
 * when the client asks again. */
#define MAX_TOPICS 1000

struct pending_topic {
    struct creation *creation;
    struct kl_metadata_response_topic *topic;
};

/* The topics being created for one request. It is on the heap because it outlives the request if
 * the controller is slow. */
struct creation {
    struct kl_request *request; /* NULL once on_done has run. */
    void (*on_done)(void *arg);
    void *arg;
    struct kl_timer timer;
    size_t pending_count;
    struct pending_topic topics[];
};

static void stop_waiting(void *arg)
{
    struct creation *creation = arg;
    if (creation->request) {
        creation->request = NULL;
        kl_timer_stop(&creation->timer);
        creation->on_done(creation->arg);
    }
}

static void on_timeout(struct kl_timer *timer)
{
    stop_waiting(KL_CONTAINER_OF(timer, struct creation, timer));
}

static void on_topic_done(void *arg, int16_t error)
{
    const struct pending_topic *pending_topic = arg;
    struct creation *creation = pending_topic->creation;
    if (creation->request && error != KL_WIRE_NONE && error != KL_WIRE_REQUEST_TIMED_OUT) {
        pending_topic->topic->error_code = error;
    }
    if (--creation->pending_count == 0) {
        stop_waiting(creation);
        free(creation);
    }
}

static void on_internal_topic_done(void *arg)
{
    on_topic_done(arg, KL_WIRE_NONE);
}

/* An internal topic is created by its coordinator, which knows its settings. */
static struct kl_coordinator *coordinator_of(const struct kl_services *services,
                                             struct kl_str topic)
{
    if (kl_str_is(topic, KL_TRANSACTIONS_TOPIC)) {
        return kl_txn_coordinator_runtime(services->txns);
    }
    if (kl_str_is(topic, KL_SHARE_STATE_TOPIC)) {
        return kl_share_coordinator_runtime(services->share_coordinator);
    }
    return kl_str_is(topic, KL_OFFSETS_TOPIC) ? kl_group_coordinator_runtime(services->groups)
                                              : NULL;
}

static bool is_missing(const struct kl_metadata_response_topic *topic)
{
    return topic->error_code == KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
}

/* Returns this broker's value if it is set explicitly, or -1 for the controller's default. As in
 * Kafka, the broker's value takes precedence. */
static int32_t own_or_default(const struct kl_config *config, enum kl_setting id)
{
    return kl_config_is_set(config, id) ? kl_config_int(config, id) : -1;
}

static void create_topic(const struct kl_request *request, struct pending_topic *pending_topic)
{
    const struct kl_services *services = request->services;
    const struct kl_config *config = kl_request_config(request);
    struct kl_coordinator *coordinator = coordinator_of(services, pending_topic->topic->name);
    if (coordinator) {
        kl_coordinator_create_topic(coordinator, on_internal_topic_done, pending_topic);
        return;
    }
    struct kl_topic_creation wanted = {
        .name = pending_topic->topic->name,
        .partition_count = own_or_default(config, KL_SET_NUM_PARTITIONS),
        .replication_factor = (int16_t)own_or_default(config, KL_SET_DEFAULT_REPLICATION_FACTOR),
    };
    /* With the default retention, it would forget remote segments that are still needed. */
    if (kl_str_is(wanted.name, KL_REMOTE_METADATA_TOPIC)) {
        wanted = kl_remote_metadata_topic(config, kl_request_image(request)->brokers.count,
                                          request->arena);
    }
    wanted.on_done = on_topic_done;
    wanted.arg = pending_topic;
    kl_cluster_create_topic(services->cluster, &wanted);
}

bool kl_api_auto_create_topics(struct kl_request *request,
                               struct kl_metadata_response_topic_array topics,
                               void (*on_done)(void *arg), void *arg)
{
    const int32_t partitions = kl_config_int(kl_request_config(request), KL_SET_NUM_PARTITIONS);
    size_t count = 0;
    KL_EACH(topic, topics) {
        count += count < MAX_TOPICS && is_missing(topic) &&
                 kl_throttle_auto_creation(request, partitions);
    }
    if (count == 0) {
        return false;
    }
    struct creation *creation = kl_alloc(sizeof(*creation) + count * sizeof(struct pending_topic));
    *creation = (struct creation){ .request = request, .on_done = on_done, .arg = arg };
    kl_timer_init(&creation->timer, request->loop, on_timeout);
    kl_timer_start(&creation->timer, MAX_WAIT_MS);
    kl_request_on_abandoned(request, stop_waiting, creation);

    KL_EACH(topic, topics) {
        if (creation->pending_count < count && is_missing(topic)) {
            struct pending_topic *pending_topic = &creation->topics[creation->pending_count++];
            *pending_topic = (struct pending_topic){ creation, topic };
            create_topic(request, pending_topic);
        }
    }
    return true;
}
