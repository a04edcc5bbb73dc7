/* Finds the store's location in the settings.
 * Threads: any. */
#pragma once

#include "klamm/config/config.h"

/* Exactly one of bucket and root is set. */
struct kl_store_location {
    const char *bucket;
    const char *root;
    const char *key_prefix;
};

/* The text is allocated in arena. */
KL_MUST_USE enum kl_status kl_store_location_of(const struct kl_config *config,
                                                struct kl_arena *arena,
                                                struct kl_store_location *location,
                                                struct kl_error *error);

/* The setting's text, or NULL if it is null or empty. */
const char *kl_store_setting(const struct kl_config *config, enum kl_setting id);
