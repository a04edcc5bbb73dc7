/* Finds placeholders that nothing has replaced, so that their text is never taken for the value:
 * a config provider's ${provider:path:key}, a template's ${NAME}, and Kubernetes' $(NAME).
 * Threads: any. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/config/properties.h"

/* Fails if the value of a broker or client setting holds one. The message does not name the key. */
KL_MUST_USE enum kl_status kl_placeholder_check_setting(struct kl_property property,
                                                        struct kl_error *error);

/* The same for text that may be a password. */
KL_MUST_USE enum kl_status kl_placeholder_check_secret(struct kl_str text, struct kl_error *error);
