/* The memory budget for requests and replies, from which the limits on one request follow.
 * Threads: any. */
#pragma once

#include <stddef.h>

struct kl_config;

/* queued.max.request.bytes, or what it comes to on this machine when it is not positive. */
size_t kl_config_budget_bytes(const struct kl_config *config);
