/* Rules that turn a certificate's subject, or a Kerberos principal, into a user's name.
 * Threads: immutable. */
#pragma once

#include "klamm/base/slice.h"
#include "klamm/base/status.h"

struct kl_name_rules;

/* ssl.principal.mapping.rules: DEFAULT or RULE:pattern/replacement/[LU], with commas between. */
KL_MUST_USE enum kl_status kl_subject_rules_parse(const char *text, struct kl_name_rules **rules,
                                                  struct kl_error *error);

/* sasl.kerberos.principal.to.local.rules: DEFAULT or RULE:[n:format](pattern)s/from/to/[g][/L|/U],
 * with commas between. */
KL_MUST_USE enum kl_status kl_kerberos_rules_parse(const char *text, struct kl_name_rules **rules,
                                                   struct kl_error *error);

/* Harmless on NULL. */
void kl_name_rules_free(struct kl_name_rules *rules);

/* Both give a heap string, or NULL if no rule applies. */
char *kl_subject_rules_apply(const struct kl_name_rules *rules, const char *subject);
char *kl_kerberos_rules_apply(const struct kl_name_rules *rules, struct kl_str principal,
                              const char *default_realm);
