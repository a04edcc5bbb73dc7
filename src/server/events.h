/* What the main thread waits for: signals, and word from the other threads.
 * Threads: any, except where a function says otherwise. */
#pragma once

#include <stdbool.h>

#include "klamm/base/status.h"

enum kl_event {
    KL_EVENT_LOGS_LOADED = 1 << 0,
    KL_EVENT_CAUGHT_UP = 1 << 1,
    KL_EVENT_UNFENCED = 1 << 2,
    KL_EVENT_SERVING = 1 << 3,
    KL_EVENT_REPLICAS_STOPPED = 1 << 4,
    KL_EVENT_STOP = 1 << 5,              /* SIGTERM, SIGINT or a failure. */
    KL_EVENT_SHUTDOWN_COMPLETE = 1 << 6, /* Raised by kl_events_free. */
};

struct kl_events;

/* Takes over the process's signals, so no other thread may exist yet. on_sighup runs inside a
 * wait, for each SIGHUP. Threads: the main thread. */
KL_MUST_USE enum kl_status kl_events_new(void (*on_sighup)(void *), void *arg,
                                         struct kl_events **events, struct kl_error *error);
void kl_events_free(struct kl_events *events);

/* An event stays raised. */
void kl_events_raise(struct kl_events *events, enum kl_event event);
bool kl_events_has(const struct kl_events *events, enum kl_event event);

/* Raises KL_EVENT_STOP. The first message is kept. If kl_events_free is not reached within half a
 * minute, the message is logged and the process ends. */
void kl_events_fail(struct kl_events *events, const char *message);

/* The message of the first failure, or NULL. */
const char *kl_events_failure(const struct kl_events *events);

/* Returns when any of a set of events is raised. Threads: the main thread. */
void kl_events_wait(struct kl_events *events, unsigned wanted);
