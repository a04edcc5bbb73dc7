/* Emits the cluster defaults for three or more nodes, and adds replicas to the internal topics. */
#include "partitions/safe_defaults.h"

#include <inttypes.h>

#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/protocol/topic_name.h"
#include "partitions/broker_ids.h"
#include "partitions/bulk_update.h"

static const struct internal_topic {
    const char *name;
    enum kl_setting replication_factor;
    enum kl_setting min_isr; /* KL_SET_NONE if the topic follows the cluster's default. */
} internal_topics[] = {
    { "__consumer_offsets", KL_SET_OFFSETS_TOPIC_REPLICATION_FACTOR, KL_SET_NONE },
    { "__transaction_state", KL_SET_TRANSACTION_LOG_REPLICATION_FACTOR,
      KL_SET_TRANSACTION_LOG_MIN_ISR },
    { "__share_group_state", KL_SET_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR,
      KL_SET_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR },
    { KL_REMOTE_METADATA_TOPIC, KL_SET_RLMM_TOPIC_REPLICATION_FACTOR, KL_SET_RLMM_TOPIC_MIN_ISR },
};

/* The defaults of these settings are lower on a node that started alone. */
static int32_t replication_factor(const struct kl_config *config, enum kl_setting id)
{
    return kl_config_is_set(config, id) ? kl_config_int(config, id) : KL_SAFE_REPLICATION_FACTOR;
}

static struct kl_str cluster_default(const struct kl_operation *op, enum kl_setting id)
{
    return kl_config_image_get(kl_image_broker_config(op->image, -1),
                               kl_str_from(kl_setting_row(id)->name));
}

static void emit_defaults(struct kl_operation *op)
{
    const struct kl_config *config = op->config;

    /* A cluster that is meant to have fewer than three brokers can be recognized because it has to
     * lower offsets.topic.replication.factor. A stored replication factor is an earlier run of this
     * function, or the operator's choice. */
    if (replication_factor(config, KL_SET_OFFSETS_TOPIC_REPLICATION_FACTOR) <
            KL_SAFE_REPLICATION_FACTOR ||
        cluster_default(op, KL_SET_KLAMM_DEFAULT_REPLICATION_FACTOR).data) {
        return;
    }
    if (!kl_config_is_set(config, KL_SET_DEFAULT_REPLICATION_FACTOR) &&
        !kl_config_is_set(config, KL_SET_KLAMM_DEFAULT_REPLICATION_FACTOR)) {
        KL_INFO(CONTROLLER, "new topics get %d replicas by default", KL_SAFE_REPLICATION_FACTOR);
        kl_emit_cluster_default(op, KL_SET_KLAMM_DEFAULT_REPLICATION_FACTOR,
                                KL_SAFE_REPLICATION_FACTOR);
    } else if (kl_config_int(config, KL_SET_DEFAULT_REPLICATION_FACTOR) <
               KL_SAFE_REPLICATION_FACTOR) {
        return;
    }
    /* A stored 1 is no choice of the operator's: the controller stores it for the ELR. */
    const struct kl_str min_isr = cluster_default(op, KL_SET_MIN_INSYNC_REPLICAS);
    if (!kl_config_is_set(config, KL_SET_MIN_INSYNC_REPLICAS) &&
        (!min_isr.data || kl_str_is(min_isr, "1"))) {
        KL_INFO(CONTROLLER, "min.insync.replicas is %d by default", KL_SAFE_MIN_INSYNC_REPLICAS);
        kl_emit_cluster_default(op, KL_SET_MIN_INSYNC_REPLICAS, KL_SAFE_MIN_INSYNC_REPLICAS);
    }
}

void kl_emit_new_cluster_defaults(struct kl_operation *op)
{
    if (kl_config_node(op->config)->is_broker &&
        kl_operation_voter_ids(op).count >= KL_SAFE_REPLICATION_FACTOR) {
        emit_defaults(op);
    }
}

static void raise_min_isr(struct kl_operation *op, const struct internal_topic *internal)
{
    const struct kl_str topic = kl_str_from(internal->name);
    const struct kl_str key = kl_str_from(kl_setting_row(KL_SET_MIN_INSYNC_REPLICAS)->name);
    const struct kl_str current =
        kl_config_image_get(kl_image_config(op->image, KL_IMAGE_TOPIC_CONFIG, topic), key);
    const int64_t wanted = kl_config_long(op->config, internal->min_isr);
    int64_t value = 0;
    if (current.data && kl_str_to_i64(current, &value) && value < wanted) {
        const struct kl_config_record record = {
            .resource_type = KL_IMAGE_TOPIC_CONFIG,
            .resource_name = topic,
            .name = key,
            .value = kl_arena_format(op->arena, "%" PRId64, wanted),
        };
        kl_operation_emit(op, &kl_config_record_schema, &record);
    }
}

/* The brokers in turn from the partition's index, so that the preferred leaders are spread out. The
 * partition's replicas are all among them. */
static struct kl_broker_ids choose_replicas(struct kl_operation *op, struct kl_broker_ids brokers,
                                            const struct kl_partition_image *partition,
                                            size_t factor)
{
    struct kl_broker_ids in_turn = KL_NO_IDS;
    struct kl_broker_ids chosen = partition->replicas;
    for (size_t i = 0; i < brokers.count; i++) {
        const struct kl_broker_ids next =
            kl_ids_one(op->arena, brokers.items[((size_t)partition->index + i) % brokers.count]);
        in_turn = kl_ids_union(op->arena, in_turn, next);
        chosen = chosen.count < factor ? kl_ids_union(op->arena, chosen, next) : chosen;
    }
    return kl_ids_union(op->arena, kl_ids_intersect(op->arena, in_turn, chosen), chosen);
}

static void add_replicas(struct kl_operation *op, const struct kl_topic_image *topic, size_t factor)
{
    struct kl_broker_ids brokers = KL_NO_IDS;
    KL_TREE_EACH(struct kl_node_image, broker, &op->image->brokers) {
        brokers = kl_ids_union(op->arena, brokers, kl_ids_one(op->arena, broker->id));
    }
    const struct kl_election_policy policy = kl_election_policy_of(op, op->image, topic->name);
    size_t count = 0;
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
        if (partition->replicas.count < factor && !kl_partition_image_is_reassigning(partition)) {
            struct kl_partition_update update =
                kl_partition_update_empty(op->image, &policy, topic, partition);
            update.replicas = choose_replicas(op, brokers, partition, factor);
            update.adding = kl_ids_subtract(op->arena, update.replicas, partition->replicas);
            count += kl_partition_update_emit(op, &update);
        }
    }
    if (count > 0) {
        KL_INFO(CONTROLLER, "adding replicas to %zu partitions of %.*s", count,
                KL_STR_ARG(topic->name));
    }
}

static void grow(struct kl_operation *op)
{
    const struct kl_image *before = kl_image_retain(op->image);
    emit_defaults(op);
    for (size_t i = 0; i < KL_COUNT_OF(internal_topics); i++) {
        if (internal_topics[i].min_isr != KL_SET_NONE) {
            raise_min_isr(op, &internal_topics[i]);
        }
    }
    kl_update_partitions_for_config_change(op, before);
    kl_image_release(before);
    for (size_t i = 0; i < KL_COUNT_OF(internal_topics); i++) {
        kl_operation_refresh(op);
        const struct kl_topic_image *topic =
            kl_image_topic(op->image, kl_str_from(internal_topics[i].name));
        if (topic) {
            add_replicas(
                op, topic,
                (size_t)replication_factor(op->config, internal_topics[i].replication_factor));
        }
    }
}

/* Brokers around one combined node are left alone. That layout cannot survive the loss of any node,
 * and its brokers may come and go. */
void kl_emit_defaults_for_new_broker(struct kl_operation *op)
{
    kl_operation_refresh(op);
    if (op->image->brokers.count == KL_SAFE_REPLICATION_FACTOR &&
        (!kl_config_node(op->config)->is_broker ||
         KL_MAX(op->image->controllers.count, kl_operation_voter_ids(op).count) >=
             KL_SAFE_REPLICATION_FACTOR)) {
        grow(op);
    }
}

/* With three voters already, the registration is only a late one, and the cluster has not grown. */
void kl_emit_defaults_for_new_controller(struct kl_operation *op)
{
    kl_operation_refresh(op);
    if (kl_config_node(op->config)->is_broker &&
        op->image->controllers.count == KL_SAFE_REPLICATION_FACTOR &&
        op->image->brokers.count >= KL_SAFE_REPLICATION_FACTOR &&
        kl_operation_voter_ids(op).count < KL_SAFE_REPLICATION_FACTOR) {
        grow(op);
    }
}
