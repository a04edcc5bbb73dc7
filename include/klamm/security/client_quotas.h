/* How much each client has used of the quotas that the metadata gives it.
 *
 * Every user, client id or pair of them that a quota tells apart has a token bucket. It fills at
 * the quota's rate and holds as much as Kafka's averaging window lets through in a burst. Use is
 * charged after the fact, so a bucket can go into debt, and the client then waits until that is
 * paid off. Only clients that share a bucket, or its stripe, contend for a lock.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"

struct kl_client_quotas;
struct kl_config;
struct kl_image;

/* Beyond this, the buckets that were used longest ago are forgotten. */
#define KL_MAX_QUOTA_BUCKETS 131072

enum kl_quota_kind {
    KL_QUOTA_PRODUCED_BYTES,
    KL_QUOTA_FETCHED_BYTES,
    KL_QUOTA_BUSY_NS, /* Of a loop's time. */
    KL_QUOTA_CHANGED_PARTITIONS,
    KL_QUOTA_KIND_COUNT,
};

/* "producer_byte_rate" and so on. */
const char *kl_quota_kind_key(enum kl_quota_kind kind);

/* Who uses something, under which metadata, and when. */
struct kl_quota_client {
    const struct kl_image *image;
    struct kl_str user;
    struct kl_str client_id;
    int64_t now_ms;
};

struct kl_client_quotas *kl_client_quotas_new(const struct kl_config *config);

/* Harmless on NULL. */
void kl_client_quotas_free(struct kl_client_quotas *quotas);

/* Charges amount, which may be 0, and returns how long the client must wait. */
int32_t kl_client_quotas_charge(struct kl_client_quotas *quotas,
                                const struct kl_quota_client *client, enum kl_quota_kind kind,
                                int64_t amount);

/* The most that the client can use now and wait no longer than one window for; INT64_MAX if it
 * has no such quota. */
int64_t kl_client_quotas_allowance(struct kl_client_quotas *quotas,
                                   const struct kl_quota_client *client, enum kl_quota_kind kind);
