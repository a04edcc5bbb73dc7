/* Keeps every target off the network. isolation.c stands in for the C library's calls, and aborts
 * on any look-up or connection other than to a port that this process listens on. */
#pragma once

#include "klamm/base/slice.h"

/* The loopback port that the process last began to listen on, or 0. Threads: any. */
uint16_t fuzz_own_port(void);
void fuzz_forget_own_port(void);

/* From now on every name is the loopback address, and whatever another thread connects to, it
 * reaches the port that is fuzz_own_port at this moment. */
void fuzz_divert_calls(void);

/* Closes with a reset, or thousands of closed connections would use up the machine's ports. */
void fuzz_reset_connection(int fd);

/* What every URL holds from now on. Retains body. */
void fuzz_serve_url(struct kl_bytes body);
