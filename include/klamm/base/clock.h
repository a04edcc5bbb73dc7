/* Time. Deadlines use the monotonic clock; only what is stored or sent uses the wall clock.
 * Threads: any. */
#pragma once

#include <stdint.h>

int64_t kl_monotonic_ms(void);
int64_t kl_monotonic_ns(void);

/* Since the Unix epoch. */
int64_t kl_wall_ms(void);

/* at_ms + delay_ms, held at INT64_MAX instead of overflowing. delay_ms is not negative. */
static inline int64_t kl_deadline_ms(int64_t at_ms, int64_t delay_ms)
{
    return at_ms > INT64_MAX - delay_ms ? INT64_MAX : at_ms + delay_ms;
}
