/* Turns two DescribeUsage responses from each broker into the cluster's rates.
 * Threads: the main thread. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/protocol/messages/describe_usage.h"

enum kl_rate_table {
    KL_RATES_OF_EVERYONE,
    KL_RATES_BY_USER,
    KL_RATES_BY_CLIENT_ID,
    KL_RATES_BY_ADDRESS,
    KL_RATES_BY_CLIENT,
    KL_RATES_BY_TOPIC,
    KL_RATE_TABLE_COUNT,
};

/* Each figure is per second, summed over the brokers. */
struct kl_rate_row {
    struct kl_str user; /* The names that the table does not group by are null. */
    struct kl_str client_id;
    struct kl_str address;
    struct kl_str topic;
    double count; /* Of requests or, for a topic, of records written. */
    double bytes_in;
    double bytes_out;
    double throttle_ms;
    struct kl_str throttled_by;
};

/* Zero it, and set arena. */
struct kl_rates {
    struct kl_arena *arena;
    struct kl_map tables[KL_RATE_TABLE_COUNT]; /* Of struct kl_rate_row, without idle rows. */
};

/* Adds what one broker did between two responses of the same run. The rows point into after. */
void kl_rates_add(struct kl_rates *rates, const struct kl_describe_usage_response *before,
                  const struct kl_describe_usage_response *after);
void kl_rates_fini(struct kl_rates *rates);
