/* Subscriptions by regular expression. Clients write them for RE2, so what RE2 lacks, such as
 * back-references and look-around, is refused. Matching never backtracks.
 * Threads: workers. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/protocol/types.h"

#define KL_PATTERN_MAX_BYTES 8192

/* The processor time that matching one pattern against every topic may take. */
#define KL_PATTERN_MAX_CPU_MS 1000

struct kl_image;

/* Lists in arena, in order, the topics whose whole name matches. KL_INVALID for a malformed
 * pattern, and KL_LIMIT for one that is too long or too costly. */
KL_MUST_USE enum kl_status kl_pattern_resolve(struct kl_str pattern, const struct kl_image *image,
                                              struct kl_arena *arena, struct kl_str_array *topics,
                                              struct kl_error *error);
