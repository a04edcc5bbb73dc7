/* The replication throttle: limits the byte rate of replicas outside the ISR, so that a
 * reassignment leaves bandwidth for clients (KIP-73). A transfer's size is known only afterwards,
 * so each transfer delays the next by its size divided by the rate.
 * Threads: any. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"

/* A zeroed throttle is unlimited. */
struct kl_throttle {
    _Atomic int64_t bytes_per_second;
    _Atomic int64_t next_transfer_us; /* The time at which the next transfer may start. */
};

/* INT64_MAX is unlimited. Changing the rate cancels the current delay. */
void kl_throttle_set_rate(struct kl_throttle *throttle, int64_t bytes_per_second);

void kl_throttle_record(struct kl_throttle *throttle, size_t bytes, int64_t now_ms);

/* How long until a transfer may start; zero if one may now. */
int64_t kl_throttle_delay_ms(const struct kl_throttle *throttle, int64_t now_ms);

/* The bytes that may be transferred now without delaying the next transfer; INT64_MAX if the
 * throttle is unlimited. */
int64_t kl_throttle_credit_bytes(const struct kl_throttle *throttle, int64_t now_ms);

/* Whether the value of a topic's leader or follower.replication.throttled.replicas, which is "*"
 * or a list of "partition:broker", names this replica. */
bool kl_throttle_names_replica(struct kl_str list, int32_t partition, int32_t broker_id);
