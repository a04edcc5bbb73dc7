/* Collects partitions, and sends them to the controller in batches. */
#include "controller/request_batcher.h"

#include "klamm/base/alloc.h"
#include "klamm/base/map.h"
#include "klamm/cluster/calls.h"
#include "partition/partition.h"

/* Kafka's controller accepts about this many directory assignments in one request. */
#define MAX_BATCH 2000
#define TIMEOUT_MS 30000
#define PAUSE_AFTER_FAILURE_MS 100

struct kl_request_batcher {
    struct kl_replica_manager *replicas;
    const struct kl_request_batch_kind *kind;
    struct kl_map waiting; /* Retained partitions, keyed by address. */
    struct kl_timer timer;
    struct kl_arena arena;
    const void *request; /* The request in flight, or NULL. */
    bool is_stopped;
};

static int compare_partitions(const void *a, const void *b)
{
    const struct kl_partition *left = *(struct kl_partition *const *)a;
    const struct kl_partition *right = *(struct kl_partition *const *)b;
    const int order = memcmp(&left->topic_id, &right->topic_id, sizeof(left->topic_id));
    return order != 0 ? order : (left->index > right->index) - (left->index < right->index);
}

static void schedule(struct kl_request_batcher *batcher, int64_t delay_ms)
{
    if (!batcher->request && !kl_timer_is_active(&batcher->timer)) {
        kl_timer_start(&batcher->timer, delay_ms);
    }
}

static void on_reply(void *arg, enum kl_status status, const void *response)
{
    (void)status;
    struct kl_request_batcher *batcher = arg;
    const bool succeeded =
        batcher->is_stopped ||
        batcher->kind->handle_response(batcher->replicas, batcher->request, response);
    batcher->request = NULL;
    kl_arena_fini(&batcher->arena);
    if (!succeeded || batcher->waiting.count > 0) {
        schedule(batcher, succeeded ? 0 : PAUSE_AFTER_FAILURE_MS);
    }
}

static void send_batch(struct kl_timer *timer)
{
    struct kl_request_batcher *batcher = KL_CONTAINER_OF(timer, struct kl_request_batcher, timer);
    const size_t count = KL_MIN(batcher->waiting.count, MAX_BATCH);
    if (count == 0) {
        return;
    }
    struct kl_partition **batch = KL_ARENA_ARRAY(&batcher->arena, struct kl_partition *, count);
    size_t cursor = 0;
    for (size_t i = 0; i < count; i++) {
        batch[i] = kl_map_next(&batcher->waiting, &cursor);
        kl_map_remove(&batcher->waiting, KL_BYTES_OF(batch[i]->self));
    }
    qsort((void *)batch, count, sizeof(*batch), compare_partitions);
    batcher->request = batcher->kind->build(batcher->replicas, batch, count, &batcher->arena);
    for (size_t i = 0; i < count; i++) {
        kl_partition_release(batch[i]);
    }

    if (!batcher->request) {
        kl_arena_fini(&batcher->arena);
        schedule(batcher, 0);
        return;
    }
    const struct kl_cluster_call call = {
        .schema = batcher->kind->schema,
        .request = batcher->request,
        .timeout_ms = TIMEOUT_MS,
        .on_reply = on_reply,
        .arg = batcher,
    };
    kl_cluster_send(batcher->replicas->options.cluster, &call);
}

struct kl_request_batcher *kl_request_batcher_new(struct kl_replica_manager *replicas,
                                                  const struct kl_request_batch_kind *kind)
{
    struct kl_request_batcher *batcher = KL_NEW(struct kl_request_batcher);
    batcher->replicas = replicas;
    batcher->kind = kind;
    kl_timer_init(&batcher->timer, replicas->options.control, send_batch);
    return batcher;
}

void kl_request_batcher_add(struct kl_request_batcher *batcher, struct kl_partition *partition)
{
    if (!batcher->is_stopped &&
        !kl_map_put(&batcher->waiting, KL_BYTES_OF(partition->self), partition)) {
        kl_partition_retain(partition);
        schedule(batcher, 0);
    }
}

void kl_request_batcher_stop(struct kl_request_batcher *batcher)
{
    batcher->is_stopped = true;
    kl_timer_stop(&batcher->timer);
    KL_MAP_EACH(struct kl_partition, partition, &batcher->waiting) {
        kl_partition_release(partition);
    }
    kl_map_fini(&batcher->waiting);
}

void kl_request_batcher_free(struct kl_request_batcher *batcher)
{
    kl_arena_fini(&batcher->arena);
    free(batcher);
}
