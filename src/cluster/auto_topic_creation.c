/* Creates topics in the broker's own name. One CreateTopics is out at a time, and carries the
 * orders that gathered while the last one was. */
#include "internal.h"
#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/cluster/calls.h"
#include "klamm/protocol/messages/create_topics.h"

#define MAX_ORDERS 10000
#define MAX_TOPICS_PER_REQUEST 100
#define ROUND_TIMEOUT_MS 5000

struct order {
    struct kl_trip trip;
    struct kl_arena arena;
    struct kl_create_topics_request_topic topic;
    void (*on_done)(void *arg, int16_t error);
    void *arg;
    int16_t error;

    struct kl_list link;      /* In the queue, in the round, or among another's followers. */
    struct kl_list followers; /* Later orders for the same name. */
};

struct kl_topic_maker {
    struct kl_cluster *cluster;
    struct kl_map by_name; /* The first order for each. */
    size_t order_count;    /* Followers included. */
    struct kl_list queue;
    struct kl_timer gather; /* Lets the orders of one loop pass arrive. */

    struct kl_list round;
    size_t round_limit;
    struct kl_arena arena;
    struct kl_create_topics_request request;
    struct kl_controller_request errand;
    struct kl_sync_wait wait;
};

static struct order *pop(struct kl_list *orders)
{
    struct kl_list *link = kl_list_pop_front(orders);
    return link ? KL_CONTAINER_OF(link, struct order, link) : NULL;
}

static void settle_all(struct kl_topic_maker *maker, struct kl_list *orders)
{
    struct order *order;
    while ((order = pop(orders)) != NULL) {
        if (kl_image_topic(maker->cluster->image, order->topic.name)) {
            order->error = KL_WIRE_NONE;
        }
        kl_map_remove(&maker->by_name, kl_str_bytes(order->topic.name));
        struct order *follower;
        while ((follower = pop(&order->followers)) != NULL) {
            follower->error = order->error;
            maker->order_count--;
            kl_trip_return(&follower->trip);
        }
        maker->order_count--;
        kl_trip_return(&order->trip);
    }
}

static void end_round(struct kl_topic_maker *maker)
{
    settle_all(maker, &maker->round);
    kl_arena_fini(&maker->arena);
    if (kl_list_is_empty(&maker->queue)) {
        maker->round_limit = MAX_TOPICS_PER_REQUEST;
    } else if (!maker->cluster->is_stopped) {
        kl_timer_start(&maker->gather, 0);
    }
}

static void on_synced(struct kl_sync_wait *wait)
{
    end_round(KL_CONTAINER_OF(wait, struct kl_topic_maker, wait));
}

static void note_result(struct kl_topic_maker *maker,
                        const struct kl_create_topics_response_topic *result)
{
    struct order *order = kl_map_get(&maker->by_name, kl_str_bytes(result->name));
    if (!order || result->error_code == KL_WIRE_NONE ||
        result->error_code == KL_WIRE_TOPIC_ALREADY_EXISTS) {
        return;
    }
    order->error = result->error_code;
    KL_LOG_LIMITED(CLUSTER, WARN, "cannot create the topic %.*s: %s: %.*s",
                   KL_STR_ARG(result->name), kl_wire_error_name(result->error_code),
                   KL_STR_ARG(result->error_message));
}

/* A controller refuses the whole of a request that has too many partitions, and only it knows how
 * many a topic gets by default. */
static bool is_too_large(const struct kl_create_topics_response *response)
{
    size_t refused = 0;
    KL_EACH(result, response->topics) {
        refused += result->error_code == KL_WIRE_POLICY_VIOLATION;
    }
    return refused == response->topics.count;
}

static void retry_in_halves(struct kl_topic_maker *maker)
{
    maker->round_limit = maker->request.topics.count / 2;
    struct order *order;
    while ((order = pop(&maker->round)) != NULL) {
        kl_list_push_front(&maker->queue, &order->link);
    }
    end_round(maker);
}

static void on_answered(struct kl_controller_request *errand, enum kl_status status,
                        struct kl_reply *reply)
{
    struct kl_topic_maker *maker = KL_CONTAINER_OF(errand, struct kl_topic_maker, errand);
    if (status != KL_OK) {
        end_round(maker);
        return;
    }
    const struct kl_create_topics_response *response = reply->body;
    if (maker->request.topics.count > 1 && is_too_large(response)) {
        retry_in_halves(maker);
        return;
    }
    KL_EACH(result, response->topics) {
        note_result(maker, result);
    }
    maker->wait = (struct kl_sync_wait){ .deadline_ms = errand->deadline_ms, .on_done = on_synced };
    kl_sync_add(maker->cluster->sync, &maker->wait);
}

static void begin_round(struct kl_timer *timer)
{
    struct kl_topic_maker *maker = KL_CONTAINER_OF(timer, struct kl_topic_maker, gather);
    struct kl_cluster *cluster = maker->cluster;
    maker->request = kl_create_topics_request_defaults;
    maker->request.timeout_ms = ROUND_TIMEOUT_MS;
    struct order *order;
    while (maker->request.topics.count < maker->round_limit &&
           (order = pop(&maker->queue)) != NULL) {
        kl_list_push_back(&maker->round, &order->link);
        *kl_create_topics_request_topic_push(&maker->arena, &maker->request.topics) = order->topic;
    }
    maker->errand = (struct kl_controller_request){
        .api = &kl_create_topics_schema,
        .versions = { 4, 7 }, /* From the first in which -1 asks for the defaults. */
        .request = &maker->request,
        .deadline_ms = kl_loop_now_ms(cluster->options.loop) + ROUND_TIMEOUT_MS,
        .on_done = on_answered,
    };
    kl_channel_send(&cluster->channels[KL_CHANNEL_ADMIN], &maker->errand);
}

static void place(struct kl_trip *trip)
{
    struct order *order = KL_CONTAINER_OF(trip, struct order, trip);
    struct kl_topic_maker *maker = trip->cluster->topic_maker;
    const struct kl_bytes key = kl_str_bytes(order->topic.name);
    struct order *first = kl_map_get(&maker->by_name, key);

    if (kl_image_topic(trip->cluster->image, order->topic.name)) {
        order->error = KL_WIRE_NONE;
        kl_trip_return(trip);
    } else if (first && !order->on_done) {
        kl_trip_return(trip);
    } else if (maker->order_count == MAX_ORDERS) {
        KL_LOG_LIMITED(CLUSTER, WARN, "cannot create the topic %.*s: %d orders wait already",
                       KL_STR_ARG(order->topic.name), MAX_ORDERS);
        kl_trip_return(trip);
    } else if (first) {
        maker->order_count++;
        kl_list_push_back(&first->followers, &order->link);
    } else {
        maker->order_count++;
        kl_map_put(&maker->by_name, key, order);
        kl_list_push_back(&maker->queue, &order->link);
        if (kl_list_is_empty(&maker->round) && !kl_timer_is_active(&maker->gather)) {
            kl_timer_start(&maker->gather, 0);
        }
    }
}

static void complete(struct kl_trip *trip)
{
    struct order *order = KL_CONTAINER_OF(trip, struct order, trip);
    if (order->on_done) {
        order->on_done(order->arg, order->error);
    }
    kl_arena_fini(&order->arena);
    free(order);
}

void kl_cluster_create_topic(struct kl_cluster *cluster, const struct kl_topic_creation *order)
{
    struct order *copy = KL_NEW(struct order);
    copy->trip = (struct kl_trip){ cluster, .on_control = place, .on_home = complete };
    copy->topic = kl_create_topics_request_topic_defaults;
    copy->topic.name = kl_arena_str(&copy->arena, order->name);
    copy->topic.num_partitions = order->partition_count;
    copy->topic.replication_factor = order->replication_factor;
    for (size_t i = 0; i < order->setting_count; i++) {
        *kl_create_topics_request_config_push(&copy->arena, &copy->topic.configs) =
            (struct kl_create_topics_request_config){
                .name = kl_arena_str(&copy->arena, kl_str_from(order->settings[i].name)),
                .value = kl_arena_str(&copy->arena, kl_str_from(order->settings[i].value)),
            };
    }
    copy->on_done = order->on_done;
    copy->arg = order->arg;
    copy->error = KL_WIRE_REQUEST_TIMED_OUT;
    kl_list_init(&copy->followers);
    kl_trip_start(&copy->trip);
}

struct kl_topic_maker *kl_topic_maker_new(struct kl_cluster *cluster)
{
    struct kl_topic_maker *maker = KL_NEW(struct kl_topic_maker);
    maker->cluster = cluster;
    maker->round_limit = MAX_TOPICS_PER_REQUEST;
    kl_list_init(&maker->queue);
    kl_list_init(&maker->round);
    kl_timer_init(&maker->gather, cluster->options.loop, begin_round);
    return maker;
}

void kl_topic_maker_stop(struct kl_topic_maker *maker)
{
    kl_timer_stop(&maker->gather);
    settle_all(maker, &maker->queue);
}

void kl_topic_maker_free(struct kl_topic_maker *maker)
{
    kl_map_fini(&maker->by_name);
    free(maker);
}
