/* Batches automatic topic creations into CreateTopics requests. One request is in flight at a time,
 * and the creations that arrive meanwhile go into the next one. */
#include "auto_topic_creation.h"

#include "cross_loop_call.h"
#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/cluster/calls.h"
#include "klamm/protocol/messages/create_topics.h"

#define MAX_PENDING 10000
#define MAX_TOPICS_PER_REQUEST 100
#define BATCH_TIMEOUT_MS 5000

struct creation {
    struct kl_cross_loop_call cross_loop;
    struct kl_topic_creator *creator;
    struct kl_arena arena;
    struct kl_create_topics_request_topic topic;
    void (*on_done)(void *arg, int16_t error);
    void *arg;
    int16_t error;

    struct kl_list link; /* In queue, in in_flight, or in another creation's duplicates. */
    /* Later creations of the same topic, which share this one's result. */
    struct kl_list duplicates;
};

struct kl_topic_creator {
    struct kl_cluster_context *context;
    struct kl_channel *channel;
    const struct kl_metadata_publisher *publisher;
    struct kl_metadata_sync *sync;

    struct kl_map by_name; /* The first pending creation of each topic. */
    size_t creation_count; /* Pending creations, including duplicates. */
    struct kl_list queue;
    /* Delays sending until the creations of this loop iteration have arrived. */
    struct kl_timer batch_timer;

    struct kl_list in_flight;
    size_t batch_limit;
    struct kl_arena arena;
    struct kl_create_topics_request request;
    struct kl_controller_request pending;
    struct kl_metadata_sync_wait wait;
};

static struct creation *pop(struct kl_list *creations)
{
    struct kl_list *link = kl_list_pop_front(creations);
    return link ? KL_CONTAINER_OF(link, struct creation, link) : NULL;
}

static void complete_all(struct kl_topic_creator *creator, struct kl_list *creations)
{
    struct creation *creation;
    while ((creation = pop(creations)) != NULL) {
        if (kl_image_topic(kl_metadata_publisher_image(creator->publisher), creation->topic.name)) {
            creation->error = KL_WIRE_NONE;
        }
        kl_map_remove(&creator->by_name, kl_str_bytes(creation->topic.name));
        struct creation *duplicate;
        while ((duplicate = pop(&creation->duplicates)) != NULL) {
            duplicate->error = creation->error;
            creator->creation_count--;
            kl_cross_loop_call_return(&duplicate->cross_loop);
        }
        creator->creation_count--;
        kl_cross_loop_call_return(&creation->cross_loop);
    }
}

static void finish_batch(struct kl_topic_creator *creator)
{
    complete_all(creator, &creator->in_flight);
    kl_arena_fini(&creator->arena);
    if (kl_list_is_empty(&creator->queue)) {
        creator->batch_limit = MAX_TOPICS_PER_REQUEST;
    } else if (!creator->context->is_stopped) {
        kl_timer_start(&creator->batch_timer, 0);
    }
}

static void on_synced(struct kl_metadata_sync_wait *wait)
{
    finish_batch(KL_CONTAINER_OF(wait, struct kl_topic_creator, wait));
}

static void note_result(struct kl_topic_creator *creator,
                        const struct kl_create_topics_response_topic *result)
{
    struct creation *creation = kl_map_get(&creator->by_name, kl_str_bytes(result->name));
    if (!creation || result->error_code == KL_WIRE_NONE ||
        result->error_code == KL_WIRE_TOPIC_ALREADY_EXISTS) {
        return;
    }
    creation->error = result->error_code;
    KL_LOG_LIMITED(CLUSTER, WARN, "cannot create the topic %.*s: %s: %.*s",
                   KL_STR_ARG(result->name), kl_wire_error_name(result->error_code),
                   KL_STR_ARG(result->error_message));
}

/* Whether every topic failed with POLICY_VIOLATION, which is how the controller rejects a request
 * with too many partitions in total. The broker cannot count them beforehand, because only the
 * controller knows the default partition count. */
static bool is_too_large(const struct kl_create_topics_response *response)
{
    size_t refused = 0;
    KL_EACH(result, response->topics) {
        refused += result->error_code == KL_WIRE_POLICY_VIOLATION;
    }
    return refused == response->topics.count;
}

static void retry_in_halves(struct kl_topic_creator *creator)
{
    creator->batch_limit = creator->request.topics.count / 2;
    struct creation *creation;
    while ((creation = pop(&creator->in_flight)) != NULL) {
        kl_list_push_front(&creator->queue, &creation->link);
    }
    finish_batch(creator);
}

static void on_response(struct kl_controller_request *pending, enum kl_status status,
                        struct kl_reply *reply)
{
    struct kl_topic_creator *creator = KL_CONTAINER_OF(pending, struct kl_topic_creator, pending);
    if (status != KL_OK) {
        finish_batch(creator);
        return;
    }
    const struct kl_create_topics_response *response = reply->body;
    if (creator->request.topics.count > 1 && is_too_large(response)) {
        retry_in_halves(creator);
        return;
    }
    KL_EACH(result, response->topics) {
        note_result(creator, result);
    }
    creator->wait =
        (struct kl_metadata_sync_wait){ .deadline_ms = pending->deadline_ms, .on_done = on_synced };
    kl_metadata_sync_add(creator->sync, &creator->wait);
}

static void send_batch(struct kl_timer *timer)
{
    struct kl_topic_creator *creator = KL_CONTAINER_OF(timer, struct kl_topic_creator, batch_timer);
    struct kl_cluster_context *context = creator->context;
    creator->request = kl_create_topics_request_defaults;
    creator->request.timeout_ms = BATCH_TIMEOUT_MS;
    struct creation *creation;
    while (creator->request.topics.count < creator->batch_limit &&
           (creation = pop(&creator->queue)) != NULL) {
        kl_list_push_back(&creator->in_flight, &creation->link);
        *kl_create_topics_request_topic_push(&creator->arena, &creator->request.topics) =
            creation->topic;
    }
    creator->pending = (struct kl_controller_request){
        .api = &kl_create_topics_schema,
        .versions = { 4, 7 }, /* Version 4 is the first in which -1 means the default. */
        .request = &creator->request,
        .deadline_ms = kl_loop_now_ms(context->options.loop) + BATCH_TIMEOUT_MS,
        .on_done = on_response,
    };
    kl_channel_send(creator->channel, &creator->pending);
}

static void enqueue(struct kl_cross_loop_call *cross_loop)
{
    struct creation *creation = KL_CONTAINER_OF(cross_loop, struct creation, cross_loop);
    struct kl_topic_creator *creator = creation->creator;
    const struct kl_bytes key = kl_str_bytes(creation->topic.name);
    struct creation *first = kl_map_get(&creator->by_name, key);

    if (kl_image_topic(kl_metadata_publisher_image(creator->publisher), creation->topic.name)) {
        creation->error = KL_WIRE_NONE;
        kl_cross_loop_call_return(cross_loop);
    } else if (first && !creation->on_done) {
        kl_cross_loop_call_return(cross_loop);
    } else if (creator->creation_count == MAX_PENDING) {
        KL_LOG_LIMITED(CLUSTER, WARN,
                       "cannot create the topic %.*s: %d topic creations are already pending",
                       KL_STR_ARG(creation->topic.name), MAX_PENDING);
        kl_cross_loop_call_return(cross_loop);
    } else if (first) {
        creator->creation_count++;
        kl_list_push_back(&first->duplicates, &creation->link);
    } else {
        creator->creation_count++;
        kl_map_put(&creator->by_name, key, creation);
        kl_list_push_back(&creator->queue, &creation->link);
        if (kl_list_is_empty(&creator->in_flight) && !kl_timer_is_active(&creator->batch_timer)) {
            kl_timer_start(&creator->batch_timer, 0);
        }
    }
}

static void complete(struct kl_cross_loop_call *cross_loop)
{
    struct creation *creation = KL_CONTAINER_OF(cross_loop, struct creation, cross_loop);
    if (creation->on_done) {
        creation->on_done(creation->arg, creation->error);
    }
    kl_arena_fini(&creation->arena);
    free(creation);
}

void kl_topic_creator_create(struct kl_topic_creator *creator,
                             const struct kl_topic_creation *creation)
{
    struct creation *copy = KL_NEW(struct creation);
    copy->creator = creator;
    copy->cross_loop = (struct kl_cross_loop_call){ creator->context, .on_control = enqueue,
                                                    .on_caller = complete };
    copy->topic = kl_create_topics_request_topic_defaults;
    copy->topic.name = kl_arena_str(&copy->arena, creation->name);
    copy->topic.num_partitions = creation->partition_count;
    copy->topic.replication_factor = creation->replication_factor;
    for (size_t i = 0; i < creation->setting_count; i++) {
        *kl_create_topics_request_config_push(&copy->arena, &copy->topic.configs) =
            (struct kl_create_topics_request_config){
                .name = kl_arena_str(&copy->arena, kl_str_from(creation->settings[i].name)),
                .value = kl_arena_str(&copy->arena, kl_str_from(creation->settings[i].value)),
            };
    }
    copy->on_done = creation->on_done;
    copy->arg = creation->arg;
    copy->error = KL_WIRE_REQUEST_TIMED_OUT;
    kl_list_init(&copy->duplicates);
    kl_cross_loop_call_start(&copy->cross_loop);
}

struct kl_topic_creator *kl_topic_creator_new(struct kl_cluster_context *context,
                                              struct kl_channel *channel,
                                              const struct kl_metadata_publisher *publisher,
                                              struct kl_metadata_sync *sync)
{
    struct kl_topic_creator *creator = KL_NEW(struct kl_topic_creator);
    creator->context = context;
    creator->channel = channel;
    creator->publisher = publisher;
    creator->sync = sync;
    creator->batch_limit = MAX_TOPICS_PER_REQUEST;
    kl_list_init(&creator->queue);
    kl_list_init(&creator->in_flight);
    kl_timer_init(&creator->batch_timer, context->options.loop, send_batch);
    return creator;
}

void kl_topic_creator_stop(struct kl_topic_creator *creator)
{
    kl_timer_stop(&creator->batch_timer);
    complete_all(creator, &creator->queue);
}

void kl_topic_creator_free(struct kl_topic_creator *creator)
{
    kl_map_fini(&creator->by_name);
    free(creator);
}
