/* Lets the main thread wait for signals, and for lifecycle events that other threads raise.
 * Threads: any, except where a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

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

/* Blocks SIGTERM, SIGINT and SIGHUP so that kl_events_wait can read them. Call it before any other
 * thread exists, since threads inherit the signal mask. on_sighup runs inside kl_events_wait for
 * each SIGHUP.
 * Threads: the main thread. */
KL_MUST_USE enum kl_status kl_events_new(void (*on_sighup)(void *), void *arg,
                                         struct kl_events **events, struct kl_error *error);
void kl_events_free(struct kl_events *events);

/* Once raised, an event is never cleared. */
void kl_events_raise(struct kl_events *events, enum kl_event event);
bool kl_events_has(const struct kl_events *events, enum kl_event event);

/* Records a fatal error and raises KL_EVENT_STOP. Only the first message is kept. If kl_events_free
 * is not called within 30 seconds, the message is logged and the process exits. */
void kl_events_fail(struct kl_events *events, const char *message);

/* The message of the first failure, or NULL. */
const char *kl_events_failure(const struct kl_events *events);

/* Makes kl_events_wait call on_timer, with the arg of kl_events_new, every interval_ms until
 * KL_EVENT_STOP is raised.
 * Threads: the main thread. */
void kl_events_set_timer(struct kl_events *events, int32_t interval_ms, void (*on_timer)(void *));

/* Blocks until any event in the bit mask wanted has been raised.
 * Threads: the main thread. */
void kl_events_wait(struct kl_events *events, unsigned wanted);
