/* Matches topic names and transactional ids against clients' regular expressions. Clients use RE2
 * syntax, so features that RE2 lacks, such as back-references and look-around, are rejected.
 * Matching never backtracks.
 * Threads: workers. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/protocol/types.h"

#define KL_PATTERN_MAX_BYTES 8192

/* The total CPU time that one pattern may use, over all the names that it is matched against. */
#define KL_PATTERN_MAX_CPU_MS 1000

struct kl_image;
struct kl_pattern;

/* Compiles a pattern. Returns KL_INVALID if it is malformed, and KL_LIMIT if it is too long. */
KL_MUST_USE enum kl_status kl_pattern_new(struct kl_str text, struct kl_pattern **pattern,
                                          struct kl_error *error);
void kl_pattern_free(struct kl_pattern *pattern);

/* Sets *matches to whether the whole name matches. Returns KL_LIMIT if the pattern is too complex
 * for a name of this length, or has used up KL_PATTERN_MAX_CPU_MS. That is measured in thread CPU
 * time, so call this on the thread that compiled the pattern. */
KL_MUST_USE enum kl_status kl_pattern_match(struct kl_pattern *pattern, struct kl_str name,
                                            bool *matches, struct kl_error *error);

/* Lists the image's topics that match text, sorted by name and allocated in arena. Returns the
 * errors of kl_pattern_new and kl_pattern_match. */
KL_MUST_USE enum kl_status kl_pattern_resolve(struct kl_str text, const struct kl_image *image,
                                              struct kl_arena *arena, struct kl_str_array *topics,
                                              struct kl_error *error);
