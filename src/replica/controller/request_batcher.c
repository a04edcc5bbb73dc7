#include "controller/request_batcher.h"

#include "klamm/base/alloc.h"
#include "klamm/base/map.h"
#include "klamm/cluster/calls.h"
#include "partition/partition.h"

/* Kafka's controller takes no more directory assignments in one request than about this. */
#define MAX_BATCH 2000
#define TIMEOUT_MS 30000
#define PAUSE_AFTER_FAILURE_MS 100

struct kl_courier {
    struct kl_replica_manager *replicas;
    const struct kl_request_batch_kind *errand;
    struct kl_map waiting; /* Counted partitions, by address. */
    struct kl_timer timer;
    struct kl_arena arena;
    const void *request; /* NULL unless one is outstanding. */
    bool is_stopped;
};

static int compare_partitions(const void *a, const void *b)
{
    const struct kl_partition *left = *(struct kl_partition *const *)a;
    const struct kl_partition *right = *(struct kl_partition *const *)b;
    const int order = memcmp(&left->topic_id, &right->topic_id, sizeof(left->topic_id));
    return order != 0 ? order : (left->index > right->index) - (left->index < right->index);
}

static void schedule(struct kl_courier *courier, int64_t delay_ms)
{
    if (!courier->request && !kl_timer_is_active(&courier->timer)) {
        kl_timer_start(&courier->timer, delay_ms);
    }
}

static void on_reply(void *arg, enum kl_status status, const void *response)
{
    (void)status;
    struct kl_courier *courier = arg;
    const bool went_well = courier->is_stopped ||
                           courier->errand->digest(courier->replicas, courier->request, response);
    courier->request = NULL;
    kl_arena_fini(&courier->arena);
    if (!went_well || courier->waiting.count > 0) {
        schedule(courier, went_well ? 0 : PAUSE_AFTER_FAILURE_MS);
    }
}

static void send_batch(struct kl_timer *timer)
{
    struct kl_courier *courier = KL_CONTAINER_OF(timer, struct kl_courier, timer);
    const size_t count = KL_MIN(courier->waiting.count, MAX_BATCH);
    if (count == 0) {
        return;
    }
    struct kl_partition **batch = KL_ARENA_ARRAY(&courier->arena, struct kl_partition *, count);
    size_t cursor = 0;
    for (size_t i = 0; i < count; i++) {
        batch[i] = kl_map_next(&courier->waiting, &cursor);
        kl_map_remove(&courier->waiting, KL_BYTES_OF(batch[i]->self));
    }
    qsort((void *)batch, count, sizeof(*batch), compare_partitions);
    courier->request = courier->errand->build(courier->replicas, batch, count, &courier->arena);
    for (size_t i = 0; i < count; i++) {
        kl_partition_release(batch[i]);
    }

    if (!courier->request) {
        kl_arena_fini(&courier->arena);
        schedule(courier, 0);
        return;
    }
    const struct kl_cluster_call call = {
        .schema = courier->errand->schema,
        .request = courier->request,
        .timeout_ms = TIMEOUT_MS,
        .on_reply = on_reply,
        .arg = courier,
    };
    kl_cluster_send(courier->replicas->options.cluster, &call);
}

struct kl_courier *kl_courier_new(struct kl_replica_manager *replicas,
                                  const struct kl_request_batch_kind *errand)
{
    struct kl_courier *courier = KL_NEW(struct kl_courier);
    courier->replicas = replicas;
    courier->errand = errand;
    kl_timer_init(&courier->timer, replicas->options.control, send_batch);
    return courier;
}

void kl_courier_add(struct kl_courier *courier, struct kl_partition *partition)
{
    if (!courier->is_stopped &&
        !kl_map_put(&courier->waiting, KL_BYTES_OF(partition->self), partition)) {
        kl_partition_retain(partition);
        schedule(courier, 0);
    }
}

void kl_courier_stop(struct kl_courier *courier)
{
    courier->is_stopped = true;
    kl_timer_stop(&courier->timer);
    KL_MAP_EACH(struct kl_partition, partition, &courier->waiting) {
        kl_partition_release(partition);
    }
    kl_map_fini(&courier->waiting);
}

void kl_courier_free(struct kl_courier *courier)
{
    kl_arena_fini(&courier->arena);
    free(courier);
}
