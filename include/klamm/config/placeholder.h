/* Finds placeholders that nothing has replaced, so that their text is never taken for the value:
 * a config provider's ${provider:path:key}, a template's ${NAME}, and Kubernetes' $(NAME).
 * Threads: any. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/config/properties.h"

/* Fails if the value of a setting that Klamm uses holds one. The message does not name the key. */
KL_MUST_USE enum kl_status kl_placeholder_check_setting(struct kl_property property,
                                                        struct kl_error *error);

/* Fails if text, which is no secret, holds one anywhere. */
KL_MUST_USE enum kl_status kl_placeholder_check_text(struct kl_str text, struct kl_error *error);

/* Fails only if the whole of text is one, since a password may have any characters. */
KL_MUST_USE enum kl_status kl_placeholder_check_password(struct kl_str text,
                                                         struct kl_error *error);
