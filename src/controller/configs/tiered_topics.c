/* Refuses the changes that would leave a tiered topic's remote segments unreadable. */
#include "configs/tiered_topics.h"

#include "configs/effective_config.h"
#include "klamm/config/config.h"
#include "klamm/config/topic.h"
#include "klamm/metadata/admission.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/properties.h"
#include "klamm/protocol/topic_name.h"

/* A Kafka broker does not say whether it has a store. As in Kafka, the controller's own settings
 * then stand for the broker's. */
static struct kl_api_error check_brokers_have_store(struct kl_operation *op)
{
    KL_TREE_EACH(struct kl_node_image, broker, &op->image->brokers) {
        if (kl_node_is_klamm(broker) &&
            kl_node_image_feature(broker, KL_FEATURE_TIERED_STORAGE).max_level == 0) {
            return KL_API_ERRORF(op, INVALID_CONFIG,
                                 "remote.storage.enable: broker %d has no store for tiered topics; "
                                 "set klamm.tiered.url on every broker.",
                                 broker->id);
        }
        if (!kl_node_is_klamm(broker) && !kl_config_has_object_store(op->config)) {
            return KL_API_ERRORF(op, INVALID_CONFIG,
                                 "remote.storage.enable: broker %d runs Apache Kafka, so the "
                                 "controller must have the settings of tiered storage too.",
                                 broker->id);
        }
    }
    return KL_SUCCESS;
}

struct kl_api_error kl_check_tiering_change(struct kl_operation *op, struct kl_str topic,
                                            struct kl_properties configs)
{
    const struct kl_topic_config wanted = kl_topic_config_resolve(kl_effective_config(op), configs);
    const bool was_tiered =
        kl_config_image_is_tiered(kl_image_config(op->image, KL_IMAGE_TOPIC_CONFIG, topic));
    if (was_tiered && !wanted.remote_storage_enable && !wanted.remote_log_delete_on_disable) {
        return KL_API_ERRORF(
            op, INVALID_CONFIG,
            "remote.storage.enable: turning it off deletes the topic's remote "
            "segments, so it needs remote.log.delete.on.disable=true. To keep them "
            "and stop copying, set remote.log.copy.disable=true instead.");
    }
    if (wanted.cleanup_compact && kl_str_is(topic, KL_REMOTE_METADATA_TOPIC)) {
        return KL_API_ERRORF(op, INVALID_CONFIG,
                             "cleanup.policy: this topic lists the remote segments in records "
                             "without keys, which compaction would remove.");
    }
    if (was_tiered || !wanted.remote_storage_enable) {
        return KL_SUCCESS;
    }
    if (kl_topic_is_internal(topic) || kl_str_is(topic, KL_REMOTE_METADATA_TOPIC)) {
        return KL_API_ERRORF(op, INVALID_CONFIG,
                             "remote.storage.enable: an internal topic cannot be tiered.");
    }
    return check_brokers_have_store(op);
}

struct kl_api_error kl_check_tiering_allows_deletion(struct kl_operation *op, struct kl_str topic)
{
    const char *tiered =
        kl_str_is(topic, KL_REMOTE_METADATA_TOPIC) ? kl_image_tiered_topic(op->image) : NULL;
    return tiered
               ? KL_API_ERRORF(op, POLICY_VIOLATION,
                               "This topic lists the remote segments of the tiered topics, which "
                               "could not be read without it. Delete those topics first.")
               : KL_SUCCESS;
}
