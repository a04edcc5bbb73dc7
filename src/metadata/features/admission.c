/* Checks that a cluster has enabled no feature that Klamm lacks, and no tiered topic that this
 * broker could not serve. */
#include "klamm/metadata/admission.h"

#include "klamm/base/buf.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/properties.h"

/* metadata.version always passes here, because the image builder rejects an unsupported level. */
enum kl_status kl_admission_check_features(const struct kl_image *image, const char *host,
                                           uint16_t port, struct kl_error *error)
{
    struct kl_buf levels = { 0 };
    struct kl_buf flags = { 0 };
    KL_TREE_EACH(struct kl_feature_image, feature, &image->features) {
        const struct kl_feature *known = kl_feature_find(feature->name);
        const int max_level = known ? known->max_level : 0;
        if (feature->level > max_level) {
            kl_buf_printf(&levels, "%s%s=%d", levels.size > 0 ? ", " : "", feature->name.data,
                          feature->level);
            kl_buf_printf(&flags, " --feature %s=%d", feature->name.data, max_level);
        }
    }
    enum kl_status status = KL_OK;
    if (levels.size > 0) {
        const bool is_ipv6 = host && strchr(host, ':');
        status = kl_fail(error, KL_UNSUPPORTED,
                         "the cluster has turned on %s, which Klamm does not implement. If no "
                         "client needs that, run this while Kafka's controllers are up: "
                         "kafka-features.sh --bootstrap-controller %s%s%s:%u downgrade%s",
                         kl_buf_str(&levels).data, is_ipv6 ? "[" : "", host ? host : "HOST",
                         is_ipv6 ? "]" : "", port, kl_buf_str(&flags).data);
    }
    kl_buf_fini(&flags);
    kl_buf_fini(&levels);
    return status;
}

const char *kl_image_tiered_topic(const struct kl_image *image)
{
    KL_TREE_EACH(struct kl_config_image, config, &image->configs) {
        if (config->resource_type == KL_IMAGE_TOPIC_CONFIG && kl_config_image_is_tiered(config)) {
            return config->resource_name.data;
        }
    }
    return NULL;
}

enum kl_status kl_admission_check_topics(const struct kl_image *image,
                                         const struct kl_config *config, struct kl_error *error)
{
    const bool lacks_store =
        kl_config_node(config)->is_broker && !kl_config_has_object_store(config);
    const char *topic = lacks_store ? kl_image_tiered_topic(image) : NULL;
    return topic ? kl_fail(
                       error, KL_UNSUPPORTED,
                       "the topic %s has remote.storage.enable=true, and this broker has no store "
                       "to read its remote segments from. Give it the cluster's klamm.tiered.url, "
                       "or its remote.log.storage.* and rsm.config.* settings",
                       topic)
                 : KL_OK;
}

enum kl_status kl_admission_check(const struct kl_image *image, const struct kl_config *config,
                                  const char *host, uint16_t port, struct kl_error *error)
{
    const enum kl_status status = kl_admission_check_features(image, host, port, error);
    return status == KL_OK ? kl_admission_check_topics(image, config, error) : status;
}
