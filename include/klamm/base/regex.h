/* Compiles the two dialects of regular expression that Kafka's users write, for PCRE2. Settings use
 * Java's dialect, and clients' patterns use RE2's. A construct that PCRE2 would read differently is
 * translated or refused, so that no pattern changes its meaning.
 * Threads: any. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"

enum kl_regex_dialect {
    KL_REGEX_JAVA, /* java.util.regex */
    KL_REGEX_RE2,  /* RE2/J. The result has no construct that needs backtracking. */
};

/* options are those of pcre2_compile. The caller frees *code with pcre2_code_free. A failure's
 * message does not quote the pattern. */
KL_MUST_USE enum kl_status kl_regex_compile(struct kl_str pattern, enum kl_regex_dialect dialect,
                                            uint32_t options, pcre2_code **code,
                                            struct kl_error *error);

/* Matches with backtracking, so use it only for a pattern that an operator wrote. */
bool kl_regex_matches(const pcre2_code *code, struct kl_str text);
