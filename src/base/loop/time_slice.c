/* Sizes time slices from the loop's other work, and accounts for the time spent in them. */
#include "klamm/base/time_slice.h"

#include "klamm/base/clock.h"
#include "loop/internal.h"

#define MIN_SLICE_NS 20000
#define MAX_SLICE_NS 10000000

struct kl_time_slice kl_time_slice_begin(struct kl_loop *loop)
{
    const int64_t now_ns = kl_monotonic_ns();
    const int64_t length_ns = KL_MIN(KL_MAX(loop->other_work_ns, MIN_SLICE_NS), MAX_SLICE_NS);
    return (struct kl_time_slice){ loop, now_ns, now_ns + length_ns };
}

bool kl_time_slice_charge(struct kl_time_slice *slice)
{
    const int64_t now_ns = kl_monotonic_ns();
    slice->loop->sliced_ns += now_ns - slice->charged_until_ns;
    slice->charged_until_ns = now_ns;
    return now_ns < slice->ends_ns;
}
