/* Measures a connection creation rate over sliding windows (KIP-612). As in Kafka, the average
 * is taken over at least count - 1 windows even if less time has passed, so an initial burst of
 * that many windows' allowance is not throttled.
 * Threads: owner only. */
#pragma once

#include "klamm/net/conn_quota.h"

/* A zeroed struct has recorded no events. */
struct kl_rate {
    uint32_t *events;  /* Event counts, indexed by window number modulo the window count. */
    int64_t origin_ms; /* When window 0 began. */
    int64_t latest_ms; /* When the last event was recorded. */
};

void kl_rate_fini(struct kl_rate *rate);
void kl_rate_record(struct kl_rate *rate, struct kl_rate_windows windows, int64_t now_ms);

/* Whether all recorded events are older than the oldest window. */
bool kl_rate_has_expired(const struct kl_rate *rate, struct kl_rate_windows windows,
                         int64_t now_ms);

/* How long one more event at at_ms must be delayed to keep the rate within limit events per
 * second. The result is at most one window. at_ms must not precede the last event. */
int64_t kl_rate_delay_ms(const struct kl_rate *rate, struct kl_rate_windows windows, int32_t limit,
                         int64_t at_ms);
