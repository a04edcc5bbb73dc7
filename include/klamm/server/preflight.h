/* Checks the settings whose validity depends on files or on the cluster's metadata. `klamm check`
 * runs the same checks as a starting node. They write nothing, and report every problem.
 * Threads: any that may block. */
#pragma once

#include "klamm/config/findings.h"

struct kl_config;
struct kl_image;

/* Checks that the key stores, trust stores, principal rules, JAAS files, keytabs, OAuth endpoints
 * and initial SCRAM credentials in config are usable. */
void kl_preflight_inspect_security(struct kl_config *config, struct kl_findings *findings);

/* Checks that the node can apply the dynamic settings that image holds for it, and reads the config
 * providers that they refer to. A node that could not would fall back on its config file, whose
 * security settings may be less strict. */
void kl_preflight_inspect_dynamic(const struct kl_config *config, const struct kl_image *image,
                                  struct kl_findings *findings);

/* For a starting node: logs the findings, except the last blocker, which it returns. Frees them. */
KL_MUST_USE enum kl_status kl_preflight_report(struct kl_findings *findings,
                                               struct kl_error *error);

/* Each runs the check of that name above, and then kl_preflight_report. */
KL_MUST_USE enum kl_status kl_preflight_security(struct kl_config *config, struct kl_error *error);
KL_MUST_USE enum kl_status kl_preflight_dynamic(const struct kl_config *config,
                                                const struct kl_image *image,
                                                struct kl_error *error);
