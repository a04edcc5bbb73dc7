/* Decides which directory the metadata should show for each replica, and sends the assignments. */
#include "controller/directory_assignment.h"

#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/features.h"
#include "klamm/protocol/messages/assign_replicas_to_dirs.h"
#include "manager/log_lifecycle.h"
#include "partition/partition.h"

static int32_t others_in_isr(const struct kl_partition *partition)
{
    int32_t count = 0;
    KL_EACH(member, partition->assignment.members) {
        count += member->in_isr && member->id != partition->replicas->node_id;
    }
    return count;
}

static bool is_lost(const struct kl_partition *partition)
{
    return kl_uuid_equal(partition->directory, KL_DIRECTORY_LOST);
}

static bool is_damaged(const struct kl_partition *partition)
{
    return partition->log && kl_log_first_damaged_offset(partition->log) >= 0;
}

/* Whether this replica should give up leadership, or stay out of the ISR, because its disk is
 * full. */
static bool yields_for_full_disk(struct kl_partition *partition)
{
    if (!partition->is_disk_full) {
        return false;
    }
    if (is_lost(partition)) {
        /* A Klamm leader learns of the full disk from this follower's fetches. An Apache Kafka
         * leader would add the replica back to the ISR, so under one the replica stays lost. */
        const struct kl_assignment *assignment = &partition->assignment;
        const struct kl_node_image *leader =
            kl_image_broker(partition->replicas->table->image, assignment->leader_id);
        const bool has_klamm_successor =
            leader && leader->id != partition->replicas->node_id && kl_node_is_klamm(leader);
        return !has_klamm_successor && others_in_isr(partition) >= assignment->rules.min_replicas;
    }
    return kl_partition_can_resign(partition);
}

/* A leader hands over to any other in-sync replica. A follower leaves only if that keeps the ISR at
 * its minimum, because its writes may still work; if they do not, it falls behind and is removed.
 */
static bool yields_for_stalled_disk(const struct kl_partition *partition)
{
    const struct kl_assignment *assignment = &partition->assignment;
    if (!partition->is_disk_stalled || is_lost(partition)) {
        return partition->is_disk_stalled;
    }
    const bool is_leader = assignment->leader_id == partition->replicas->node_id;
    return assignment->is_in_isr &&
           others_in_isr(partition) >= (is_leader ? 1 : assignment->rules.min_replicas);
}

bool kl_dir_assignment_keeps_missing_dir(const struct kl_partition *partition)
{
    const struct kl_replica_manager *replicas = partition->replicas;
    const struct kl_uuid directory = partition->directory;
    if (partition->is_removed || !kl_uuid_names_directory(directory) ||
        kl_log_manager_has_online_dir(replicas->options.log_manager, directory)) {
        return false;
    }
    const struct kl_hosted_topic *topic =
        kl_table_topic_by_id(replicas->table, partition->topic_id).hosted;
    return topic && !topic->config.unclean_leader_election_enable;
}

/* The directory that the metadata should assign the replica to. */
static struct kl_uuid wanted_directory(struct kl_partition *partition)
{
    const struct kl_assignment *assignment = &partition->assignment;
    if (!partition->log) {
        const bool others_can_serve =
            partition->is_offline && assignment->is_in_isr && others_in_isr(partition) > 0;
        return others_can_serve ? KL_DIRECTORY_LOST : partition->directory;
    }
    /* The leader that the metadata names may have crashed together with this broker, or lost its
     * own disk. Only a fetch response from it proves that the missing replica is not needed. */
    if (kl_dir_assignment_keeps_missing_dir(partition) &&
        !kl_partition_has_working_leader(partition)) {
        return partition->directory;
    }
    /* A damaged replica leaves the ISR for repair only if the others meet min.insync.replicas, so
     * that the repair does not block writes. */
    if (partition->is_repairing || yields_for_full_disk(partition) ||
        yields_for_stalled_disk(partition) ||
        (is_damaged(partition) &&
         (is_lost(partition) || others_in_isr(partition) >= assignment->rules.min_replicas))) {
        return KL_DIRECTORY_LOST;
    }
    return kl_log_manager_dir(partition->replicas->options.log_manager,
                              kl_log_identity(partition->log)->dir_index)
        .id;
}

static bool needs_assignment(struct kl_partition *partition)
{
    return !partition->is_removed &&
           partition->replicas->table->image->metadata_version >= KL_METADATA_DIRECTORIES &&
           !kl_uuid_equal(partition->directory, wanted_directory(partition));
}

void kl_dir_assignment_check(struct kl_partition *partition)
{
    if (needs_assignment(partition)) {
        kl_request_batcher_add(partition->replicas->dir_assignments, partition);
    } else if (is_lost(partition) && !partition->is_repairing && !partition->is_removed &&
               is_damaged(partition)) {
        kl_log_lifecycle_repair(partition->replicas->log_lifecycle, partition);
    }
}

static void add_assignment(struct kl_assign_replicas_to_dirs_request *request,
                           struct kl_partition *partition, struct kl_arena *arena)
{
    const struct kl_uuid id = wanted_directory(partition);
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

static const void *build(struct kl_replica_manager *replicas,
                         struct kl_partition *const *partitions, size_t count,
                         struct kl_arena *arena)
{
    struct kl_assign_replicas_to_dirs_request *request =
        kl_message_new(&kl_assign_replicas_to_dirs_schema.request, arena);
    request->broker_id = replicas->node_id;
    request->broker_epoch = kl_cluster_broker_epoch(replicas->options.cluster);
    for (size_t i = 0; i < count; i++) {
        if (needs_assignment(partitions[i])) {
            add_assignment(request, partitions[i], arena);
        }
    }
    return request->directories.count > 0 ? request : NULL;
}

/* Only top-level errors are retried. A partition's own error means that it was reassigned or
 * deleted, or that this replica is the last in its ISR, and the metadata will show that. */
static bool handle_response(struct kl_replica_manager *replicas, const void *sent,
                            const void *received)
{
    const struct kl_assign_replicas_to_dirs_request *request = sent;
    const struct kl_assign_replicas_to_dirs_response *response = received;
    if (response && response->error_code == KL_WIRE_NONE) {
        return true;
    }
    KL_LOG_LIMITED(REPLICA, WARN, "cannot tell the controller where replicas are stored: %s",
                   response ? kl_wire_error_name(response->error_code) : "no answer");
    KL_EACH(directory, request->directories) {
        KL_EACH(topic, directory->topics) {
            KL_EACH(listed, topic->partitions) {
                struct kl_partition *partition = kl_replica_manager_find_by_id(
                    replicas, topic->topic_id, listed->partition_index, NULL);
                if (partition) {
                    kl_dir_assignment_check(partition);
                }
            }
        }
    }
    return false;
}

const struct kl_request_batch_kind kl_dir_assignment_batch_kind = {
    .schema = &kl_assign_replicas_to_dirs_schema,
    .build = build,
    .handle_response = handle_response,
};
