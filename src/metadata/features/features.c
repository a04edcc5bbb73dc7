/* The table of features that Klamm supports, and queries on a node's registered features. */
#include "klamm/metadata/features.h"

#include "klamm/base/macros.h"
#include "klamm/metadata/image.h"

const struct kl_feature kl_features[] = {
    {
        .name = "metadata.version",
        .min_level = KL_METADATA_MIN,
        .max_level = KL_METADATA_MAX,
        .initial_level = KL_METADATA_DEFAULT,
    },
    {
        .name = "eligible.leader.replicas.version",
        .max_level = 1,
        .initial_level = 1,
        .min_metadata_version = KL_METADATA_ELR,
    },
    { .name = "group.version", .max_level = 1, .initial_level = 1 },
    { .name = "share.version", .max_level = 2, .initial_level = 2 },
    { .name = "streams.version", .max_level = 1, .initial_level = 1 },
    { .name = "transaction.version", .max_level = 2, .initial_level = 2 },
    { .name = "klamm.version", .is_registration_only = true, .max_level = 1 },
};

const size_t kl_feature_count = KL_COUNT_OF(kl_features);

const struct kl_feature *kl_feature_find(struct kl_str name)
{
    for (size_t i = 0; i < kl_feature_count; i++) {
        if (kl_str_is(name, kl_features[i].name)) {
            return &kl_features[i];
        }
    }
    return NULL;
}

bool kl_node_is_klamm(const struct kl_node_image *node)
{
    return kl_node_image_feature(node, KL_FEATURE_KLAMM).max_level > 0;
}

bool kl_node_checks_directories(const struct kl_node_image *node)
{
    return kl_node_image_feature(node, KL_FEATURE_DIRECTORY_CHECKS).max_level > 0;
}

bool kl_node_has_ended(const struct kl_node_image *broker, struct kl_uuid new_incarnation_id,
                       int64_t previous_broker_epoch)
{
    return previous_broker_epoch == broker->epoch ||
           memcmp(broker->incarnation_id.bytes, new_incarnation_id.bytes,
                  KL_INCARNATION_LOCK_BYTES) == 0;
}
