/* Converts a resource's dynamic configs from the image to the kl_properties that klamm/config
 * accepts.
 * Threads: any. */
#pragma once

#include "klamm/config/properties.h"
#include "klamm/metadata/image.h"

/* Whether a topic's configs, which may be NULL, have remote.storage.enable=true. */
static inline bool kl_config_image_is_tiered(const struct kl_config_image *config)
{
    return kl_str_is_nocase(
        kl_str_trim(kl_config_image_get(config, KL_STR("remote.storage.enable"))), "true");
}

/* The array is allocated in arena, and its strings point into the image. config may be NULL. */
static inline struct kl_properties kl_config_image_properties(const struct kl_config_image *config,
                                                              struct kl_arena *arena)
{
    if (!config) {
        return (struct kl_properties){ 0 };
    }
    struct kl_property *items = KL_ARENA_ARRAY(arena, struct kl_property, config->entries.count);
    size_t count = 0;
    KL_TREE_EACH(struct kl_config_entry_image, entry, &config->entries) {
        items[count++] = (struct kl_property){ .key = entry->name, .value = entry->value };
    }
    return (struct kl_properties){ items, count };
}
