#include "placements.h"

#include "klamm/base/logging.h"
#include "klamm/log/store.h"
#include "klamm/metadata/features.h"
#include "klamm/protocol/messages/assign_replicas_to_dirs.h"
#include "partition_core.h"

static struct kl_uuid actual_directory(const struct kl_partition *partition)
{
    return kl_store_dir(partition->replicas->options.store,
                        kl_log_identity(partition->log)->dir_index)
        .id;
}

static bool is_misplaced(const struct kl_partition *partition)
{
    return partition->log && !partition->is_removed &&
           partition->replicas->table->image->metadata_version >= KL_METADATA_DIRECTORIES &&
           !kl_uuid_equal(partition->directory, actual_directory(partition));
}

void kl_placement_check(struct kl_partition *partition)
{
    if (is_misplaced(partition)) {
        kl_courier_add(partition->replicas->placements, partition);
    }
}

static void add_placement(struct kl_assign_replicas_to_dirs_request *request,
                          const struct kl_partition *partition, struct kl_arena *arena)
{
    const struct kl_uuid id = actual_directory(partition);
    struct kl_assign_replicas_to_dirs_request_directory *directory = NULL;
    KL_EACH(listed, request->directories) {
        directory = kl_uuid_equal(listed->id, id) ? listed : directory;
    }
    if (!directory) {
        directory = kl_assign_replicas_to_dirs_request_directory_push(arena, &request->directories);
        directory->id = id;
    }
    struct kl_assign_replicas_to_dirs_request_topic_array *topics = &directory->topics;
    if (topics->count == 0 ||
        !kl_uuid_equal(topics->items[topics->count - 1].topic_id, partition->topic_id)) {
        kl_assign_replicas_to_dirs_request_topic_push(arena, topics)->topic_id =
            partition->topic_id;
    }
    kl_assign_replicas_to_dirs_request_partition_push(arena,
                                                      &topics->items[topics->count - 1].partitions)
        ->partition_index = partition->index;
}

static const void *build(struct kl_replicas *replicas, struct kl_partition *const *partitions,
                         size_t count, struct kl_arena *arena)
{
    struct kl_assign_replicas_to_dirs_request *request =
        kl_message_new(&kl_assign_replicas_to_dirs_schema.request, arena);
    request->broker_id = replicas->node_id;
    request->broker_epoch = kl_cluster_broker_epoch(replicas->options.cluster);
    for (size_t i = 0; i < count; i++) {
        if (is_misplaced(partitions[i])) {
            add_placement(request, partitions[i], arena);
        }
    }
    return request->directories.count > 0 ? request : NULL;
}

/* A single partition is refused only because it has moved or gone, as the metadata will show. */
static bool digest(struct kl_replicas *replicas, const void *sent, const void *received)
{
    const struct kl_assign_replicas_to_dirs_request *request = sent;
    const struct kl_assign_replicas_to_dirs_response *response = received;
    if (response && response->error_code == KL_WIRE_NONE) {
        return true;
    }
    KL_SAY_LIMITED(REPLICA, WARN, "cannot tell the controller where replicas are stored: %s",
                   response ? kl_wire_error_name(response->error_code) : "no answer");
    KL_EACH(directory, request->directories) {
        KL_EACH(topic, directory->topics) {
            KL_EACH(listed, topic->partitions) {
                struct kl_partition *partition = kl_replicas_find_by_id(
                    replicas, topic->topic_id, listed->partition_index, NULL);
                if (partition) {
                    kl_placement_check(partition);
                }
            }
        }
    }
    return false;
}

const struct kl_errand kl_placement_errand = {
    .schema = &kl_assign_replicas_to_dirs_schema,
    .build = build,
    .digest = digest,
};
