/* Checks that a cluster has not enabled a feature or a topic config that Klamm does not
 * implement. */
#include "klamm/metadata/admission.h"

#include <strings.h>

#include "klamm/base/buf.h"
#include "klamm/metadata/features.h"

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

enum kl_status kl_admission_check_topics(const struct kl_image *image, struct kl_error *error)
{
    KL_TREE_EACH(struct kl_config_image, config, &image->configs) {
        const struct kl_str value =
            kl_str_trim(kl_config_image_get(config, KL_STR("remote.storage.enable")));
        if (config->resource_type == KL_IMAGE_TOPIC_CONFIG && value.size == strlen("true") &&
            strncasecmp(value.data, "true", value.size) == 0) {
            return kl_fail(
                error, KL_UNSUPPORTED,
                "the topic %s has remote.storage.enable=true, and Klamm cannot read "
                "tiered segments. Under Kafka, copy what you need of it and turn that off",
                config->resource_name.data);
        }
    }
    return KL_OK;
}

enum kl_status kl_admission_check(const struct kl_image *image, const char *host, uint16_t port,
                                  struct kl_error *error)
{
    const enum kl_status status = kl_admission_check_features(image, host, port, error);
    return status == KL_OK ? kl_admission_check_topics(image, error) : status;
}
