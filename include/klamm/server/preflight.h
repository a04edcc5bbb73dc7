/* Checks the settings whose validity depends on files or on the cluster's metadata. `klamm check`
 * runs the same checks as a starting node. They change nothing.
 * Threads: any that may block. */
#pragma once

#include "klamm/base/status.h"

struct kl_config;
struct kl_image;

/* Checks that the key stores, trust stores, JAAS files, keytabs and initial SCRAM credentials in
 * config are usable. */
KL_MUST_USE enum kl_status kl_preflight_security(struct kl_config *config, struct kl_error *error);

/* Checks that the node can apply the dynamic settings that image holds for it. A node that could
 * not would fall back on its config file, whose security settings may be less strict. config must
 * have passed kl_preflight_security. */
KL_MUST_USE enum kl_status kl_preflight_dynamic(const struct kl_config *config,
                                                const struct kl_image *image,
                                                struct kl_error *error);
