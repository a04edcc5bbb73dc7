/* Measures a connection creation rate over sliding windows, and computes throttle delays. */
#include "accept/creation_rate.h"

#include "klamm/base/alloc.h"

static int64_t window_at(const struct kl_rate *rate, struct kl_rate_windows windows, int64_t at_ms)
{
    return (at_ms - rate->origin_ms) / windows.size_ms;
}

void kl_rate_fini(struct kl_rate *rate)
{
    free(rate->events);
    *rate = (struct kl_rate){ 0 };
}

bool kl_rate_has_expired(const struct kl_rate *rate, struct kl_rate_windows windows, int64_t now_ms)
{
    return !rate->events ||
           window_at(rate, windows, now_ms) - window_at(rate, windows, rate->latest_ms) >=
               windows.count;
}

void kl_rate_record(struct kl_rate *rate, struct kl_rate_windows windows, int64_t now_ms)
{
    if (kl_rate_has_expired(rate, windows, now_ms)) {
        kl_rate_fini(rate);
        rate->events = KL_NEW_ARRAY(uint32_t, (size_t)windows.count);
        rate->origin_ms = rate->latest_ms = now_ms;
    }
    const int64_t newest = window_at(rate, windows, now_ms);
    for (int64_t fresh = window_at(rate, windows, rate->latest_ms) + 1; fresh <= newest; fresh++) {
        rate->events[fresh % windows.count] = 0;
    }
    rate->events[newest % windows.count]++;
    rate->latest_ms = now_ms;
}

int64_t kl_rate_delay_ms(const struct kl_rate *rate, struct kl_rate_windows windows, int32_t limit,
                         int64_t at_ms)
{
    if (limit == KL_CONN_UNLIMITED) {
        return 0;
    }
    if (limit <= 0) {
        return windows.size_ms;
    }
    int64_t events = 1;
    int64_t span_ms = 0;
    if (!kl_rate_has_expired(rate, windows, at_ms)) {
        const int64_t oldest = KL_MAX(window_at(rate, windows, at_ms) - windows.count + 1, 0);
        for (int64_t i = window_at(rate, windows, rate->latest_ms); i >= oldest; i--) {
            events += rate->events[i % windows.count];
        }
        span_ms = at_ms - rate->origin_ms - oldest * windows.size_ms;
    }
    span_ms = KL_MAX(span_ms, KL_MAX(windows.count - 1, 1) * windows.size_ms);

    /* due_ms is how long this many events take at exactly the limit. Rounding up makes any
     * excess produce a delay. */
    const int64_t due_ms = (events * 1000 + limit - 1) / limit;
    return KL_MIN(KL_MAX(due_ms - span_ms, 0), windows.size_ms);
}
