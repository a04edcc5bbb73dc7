/* Keeps every target off the network. isolation.c stands in for the C library's calls, and aborts
 * on any look-up or connection other than to a port that this process listens on. */
#pragma once

#include "klamm/base/slice.h"

/* The loopback port that the process last began to listen on, or 0. Threads: any. */
uint16_t fuzz_own_port(void);

/* What every URL holds from now on. Retains body. */
void fuzz_serve_url(struct kl_bytes body);
