/* Parses one entry of max.connections.per.ip.overrides.
 * Threads: any. */
#pragma once

#include "klamm/base/slice.h"

/* Splits "host:count" at its last colon, so that host may be an IPv6 address or range. */
bool kl_config_split_address_limit(struct kl_str entry, struct kl_str *host, int32_t *count);
