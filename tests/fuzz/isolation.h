/* Keeps every target off the network. isolation.c overrides the C library's socket calls, and
 * aborts on any DNS lookup or connection except to a loopback port of this process. */
#pragma once

#include "klamm/base/slice.h"

/* The loopback port that the process last began to listen on, or 0. Threads: any. */
uint16_t fuzz_own_port(void);
void fuzz_forget_own_port(void);

/* From now on, every host name resolves to the loopback address, and every connection from another
 * thread is redirected to the current fuzz_own_port(). */
void fuzz_redirect_connections(void);

/* Closes with a TCP reset, because thousands of sockets in TIME_WAIT would use up the ports. */
void fuzz_reset_connection(int fd);

/* Sets the body that kl_url_fetch returns for every URL. Keeps a pointer to body. */
void fuzz_serve_url(struct kl_bytes body);
