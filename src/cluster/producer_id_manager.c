/* Allocates producer ids from blocks that the controller grants. The next block is prefetched when
 * half of the current one is used, so that a steady rate of requests never waits. */
#include "producer_id_manager.h"

#include <pthread.h>

#include "cross_loop_call.h"
#include "klamm/base/logging.h"
#include "klamm/protocol/messages/allocate_producer_ids.h"

struct block {
    int64_t next;
    int64_t end;
    int64_t prefetch_at; /* Allocating this id triggers the prefetch of the next block. */
};

struct id_wait {
    struct kl_cross_loop_call cross_loop;
    struct kl_producer_id_manager *manager;
    struct kl_list link;
    struct kl_timer timer;
    int64_t timeout_ms;
    void (*on_done)(void *arg, int64_t producer_id);
    void *arg;
    int64_t producer_id;
};

struct kl_producer_id_manager {
    struct kl_cluster_context *context;

    pthread_mutex_t mutex;
    struct block current;
    struct block next_block;

    /* Only the control loop uses the remaining fields. */
    struct kl_channel *channel;
    int64_t broker_epoch; /* -1 until the broker has registered. */
    struct kl_list waits;
    struct kl_allocate_producer_ids_request request;
    struct kl_controller_request pending;
    bool is_in_flight;
    struct kl_timer retry_timer;
    int64_t backoff_ms;
};

static void request_next_block(struct kl_producer_id_manager *manager);

static void prefetch_on_control(void *manager)
{
    request_next_block(manager);
}

bool kl_producer_id_manager_take(struct kl_producer_id_manager *manager, int64_t *producer_id)
{
    struct kl_cluster_context *context = manager->context;
    pthread_mutex_lock(&manager->mutex);
    if (manager->current.next == manager->current.end) {
        manager->current = manager->next_block;
        manager->next_block = (struct block){ 0 };
    }
    const struct block block = manager->current;
    const bool has_id = block.next < block.end;
    if (has_id) {
        *producer_id = manager->current.next++;
    }
    pthread_mutex_unlock(&manager->mutex);

    if (has_id && block.next == block.prefetch_at && !context->is_stopped) {
        kl_loop_call(context->options.loop, prefetch_on_control, manager);
    }
    return has_id;
}

static void end_wait(struct id_wait *wait)
{
    kl_list_remove(&wait->link);
    kl_timer_stop(&wait->timer);
    kl_cross_loop_call_return(&wait->cross_loop);
}

static void serve_waits(struct kl_producer_id_manager *manager)
{
    KL_LIST_EACH(link, &manager->waits) {
        struct id_wait *wait = KL_CONTAINER_OF(link, struct id_wait, link);
        if (!kl_producer_id_manager_take(manager, &wait->producer_id)) {
            request_next_block(manager);
            return;
        }
        end_wait(wait);
    }
}

static void on_response(struct kl_controller_request *pending, enum kl_status status,
                        struct kl_reply *reply)
{
    struct kl_producer_id_manager *manager =
        KL_CONTAINER_OF(pending, struct kl_producer_id_manager, pending);
    const struct kl_allocate_producer_ids_response *response = reply ? reply->body : NULL;
    manager->is_in_flight = false;
    if (status == KL_CLOSED) {
        return;
    }
    if (!response || response->error_code != KL_WIRE_NONE || response->producer_id_len <= 0 ||
        response->producer_id_start < 0 ||
        response->producer_id_start > INT64_MAX - response->producer_id_len) {
        KL_LOG_LIMITED(CLUSTER, WARN, "the controller granted no producer ids: %s",
                       response ? kl_wire_error_name(response->error_code)
                                : kl_status_name(status));
        kl_timer_start(&manager->retry_timer,
                       kl_cluster_context_backoff_ms(manager->context, &manager->backoff_ms));
        return;
    }
    manager->backoff_ms = 0;
    pthread_mutex_lock(&manager->mutex);
    manager->next_block = (struct block){
        .next = response->producer_id_start,
        .end = response->producer_id_start + response->producer_id_len,
        .prefetch_at = response->producer_id_start + (response->producer_id_len / 2),
    };
    pthread_mutex_unlock(&manager->mutex);
    serve_waits(manager);
}

static void request_next_block(struct kl_producer_id_manager *manager)
{
    struct kl_cluster_context *context = manager->context;
    pthread_mutex_lock(&manager->mutex);
    const bool has_next_block = manager->next_block.next < manager->next_block.end;
    pthread_mutex_unlock(&manager->mutex);
    if (has_next_block || manager->is_in_flight || kl_timer_is_active(&manager->retry_timer) ||
        manager->broker_epoch < 0 || context->is_stopped) {
        return;
    }
    manager->is_in_flight = true;
    manager->request = (struct kl_allocate_producer_ids_request){
        .broker_id = context->node->id,
        .broker_epoch = manager->broker_epoch,
    };
    kl_channel_send(manager->channel, &manager->pending);
}

void kl_producer_id_manager_on_registered(struct kl_producer_id_manager *manager,
                                          int64_t broker_epoch)
{
    manager->broker_epoch = broker_epoch;
    request_next_block(manager);
}

static void on_retry_timer(struct kl_timer *timer)
{
    request_next_block(KL_CONTAINER_OF(timer, struct kl_producer_id_manager, retry_timer));
}

static void on_wait_expired(struct kl_timer *timer)
{
    end_wait(KL_CONTAINER_OF(timer, struct id_wait, timer));
}

static void begin_wait(struct kl_cross_loop_call *cross_loop)
{
    struct id_wait *wait = KL_CONTAINER_OF(cross_loop, struct id_wait, cross_loop);
    struct kl_producer_id_manager *manager = wait->manager;
    kl_list_push_back(&manager->waits, &wait->link);
    kl_timer_init(&wait->timer, cross_loop->context->options.loop, on_wait_expired);
    kl_timer_start(&wait->timer, wait->timeout_ms);
    serve_waits(manager);
}

static void complete_wait(struct kl_cross_loop_call *cross_loop)
{
    struct id_wait *wait = KL_CONTAINER_OF(cross_loop, struct id_wait, cross_loop);
    wait->on_done(wait->arg, wait->producer_id);
    free(wait);
}

void kl_producer_id_manager_await(struct kl_producer_id_manager *manager, int64_t timeout_ms,
                                  void (*on_done)(void *arg, int64_t producer_id), void *arg)
{
    struct id_wait *wait = KL_NEW(struct id_wait);
    wait->manager = manager;
    wait->cross_loop = (struct kl_cross_loop_call){ manager->context, .on_control = begin_wait,
                                                    .on_caller = complete_wait };
    wait->timeout_ms = KL_MAX(timeout_ms, 0);
    wait->on_done = on_done;
    wait->arg = arg;
    wait->producer_id = -1;
    kl_cross_loop_call_start(&wait->cross_loop);
}

struct kl_producer_id_manager *kl_producer_id_manager_new(struct kl_cluster_context *context,
                                                          struct kl_channel *channel)
{
    struct kl_producer_id_manager *manager = KL_NEW(struct kl_producer_id_manager);
    manager->context = context;
    manager->channel = channel;
    manager->broker_epoch = -1;
    pthread_mutex_init(&manager->mutex, NULL);
    kl_list_init(&manager->waits);
    kl_timer_init(&manager->retry_timer, context->options.loop, on_retry_timer);
    manager->pending = (struct kl_controller_request){
        .api = &kl_allocate_producer_ids_schema,
        .versions = kl_allocate_producer_ids_schema.versions,
        .request = &manager->request,
        .deadline_ms = INT64_MAX,
        .on_done = on_response,
    };
    return manager;
}

void kl_producer_id_manager_stop(struct kl_producer_id_manager *manager)
{
    kl_timer_stop(&manager->retry_timer);
    KL_LIST_EACH(link, &manager->waits) {
        end_wait(KL_CONTAINER_OF(link, struct id_wait, link));
    }
}

void kl_producer_id_manager_free(struct kl_producer_id_manager *manager)
{
    pthread_mutex_destroy(&manager->mutex);
    free(manager);
}
