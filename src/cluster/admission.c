/* The controller refuses a broker that lacks one of the cluster's features, without saying which.
 * Asking the image first gives the operator the cause and the cure. */
#include "internal.h"
#include "klamm/metadata/features.h"

static enum kl_status check_metadata_version(int16_t level, struct kl_error *error)
{
    if (level >= KL_METADATA_MIN && level <= KL_METADATA_MAX) {
        return KL_OK;
    }
    return kl_fail(error, KL_UNSUPPORTED,
                   "the cluster is at metadata.version %d, and Klamm implements %d to %d", level,
                   KL_METADATA_MIN, KL_METADATA_MAX);
}

enum kl_status kl_admission_check(const struct kl_image *image, const struct kl_locator *locator,
                                  struct kl_error *error)
{
    enum kl_status status = check_metadata_version(image->metadata_version, error);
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
    if (status == KL_OK && levels.size > 0) {
        status = kl_fail(error, KL_UNSUPPORTED,
                         "the cluster has turned on %s, which Klamm does not implement. If no "
                         "client needs that, run: kafka-features.sh --bootstrap-controller %s:%u "
                         "downgrade%s",
                         kl_buf_str(&levels).data, locator->host ? locator->host : "localhost",
                         locator->port, kl_buf_str(&flags).data);
    }
    kl_buf_fini(&flags);
    kl_buf_fini(&levels);
    return status;
}
