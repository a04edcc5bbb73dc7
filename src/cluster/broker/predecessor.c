/* Compares a starting broker's log directories and address with its last registration. */
#include "broker/predecessor.h"

#include "klamm/base/vec.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/voters.h"

static bool has_other(struct kl_broker_ids ids, int32_t id)
{
    return ids.count > (size_t)kl_broker_ids_contain(ids, id);
}

/* Whether the topic commits a record only once two replicas have it. That requires eligible leader
 * replicas (KIP-966): with ELR on, the image holds the cluster's default min.insync.replicas; with
 * ELR off, the controller may elect whichever replica was last in the ISR. */
static bool commits_on_two_replicas(const struct kl_image *image, struct kl_str topic)
{
    const struct kl_str name = KL_STR("min.insync.replicas");
    struct kl_str text =
        kl_config_image_get(kl_image_config(image, KL_IMAGE_TOPIC_CONFIG, topic), name);
    if (!text.data) {
        text = kl_config_image_get(kl_image_broker_config(image, -1), name);
    }
    int64_t minimum;
    return kl_image_feature_level(image, KL_FEATURE_ELR) > 0 && text.data &&
           kl_str_to_i64(kl_str_trim(text), &minimum) && minimum >= 2;
}

static bool depends_on_replica(const struct kl_image *image, const struct kl_topic_image *topic,
                               const struct kl_partition_image *partition, int32_t id)
{
    const bool is_candidate = kl_broker_ids_contain(partition->isr, id) ||
                              kl_broker_ids_contain(partition->elr, id) ||
                              kl_broker_ids_contain(partition->last_known_elr, id);
    return is_candidate && !has_other(partition->isr, id) && !has_other(partition->elr, id) &&
           (partition->replicas.count == 1 || !commits_on_two_replicas(image, topic->name));
}

static enum kl_status check_outdated(const struct kl_cluster_context *context,
                                     const struct kl_image *image, struct kl_log_manager_dir dir,
                                     enum kl_dir_age age, struct kl_error *error)
{
    const int32_t id = context->node->id;
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            const struct kl_uuid assigned = kl_partition_image_directory(partition, id);
            const bool may_be_here = kl_uuid_equal(assigned, dir.id) ||
                                     kl_uuid_equal(assigned, KL_DIRECTORY_UNASSIGNED) ||
                                     kl_uuid_equal(assigned, KL_DIRECTORY_MIGRATING);
            if (may_be_here && depends_on_replica(image, topic, partition, id)) {
                return kl_fail(
                    error, KL_INVALID,
                    "%s is a copy %s, and no other replica of %s-%d is known to be "
                    "complete. Start the broker on the original; or, to give up anything that "
                    "was written since the copy, remove %s/" KL_DIR_LAST_OWNER_FILE,
                    dir.path,
                    age == KL_DIR_FROM_EARLIER_RUN ? "from before this broker's last start"
                                                   : "that was not made after a clean shutdown",
                    topic->name.data, partition->index, dir.path);
            }
        }
    }
    return KL_OK;
}

static bool is_sole_voter(const struct kl_cluster_context *context, const struct kl_image *image)
{
    const struct kl_voters_record *record = kl_image_voters_record(image);
    return context->node->is_sole_voter &&
           (!record ||
            (record->voters.count == 1 && record->voters.items[0].voter_id == context->node->id));
}

/* Returns KL_DIR_CURRENT unless the directory is a copy whose original may be more recent. */
static enum kl_dir_age age_of(const struct kl_cluster_context *context,
                              const struct kl_image *image, size_t dir_index)
{
    struct kl_log_manager *log_manager = context->options.log_manager;
    const struct kl_log_manager_dir dir = kl_log_manager_dir(log_manager, dir_index);
    const struct kl_node_image *last = kl_image_broker(image, context->node->id);
    /* The age cannot be checked after a run of Apache Kafka, which does not write
     * KL_DIR_LAST_OWNER_FILE. A directory that was missing or failed during the last run received
     * no writes, so it is not outdated. */
    if (!last || !kl_node_checks_directories(last) || !dir.holds_partitions || !dir.is_online ||
        (last->directories.count > 0 && !kl_directory_ids_contain(last->directories, dir.id))) {
        return KL_DIR_CURRENT;
    }
    const enum kl_dir_age age =
        kl_log_manager_dir_age(log_manager, dir_index, last->epoch, last->incarnation_id);
    /* A sole voter that was copied together with its metadata log is a whole cluster restored from
     * a backup, so there is no original to prefer. */
    const bool is_restored_cluster =
        is_sole_voter(context, image) && kl_log_manager_metadata_dir(log_manager).is_copy;
    return age == KL_DIR_COPIED_IN_USE && is_restored_cluster ? KL_DIR_CURRENT : age;
}

enum kl_status kl_predecessor_check_directories(const struct kl_cluster_context *context,
                                                const struct kl_image *image, bool *is_copy,
                                                struct kl_error *error)
{
    struct kl_log_manager *log_manager = context->options.log_manager;
    *is_copy = false;
    for (size_t i = 0; i < kl_log_manager_dir_count(log_manager); i++) {
        const enum kl_dir_age age = age_of(context, image, i);
        if (age != KL_DIR_CURRENT) {
            *is_copy = true;
            const enum kl_status status =
                check_outdated(context, image, kl_log_manager_dir(log_manager, i), age, error);
            if (status != KL_OK) {
                return status;
            }
        }
    }
    return KL_OK;
}

/* Whether a directory is missing that the last registration listed, or that a replica is assigned
 * to. */
static bool is_any_directory_missing(const struct kl_cluster_context *context,
                                     const struct kl_image *image, const struct kl_node_image *last)
{
    struct kl_log_manager *log_manager = context->options.log_manager;
    KL_EACH(id, last->directories) {
        if (!kl_log_manager_has_online_dir(log_manager, *id)) {
            return true;
        }
    }
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            if (!kl_broker_ids_contain(partition->replicas, last->id)) {
                continue;
            }
            const struct kl_uuid id = kl_partition_image_directory(partition, last->id);
            if (kl_uuid_names_directory(id) && !kl_log_manager_has_online_dir(log_manager, id)) {
                return true;
            }
        }
    }
    return false;
}

int64_t kl_predecessor_mark_directories(const struct kl_cluster_context *context,
                                        const struct kl_image *image)
{
    struct kl_log_manager *log_manager = context->options.log_manager;
    const struct kl_node_image *last = kl_image_broker(image, context->node->id);
    if (!last) {
        return -1;
    }
    for (size_t i = 0; i < kl_log_manager_dir_count(log_manager); i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(log_manager, i);
        if (age_of(context, image, i) != KL_DIR_CURRENT) {
            kl_log_manager_defer_usage(log_manager, i);
        } else if (dir.holds_partitions && !kl_directory_ids_contain(last->directories, dir.id) &&
                   is_any_directory_missing(context, image, last)) {
            kl_log_manager_note_replacement(log_manager, i);
        }
    }
    return last->epoch;
}

const struct kl_node_endpoint *kl_predecessor_endpoint(const struct kl_cluster_context *context,
                                                       const struct kl_image *image,
                                                       struct kl_uuid own_incarnation_id)
{
    const struct kl_node_image *last = kl_image_broker(image, context->node->id);
    /* There is nothing to check on a sole voter, whose metadata log cannot name another running
     * process, or if the last process is known to have ended. */
    if (!last || is_sole_voter(context, image) || (last->fenced && last->in_controlled_shutdown) ||
        kl_node_has_ended(last, own_incarnation_id,
                          kl_log_manager_previous_broker_epoch(context->options.log_manager))) {
        return NULL;
    }
    const struct kl_str listener = kl_str_from(context->node->inter_broker_listener->name);
    const struct kl_node_endpoint *endpoint = kl_node_image_endpoint(last, listener);
    /* Another broker may have registered the same address since. */
    KL_TREE_EACH(struct kl_node_image, other, &image->brokers) {
        const struct kl_node_endpoint *theirs = kl_node_image_endpoint(other, listener);
        if (endpoint && theirs && other->epoch > last->epoch && theirs->port == endpoint->port &&
            kl_str_equal(theirs->host, endpoint->host)) {
            return NULL;
        }
    }
    return endpoint;
}
