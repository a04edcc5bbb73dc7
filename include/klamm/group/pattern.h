/* Regular expressions over names. Clients write them for RE2, so what RE2 lacks, such as
 * back-references and look-around, is refused. Matching never backtracks.
 * Threads: workers. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/protocol/types.h"

#define KL_PATTERN_MAX_BYTES 8192

/* The processor time that matching one pattern against every name may take. */
#define KL_PATTERN_MAX_CPU_MS 1000

struct kl_image;
struct kl_pattern;

/* KL_INVALID for a malformed pattern, and KL_LIMIT for one that is too long. */
KL_MUST_USE enum kl_status kl_pattern_new(struct kl_str text, struct kl_pattern **pattern,
                                          struct kl_error *error);
void kl_pattern_free(struct kl_pattern *pattern);

/* Whether the whole name matches. KL_LIMIT once the pattern has used up its time, which is that
 * of the thread that made it, or if it is too intricate for a name of that length. */
KL_MUST_USE enum kl_status kl_pattern_match(struct kl_pattern *pattern, struct kl_str name,
                                            bool *matches, struct kl_error *error);

/* Lists in arena, in order, the topics that match. It fails as the functions above do. */
KL_MUST_USE enum kl_status kl_pattern_resolve(struct kl_str text, const struct kl_image *image,
                                              struct kl_arena *arena, struct kl_str_array *topics,
                                              struct kl_error *error);
