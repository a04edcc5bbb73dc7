/* Delivers signals and lifecycle events to the main thread, and ends the process if a shutdown
 * after a failure hangs. */
#include "events.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"

/* How long shutdown may take after a failure before the process exits anyway. The failure may also
 * block shutdown: a disk may never respond, and libraft can wait forever after a failed write.
 * Exiting is equivalent to a crash, from which the node recovers safely. */
#define SHUTDOWN_AFTER_FAILURE_TIMEOUT_MS 30000
#define WATCH_INTERVAL_MS 10

struct kl_events {
    int signal_fd;
    int wake_fd;
    pthread_t watchdog; /* Started by the first failure. */
    bool has_watchdog;
    atomic_uint raised;
    _Atomic(char *) failure;
    void (*on_sighup)(void *);
    void (*on_timer)(void *); /* NULL if there is no timer. */
    int32_t timer_interval_ms;
    int64_t timer_due_ms;
    void *arg;
};

enum kl_status kl_events_new(void (*on_sighup)(void *), void *arg, struct kl_events **events,
                             struct kl_error *error)
{
    /* With these signals ignored, the write that would raise them fails with an error instead. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);

    sigset_t taken;
    sigemptyset(&taken);
    sigaddset(&taken, SIGTERM);
    sigaddset(&taken, SIGINT);
    sigaddset(&taken, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &taken, NULL);

    const int signal_fd = signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC);
    const int wake_fd = signal_fd < 0 ? -1 : eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (wake_fd < 0) {
        const enum kl_status status = kl_fail_errno(error, errno, "cannot wait for signals");
        if (signal_fd >= 0) {
            close(signal_fd);
        }
        return status;
    }
    *events = KL_NEW(struct kl_events);
    **events = (struct kl_events){
        .signal_fd = signal_fd,
        .wake_fd = wake_fd,
        .on_sighup = on_sighup,
        .arg = arg,
    };
    return KL_OK;
}

void kl_events_free(struct kl_events *events)
{
    if (events) {
        if (events->has_watchdog) {
            kl_events_raise(events, KL_EVENT_SHUTDOWN_COMPLETE);
            pthread_join(events->watchdog, NULL);
        }
        close(events->signal_fd);
        close(events->wake_fd);
        free(atomic_load(&events->failure));
        free(events);
    }
}

void kl_events_raise(struct kl_events *events, enum kl_event event)
{
    atomic_fetch_or(&events->raised, event);
    eventfd_write(events->wake_fd, 1);
}

bool kl_events_has(const struct kl_events *events, enum kl_event event)
{
    return atomic_load(&events->raised) & event;
}

static void *run_watchdog(void *arg)
{
    const struct kl_events *events = arg;
    const int64_t deadline_ms = kl_monotonic_ms() + SHUTDOWN_AFTER_FAILURE_TIMEOUT_MS;
    while (!kl_events_has(events, KL_EVENT_SHUTDOWN_COMPLETE)) {
        if (kl_monotonic_ms() >= deadline_ms) {
            kl_logger_write(KL_LOGGER_SERVER, KL_LEVEL_FATAL, NULL,
                            "%s; gave up stopping after %d s", kl_events_failure(events),
                            SHUTDOWN_AFTER_FAILURE_TIMEOUT_MS / 1000);
            _exit(EXIT_FAILURE);
        }
        poll(NULL, 0, WATCH_INTERVAL_MS);
    }
    return NULL;
}

void kl_events_fail(struct kl_events *events, const char *message)
{
    char *none = NULL;
    char *copy = kl_strdup(message);
    if (atomic_compare_exchange_strong(&events->failure, &none, copy)) {
        events->has_watchdog = pthread_create(&events->watchdog, NULL, run_watchdog, events) == 0;
    } else {
        free(copy);
    }
    kl_events_raise(events, KL_EVENT_STOP);
}

const char *kl_events_failure(const struct kl_events *events)
{
    return atomic_load(&events->failure);
}

static void read_signals(struct kl_events *events)
{
    struct signalfd_siginfo info;
    while (read(events->signal_fd, &info, sizeof(info)) == sizeof(info)) {
        if (kl_events_has(events, KL_EVENT_STOP)) {
            continue;
        }
        if (info.ssi_signo == SIGHUP) {
            events->on_sighup(events->arg);
        } else {
            KL_INFO(SERVER, "stopping on %s", info.ssi_signo == SIGINT ? "SIGINT" : "SIGTERM");
            kl_events_raise(events, KL_EVENT_STOP);
        }
    }
}

void kl_events_set_timer(struct kl_events *events, int32_t interval_ms, void (*on_timer)(void *))
{
    events->on_timer = on_timer;
    events->timer_interval_ms = interval_ms;
    events->timer_due_ms = kl_monotonic_ms() + interval_ms;
}

/* Runs the timer if it is due. Returns the milliseconds until it is next due, or -1 for never. */
static int run_timer(struct kl_events *events)
{
    if (!events->on_timer || kl_events_has(events, KL_EVENT_STOP)) {
        return -1;
    }
    const int64_t remaining_ms = events->timer_due_ms - kl_monotonic_ms();
    if (remaining_ms > 0) {
        return (int)remaining_ms;
    }
    events->on_timer(events->arg);
    events->timer_due_ms = kl_monotonic_ms() + events->timer_interval_ms;
    return events->timer_interval_ms;
}

void kl_events_wait(struct kl_events *events, unsigned wanted)
{
    while (!(atomic_load(&events->raised) & wanted)) {
        struct pollfd watched[] = {
            { .fd = events->signal_fd, .events = POLLIN },
            { .fd = events->wake_fd, .events = POLLIN },
        };
        eventfd_t wakes;
        poll(watched, KL_COUNT_OF(watched), run_timer(events));
        eventfd_read(events->wake_fd, &wakes);
        read_signals(events);
    }
}
