/* Tracks each client's use of its quotas, which come from the metadata image, and computes throttle
 * times.
 *
 * Each quota entity in use (a user, a client id, or a pair of them) has a token bucket. The bucket
 * refills at the quota's rate, and its capacity is the burst that Kafka's averaging window allows.
 * Usage is charged afterwards, so the balance can become negative, and the client is then throttled
 * until it is back to zero. The buckets are spread over striped locks, so only clients in the same
 * stripe contend.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"

struct kl_client_quotas;
struct kl_config;
struct kl_image;

/* Beyond this number, the least recently used buckets are evicted. */
#define KL_MAX_QUOTA_BUCKETS 131072

enum kl_quota_kind {
    KL_QUOTA_PRODUCED_BYTES,
    KL_QUOTA_FETCHED_BYTES,
    KL_QUOTA_BUSY_NS, /* Event-loop time, for request_percentage. */
    KL_QUOTA_CHANGED_PARTITIONS,
    KL_QUOTA_KIND_COUNT,
};

/* The quota's config key, such as "producer_byte_rate". */
const char *kl_quota_kind_key(enum kl_quota_kind kind);

/* The client to charge, the metadata image that has its quotas, and the current time. */
struct kl_quota_client {
    const struct kl_image *image;
    struct kl_str user;
    struct kl_str client_id;
    int64_t now_ms;
};

struct kl_client_quotas *kl_client_quotas_new(const struct kl_config *config);

/* Does nothing for NULL. */
void kl_client_quotas_free(struct kl_client_quotas *quotas);

/* Charges amount, which may be 0, and returns the client's throttle time in milliseconds. */
int32_t kl_client_quotas_charge(struct kl_client_quotas *quotas,
                                const struct kl_quota_client *client, enum kl_quota_kind kind,
                                int64_t amount);

/* The largest amount that the client can be charged now without being throttled for more than one
 * quota window. INT64_MAX if it has no such quota. */
int64_t kl_client_quotas_allowance(struct kl_client_quotas *quotas,
                                   const struct kl_quota_client *client, enum kl_quota_kind kind);
