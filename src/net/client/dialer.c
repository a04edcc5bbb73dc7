/* Resolves a host name, and tries to connect to each of its addresses in turn. */
#include "client/dialer.h"

#include <errno.h>
#include <unistd.h>

#include "client/resolver.h"
#include "klamm/base/alloc.h"

/* If an address has not answered within this time and the host has another, try the next. */
#define ADDRESS_TIMEOUT_MS 1000

struct kl_dialer {
    struct kl_dial_options options;
    struct kl_resolution *resolution; /* NULL once the host is resolved. */
    struct kl_timer timer;
    struct kl_sockaddrs addresses;
    bool are_addresses_stale;
    size_t tried_count;
    size_t refused_count;
    struct kl_watch *watch;
    struct kl_dial_result result;
};

static void stop_waiting(struct kl_dialer *dialer)
{
    kl_timer_stop(&dialer->timer);
    kl_watch_close(dialer->watch);
    dialer->watch = NULL;
}

static void drop_socket(struct kl_dialer *dialer)
{
    stop_waiting(dialer);
    if (dialer->result.fd >= 0) {
        close(dialer->result.fd);
        dialer->result.fd = -1;
    }
}

static void finish(struct kl_dialer *dialer)
{
    stop_waiting(dialer);
    /* Callers take a refusal to mean that the node is down. At a stale address, it may only mean
     * that the node has moved. */
    dialer->result.is_refused = dialer->refused_count > 0 && !dialer->are_addresses_stale &&
                                dialer->refused_count == dialer->addresses.count;
    dialer->options.on_done(dialer->options.arg, &dialer->result);
    free(dialer);
}

static void note_failure(struct kl_dialer *dialer, int errnum)
{
    drop_socket(dialer);
    dialer->refused_count += errnum == ECONNREFUSED;
    kl_fail_errno(&dialer->result.error, errnum, "cannot connect");
}

static void on_ready(void *arg, unsigned events);

static void try_next_address(struct kl_dialer *dialer)
{
    while (dialer->tried_count < dialer->addresses.count) {
        union kl_sockaddr *address = &dialer->addresses.items[dialer->tried_count++];
        *(address->any.sa_family == AF_INET ? &address->v4.sin_port : &address->v6.sin6_port) =
            htons(dialer->options.port);
        const int fd = kl_socket_connect(address, &dialer->options.socket);
        dialer->result.fd = fd;
        if (fd < 0) {
            note_failure(dialer, errno);
        } else if (kl_watch_open(dialer->options.loop, fd, on_ready, dialer, &dialer->watch) !=
                   KL_OK) {
            note_failure(dialer, ENOMEM);
        } else {
            kl_watch_set(dialer->watch, KL_WRITABLE);
            if (dialer->tried_count < dialer->addresses.count) {
                kl_timer_start(&dialer->timer, ADDRESS_TIMEOUT_MS);
            }
            return;
        }
    }
    finish(dialer);
}

static void on_ready(void *arg, unsigned events)
{
    (void)events;
    struct kl_dialer *dialer = arg;
    const int errnum = kl_socket_connect_error(dialer->result.fd);
    if (errnum == 0) {
        finish(dialer);
    } else {
        note_failure(dialer, errnum);
        try_next_address(dialer);
    }
}

static void on_address_timeout(struct kl_timer *timer)
{
    struct kl_dialer *dialer = KL_CONTAINER_OF(timer, struct kl_dialer, timer);
    note_failure(dialer, ETIMEDOUT);
    try_next_address(dialer);
}

static void on_resolved(void *arg, const struct kl_resolve_result *resolved)
{
    struct kl_dialer *dialer = arg;
    dialer->resolution = NULL;
    dialer->addresses = resolved->addresses;
    dialer->are_addresses_stale = resolved->is_stale;
    dialer->result.error = resolved->error;
    try_next_address(dialer);
}

struct kl_dialer *kl_dialer_start(const struct kl_dial_options *options)
{
    struct kl_dialer *dialer = KL_NEW(struct kl_dialer);
    dialer->options = *options;
    dialer->options.host = NULL;
    dialer->result.fd = -1;
    kl_timer_init(&dialer->timer, options->loop, on_address_timeout);
    dialer->resolution =
        kl_resolution_start(options->loop, options->executors, options->host, on_resolved, dialer);
    return dialer;
}

void kl_dialer_cancel(struct kl_dialer *dialer)
{
    if (dialer->resolution) {
        kl_resolution_cancel(dialer->resolution);
    }
    drop_socket(dialer);
    free(dialer);
}
