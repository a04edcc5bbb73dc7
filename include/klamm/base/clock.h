/* Reads the clocks. Deadlines use the monotonic clock; the wall clock is only for timestamps
 * that are stored or sent.
 * Threads: any. */
#pragma once

#include <pthread.h>
#include <stdint.h>

int64_t kl_monotonic_ms(void);
int64_t kl_monotonic_ns(void);

/* Milliseconds since the Unix epoch. */
int64_t kl_wall_ms(void);

/* Initialises a condition variable whose timed waits use the monotonic clock. */
void kl_monotonic_cond_init(pthread_cond_t *cond);

/* Returns at_ms + delay_ms, saturating at INT64_MAX. delay_ms must not be negative. */
static inline int64_t kl_deadline_ms(int64_t at_ms, int64_t delay_ms)
{
    return at_ms > INT64_MAX - delay_ms ? INT64_MAX : at_ms + delay_ms;
}
