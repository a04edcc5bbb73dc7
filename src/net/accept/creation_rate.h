/* How often something happened lately, averaged as Kafka averages it: over all the windows but
 * the newest at least, so a burst of about that many windows' worth passes.
 * Threads: owner only. */
#pragma once

#include "klamm/net/conn_quota.h"

/* Zeroed is a rate of nothing. */
struct kl_rate {
    uint32_t *events;  /* By window number, modulo the count of windows. */
    int64_t origin_ms; /* When window 0 began. */
    int64_t latest_ms; /* When the last event was recorded. */
};

void kl_rate_fini(struct kl_rate *rate);
void kl_rate_record(struct kl_rate *rate, struct kl_rate_windows windows, int64_t now_ms);

/* Whether every event has left the windows. */
bool kl_rate_has_expired(const struct kl_rate *rate, struct kl_rate_windows windows,
                         int64_t now_ms);

/* How long one more event at at_ms would have to be put off to keep to limit a second, but never
 * more than one window. at_ms is not before the last event. */
int64_t kl_rate_delay_ms(const struct kl_rate *rate, struct kl_rate_windows windows, int32_t limit,
                         int64_t at_ms);
