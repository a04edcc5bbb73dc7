/* Gives the memory budget for requests and replies. The limits on a single request are derived
 * from it.
 * Threads: any. */
#pragma once

#include <stddef.h>

struct kl_config;

/* queued.max.request.bytes if that is positive, or else its share of klamm.memory.bytes. */
size_t kl_config_budget_bytes(const struct kl_config *config);
