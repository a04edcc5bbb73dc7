/* Accounts for a socket server's buffer memory, and wakes the connections that wait for it. */
#include "connection/memory_budget.h"

/* The counters that follow those of the addresses' accounts. */
enum {
    SHARED_COUNTER = KL_IP_BUCKETS,
    TOTAL_COUNTER,
    COUNTER_COUNT,
};

void kl_budget_init(struct kl_budget *budget, size_t limit_bytes)
{
    *budget = (struct kl_budget){ .limit_bytes = limit_bytes,
                                  .used_bytes = kl_batched_counters_new(COUNTER_COUNT) };
    pthread_mutex_init(&budget->mutex, NULL);
    for (size_t i = 0; i < KL_BUDGET_TIER_COUNT; i++) {
        kl_list_init(&budget->waiters[i]);
    }
    for (size_t i = 0; i < KL_IP_BUCKETS; i++) {
        budget->accounts[i] = (struct kl_budget_account){ budget, i };
    }
    budget->shared = (struct kl_budget_account){ budget, SHARED_COUNTER };
}

void kl_budget_fini(struct kl_budget *budget)
{
    KL_ASSERT(kl_budget_used_bytes(budget) == 0 && !budget->is_exemption_taken);
    kl_batched_counters_free(budget->used_bytes);
    pthread_mutex_destroy(&budget->mutex);
}

size_t kl_budget_used_bytes(const struct kl_budget *budget)
{
    return kl_batched_counters_sum(budget->used_bytes, TOTAL_COUNTER) + budget->exempt_bytes;
}

static size_t estimated_bytes(const struct kl_budget *budget)
{
    return kl_batched_counters_estimate(budget->used_bytes, TOTAL_COUNTER);
}

/* Returns whether estimated_bytes has changed. */
static bool add_bytes(const struct kl_budget_account *account, int64_t amount)
{
    const struct kl_budget *budget = account->budget;
    kl_batched_counters_add(budget->used_bytes, account->counter, amount, budget->limit_bytes);
    return kl_batched_counters_add(budget->used_bytes, TOTAL_COUNTER, amount, budget->limit_bytes);
}

static size_t threshold_of(const struct kl_budget *budget, enum kl_budget_tier tier)
{
    return (budget->limit_bytes + 1) / 2 * (KL_BUDGET_TIER_COUNT - tier);
}

static struct kl_budget_waiter *first_waiter(const struct kl_budget *budget,
                                             enum kl_budget_tier tier)
{
    const struct kl_list *waiters = &budget->waiters[tier];
    return kl_list_is_empty(waiters)
               ? NULL
               : KL_CONTAINER_OF(waiters->next, struct kl_budget_waiter, link);
}

static void wake(struct kl_budget_waiter *waiter, bool with_exemption)
{
    kl_list_remove(&waiter->link);
    waiter->got_exemption = with_exemption;
    kl_loop_post(waiter->loop, &waiter->task);
}

static void unlock(struct kl_budget *budget)
{
    enum kl_budget_tier tier = KL_BUDGET_INTER_BROKER;
    while (tier < KL_BUDGET_TIER_COUNT && !first_waiter(budget, tier)) {
        tier++;
    }
    budget->wake_below = threshold_of(budget, tier);
    pthread_mutex_unlock(&budget->mutex);
}

void kl_budget_charge(struct kl_budget_account *account, size_t size)
{
    add_bytes(account, (int64_t)size);
}

void kl_budget_refund(struct kl_budget_account *account, size_t size)
{
    struct kl_budget *budget = account->budget;
    if (!add_bytes(account, -(int64_t)size)) {
        return;
    }
    const size_t used_bytes = estimated_bytes(budget);
    if (used_bytes >= budget->wake_below) {
        return;
    }
    pthread_mutex_lock(&budget->mutex);
    for (enum kl_budget_tier tier = KL_BUDGET_INTER_BROKER; used_bytes < threshold_of(budget, tier);
         tier++) {
        while (first_waiter(budget, tier)) {
            wake(first_waiter(budget, tier), false);
        }
    }
    unlock(budget);
}

bool kl_budget_is_half_used(const struct kl_budget *budget)
{
    return estimated_bytes(budget) >= threshold_of(budget, KL_BUDGET_HUGE);
}

bool kl_budget_is_exhausted(const struct kl_budget *budget)
{
    return estimated_bytes(budget) >= budget->limit_bytes;
}

bool kl_budget_others_reach_twice_limit(const struct kl_budget *budget, size_t own_bytes)
{
    const size_t used_bytes = estimated_bytes(budget);
    return (used_bytes - KL_MIN(own_bytes, used_bytes)) / 2 >= budget->limit_bytes;
}

bool kl_budget_reaches_three_times_limit(const struct kl_budget *budget)
{
    return estimated_bytes(budget) / 3 >= budget->limit_bytes;
}

bool kl_budget_has_waiters(const struct kl_budget *budget)
{
    return budget->wake_below > 0;
}

/* Whether all that is in use, but for a quarter of the limit, is held by one other account. */
static bool is_held_by_another(const struct kl_budget_account *account)
{
    const struct kl_budget *budget = account->budget;
    const size_t used_bytes = estimated_bytes(budget);
    for (size_t i = 0; i < KL_IP_BUCKETS; i++) {
        const size_t held_bytes = kl_batched_counters_estimate(budget->used_bytes, i);
        if (i != account->counter && held_bytes + budget->limit_bytes / 4 > used_bytes) {
            return true;
        }
    }
    return false;
}

enum kl_budget_result kl_budget_request(struct kl_budget_account *account,
                                        struct kl_budget_waiter *waiter, enum kl_budget_tier tier)
{
    struct kl_budget *budget = account->budget;
    const size_t threshold = threshold_of(budget, tier);
    if (estimated_bytes(budget) < threshold || is_held_by_another(account)) {
        return KL_BUDGET_AVAILABLE;
    }
    pthread_mutex_lock(&budget->mutex);
    /* Raise wake_below before reading the usage again, so that a concurrent refund either is
     * seen here or sees the new threshold. */
    budget->wake_below = KL_MAX(budget->wake_below, threshold);
    enum kl_budget_result result = KL_BUDGET_WAIT;
    if (estimated_bytes(budget) < threshold) {
        result = KL_BUDGET_AVAILABLE;
    } else if (!budget->is_exemption_taken) {
        budget->is_exemption_taken = true;
        result = KL_BUDGET_EXEMPT;
    } else {
        waiter->sequence = budget->next_sequence++;
        kl_list_push_back(&budget->waiters[tier], &waiter->link);
    }
    unlock(budget);
    return result;
}

bool kl_budget_cancel(struct kl_budget *budget, struct kl_budget_waiter *waiter)
{
    pthread_mutex_lock(&budget->mutex);
    const bool was_queued = kl_list_is_linked(&waiter->link);
    kl_list_remove(&waiter->link);
    unlock(budget);
    return was_queued;
}

void kl_budget_set_exempt_size(struct kl_budget *budget, size_t size)
{
    budget->exempt_bytes = size;
}

static struct kl_budget_waiter *next_for_exemption(const struct kl_budget *budget)
{
    struct kl_budget_waiter *inter_broker = first_waiter(budget, KL_BUDGET_INTER_BROKER);
    struct kl_budget_waiter *ordinary = first_waiter(budget, KL_BUDGET_ORDINARY);
    struct kl_budget_waiter *huge = first_waiter(budget, KL_BUDGET_HUGE);
    if (inter_broker) {
        return inter_broker;
    }
    return ordinary && (!huge || ordinary->sequence < huge->sequence) ? ordinary : huge;
}

void kl_budget_release_exemption(struct kl_budget *budget)
{
    pthread_mutex_lock(&budget->mutex);
    struct kl_budget_waiter *next = next_for_exemption(budget);
    budget->exempt_bytes = 0;
    budget->is_exemption_taken = next != NULL;
    if (next) {
        wake(next, true);
    }
    unlock(budget);
}
