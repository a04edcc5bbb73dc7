/* A dialer opens a TCP connection: it resolves the host, and tries each address in turn.
 * It has no overall timeout; the caller cancels it.
 * Threads: the dialer's loop. */
#pragma once

#include "klamm/base/executors.h"
#include "transport/socket.h"

struct kl_dialer;

struct kl_dial_result {
    int fd;          /* on_done owns this socket; -1 after a failure. */
    bool is_refused; /* Every address refused the connection. */
    struct kl_error error;
};

struct kl_dial_options {
    struct kl_loop *loop;
    struct kl_executors *executors;
    const char *host; /* Copied. */
    uint16_t port;
    struct kl_socket_options socket;
    /* Runs once, after kl_dialer_start has returned. The dialer is then freed. */
    void (*on_done)(void *arg, const struct kl_dial_result *result);
    void *arg;
};

struct kl_dialer *kl_dialer_start(const struct kl_dial_options *options);

/* Frees a dialer whose on_done has not run yet. on_done will not run. */
void kl_dialer_cancel(struct kl_dialer *dialer);
