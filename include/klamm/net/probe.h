/* Checks whether a host accepts TCP connections on a port, by connecting and closing
 * immediately.
 * Threads: the probe's loop. */
#pragma once

#include <stdint.h>

struct kl_loop;
struct kl_probe;
struct kl_executors;

enum kl_probe_result {
    KL_PROBE_CONNECTED,
    KL_PROBE_REFUSED,     /* Every address of the host refused the connection. */
    KL_PROBE_UNREACHABLE, /* A timeout, or any other failure. */
};

/* Copies host. on_done runs once, after this function has returned, and the probe is then freed. */
struct kl_probe *kl_probe_start(struct kl_loop *loop, struct kl_executors *executors,
                                const char *host, uint16_t port, int64_t timeout_ms,
                                void (*on_done)(void *arg, enum kl_probe_result result), void *arg);

/* Frees a probe whose on_done has not run yet. on_done will not run. */
void kl_probe_cancel(struct kl_probe *probe);
