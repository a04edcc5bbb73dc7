/* Finds out whether anything listens at an endpoint, by connecting and closing at once.
 * Threads: the probe's loop. */
#pragma once

#include <stdint.h>

struct kl_loop;
struct kl_probe;
struct kl_workers;

enum kl_probe_result {
    KL_PROBE_CONNECTED,
    KL_PROBE_REFUSED,     /* By every address of the host. */
    KL_PROBE_UNREACHABLE, /* A timeout, or any other failure. */
};

/* Copies host. on_done runs once, later, and ends the probe. */
struct kl_probe *kl_probe_start(struct kl_loop *loop, struct kl_workers *workers, const char *host,
                                uint16_t port, int64_t timeout_ms,
                                void (*on_done)(void *arg, enum kl_probe_result result), void *arg);

/* Consumes a probe that has not ended. on_done does not run. */
void kl_probe_cancel(struct kl_probe *probe);
