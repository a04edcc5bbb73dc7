/* Reruns leader election and ISR maintenance over many partitions after a broker or config
 * change. */
#include "partitions/bulk_update.h"

struct bulk_update {
    struct kl_operation *op;
    int32_t broker_id;
    bool (*adjust)(void *arg, struct kl_partition_update *update);
    void *arg;
    size_t changed;
};

static void update_topic(struct bulk_update *bulk_update, const struct kl_topic_image *topic)
{
    const struct kl_image *image = bulk_update->op->image;
    const struct kl_election_policy policy =
        kl_election_policy_of(bulk_update->op, image, topic->name);
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
        if (bulk_update->broker_id >= 0 &&
            !kl_broker_ids_contain(partition->replicas, bulk_update->broker_id)) {
            continue;
        }
        struct kl_partition_update update =
            kl_partition_update_empty(image, &policy, topic, partition);
        update.broker_id = bulk_update->broker_id;
        if (!bulk_update->adjust || bulk_update->adjust(bulk_update->arg, &update)) {
            bulk_update->changed += kl_partition_update_emit(bulk_update->op, &update);
        }
    }
}

size_t kl_update_partitions(struct kl_operation *op, int32_t broker_id,
                            bool (*adjust)(void *arg, struct kl_partition_update *update),
                            void *arg)
{
    struct bulk_update bulk_update = {
        .op = op, .broker_id = broker_id, .adjust = adjust, .arg = arg
    };
    kl_operation_refresh(op);
    KL_TREE_EACH(struct kl_topic_image, topic, &op->image->topics) {
        update_topic(&bulk_update, topic);
    }
    kl_operation_refresh(op);
    return bulk_update.changed;
}

bool kl_mark_min_isr_raised(void *arg, struct kl_partition_update *update)
{
    (void)arg;
    update->is_min_isr_raised = true;
    return true;
}

static void update_topic_if_policy_changed(struct kl_operation *op, const struct kl_image *before,
                                           const struct kl_topic_image *topic)
{
    const struct kl_election_policy old = kl_election_policy_of(op, before, topic->name);
    const struct kl_election_policy now = kl_election_policy_of(op, op->image, topic->name);
    struct bulk_update bulk_update = { .op = op, .broker_id = -1 };
    /* While ELR was disabled, leaders did not have to use the same minimums as the controller, so
     * the old minimums are taken to be 1. */
    if (now.has_elr && (now.min_insync_replicas > (old.has_elr ? old.min_insync_replicas : 1) ||
                        now.min_insync_racks > (old.has_elr ? old.min_insync_racks : 1))) {
        bulk_update.adjust = kl_mark_min_isr_raised;
    }
    if (old.min_insync_replicas != now.min_insync_replicas ||
        old.min_insync_racks != now.min_insync_racks || old.has_elr != now.has_elr ||
        old.allows_unclean_election != now.allows_unclean_election ||
        !kl_str_equal(old.preferred_rack, now.preferred_rack)) {
        update_topic(&bulk_update, topic);
    }
}

struct config_changes {
    struct kl_operation *op;
    KL_VEC(const struct kl_topic_image *) topics;
    bool affects_all_topics;
};

static void note_config_change(void *arg, const void *before, const void *after)
{
    struct config_changes *changes = arg;
    const struct kl_config_image *config = after ? after : before;
    if (config->resource_type != KL_IMAGE_TOPIC_CONFIG) {
        changes->affects_all_topics |= config->resource_type == KL_IMAGE_BROKER_CONFIG;
        return;
    }
    const struct kl_topic_image *topic = kl_image_topic(changes->op->image, config->resource_name);
    if (topic) {
        KL_VEC_PUSH(&changes->topics, topic);
    }
}

void kl_update_partitions_for_config_change(struct kl_operation *op, const struct kl_image *before)
{
    kl_operation_refresh(op);
    struct config_changes changes = { .op = op,
                                      .affects_all_topics =
                                          !kl_tree_same(&before->features, &op->image->features) };
    kl_tree_diff(&before->configs, &op->image->configs, note_config_change, &changes);
    if (changes.affects_all_topics) {
        KL_TREE_EACH(struct kl_topic_image, topic, &op->image->topics) {
            update_topic_if_policy_changed(op, before, topic);
        }
    } else {
        KL_EACH(topic, changes.topics) {
            update_topic_if_policy_changed(op, before, *topic);
        }
    }
    KL_VEC_FINI(&changes.topics);
    kl_operation_refresh(op);
}

static bool request_preferred_election(void *arg, struct kl_partition_update *update)
{
    (void)arg;
    update->election = KL_ELECT_PREFERRED;
    return update->partition->leader !=
           kl_preferred_leader(update->image, update->policy, update->replicas);
}

size_t kl_elect_preferred_leaders(struct kl_operation *op)
{
    return kl_update_partitions(op, -1, request_preferred_election, NULL);
}
