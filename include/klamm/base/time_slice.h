/* Limits low-priority work, such as that for new connections, within one iteration of a loop.
 *
 * A slice is as long as the loop's other work took in its previous iteration, within a minimum and
 * a maximum. So it adds little delay on a quiet loop, and gets a fair share of a busy one. Time
 * spent in slices is not other work, or two users would lengthen each other's slices.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct kl_loop;

struct kl_time_slice {
    struct kl_loop *loop;
    int64_t charged_until_ns;
    int64_t ends_ns;
};

struct kl_time_slice kl_time_slice_begin(struct kl_loop *loop);

/* Call this after each piece of work. Returns whether the slice has time left. */
bool kl_time_slice_charge(struct kl_time_slice *slice);
