/* Builds and caches this node's config with the dynamic broker configs applied. */
#include "configs/effective_config.h"

#include "core/soft_state.h"
#include "klamm/config/dynamic.h"
#include "klamm/metadata/properties.h"

void kl_effective_config_cache_fini(struct kl_effective_config_cache *cache)
{
    kl_config_release(cache->config);
    kl_tree_entry_release(cache->cluster);
    kl_tree_entry_release(cache->node);
    *cache = (struct kl_effective_config_cache){ 0 };
}

const struct kl_config *kl_effective_config(struct kl_operation *op)
{
    struct kl_effective_config_cache *cache = &op->soft->settings;
    const struct kl_config_image *cluster = kl_image_broker_config(op->image, -1);
    const struct kl_config_image *node =
        kl_image_broker_config(op->image, kl_config_node(op->config)->id);
    if (!cache->config || cache->cluster != cluster || cache->node != node) {
        kl_effective_config_cache_fini(cache);
        kl_tree_entry_retain(cluster);
        kl_tree_entry_retain(node);
        cache->cluster = cluster;
        cache->node = node;
        cache->config =
            kl_config_with_dynamic(op->config, kl_config_image_properties(cluster, op->arena),
                                   kl_config_image_properties(node, op->arena));
    }
    return cache->config;
}
