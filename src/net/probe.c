#include "klamm/net/probe.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dialer.h"
#include "klamm/base/alloc.h"

struct kl_probe {
    struct kl_dialer *dialer; /* NULL once it has finished. */
    int fd;                   /* The connection, or -1. */
    struct kl_timer timer;

    /* One of these is set. */
    void (*on_done)(void *arg, bool is_refused);
    void (*on_result)(void *arg, enum kl_probe_result result);
    void *arg;
};

static void finish(struct kl_probe *probe, enum kl_probe_result result)
{
    const struct kl_probe ended = *probe;
    kl_probe_cancel(probe);
    if (ended.on_result) {
        ended.on_result(ended.arg, result);
    } else {
        ended.on_done(ended.arg, result == KL_PROBE_NOBODY);
    }
}

static void on_dialed(void *arg, const struct kl_dial_result *result)
{
    struct kl_probe *probe = arg;
    probe->dialer = NULL;
    probe->fd = result->fd;
    if (result->fd < 0) {
        finish(probe, result->is_refused ? KL_PROBE_NOBODY : KL_PROBE_UNREACHABLE);
    } else if (!probe->on_result) {
        finish(probe, KL_PROBE_LISTENING);
    }
}

static bool is_open(int fd)
{
    char byte;
    const ssize_t size = recv(fd, &byte, 1, MSG_DONTWAIT);
    return size > 0 || (size < 0 && errno == EAGAIN);
}

static void on_timeout(struct kl_timer *timer)
{
    struct kl_probe *probe = KL_CONTAINER_OF(timer, struct kl_probe, timer);
    if (probe->fd < 0) {
        finish(probe, KL_PROBE_UNREACHABLE);
    } else {
        finish(probe, is_open(probe->fd) ? KL_PROBE_LISTENING : KL_PROBE_NOBODY);
    }
}

struct kl_probe *kl_probe_start(struct kl_loop *loop, struct kl_workers *workers, const char *host,
                                uint16_t port, int64_t timeout_ms, void (*on_done)(void *, bool),
                                void *arg)
{
    struct kl_probe *probe = KL_NEW(struct kl_probe);
    probe->fd = -1;
    probe->on_done = on_done;
    probe->arg = arg;
    probe->dialer = kl_dialer_start(
        &(struct kl_dial_options){ loop, workers, host, port, .on_done = on_dialed, .arg = probe });
    kl_timer_init(&probe->timer, loop, on_timeout);
    kl_timer_start(&probe->timer, timeout_ms);
    return probe;
}

struct kl_probe *kl_probe_hold(struct kl_loop *loop, struct kl_workers *workers, const char *host,
                               uint16_t port, int64_t timeout_ms,
                               void (*on_result)(void *, enum kl_probe_result), void *arg)
{
    struct kl_probe *probe = kl_probe_start(loop, workers, host, port, timeout_ms, NULL, arg);
    probe->on_result = on_result;
    return probe;
}

void kl_probe_cancel(struct kl_probe *probe)
{
    kl_timer_stop(&probe->timer);
    if (probe->dialer) {
        kl_dialer_cancel(probe->dialer);
    }
    if (probe->fd >= 0) {
        close(probe->fd);
    }
    free(probe);
}
