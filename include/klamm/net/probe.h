/* Finds out whether anything listens at an endpoint, by connecting and closing at once.
 * Threads: the probe's loop. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct kl_loop;
struct kl_probe;
struct kl_workers;

/* Copies host. on_done runs once, later, and ends the probe. is_refused means that every address
 * of the host refused the connection; success, a timeout and any other failure are all false. */
struct kl_probe *kl_probe_start(struct kl_loop *loop, struct kl_workers *workers, const char *host,
                                uint16_t port, int64_t timeout_ms,
                                void (*on_done)(void *arg, bool is_refused), void *arg);

enum kl_probe_result {
    KL_PROBE_NOBODY,      /* Refused; or closed at once, as by a proxy that has no backend. */
    KL_PROBE_LISTENING,   /* The connection stayed open, which it also does to a frozen process. */
    KL_PROBE_UNREACHABLE, /* A timeout, or any other failure. */
};

/* Like kl_probe_start, but keeps the connection until timeout_ms has passed, to see it stay open.
 */
struct kl_probe *kl_probe_hold(struct kl_loop *loop, struct kl_workers *workers, const char *host,
                               uint16_t port, int64_t timeout_ms,
                               void (*on_result)(void *arg, enum kl_probe_result result),
                               void *arg);

/* Consumes a probe that has not ended. on_done does not run. */
void kl_probe_cancel(struct kl_probe *probe);
