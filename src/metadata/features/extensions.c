/* Rejects the Klamm-specific controller settings on a broker whose controllers run Apache
 * Kafka. */
#include "klamm/metadata/extensions.h"

#include "klamm/metadata/features.h"

static bool has_only_kafka_controllers(const struct kl_image *image)
{
    KL_TREE_EACH(struct kl_node_image, controller, &image->controllers) {
        if (kl_node_is_klamm(controller)) {
            return false;
        }
    }
    return image->controllers.count > 0;
}

enum kl_status kl_image_check_extensions(const struct kl_image *image,
                                         const struct kl_config *config, struct kl_error *error)
{
    static const enum kl_setting extensions[] = { KL_SET_KLAMM_MIN_INSYNC_RACKS,
                                                  KL_SET_KLAMM_PREFERRED_LEADER_RACK,
                                                  KL_SET_KLAMM_BALANCER_ENABLE };
    if (kl_config_node(config)->is_controller || !has_only_kafka_controllers(image)) {
        return KL_OK;
    }
    for (size_t i = 0; i < KL_COUNT_OF(extensions); i++) {
        const struct kl_setting_row *row = kl_setting_row(extensions[i]);
        if (!kl_str_is(kl_str_from(kl_config_text(config, extensions[i])), row->default_value)) {
            return kl_fail(error, KL_UNSUPPORTED,
                           "%s needs Klamm's controller, and this cluster has Apache Kafka's",
                           row->name);
        }
    }
    return KL_OK;
}
