/* A log's name, "<topic>-<partition>", which is also that of its directory.
 * Threads: any. */
#pragma once

#include "klamm/base/slice.h"

/* The longest name that a file system allows. */
#define KL_MAX_LOG_NAME_BYTES 255

/* A name that is too long is cut short one byte past the limit, so it equals no valid name. */
struct kl_log_name_text {
    char text[KL_MAX_LOG_NAME_BYTES + 2];
};

struct kl_log_name_text kl_log_name_format(struct kl_str topic, int32_t partition);

/* Whether a partition's log can have this name. The metadata log's is not such a name. */
bool kl_log_name_is_valid(struct kl_str topic, int32_t partition);

/* Returns false unless name is what kl_log_name_format gives for a valid name. */
bool kl_log_name_parse(struct kl_str name, struct kl_str *topic, int32_t *partition);
