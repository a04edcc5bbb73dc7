#include "partitions/bulk_update.h"

struct sweep {
    struct kl_operation *op;
    int32_t broker_id;
    bool (*amend)(void *arg, struct kl_partition_wish *wish);
    void *arg;
    size_t changed;
};

static void sweep_topic(struct sweep *sweep, const struct kl_topic_image *topic)
{
    const struct kl_image *image = sweep->op->image;
    const struct kl_election_policy policy = kl_policy_of(sweep->op, image, topic->name);
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
        if (sweep->broker_id >= 0 &&
            !kl_broker_ids_contain(partition->replicas, sweep->broker_id)) {
            continue;
        }
        struct kl_partition_wish wish = kl_partition_wish_none(image, &policy, topic, partition);
        wish.broker_id = sweep->broker_id;
        if (!sweep->amend || sweep->amend(sweep->arg, &wish)) {
            sweep->changed += kl_partition_decide(sweep->op, &wish);
        }
    }
}

size_t kl_sweep(struct kl_operation *op, int32_t broker_id,
                bool (*amend)(void *arg, struct kl_partition_wish *wish), void *arg)
{
    struct sweep sweep = { .op = op, .broker_id = broker_id, .amend = amend, .arg = arg };
    kl_operation_refresh(op);
    KL_TREE_EACH(struct kl_topic_image, topic, &op->image->topics) {
        sweep_topic(&sweep, topic);
    }
    kl_operation_refresh(op);
    return sweep.changed;
}

bool kl_amend_for_higher_minimum(void *arg, struct kl_partition_wish *wish)
{
    (void)arg;
    wish->has_higher_minimum = true;
    return true;
}

static void follow_policy(struct kl_operation *op, const struct kl_image *before,
                          const struct kl_topic_image *topic)
{
    const struct kl_election_policy old = kl_policy_of(op, before, topic->name);
    const struct kl_election_policy now = kl_policy_of(op, op->image, topic->name);
    struct sweep sweep = { .op = op, .broker_id = -1 };
    /* Without an ELR, nothing made a leader agree with us on any minimum. */
    if (now.has_elr && (now.min_insync_replicas > (old.has_elr ? old.min_insync_replicas : 1) ||
                        now.min_insync_racks > (old.has_elr ? old.min_insync_racks : 1))) {
        sweep.amend = kl_amend_for_higher_minimum;
    }
    if (old.min_insync_replicas != now.min_insync_replicas ||
        old.min_insync_racks != now.min_insync_racks || old.has_elr != now.has_elr ||
        old.allows_unclean_election != now.allows_unclean_election ||
        !kl_str_equal(old.preferred_rack, now.preferred_rack)) {
        sweep_topic(&sweep, topic);
    }
}

struct config_changes {
    struct kl_operation *op;
    KL_VEC(const struct kl_topic_image *) topics;
    bool concerns_all;
};

static void note_config_change(void *arg, const void *before, const void *after)
{
    struct config_changes *changes = arg;
    const struct kl_config_image *config = after ? after : before;
    if (config->resource_type != KL_IMAGE_TOPIC_CONFIG) {
        changes->concerns_all |= config->resource_type == KL_IMAGE_BROKER_CONFIG;
        return;
    }
    const struct kl_topic_image *topic = kl_image_topic(changes->op->image, config->resource_name);
    if (topic) {
        KL_VEC_PUSH(&changes->topics, topic);
    }
}

void kl_sweep_changed_policies(struct kl_operation *op, const struct kl_image *before)
{
    kl_operation_refresh(op);
    struct config_changes changes = { .op = op,
                                      .concerns_all =
                                          !kl_tree_same(&before->features, &op->image->features) };
    kl_tree_diff(&before->configs, &op->image->configs, note_config_change, &changes);
    if (changes.concerns_all) {
        KL_TREE_EACH(struct kl_topic_image, topic, &op->image->topics) {
            follow_policy(op, before, topic);
        }
    } else {
        KL_EACH(topic, changes.topics) {
            follow_policy(op, before, *topic);
        }
    }
    KL_VEC_FINI(&changes.topics);
    kl_operation_refresh(op);
}

static bool prefer(void *arg, struct kl_partition_wish *wish)
{
    (void)arg;
    wish->election = KL_ELECT_PREFERRED;
    return wish->partition->leader !=
           kl_preferred_leader(wish->image, wish->policy, wish->replicas);
}

size_t kl_sweep_to_preferred_leaders(struct kl_operation *op)
{
    return kl_sweep(op, -1, prefer, NULL);
}
