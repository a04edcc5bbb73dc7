/* The rules that map a certificate's subject, or a Kerberos principal, to a user name.
 * Threads: immutable. */
#pragma once

#include "klamm/base/slice.h"
#include "klamm/base/status.h"

struct kl_name_rules;

/* Parses ssl.principal.mapping.rules: a comma-separated list of DEFAULT or
 * RULE:pattern/replacement/[LU]. */
KL_MUST_USE enum kl_status kl_subject_rules_parse(const char *text, struct kl_name_rules **rules,
                                                  struct kl_error *error);

/* Parses sasl.kerberos.principal.to.local.rules: a comma-separated list of DEFAULT or
 * RULE:[n:format](pattern)s/from/to/[g][/L|/U]. */
KL_MUST_USE enum kl_status kl_kerberos_rules_parse(const char *text, struct kl_name_rules **rules,
                                                   struct kl_error *error);

/* Does nothing for NULL. */
void kl_name_rules_free(struct kl_name_rules *rules);

/* Both return the user name, which the caller frees, or NULL if no rule matches. */
char *kl_subject_rules_apply(const struct kl_name_rules *rules, const char *subject);
char *kl_kerberos_rules_apply(const struct kl_name_rules *rules, struct kl_str principal,
                              const char *default_realm);
