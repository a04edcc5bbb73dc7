/* The checks of a node's settings that need files or the metadata. `klamm check` makes them as a
 * start does. They change nothing.
 * Threads: any that may block. */
#pragma once

#include "klamm/base/status.h"

struct kl_config;
struct kl_image;

/* Whether the stores, JAAS files, keytabs and first SCRAM users that config names can be used. */
KL_MUST_USE enum kl_status kl_preflight_security(struct kl_config *config, struct kl_error *error);

/* Whether the node can honour its dynamic settings in image. Without them it would fall back on
 * the file's, which may let in more. config has passed kl_preflight_security. */
KL_MUST_USE enum kl_status kl_preflight_dynamic(const struct kl_config *config,
                                                const struct kl_image *image,
                                                struct kl_error *error);
