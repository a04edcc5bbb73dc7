/* Keeps a meter on each client connection, and flushes the meters to the shared totals. */
#include "usage/meter.h"

#include "klamm/net/call.h"
#include "usage/usage_internal.h"

#define FLUSH_INTERVAL_MS 100

/* The most meters that are flushed in one go, and the most retired ones that wait for it. */
#define FLUSH_BATCH 256

struct meter {
    struct kl_conn_watch watch;
    struct kl_loop_meters *owner;
    struct kl_list link; /* In one of the owner's lists, while it has counts to flush. */
    struct kl_usage_counts counts;
    struct kl_usage_key client;
    struct kl_usage_refs refs;
};

struct kl_loop_meters {
    struct kl_usage *usage;
    struct kl_timer timer; /* Active while a list is not empty. */
    size_t live_count;
    struct kl_list changed;
    size_t batches_left; /* In this round, which must end even if meters keep changing. */
    /* The meters whose connection has closed or moved, or now uses another client id. */
    struct kl_list retired;
    size_t retired_count;
};

static void free_meter(struct meter *meter)
{
    kl_bytes_free(meter->client.bytes);
    free(meter);
}

/* Flushes up to FLUSH_BATCH meters of one of the lists. */
static void flush(struct kl_loop_meters *meters, struct kl_list *list)
{
    struct kl_usage *usage = meters->usage;
    const int64_t now_ms = kl_loop_now_ms(meters->timer.loop);
    pthread_mutex_lock(&usage->mutex);
    for (size_t i = 0; i < FLUSH_BATCH && !kl_list_is_empty(list); i++) {
        struct meter *meter = KL_CONTAINER_OF(kl_list_pop_front(list), struct meter, link);
        kl_usage_totals_add(&usage->totals, &meter->client, &meter->refs, &meter->counts, now_ms);
        meter->counts = (struct kl_usage_counts){ 0 };
        if (list == &meters->retired) {
            meters->retired_count--;
            free_meter(meter);
        }
    }
    pthread_mutex_unlock(&usage->mutex);
}

static void on_flush_due(struct kl_timer *timer)
{
    struct kl_loop_meters *meters = KL_CONTAINER_OF(timer, struct kl_loop_meters, timer);
    if (meters->batches_left == 0) {
        meters->batches_left = meters->live_count / FLUSH_BATCH + 1;
    }
    flush(meters, &meters->retired);
    flush(meters, &meters->changed);
    if (kl_list_is_empty(&meters->changed)) {
        meters->batches_left = 0;
    } else {
        kl_timer_start(timer, --meters->batches_left > 0 ? 1 : FLUSH_INTERVAL_MS);
    }
}

/* Frees the meter, after a flush if it has counts. */
static void retire(struct meter *meter)
{
    struct kl_loop_meters *meters = meter->owner;
    kl_conn_watch_cancel(&meter->watch);
    meters->live_count--;
    if (!kl_list_is_linked(&meter->link)) {
        free_meter(meter);
        return;
    }
    kl_list_remove(&meter->link);
    kl_list_push_back(&meters->retired, &meter->link);
    if (++meters->retired_count == FLUSH_BATCH) {
        flush(meters, &meters->retired);
    }
}

/* A loop's state goes with its last meter, so that no timer is left when the loop stops. */
static void on_connection_closed(struct kl_conn_watch *watch)
{
    struct meter *meter = KL_CONTAINER_OF(watch, struct meter, watch);
    struct kl_loop_meters *meters = meter->owner;
    retire(meter);
    if (meters->live_count == 0) {
        flush(meters, &meters->retired);
        kl_timer_stop(&meters->timer);
        meters->usage->loops[kl_loop_index(meters->timer.loop)] = NULL;
        free(meters);
    }
}

static struct kl_loop_meters *meters_of(struct kl_usage *usage, struct kl_loop *loop)
{
    struct kl_loop_meters **meters = &usage->loops[kl_loop_index(loop)];
    if (!*meters) {
        *meters = KL_NEW(struct kl_loop_meters);
        (*meters)->usage = usage;
        kl_timer_init(&(*meters)->timer, loop, on_flush_due);
        kl_list_init(&(*meters)->changed);
        kl_list_init(&(*meters)->retired);
    }
    return *meters;
}

/* Returns NULL if the connection has closed. */
static struct meter *add_meter(const struct kl_request *request)
{
    struct meter *meter = KL_NEW(struct meter);
    meter->watch = (struct kl_conn_watch){ on_connection_closed, .ends_on_move = true };
    if (!kl_call_watch_connection(request->call, &meter->watch)) {
        free(meter);
        return NULL;
    }
    const struct kl_str parts[KL_USAGE_PART_COUNT] = {
        [KL_USAGE_BY_USER] = request->principal.name.data ? request->principal.name : KL_STR(""),
        [KL_USAGE_BY_CLIENT_ID] = request->client_id,
        [KL_USAGE_BY_ADDRESS] = request->client_host,
    };
    meter->client = kl_usage_key_new(parts);
    meter->owner = meters_of(request->services->usage, request->loop);
    meter->owner->live_count++;
    kl_list_init(&meter->link);
    return meter;
}

/* Returns the counts to add to, or NULL if the connection has closed. A connection keeps its user
 * and its address, but each request names its own client id. */
static struct kl_usage_counts *counts_for(const struct kl_request *request)
{
    struct kl_conn_watch *watch = kl_call_find_watch(request->call, on_connection_closed);
    struct meter *meter = watch ? KL_CONTAINER_OF(watch, struct meter, watch) : NULL;
    const struct kl_str client_id = { request->client_id.data,
                                      KL_MIN(request->client_id.size, KL_USAGE_MAX_NAME_BYTES) };
    if (!meter || !kl_str_equal(meter->client.parts[KL_USAGE_BY_CLIENT_ID], client_id)) {
        struct meter *previous = meter;
        meter = add_meter(request);
        if (!meter) {
            return NULL;
        }
        if (previous) {
            retire(previous);
        }
    }
    if (!kl_list_is_linked(&meter->link)) {
        kl_list_push_back(&meter->owner->changed, &meter->link);
        if (!kl_timer_is_active(&meter->owner->timer)) {
            kl_timer_start(&meter->owner->timer, FLUSH_INTERVAL_MS);
        }
    }
    return &meter->counts;
}

void kl_meter_count_request(const struct kl_request *request, size_t size_bytes)
{
    struct kl_usage_counts *counts = counts_for(request);
    if (counts) {
        counts->requests++;
        counts->received_bytes += (int64_t)size_bytes;
    }
}

void kl_meter_count_response(const struct kl_request *request, size_t size_bytes,
                             int32_t throttle_ms, enum kl_quota_kind throttled_by)
{
    struct kl_usage_counts *counts = counts_for(request);
    if (!counts) {
        return;
    }
    counts->sent_bytes += (int64_t)size_bytes;
    if (throttle_ms > 0) {
        counts->throttle_ms += throttle_ms;
        counts->throttled_by = throttled_by;
    }
}
