/* Starts and stops the coordinator runtime, and routes partitions, metadata changes and operations
 * to the processor loop that owns each shard. */
#include "klamm/coordinator/coordinator.h"

#include "klamm/metadata/image.h"
#include "klamm/replica/replica_manager.h"
#include "shard_internal.h"

static struct kl_coordinator_loop *per_loop_of(const struct kl_coordinator *coordinator,
                                               int32_t partition)
{
    return &coordinator->per_loop[(size_t)KL_MAX(partition, 0) % coordinator->host.processor_count];
}

/* Returns the shard for the partition index, or NULL if this broker does not host the partition. */
static struct kl_shard *find_shard(struct kl_coordinator_loop *per_loop, int32_t index)
{
    struct kl_shard *shard = kl_map_get(&per_loop->shards, KL_BYTES_OF(index));
    if (shard || per_loop->is_stopped || index < 0) {
        return shard;
    }
    /* An operation can arrive before the replica manager's notification of a new partition. */
    const struct kl_coordinator *coordinator = per_loop->coordinator;
    struct kl_partition *partition = kl_replica_manager_find(
        coordinator->host.replicas, kl_str_from(coordinator->kind->topic), index, NULL);
    return partition ? kl_shard_open(per_loop, partition) : NULL;
}

struct hosted_partition {
    struct kl_coordinator_loop *per_loop;
    struct kl_partition *partition;
};

static void open_hosted_partition(void *arg)
{
    struct hosted_partition *hosted_partition = arg;
    struct kl_coordinator_loop *per_loop = hosted_partition->per_loop;
    const int32_t index = kl_partition_index(hosted_partition->partition);
    struct kl_shard *shard = kl_map_get(&per_loop->shards, KL_BYTES_OF(index));
    if (!per_loop->is_stopped && (!shard || shard->partition != hosted_partition->partition) &&
        kl_partition_state(hosted_partition->partition).role != KL_ROLE_REMOVED) {
        if (shard) {
            kl_shard_close(shard);
        }
        kl_shard_open(per_loop, hosted_partition->partition);
    }
    kl_partition_release(hosted_partition->partition);
    free(hosted_partition);
}

static void on_hosted(void *arg, struct kl_partition *partition)
{
    struct hosted_partition *hosted_partition = KL_NEW(struct hosted_partition);
    hosted_partition->per_loop = per_loop_of(arg, kl_partition_index(partition));
    hosted_partition->partition = partition;
    kl_partition_retain(partition);
    kl_loop_call(hosted_partition->per_loop->loop, open_hosted_partition, hosted_partition);
}

static void on_image_task(struct kl_task *task)
{
    struct kl_coordinator_loop *per_loop =
        KL_CONTAINER_OF(task, struct kl_coordinator_loop, image_task);
    atomic_store(&per_loop->is_image_posted, false);
    KL_MAP_EACH(struct kl_shard, shard, &per_loop->shards) {
        if (shard->phase != KL_SHARD_FOLLOWING) {
            kl_shard_advance(shard);
        }
    }
}

static void on_image(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image)
{
    struct kl_coordinator *coordinator =
        KL_CONTAINER_OF(subscriber, struct kl_coordinator, subscriber);
    if (kl_tree_same(&old_image->topics, &new_image->topics) ||
        !kl_coordinator_topic(coordinator, new_image)) {
        return;
    }
    for (size_t i = 0; i < coordinator->host.processor_count; i++) {
        struct kl_coordinator_loop *per_loop = &coordinator->per_loop[i];
        if (!atomic_exchange(&per_loop->is_image_posted, true)) {
            kl_loop_post(per_loop->loop, &per_loop->image_task);
        }
    }
}

struct kl_coordinator *kl_coordinator_new(const struct kl_coordinator_host *host,
                                          const struct kl_coordinator_kind *kind, void *machine_arg)
{
    struct kl_coordinator *coordinator = KL_NEW(struct kl_coordinator);
    coordinator->host = *host;
    coordinator->host.processors = NULL;
    coordinator->kind = kind;
    coordinator->machine_arg = machine_arg;
    coordinator->images = kl_cluster_images(host->cluster);
    coordinator->per_loop = KL_NEW_ARRAY(struct kl_coordinator_loop, host->processor_count);
    for (size_t i = 0; i < host->processor_count; i++) {
        coordinator->per_loop[i].coordinator = coordinator;
        coordinator->per_loop[i].loop = host->processors[i];
        coordinator->per_loop[i].image_task.run = on_image_task;
    }
    kl_replica_manager_subscribe(host->replicas, kl_str_from(kind->topic), on_hosted, coordinator);
    return coordinator;
}

void kl_coordinator_start(struct kl_coordinator *coordinator)
{
    KL_ASSERT_OWNER(coordinator->host.control);
    coordinator->subscriber.on_image = on_image;
    kl_cluster_subscribe(coordinator->host.cluster, &coordinator->subscriber);
}

static void unsubscribe(void *arg)
{
    kl_cluster_unsubscribe(arg);
}

static void stop_on_loop(void *arg)
{
    struct kl_coordinator_loop *per_loop = arg;
    per_loop->is_stopped = true;
    KL_MAP_EACH(struct kl_shard, shard, &per_loop->shards) {
        kl_shard_close(shard);
    }
}

void kl_coordinator_stop(struct kl_coordinator *coordinator)
{
    kl_loop_call_and_wait(coordinator->host.control, unsubscribe, &coordinator->subscriber);
    for (size_t i = 0; i < coordinator->host.processor_count; i++) {
        kl_loop_call_and_wait(coordinator->per_loop[i].loop, stop_on_loop,
                              &coordinator->per_loop[i]);
    }
}

void kl_coordinator_free(struct kl_coordinator *coordinator)
{
    for (size_t i = 0; i < coordinator->host.processor_count; i++) {
        kl_map_fini(&coordinator->per_loop[i].shards);
    }
    free(coordinator->per_loop);
    free(coordinator);
}

static void on_op_arrived(struct kl_task *task)
{
    struct kl_coordinator_op *op = KL_CONTAINER_OF(task, struct kl_coordinator_op, task);
    struct kl_shard *shard = find_shard(op->per_loop, op->partition);
    if (shard) {
        kl_shard_submit(shard, op);
    } else {
        kl_op_complete(op, KL_WIRE_NOT_COORDINATOR);
    }
}

const struct kl_loop *kl_coordinator_shard_loop(const struct kl_coordinator *coordinator,
                                                int32_t partition)
{
    return per_loop_of(coordinator, partition)->loop;
}

void kl_coordinator_submit(struct kl_coordinator *coordinator, int32_t partition,
                           struct kl_coordinator_op *op)
{
    kl_list_init(&op->link);
    op->caller = kl_loop_current();
    op->per_loop = per_loop_of(coordinator, partition);
    op->partition = partition;
    op->task.run = on_op_arrived;
    kl_loop_post(op->per_loop->loop, &op->task);
}

struct shard_scan {
    struct kl_coordinator_loop *per_loop;
    int32_t index;
    struct kl_map_scan position;
    void (*step)(void *arg, const void *state, struct kl_map_scan *scan);
    void *arg;
};

static void scan_shard(void *arg)
{
    struct shard_scan *scan = arg;
    const struct kl_shard *shard = kl_map_get(&scan->per_loop->shards, KL_BYTES_OF(scan->index));
    if (shard && shard->phase == KL_SHARD_ACTIVE && shard->state) {
        scan->step(scan->arg, shard->state, &scan->position);
    } else {
        scan->position.is_done = true;
    }
}

void kl_coordinator_scan_shard(struct kl_coordinator *coordinator, int32_t partition,
                               void (*step)(void *arg, const void *state, struct kl_map_scan *scan),
                               void (*after_step)(void *arg), void *arg)
{
    struct shard_scan scan = {
        .per_loop = per_loop_of(coordinator, partition),
        .index = partition,
        .step = step,
        .arg = arg,
    };
    while (!scan.position.is_done) {
        kl_loop_call_and_wait(scan.per_loop->loop, scan_shard, &scan);
        if (after_step) {
            after_step(arg);
        }
    }
}

void kl_coordinator_scan(struct kl_coordinator *coordinator,
                         void (*step)(void *arg, const void *state, struct kl_map_scan *scan),
                         void (*after_step)(void *arg), void *arg)
{
    const struct kl_image *image = kl_rcu_acquire(coordinator->images);
    const struct kl_topic_image *topic = kl_coordinator_topic(coordinator, image);
    const int32_t count = topic ? (int32_t)topic->partitions.count : 0;
    kl_image_release(image);
    for (int32_t index = 0; index < count; index++) {
        kl_coordinator_scan_shard(coordinator, index, step, after_step, arg);
    }
}

struct visit {
    void (*visit)(void *arg, const void *state);
    void *arg;
};

static void visit_in_one_step(void *arg, const void *state, struct kl_map_scan *scan)
{
    const struct visit *visit = arg;
    visit->visit(visit->arg, state);
    scan->is_done = true;
}

void kl_coordinator_visit(struct kl_coordinator *coordinator,
                          void (*visit)(void *arg, const void *state), void *arg)
{
    kl_coordinator_scan(coordinator, visit_in_one_step, NULL, &(struct visit){ visit, arg });
}
