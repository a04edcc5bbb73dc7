/* Exponential back-off between retries.
 * Threads: any. */
#pragma once

#include <stdint.h>

#include "klamm/base/macros.h"

/* Doubles *backoff_ms, clamps it between first_ms and max_ms, and returns it. The caller resets
 * it to zero after a success. */
static inline int64_t kl_backoff_next_ms(int64_t *backoff_ms, int64_t first_ms, int64_t max_ms)
{
    const int64_t doubled_ms = KL_MAX(*backoff_ms * 2, first_ms);
    *backoff_ms = KL_MIN(doubled_ms, max_ms);
    return *backoff_ms;
}
