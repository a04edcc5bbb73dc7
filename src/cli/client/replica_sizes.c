/* Sums the brokers' DescribeLogDirs responses for each partition. */
#include "client/replica_sizes.h"

#include "klamm/base/map.h"
#include "klamm/protocol/messages/describe_log_dirs.h"

static int64_t sum(int64_t a, int64_t b)
{
    return a < 0 || b < 0 ? -1 : a + b;
}

void kl_partition_size_add(struct kl_partition_size *total, struct kl_partition_size size)
{
    total->leader_bytes = sum(total->leader_bytes, size.leader_bytes);
    total->disk_bytes = sum(total->disk_bytes, size.disk_bytes);
}

/* What a partition's index leads to. */
struct slot {
    int32_t leader_id;
    struct kl_partition_size *size;
};

struct topic_slots {
    struct slot *items;
    size_t count;
};

static void add_directory(const struct kl_map *slots_by_topic, int32_t broker_id,
                          const struct kl_describe_log_dirs_response_result *directory)
{
    KL_EACH(topic, directory->topics) {
        const struct topic_slots *slots = kl_map_get(slots_by_topic, kl_str_bytes(topic->name));
        KL_EACH(replica, topic->partitions) {
            if (!slots || (size_t)replica->partition_index >= slots->count) {
                continue;
            }
            const struct slot *slot = &slots->items[replica->partition_index];
            if (slot->size) {
                slot->size->disk_bytes = sum(slot->size->disk_bytes, replica->partition_size);
            }
            if (slot->size && slot->leader_id == broker_id && !replica->is_future_key) {
                slot->size->leader_bytes = replica->partition_size;
                slot->size->remote_bytes = replica->klamm_remote_bytes;
                slot->size->backlog_bytes = replica->klamm_backlog_bytes;
            }
        }
    }
}

static void forget_disk_bytes(const struct kl_metadata_response *metadata, int32_t broker_id,
                              struct kl_partition_size **sizes)
{
    KL_EACH(topic, metadata->topics) {
        struct kl_partition_size *size = *sizes++;
        KL_EACH(partition, topic->partitions) {
            KL_EACH(replica, partition->replica_nodes) {
                size->disk_bytes = *replica == broker_id ? -1 : size->disk_bytes;
            }
            size++;
        }
    }
}

struct kl_partition_size **kl_partition_sizes(struct kl_cli *cli,
                                              const struct kl_metadata_response *metadata)
{
    struct kl_partition_size **sizes =
        KL_ARENA_ARRAY(cli->arena, struct kl_partition_size *, metadata->topics.count);
    struct kl_describe_log_dirs_request request = kl_describe_log_dirs_request_defaults;
    struct kl_map slots_by_topic = { 0 };
    for (size_t i = 0; i < metadata->topics.count; i++) {
        const struct kl_metadata_response_topic *topic = &metadata->topics.items[i];
        const size_t count = topic->partitions.count;
        sizes[i] = KL_ARENA_ARRAY(cli->arena, struct kl_partition_size, count);
        struct topic_slots *slots = KL_ARENA_NEW(cli->arena, struct topic_slots);
        *slots = (struct topic_slots){ KL_ARENA_ARRAY(cli->arena, struct slot, count), count };
        kl_map_put(&slots_by_topic, kl_str_bytes(topic->name), slots);
        struct kl_describe_log_dirs_request_topic *asked =
            kl_describe_log_dirs_request_topic_push(cli->arena, &request.topics);
        asked->topic = topic->name;
        for (size_t j = 0; j < count; j++) {
            const struct kl_metadata_response_partition *partition = &topic->partitions.items[j];
            sizes[i][j] = (struct kl_partition_size){ .leader_bytes = -1,
                                                      .remote_bytes = -1,
                                                      .backlog_bytes = -1 };
            *kl_i32_push(cli->arena, &asked->partitions) = partition->partition_index;
            if ((size_t)partition->partition_index < count) {
                slots->items[partition->partition_index] =
                    (struct slot){ partition->leader_id, &sizes[i][j] };
            }
        }
    }
    KL_EACH(broker, metadata->brokers) {
        const struct kl_describe_log_dirs_response *response =
            kl_admin_attempt(cli->admin, broker->node_id, &kl_describe_log_dirs_schema, &request, 0)
                .body;
        /* Before version 3, a denial is a response without directories. */
        if (!response || response->results.count == 0) {
            forget_disk_bytes(metadata, broker->node_id, sizes);
            continue;
        }
        KL_EACH(directory, response->results) {
            add_directory(&slots_by_topic, broker->node_id, directory);
        }
    }
    kl_map_fini(&slots_by_topic);
    return sizes;
}
