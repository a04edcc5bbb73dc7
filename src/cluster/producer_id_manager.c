/* Producer ids, from blocks that the controller grants. A spare block is fetched once half of the
 * current one is gone, so that a steady demand never waits. */
#include <pthread.h>

#include "internal.h"
#include "klamm/base/logging.h"
#include "klamm/cluster/calls.h"
#include "klamm/protocol/messages/allocate_producer_ids.h"

struct block {
    int64_t next;
    int64_t end;
    int64_t refill_at; /* Taking this id asks for the spare. */
};

struct id_wait {
    struct kl_trip trip;
    struct kl_list link;
    struct kl_timer timer;
    int64_t timeout_ms;
    void (*on_done)(void *arg, int64_t producer_id);
    void *arg;
    int64_t producer_id;
};

struct kl_id_supply {
    struct kl_cluster *cluster;

    pthread_mutex_t mutex;
    struct block current;
    struct block spare;

    /* The control loop's. */
    struct kl_list waits;
    struct kl_allocate_producer_ids_request request;
    struct kl_controller_request errand;
    bool is_asking;
    struct kl_timer pause;
    int64_t backoff_ms;
};

static void refill_on_control(void *supply)
{
    kl_id_supply_refill(supply);
}

bool kl_cluster_take_producer_id(struct kl_cluster *cluster, int64_t *producer_id)
{
    struct kl_id_supply *supply = cluster->id_supply;
    pthread_mutex_lock(&supply->mutex);
    if (supply->current.next == supply->current.end) {
        supply->current = supply->spare;
        supply->spare = (struct block){ 0 };
    }
    const struct block block = supply->current;
    const bool has_id = block.next < block.end;
    if (has_id) {
        *producer_id = supply->current.next++;
    }
    pthread_mutex_unlock(&supply->mutex);

    if (has_id && block.next == block.refill_at && !cluster->is_stopped) {
        kl_loop_call(cluster->options.loop, refill_on_control, supply);
    }
    return has_id;
}

static void end_wait(struct id_wait *wait)
{
    kl_list_remove(&wait->link);
    kl_timer_stop(&wait->timer);
    kl_trip_return(&wait->trip);
}

static void serve_waits(struct kl_id_supply *supply)
{
    KL_LIST_EACH(link, &supply->waits) {
        struct id_wait *wait = KL_CONTAINER_OF(link, struct id_wait, link);
        if (!kl_cluster_take_producer_id(supply->cluster, &wait->producer_id)) {
            kl_id_supply_refill(supply);
            return;
        }
        end_wait(wait);
    }
}

static void on_answered(struct kl_controller_request *errand, enum kl_status status,
                        struct kl_reply *reply)
{
    struct kl_id_supply *supply = KL_CONTAINER_OF(errand, struct kl_id_supply, errand);
    const struct kl_allocate_producer_ids_response *response = reply ? reply->body : NULL;
    supply->is_asking = false;
    if (status == KL_CLOSED) {
        return;
    }
    if (!response || response->error_code != KL_WIRE_NONE || response->producer_id_len <= 0 ||
        response->producer_id_start < 0 ||
        response->producer_id_start > INT64_MAX - response->producer_id_len) {
        KL_LOG_LIMITED(CLUSTER, WARN, "the controller granted no producer ids: %s",
                       response ? kl_wire_error_name(response->error_code)
                                : kl_status_name(status));
        kl_timer_start(&supply->pause, kl_cluster_backoff_ms(supply->cluster, &supply->backoff_ms));
        return;
    }
    supply->backoff_ms = 0;
    pthread_mutex_lock(&supply->mutex);
    supply->spare = (struct block){
        .next = response->producer_id_start,
        .end = response->producer_id_start + response->producer_id_len,
        .refill_at = response->producer_id_start + (response->producer_id_len / 2),
    };
    pthread_mutex_unlock(&supply->mutex);
    serve_waits(supply);
}

void kl_id_supply_refill(struct kl_id_supply *supply)
{
    struct kl_cluster *cluster = supply->cluster;
    pthread_mutex_lock(&supply->mutex);
    const bool has_spare = supply->spare.next < supply->spare.end;
    pthread_mutex_unlock(&supply->mutex);
    if (has_spare || supply->is_asking || kl_timer_is_active(&supply->pause) ||
        cluster->broker_epoch < 0 || cluster->is_stopped) {
        return;
    }
    supply->is_asking = true;
    supply->request = (struct kl_allocate_producer_ids_request){
        .broker_id = cluster->node->id,
        .broker_epoch = cluster->broker_epoch,
    };
    kl_channel_send(&cluster->channels[KL_CHANNEL_URGENT], &supply->errand);
}

static void on_pause_over(struct kl_timer *timer)
{
    kl_id_supply_refill(KL_CONTAINER_OF(timer, struct kl_id_supply, pause));
}

static void on_wait_expired(struct kl_timer *timer)
{
    end_wait(KL_CONTAINER_OF(timer, struct id_wait, timer));
}

static void begin_wait(struct kl_trip *trip)
{
    struct id_wait *wait = KL_CONTAINER_OF(trip, struct id_wait, trip);
    struct kl_id_supply *supply = trip->cluster->id_supply;
    kl_list_push_back(&supply->waits, &wait->link);
    kl_timer_init(&wait->timer, trip->cluster->options.loop, on_wait_expired);
    kl_timer_start(&wait->timer, wait->timeout_ms);
    serve_waits(supply);
}

static void complete_wait(struct kl_trip *trip)
{
    struct id_wait *wait = KL_CONTAINER_OF(trip, struct id_wait, trip);
    wait->on_done(wait->arg, wait->producer_id);
    free(wait);
}

void kl_cluster_await_producer_id(struct kl_cluster *cluster, int64_t timeout_ms,
                                  void (*on_done)(void *arg, int64_t producer_id), void *arg)
{
    struct id_wait *wait = KL_NEW(struct id_wait);
    wait->trip = (struct kl_trip){ cluster, .on_control = begin_wait, .on_home = complete_wait };
    wait->timeout_ms = KL_MAX(timeout_ms, 0);
    wait->on_done = on_done;
    wait->arg = arg;
    wait->producer_id = -1;
    kl_trip_start(&wait->trip);
}

struct kl_id_supply *kl_id_supply_new(struct kl_cluster *cluster)
{
    struct kl_id_supply *supply = KL_NEW(struct kl_id_supply);
    supply->cluster = cluster;
    pthread_mutex_init(&supply->mutex, NULL);
    kl_list_init(&supply->waits);
    kl_timer_init(&supply->pause, cluster->options.loop, on_pause_over);
    supply->errand = (struct kl_controller_request){
        .api = &kl_allocate_producer_ids_schema,
        .versions = kl_allocate_producer_ids_schema.versions,
        .request = &supply->request,
        .deadline_ms = INT64_MAX,
        .on_done = on_answered,
    };
    return supply;
}

void kl_id_supply_stop(struct kl_id_supply *supply)
{
    kl_timer_stop(&supply->pause);
    KL_LIST_EACH(link, &supply->waits) {
        end_wait(KL_CONTAINER_OF(link, struct id_wait, link));
    }
}

void kl_id_supply_free(struct kl_id_supply *supply)
{
    pthread_mutex_destroy(&supply->mutex);
    free(supply);
}
