/* Turns a host and port into a connected socket: looks the name up on a worker, and tries each
 * of its addresses in turn. It has no deadline of its own.
 * Threads: its loop. */
#pragma once

#include "klamm/base/workers.h"
#include "transport/socket.h"

struct kl_dialer;

struct kl_dial_result {
    int fd;          /* The callee's to close; -1 after a failure. */
    bool is_refused; /* By every address. */
    struct kl_error error;
};

struct kl_dial_options {
    struct kl_loop *loop;
    struct kl_workers *workers;
    const char *host; /* Copied. */
    uint16_t port;
    struct kl_socket_options socket;
    /* Runs once, later, and ends the dialer. */
    void (*on_done)(void *arg, const struct kl_dial_result *result);
    void *arg;
};

struct kl_dialer *kl_dialer_start(const struct kl_dial_options *options);

/* Consumes a dialer that has not ended. on_done does not run. */
void kl_dialer_cancel(struct kl_dialer *dialer);
