/* Limits the bytes that replicas outside the ISR copy, so that a reassignment leaves room for
 * clients (KIP-73). The size of a transfer is known only afterwards, so a transfer may start
 * whenever earlier ones are paid for.
 * Threads: any. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"

/* Zeroed is unlimited. */
struct kl_throttle {
    _Atomic int64_t bytes_per_second;
    _Atomic int64_t paid_at_us; /* When everything recorded so far will have been paid for. */
};

/* INT64_MAX is unlimited. A new rate forgives what is owed. */
void kl_throttle_set_rate(struct kl_throttle *throttle, int64_t bytes_per_second);

void kl_throttle_record(struct kl_throttle *throttle, size_t bytes, int64_t now_ms);

/* How long until a transfer may start; zero if one may now. */
int64_t kl_throttle_delay_ms(const struct kl_throttle *throttle, int64_t now_ms);

/* Whether the value of a topic's leader or follower.replication.throttled.replicas, which is "*"
 * or a list of "partition:broker", names this replica. */
bool kl_throttle_names_replica(struct kl_str list, int32_t partition, int32_t broker_id);
