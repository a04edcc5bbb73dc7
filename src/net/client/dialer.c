/* Resolves a host name, and tries to connect to each of its addresses in turn. */
#include "client/dialer.h"

#include <errno.h>
#include <unistd.h>

#include "klamm/base/alloc.h"

/* If an address has not answered within this time and the host has another, try the next. */
#define ADDRESS_TIMEOUT_MS 1000

enum dialer_state {
    DIALER_RESOLVING,
    DIALER_CANCELLED, /* Cancelled while resolving; it is freed when the look-up returns. */
    DIALER_CONNECTING,
};

struct kl_dialer {
    struct kl_dial_options options;
    char *host;
    struct kl_job job;
    struct kl_task task;
    struct kl_timer timer;
    enum dialer_state state;
    struct kl_sockaddrs addresses;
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

static void destroy(struct kl_dialer *dialer)
{
    free(dialer->host);
    free(dialer);
}

static void finish(struct kl_dialer *dialer)
{
    stop_waiting(dialer);
    dialer->result.is_refused =
        dialer->refused_count > 0 && dialer->refused_count == dialer->addresses.count;
    dialer->options.on_done(dialer->options.arg, &dialer->result);
    destroy(dialer);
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
        const int fd = kl_socket_connect(&dialer->addresses.items[dialer->tried_count++],
                                         &dialer->options.socket);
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

static void resolve(struct kl_job *job)
{
    struct kl_dialer *dialer = KL_CONTAINER_OF(job, struct kl_dialer, job);
    if (kl_resolve(dialer->host, dialer->options.port, &dialer->addresses, &dialer->result.error) !=
        KL_OK) {
        dialer->addresses.count = 0;
    }
}

static void on_resolved(struct kl_job *job)
{
    struct kl_dialer *dialer = KL_CONTAINER_OF(job, struct kl_dialer, job);
    if (dialer->state == DIALER_CANCELLED) {
        destroy(dialer);
    } else {
        dialer->state = DIALER_CONNECTING;
        try_next_address(dialer);
    }
}

static void resolve_in_place(struct kl_task *task)
{
    struct kl_dialer *dialer = KL_CONTAINER_OF(task, struct kl_dialer, task);
    resolve(&dialer->job);
    on_resolved(&dialer->job);
}

struct kl_dialer *kl_dialer_start(const struct kl_dial_options *options)
{
    struct kl_dialer *dialer = KL_NEW(struct kl_dialer);
    dialer->options = *options;
    dialer->options.host = dialer->host = kl_strdup(options->host);
    dialer->job = (struct kl_job){ .work = resolve, .done = on_resolved };
    dialer->task.run = resolve_in_place;
    dialer->state = DIALER_RESOLVING;
    dialer->result.fd = -1;
    kl_timer_init(&dialer->timer, options->loop, on_address_timeout);

    /* A literal IP address needs no DNS look-up, so resolve it on the loop. A worker job could
     * wait behind slow disk I/O. */
    struct kl_ip ip;
    if (options->host[0] != '[' && kl_ip_parse(kl_str_from(options->host), &ip)) {
        kl_loop_post(options->loop, &dialer->task);
    } else {
        kl_executors_submit(options->executors, KL_WORK_DNS, &dialer->job, options->loop);
    }
    return dialer;
}

void kl_dialer_cancel(struct kl_dialer *dialer)
{
    if (dialer->state == DIALER_RESOLVING) {
        dialer->state = DIALER_CANCELLED;
    } else {
        drop_socket(dialer);
        destroy(dialer);
    }
}
