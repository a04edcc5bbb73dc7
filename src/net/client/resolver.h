/* Resolves host names for outgoing connections, so that a slow or failing name server stops no
 * connection to a host that has been resolved before.
 *
 * The process runs one look-up for a host at a time, and everyone who asks meanwhile shares its
 * answer. Each host's last good addresses are remembered. They are used when its look-up fails or
 * is slow. A slow look-up goes on, and its answer serves the next caller.
 * Threads: a resolution belongs to the loop that started it. */
#pragma once

#include "klamm/base/executors.h"
#include "transport/socket.h"

struct kl_resolution;

struct kl_resolve_result {
    struct kl_sockaddrs addresses; /* Without ports. Empty after a failure. */
    bool is_stale; /* They are from an earlier look-up, so the host may have moved. */
    struct kl_error error;
};

/* on_done runs once, after this call has returned. The resolution is then freed. */
struct kl_resolution *
kl_resolution_start(struct kl_loop *loop, struct kl_executors *executors, const char *host,
                    void (*on_done)(void *arg, const struct kl_resolve_result *result), void *arg);

/* Frees a resolution whose on_done has not run yet. on_done will not run. */
void kl_resolution_cancel(struct kl_resolution *resolution);
