/* Settings as one listener, or one of its mechanisms, sees them.
 * Threads: any. */
#pragma once

#include "klamm/config/config.h"

/* Both give NULL for an empty value too, since that is how a file unsets one. */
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
