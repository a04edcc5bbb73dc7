/* Deadlines for a state machine. Unlike a loop's timers they know no clock: whoever drives the
 * machine asks for those that are due.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/vec.h"

struct kl_turn;

/* Embedded in what it concerns, and cancelled before that is freed. Zeroed, it is not set. */
struct kl_alarm {
    void (*ring)(struct kl_alarm *alarm, struct kl_turn *turn);
    int64_t deadline_ms;
    size_t position; /* In the heap, counted from one; zero while not set. */
};

/* Zeroed is empty. */
struct kl_alarms {
    KL_VEC(struct kl_alarm *) heap;
};

/* No alarm may still be set. */
void kl_alarms_fini(struct kl_alarms *alarms);

/* Replaces an earlier deadline. */
void kl_alarms_set(struct kl_alarms *alarms, struct kl_alarm *alarm, int64_t deadline_ms);

/* Harmless on an alarm that is not set. */
void kl_alarms_cancel(struct kl_alarms *alarms, struct kl_alarm *alarm);

/* The earliest deadline, or INT64_MAX. */
int64_t kl_alarms_next_ms(const struct kl_alarms *alarms);

/* Unsets and returns the earliest alarm if it is due, or else NULL. */
struct kl_alarm *kl_alarms_take_due(struct kl_alarms *alarms, int64_t now_ms);

static inline bool kl_alarm_is_set(const struct kl_alarm *alarm)
{
    return alarm->position != 0;
}
