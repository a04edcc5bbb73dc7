/* Checks whether a host accepts TCP connections, using a dialer and a timeout. */
#include "klamm/net/probe.h"

#include <unistd.h>

#include "client/dialer.h"
#include "klamm/base/alloc.h"

struct kl_probe {
    struct kl_dialer *dialer;
    struct kl_timer timer;
    void (*on_done)(void *arg, enum kl_probe_result result);
    void *arg;
};

static void on_dialed(void *arg, const struct kl_dial_result *result)
{
    struct kl_probe *probe = arg;
    enum kl_probe_result outcome = result->is_refused ? KL_PROBE_REFUSED : KL_PROBE_UNREACHABLE;
    if (result->fd >= 0) {
        outcome = KL_PROBE_CONNECTED;
        close(result->fd);
    }
    kl_timer_stop(&probe->timer);
    probe->on_done(probe->arg, outcome);
    free(probe);
}

static void on_timeout(struct kl_timer *timer)
{
    struct kl_probe *probe = KL_CONTAINER_OF(timer, struct kl_probe, timer);
    kl_dialer_cancel(probe->dialer);
    on_dialed(probe, &(struct kl_dial_result){ .fd = -1 });
}

struct kl_probe *kl_probe_start(struct kl_loop *loop, struct kl_executors *executors,
                                const char *host, uint16_t port, int64_t timeout_ms,
                                void (*on_done)(void *, enum kl_probe_result), void *arg)
{
    struct kl_probe *probe = KL_NEW(struct kl_probe);
    probe->on_done = on_done;
    probe->arg = arg;
    probe->dialer = kl_dialer_start(&(struct kl_dial_options){
        loop, executors, host, port, .on_done = on_dialed, .arg = probe });
    kl_timer_init(&probe->timer, loop, on_timeout);
    kl_timer_start(&probe->timer, timeout_ms);
    return probe;
}

void kl_probe_cancel(struct kl_probe *probe)
{
    kl_timer_stop(&probe->timer);
    kl_dialer_cancel(probe->dialer);
    free(probe);
}
