/* Sums the figures of this broker's replicas by topic. */
#include "klamm/replica/topic_stats.h"

#include "manager/replica_manager.h"
#include "manager/table.h"
#include "partition/partition.h"

static int64_t size_of(const struct kl_partition_stats *stats)
{
    return stats->log ? kl_log_stats(stats->log).size_bytes : 0;
}

void kl_replica_manager_visit_topics(struct kl_replica_manager *replicas,
                                     void (*visit)(void *arg, const struct kl_topic_stats *topic),
                                     void *arg)
{
    struct kl_replica_table *table = kl_rcu_acquire(replicas->tables);
    KL_TREE_EACH(struct kl_hosted_topic, hosted, &table->topics) {
        struct kl_topic_stats topic = { .name = hosted->name, .id = hosted->id };
        const struct kl_partition *any = NULL;
        for (size_t i = 0; i < hosted->partition_count; i++) {
            if (hosted->partitions[i]) {
                const struct kl_partition_stats stats = kl_partition_stats(hosted->partitions[i]);
                topic.size_bytes += size_of(&stats);
                topic.under_min_isr += stats.is_under_min_isr;
                any = hosted->partitions[i];
            }
        }
        if (any) {
            topic.bytes_in = kl_series_read(any->bytes_in);
            topic.bytes_out = kl_series_read(any->bytes_out);
            topic.records_in = kl_series_read(any->records_in);
            topic.shares_counters = kl_series_is_other(any->bytes_in);
            visit(arg, &topic);
        }
    }
    kl_table_release(table);
}

bool kl_replica_manager_replica_stats(struct kl_replica_manager *replicas, struct kl_str topic,
                                      int32_t index, struct kl_replica_stats *stats)
{
    struct kl_replica_table *table = kl_rcu_acquire(replicas->tables);
    const struct kl_found_topic found = kl_table_topic(table, topic);
    struct kl_partition *partition = kl_found_partition(&found, index, NULL);
    if (partition) {
        const struct kl_partition_stats own = kl_partition_stats(partition);
        *stats = (struct kl_replica_stats){ kl_partition_state(partition), size_of(&own),
                                            own.is_under_min_isr };
    }
    kl_table_release(table);
    return partition != NULL;
}
