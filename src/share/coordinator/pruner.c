/* Prunes __share_group_state in rounds. A round takes each partition that this broker leads, one at
 * a time: it asks the shard which records are still needed, and deletes the ones before them.
 *
 * A record is deleted only one round after it was found obsolete. The deletion is durable at once,
 * while the snapshot that replaced the record may still be in the page cache. Deleting early would
 * let a power cut lose both. */
#include "coordinator/pruner.h"

#include "klamm/base/vec.h"
#include "klamm/cluster/cluster.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/replica/delete_records.h"
#include "klamm/replica/replica_manager.h"
#include "klamm/share/state_machine.h"

/* Threads: the first processor loop, once started. */
struct kl_share_pruner {
    struct kl_coordinator *coordinator;
    struct kl_replica_manager *replicas;
    struct kl_rcu_pointer *configs;
    struct kl_rcu_pointer *images;
    struct kl_timer timer;
    bool is_stopped;
    int32_t index; /* The partition that the round has reached. */
    struct kl_share_prune_call call;
    /* By partition, what the previous round found to be needed, or 0. */
    KL_VEC(int64_t) needed_offsets;
};

static void continue_round(struct kl_share_pruner *pruner);

static struct kl_partition *current_partition(const struct kl_share_pruner *pruner)
{
    return kl_replica_manager_find(pruner->replicas, KL_STR(KL_SHARE_STATE_TOPIC), pruner->index,
                                   NULL);
}

static void next_partition(struct kl_share_pruner *pruner)
{
    pruner->index++;
    continue_round(pruner);
}

/* The partition logs a storage error, and the next round tries again. */
static void on_deleted(void *pruner, enum kl_wire_error error, int64_t low_watermark)
{
    (void)error;
    (void)low_watermark;
    next_partition(pruner);
}

static void on_shard_answered(struct kl_coordinator_op *op)
{
    struct kl_share_pruner *pruner = KL_CONTAINER_OF(op, struct kl_share_pruner, call.op);
    if (op->error != KL_WIRE_NONE || pruner->is_stopped) {
        next_partition(pruner);
        return;
    }
    if (pruner->call.is_unfinished) {
        continue_round(pruner);
        return;
    }
    int64_t *needed_offset = &pruner->needed_offsets.items[pruner->index];
    const int64_t offset = KL_MIN(*needed_offset, pruner->call.needed_offset);
    *needed_offset = pruner->call.needed_offset;
    struct kl_partition *partition = current_partition(pruner);
    if (partition && offset > kl_partition_state(partition).log_start_offset) {
        /* The followers learn the new log start offset when they fetch, so do not wait for them. */
        kl_partition_delete_records(partition, offset, 0, on_deleted, pruner);
    } else {
        next_partition(pruner);
    }
}

static bool leads_records(const struct kl_share_pruner *pruner)
{
    struct kl_partition *partition = current_partition(pruner);
    if (!partition) {
        return false;
    }
    const struct kl_partition_state state = kl_partition_state(partition);
    return state.accepts_writes && state.log_start_offset < state.log_end_offset;
}

static void continue_round(struct kl_share_pruner *pruner)
{
    if (pruner->is_stopped) {
        return;
    }
    const struct kl_topic_image *topic =
        kl_coordinator_topic(pruner->coordinator, kl_rcu_read(pruner->images));
    for (; topic && (size_t)pruner->index < topic->partitions.count; pruner->index++) {
        if ((size_t)pruner->index == pruner->needed_offsets.count) {
            KL_VEC_PUSH(&pruner->needed_offsets, 0);
        }
        if (leads_records(pruner)) {
            pruner->call.op = (struct kl_coordinator_op){
                .run = kl_share_shard_prune,
                .done = on_shard_answered,
                .may_write = true,
            };
            kl_coordinator_submit(pruner->coordinator, pruner->index, &pruner->call.op);
            return;
        }
    }
    kl_timer_start(&pruner->timer,
                   kl_config_long(kl_rcu_read(pruner->configs),
                                  KL_SET_SHARE_COORDINATOR_STATE_TOPIC_PRUNE_INTERVAL_MS));
}

static void start_round(void *arg)
{
    struct kl_share_pruner *pruner = arg;
    pruner->index = 0;
    continue_round(pruner);
}

static void on_round_due(struct kl_timer *timer)
{
    start_round(KL_CONTAINER_OF(timer, struct kl_share_pruner, timer));
}

struct kl_share_pruner *kl_share_pruner_new(const struct kl_coordinator_host *host,
                                            struct kl_coordinator *coordinator)
{
    struct kl_share_pruner *pruner = KL_NEW(struct kl_share_pruner);
    pruner->coordinator = coordinator;
    pruner->replicas = host->replicas;
    pruner->configs = host->configs;
    pruner->images = kl_cluster_images(host->cluster);
    kl_timer_init(&pruner->timer, host->processors[0], on_round_due);
    return pruner;
}

void kl_share_pruner_start(struct kl_share_pruner *pruner)
{
    kl_loop_call(pruner->timer.loop, start_round, pruner);
}

static void stop_on_loop(void *arg)
{
    struct kl_share_pruner *pruner = arg;
    pruner->is_stopped = true;
    kl_timer_stop(&pruner->timer);
}

void kl_share_pruner_stop(struct kl_share_pruner *pruner)
{
    kl_loop_call_and_wait(pruner->timer.loop, stop_on_loop, pruner);
}

void kl_share_pruner_free(struct kl_share_pruner *pruner)
{
    KL_VEC_FINI(&pruner->needed_offsets);
    free(pruner);
}
