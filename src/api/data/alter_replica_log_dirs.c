/* Handles AlterReplicaLogDirs, which moves replicas between this broker's log directories
 * (KIP-113). */
#include "klamm/protocol/messages/alter_replica_log_dirs.h"

#include "data.h"
#include "klamm/log/move.h"
#include "klamm/replica/replica_manager.h"

static enum kl_wire_error find_dir(const struct kl_request *request, struct kl_str path,
                                   size_t *index)
{
    struct kl_log_manager *log_manager = request->services->log_manager;
    for (*index = 0; *index < kl_log_manager_dir_count(log_manager); ++*index) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(log_manager, *index);
        if (dir.holds_partitions && kl_str_is(path, dir.path)) {
            if (!dir.is_online) {
                return KL_WIRE_KAFKA_STORAGE_ERROR;
            }
            return dir.is_cordoned ? KL_WIRE_INVALID_REPLICA_ASSIGNMENT : KL_WIRE_NONE;
        }
    }
    return KL_WIRE_LOG_DIR_NOT_FOUND;
}

static enum kl_wire_error start_move(const struct kl_request *request, struct kl_str topic,
                                     int32_t index, size_t dir_index)
{
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_partition *partition =
        kl_replica_manager_find(request->services->replicas, topic, index, &error);
    const struct kl_partition_access access = { .leader_epoch = -1 };
    struct kl_log *log = partition ? kl_partition_log(partition, access, &error) : NULL;
    if (log) {
        kl_log_move(log, dir_index);
        return KL_WIRE_NONE;
    }
    /* Kafka's reassignment tool retries on REPLICA_NOT_AVAILABLE until this broker has the
     * replica. */
    return error == KL_WIRE_NOT_LEADER_OR_FOLLOWER ? KL_WIRE_REPLICA_NOT_AVAILABLE : error;
}

void kl_api_alter_replica_log_dirs(struct kl_request *request)
{
    const struct kl_alter_replica_log_dirs_request *body = request->body;
    size_t partition_count = 0;
    KL_EACH(dir, body->dirs) {
        partition_count += KL_DATA_PARTITION_COUNT(dir->topics, partitions);
    }
    if (kl_data_close_if_too_many_partitions(request, partition_count)) {
        return;
    }
    const bool is_allowed = kl_request_authorize_cluster(request, KL_ACL_ALTER);
    struct kl_alter_replica_log_dirs_response response =
        kl_alter_replica_log_dirs_response_defaults;
    KL_EACH(dir, body->dirs) {
        size_t dir_index = 0;
        const enum kl_wire_error error = is_allowed ? find_dir(request, dir->path, &dir_index)
                                                    : KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
        KL_EACH(topic, dir->topics) {
            struct kl_alter_replica_log_dirs_response_topic *results =
                kl_alter_replica_log_dirs_response_topic_push(request->arena, &response.results);
            results->topic_name = topic->name;
            KL_EACH(index, topic->partitions) {
                *kl_alter_replica_log_dirs_response_partition_push(request->arena,
                                                                   &results->partitions) =
                    (struct kl_alter_replica_log_dirs_response_partition){
                        .partition_index = *index,
                        .error_code = error == KL_WIRE_NONE
                                          ? start_move(request, topic->name, *index, dir_index)
                                          : error,
                    };
            }
        }
    }
    kl_request_finish(request, &response);
}
