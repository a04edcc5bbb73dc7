#include "discovery/auto_topic_creation.h"

#include "klamm/cluster/calls.h"
#include "klamm/config/config.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/txn/txn_coordinator.h"
#include "throttle.h"

/* The connection's later requests wait too, so this is short. */
#define MAX_WAIT_MS 2000

/* The rest are reported as unknown, and ordered when the client asks again. */
#define MAX_TOPICS 1000

struct order {
    struct creation *creation;
    struct kl_metadata_response_topic *topic;
};

/* It outlives the request when the controller is slow. */
struct creation {
    struct kl_request *request; /* NULL once it has been let go. */
    void (*on_done)(void *arg);
    void *arg;
    struct kl_timer timer;
    size_t pending;
    struct order orders[];
};

static void let_request_go(void *arg)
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
    let_request_go(KL_CONTAINER_OF(timer, struct creation, timer));
}

static void on_settled(void *arg, int16_t error)
{
    const struct order *order = arg;
    struct creation *creation = order->creation;
    if (creation->request && error != KL_WIRE_NONE && error != KL_WIRE_REQUEST_TIMED_OUT) {
        order->topic->error_code = error;
    }
    if (--creation->pending == 0) {
        let_request_go(creation);
        free(creation);
    }
}

static void on_internal_settled(void *arg)
{
    on_settled(arg, KL_WIRE_NONE);
}

static struct kl_coordinator *coordinator_of(const struct kl_services *services,
                                             struct kl_str topic)
{
    if (kl_str_is(topic, KL_TRANSACTIONS_TOPIC)) {
        return kl_txn_coordinator_runtime(services->txns);
    }
    return kl_str_is(topic, KL_OFFSETS_TOPIC) ? kl_group_coordinator_runtime(services->groups)
                                              : NULL;
}

/* An internal topic needs its coordinator's settings, and is left alone if we have none. */
static bool can_order(const struct kl_request *request,
                      const struct kl_metadata_response_topic *topic)
{
    return topic->error_code == KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION &&
           (!kl_topic_is_internal(topic->name) || coordinator_of(request->services, topic->name));
}

/* A broker's own setting outranks the controller's, as in Kafka. */
static int32_t own_or_default(const struct kl_config *config, enum kl_setting id)
{
    return kl_config_is_set(config, id) ? kl_config_int(config, id) : -1;
}

static void place(const struct kl_request *request, struct order *order)
{
    const struct kl_services *services = request->services;
    const struct kl_config *config = kl_request_config(request);
    struct kl_coordinator *coordinator = coordinator_of(services, order->topic->name);
    if (coordinator) {
        kl_coordinator_create_topic(coordinator, on_internal_settled, order);
        return;
    }
    const struct kl_topic_creation wanted = {
        .name = order->topic->name,
        .partition_count = own_or_default(config, KL_SET_NUM_PARTITIONS),
        .replication_factor = (int16_t)own_or_default(config, KL_SET_DEFAULT_REPLICATION_FACTOR),
        .on_done = on_settled,
        .arg = order,
    };
    kl_cluster_create_topic(services->cluster, &wanted);
}

bool kl_auto_create(struct kl_request *request, struct kl_metadata_response_topic_array topics,
                    void (*on_done)(void *arg), void *arg)
{
    const int32_t partitions = kl_config_int(kl_request_config(request), KL_SET_NUM_PARTITIONS);
    size_t count = 0;
    KL_EACH(topic, topics) {
        count += count < MAX_TOPICS && can_order(request, topic) &&
                 kl_throttle_partitions_quietly(request, partitions);
    }
    if (count == 0) {
        return false;
    }
    struct creation *creation = kl_alloc(sizeof(*creation) + count * sizeof(struct order));
    *creation = (struct creation){ .request = request, .on_done = on_done, .arg = arg };
    kl_timer_init(&creation->timer, request->loop, on_timeout);
    kl_timer_start(&creation->timer, MAX_WAIT_MS);
    kl_request_on_abandoned(request, let_request_go, creation);

    KL_EACH(topic, topics) {
        if (creation->pending < count && can_order(request, topic)) {
            struct order *order = &creation->orders[creation->pending++];
            *order = (struct order){ creation, topic };
            place(request, order);
        }
    }
    return true;
}
