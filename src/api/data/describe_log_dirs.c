/* Handles DescribeLogDirs. */
#include "klamm/protocol/messages/describe_log_dirs.h"

#include "data.h"
#include "klamm/log/move.h"
#include "klamm/replica/replica_manager.h"
#include "klamm/tiering/tiering.h"

static struct kl_describe_log_dirs_response_partition *
add_entry(struct kl_describe_log_dirs_response *response, const struct kl_partition *partition,
          size_t dir_index, struct kl_arena *arena)
{
    const struct kl_str name = kl_partition_topic(partition);
    struct kl_describe_log_dirs_response_topic_array *topics =
        &response->results.items[dir_index].topics;
    if (topics->count == 0 || !kl_str_equal(topics->items[topics->count - 1].name, name)) {
        kl_describe_log_dirs_response_topic_push(arena, topics)->name = name;
    }
    struct kl_describe_log_dirs_response_partition *entry =
        kl_describe_log_dirs_response_partition_push(arena,
                                                     &topics->items[topics->count - 1].partitions);
    entry->partition_index = kl_partition_index(partition);
    return entry;
}

static void describe_partition(struct kl_describe_log_dirs_response *response,
                               struct kl_partition *partition, const struct kl_request *request)
{
    struct kl_arena *arena = request->arena;
    struct kl_tiering *tiering = request->services->tiering;
    const struct kl_partition_access access = { .leader_epoch = -1 };
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_log *log = partition ? kl_partition_log(partition, access, &error) : NULL;
    if (!log) {
        return;
    }
    const int64_t size_bytes = kl_log_stats(log).size_bytes;
    size_t target;
    int64_t copied_bytes;
    const bool is_moving = kl_log_move_progress(log, &target, &copied_bytes);
    const size_t current_dir = kl_log_identity(log)->dir_index;
    struct kl_describe_log_dirs_response_partition *entry =
        add_entry(response, partition, current_dir, arena);
    entry->partition_size = size_bytes;
    struct kl_tiering_sizes tiered;
    if (tiering && kl_tiering_sizes(tiering, kl_partition_topic_id(partition),
                                    entry->partition_index, &tiered)) {
        entry->klamm_remote_bytes = tiered.remote_bytes;
        entry->klamm_backlog_bytes = tiered.backlog_bytes;
    }
    if (is_moving && target != current_dir) {
        struct kl_describe_log_dirs_response_partition *copy =
            add_entry(response, partition, target, arena);
        copy->is_future_key = true;
        copy->partition_size = KL_MIN(copied_bytes, size_bytes);

        /* A move copies files rather than records, so the offset lag is estimated from the share of
         * bytes left to copy. */
        const struct kl_log_offsets offsets = kl_log_offsets(log);
        const double share_left = 1 - (double)copy->partition_size / (double)KL_MAX(size_bytes, 1);
        copy->offset_lag = (int64_t)((double)(offsets.end - offsets.local_start) * share_left);
    }
}

/* The log manager lists the directories that hold partitions first, so a directory has the same
 * index there and in the response. */
static void describe_dirs(struct kl_describe_log_dirs_response *response,
                          struct kl_log_manager *log_manager, struct kl_arena *arena)
{
    for (size_t i = 0; i < kl_log_manager_dir_count(log_manager); i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(log_manager, i);
        if (!dir.holds_partitions) {
            break;
        }
        struct kl_describe_log_dirs_response_result *result =
            kl_describe_log_dirs_response_result_push(arena, &response->results);
        result->log_dir = kl_str_from(dir.path);
        if (dir.is_online) {
            result->is_cordoned = dir.is_cordoned;
            result->klamm_is_full = dir.is_full;
            result->klamm_is_stalled = dir.is_stalled;
            result->total_bytes = dir.total_bytes;
            result->usable_bytes = dir.usable_bytes;
        } else {
            result->error_code = KL_WIRE_KAFKA_STORAGE_ERROR;
        }
    }
}

void kl_api_describe_log_dirs(struct kl_request *request)
{
    const struct kl_describe_log_dirs_request *body = request->body;
    if (kl_data_close_if_too_many_partitions(request,
                                             KL_DATA_PARTITION_COUNT(body->topics, partitions))) {
        return;
    }
    const struct kl_replica_table *table = kl_replica_manager_table(request->services->replicas);
    struct kl_describe_log_dirs_response response = kl_describe_log_dirs_response_defaults;
    if (!kl_request_authorize_cluster(request, KL_ACL_DESCRIBE)) {
        response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
        kl_request_finish(request, &response);
        return;
    }
    describe_dirs(&response, request->services->log_manager, request->arena);
    if (body->topics.is_null) {
        KL_TREE_EACH(struct kl_hosted_topic, topic, &table->topics) {
            for (size_t i = 0; i < topic->partition_count; i++) {
                describe_partition(&response, topic->partitions[i], request);
            }
        }
    }
    KL_EACH(wanted, body->topics) {
        const struct kl_found_topic topic = kl_table_topic(table, wanted->topic);
        KL_EACH(index, wanted->partitions) {
            describe_partition(&response, kl_found_partition(&topic, *index, NULL), request);
        }
    }
    kl_request_finish(request, &response);
}
