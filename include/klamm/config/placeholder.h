/* Finds placeholders that nothing has replaced, so that their text is never taken for the value:
 * a config provider's ${provider:path:key}, a template's ${NAME}, and Kubernetes' $(NAME).
 * Threads: any. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/config/properties.h"

/* Fails if Klamm uses this setting and its value holds a placeholder. The message does not name
 * the key. */
KL_MUST_USE enum kl_status kl_placeholder_check_setting(struct kl_property property,
                                                        struct kl_error *error);

/* Fails if a placeholder appears anywhere in text. The message quotes it, so text must not be a
 * secret. */
KL_MUST_USE enum kl_status kl_placeholder_check_text(struct kl_str text, struct kl_error *error);

/* Fails only if the whole text is a placeholder, since a real password may contain any
 * characters. */
KL_MUST_USE enum kl_status kl_placeholder_check_password(struct kl_str text,
                                                         struct kl_error *error);
