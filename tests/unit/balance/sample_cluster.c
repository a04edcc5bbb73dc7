/* Builds clusters for the planner's tests and benchmark. */
#include "sample_cluster.h"

void sample_fini(struct sample_cluster *cluster)
{
    KL_VEC_FINI(&cluster->topics);
    KL_VEC_FINI(&cluster->disks);
    KL_VEC_FINI(&cluster->brokers);
    kl_arena_fini(&cluster->arena);
}

int sample_below(struct sample_cluster *cluster, int64_t bound)
{
    return (int)kl_rng_below(&cluster->rng, (uint64_t)bound);
}

double sample_skew(struct sample_cluster *cluster, int max_doublings)
{
    double factor = 1 + sample_below(cluster, 1000) / 1000.0;
    for (int i = 0; i < max_doublings && sample_below(cluster, 2); i++) {
        factor *= 2;
    }
    return factor;
}

void sample_add_brokers(struct sample_cluster *cluster, int count, const char *rack, int dir_count,
                        int64_t dir_bytes)
{
    struct sample_disks disks = { 0 };
    for (int i = 0; i < dir_count; i++) {
        disks.capacity_bytes[i] = dir_bytes;
    }
    for (int i = 0; i < count; i++) {
        const struct kl_balance_broker broker = {
            .id = (int32_t)cluster->brokers.count,
            .rack = kl_str_from(rack),
            .live = true,
            .dir_count = dir_count,
        };
        KL_VEC_PUSH(&cluster->brokers, broker);
        KL_VEC_PUSH(&cluster->disks, disks);
    }
}

struct kl_balance_replica *sample_replicas(const struct kl_balance_partition *partition)
{
    return (struct kl_balance_replica *)partition->replicas;
}

struct kl_balance_partition *sample_partition(struct sample_cluster *cluster, size_t topic,
                                              size_t index)
{
    return (struct kl_balance_partition *)&cluster->topics.items[topic].partitions[index];
}

struct kl_balance_topic *sample_add_topic(struct sample_cluster *cluster, int partition_count,
                                          int replication_factor, int64_t size_bytes)
{
    struct kl_balance_partition *partitions =
        KL_ARENA_ARRAY(&cluster->arena, struct kl_balance_partition, partition_count);
    const int broker_count = (int)cluster->brokers.count;
    const int start = sample_below(cluster, broker_count);
    int *leader_counts = KL_NEW_ARRAY(int, broker_count);
    for (int p = 0; p < partition_count; p++) {
        struct kl_balance_replica *replicas =
            KL_ARENA_ARRAY(&cluster->arena, struct kl_balance_replica, MAX_REPLICAS);
        for (int r = 0; r < replication_factor; r++) {
            const int id = (start + (cluster->places_like_kafka ? p : p * replication_factor) + r) %
                           broker_count;
            const int dir = sample_below(cluster, (int64_t)cluster->brokers.items[id].dir_count);
            replicas[r] = (struct kl_balance_replica){ id, (int16_t)dir, .in_sync = true };
            if (leader_counts[id] < leader_counts[replicas[0].broker_id] &&
                !cluster->places_like_kafka) {
                const struct kl_balance_replica first = replicas[0];
                replicas[0] = replicas[r];
                replicas[r] = first;
            }
        }
        leader_counts[replicas[0].broker_id]++;
        partitions[p] = (struct kl_balance_partition){
            .index = p,
            .leader_id = replicas[0].broker_id,
            .replicas = replicas,
            .replica_count = replication_factor,
            .size_bytes = size_bytes,
        };
    }
    free(leader_counts);
    const struct kl_balance_topic topic = {
        .name = kl_arena_format(&cluster->arena, "t%zu", cluster->topics.count),
        .min_racks = 1,
        .partitions = partitions,
        .partition_count = partition_count,
    };
    KL_VEC_PUSH(&cluster->topics, topic);
    return &cluster->topics.items[cluster->topics.count - 1];
}

void sample_place(struct kl_balance_partition *partition, const char *brokers)
{
    partition->replica_count = strlen(brokers);
    partition->leader_id = brokers[0] - '0';
    for (size_t i = 0; i < partition->replica_count; i++) {
        sample_replicas(partition)[i] = (struct kl_balance_replica){ brokers[i] - '0', 0, true };
    }
}

struct kl_balance_cluster sample_describe(struct sample_cluster *cluster)
{
    KL_EACH(disks, cluster->disks) {
        memset(disks->used_bytes, 0, sizeof(disks->used_bytes));
    }
    KL_EACH(topic, cluster->topics) {
        for (size_t p = 0; p < topic->partition_count; p++) {
            const struct kl_balance_partition *partition = &topic->partitions[p];
            for (size_t r = 0; r < partition->replica_count; r++) {
                const struct kl_balance_replica *replica = &partition->replicas[r];
                if (replica->dir != KL_BALANCE_NO_DIR) {
                    cluster->disks.items[replica->broker_id].used_bytes[replica->dir] +=
                        partition->size_bytes;
                }
            }
        }
    }
    for (size_t b = 0; b < cluster->brokers.count; b++) {
        struct sample_disks *disks = &cluster->disks.items[b];
        for (size_t d = 0; d < MAX_DIRS; d++) {
            disks->dirs[d].free_bytes = disks->capacity_bytes[d] - disks->used_bytes[d];
        }
        cluster->brokers.items[b].dirs = disks->dirs;
    }
    return (struct kl_balance_cluster){ cluster->brokers.items, cluster->brokers.count,
                                        cluster->topics.items, cluster->topics.count };
}

void sample_apply(struct sample_cluster *cluster, const struct kl_balance_move *move)
{
    struct kl_balance_partition *partition =
        sample_partition(cluster, move->topic, move->partition);
    memcpy(sample_replicas(partition), move->replicas,
           move->replica_count * sizeof(*move->replicas));
    partition->replica_count = move->replica_count;
    partition->leader_id = move->leader_id;
}
