/* Reads string settings with the listener and SASL mechanism prefixes applied.
 * Threads: any. */
#pragma once

#include "klamm/config/config.h"

/* Both also return NULL for an empty value, because that is how a properties file unsets a
 * setting. */
static inline const char *kl_listener_text(const struct kl_config *config, enum kl_setting id,
                                           const char *listener)
{
    const char *text = kl_config_for_listener(config, id, listener)->text;
    return text && *text ? text : NULL;
}

static inline const char *kl_mechanism_text(const struct kl_config *config, enum kl_setting id,
                                            const char *listener, const char *mechanism)
{
    const char *text = kl_config_for_mechanism(config, id, listener, mechanism)->text;
    return text && *text ? text : NULL;
}
