/* Parses the host:port addresses in settings.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/config/node.h"

/* Accepts "host:port", "[IPv6]:port" or ":port". The host is copied into arena. */
bool kl_host_port_parse(struct kl_str text, struct kl_arena *arena, struct kl_host_port *address);

/* Whether host is the address that stands for every interface. */
bool kl_host_is_wildcard(const char *host);
