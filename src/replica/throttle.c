/* Computes replication throttle delays, and parses the lists of throttled replicas. */
#include "klamm/replica/throttle.h"

#include "klamm/base/macros.h"

/* Unused rate accumulates for up to this long, which covers the time that a fetch spends in a long
 * poll. */
#define MAX_CREDIT_US 1000000

void kl_throttle_set_rate(struct kl_throttle *throttle, int64_t bytes_per_second)
{
    const int64_t rate = bytes_per_second == INT64_MAX ? 0 : bytes_per_second;
    if (atomic_exchange(&throttle->bytes_per_second, rate) != rate) {
        atomic_store(&throttle->next_transfer_us, 0);
    }
}

void kl_throttle_record(struct kl_throttle *throttle, size_t bytes, int64_t now_ms)
{
    const int64_t rate = atomic_load(&throttle->bytes_per_second);
    if (rate == 0) {
        return;
    }
    const int64_t cost_us = (int64_t)bytes * 1000000 / rate;
    const int64_t earliest_us = (now_ms * 1000) - MAX_CREDIT_US;
    int64_t next_transfer_us = atomic_load(&throttle->next_transfer_us);
    while (!atomic_compare_exchange_weak(&throttle->next_transfer_us, &next_transfer_us,
                                         KL_MAX(next_transfer_us, earliest_us) + cost_us)) {
    }
}

int64_t kl_throttle_delay_ms(const struct kl_throttle *throttle, int64_t now_ms)
{
    const int64_t delay_ms = (atomic_load(&throttle->next_transfer_us) / 1000) - now_ms;
    return KL_MAX(delay_ms, 0);
}

int64_t kl_throttle_credit_bytes(const struct kl_throttle *throttle, int64_t now_ms)
{
    const int64_t rate = atomic_load(&throttle->bytes_per_second);
    const int64_t unused_us = (now_ms * 1000) - atomic_load(&throttle->next_transfer_us);
    const int64_t unused_ms = KL_MIN(KL_MAX(unused_us, 0), MAX_CREDIT_US) / 1000;
    return rate == 0 ? INT64_MAX : rate / 1000 * unused_ms;
}

static bool is_number(struct kl_str text, int32_t number)
{
    int64_t value = 0;
    return kl_str_to_i64(kl_str_trim(text), &value) && value == number;
}

bool kl_throttle_names_replica(struct kl_str list, int32_t partition, int32_t broker_id)
{
    for (struct kl_str item; kl_str_split(&list, ',', &item);) {
        struct kl_str first;
        if (kl_str_is(kl_str_trim(item), "*") ||
            (kl_str_split(&item, ':', &first) && is_number(first, partition) &&
             is_number(item, broker_id))) {
            return true;
        }
    }
    return false;
}
