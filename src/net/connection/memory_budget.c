#include "connection/memory_budget.h"

void kl_budget_init(struct kl_budget *budget, size_t limit_bytes)
{
    *budget = (struct kl_budget){ .limit_bytes = limit_bytes };
    pthread_mutex_init(&budget->mutex, NULL);
    for (size_t i = 0; i < KL_BUDGET_TIER_COUNT; i++) {
        kl_list_init(&budget->waiters[i]);
    }
}

void kl_budget_fini(struct kl_budget *budget)
{
    KL_ASSERT(budget->used_bytes == 0 && !budget->is_pass_out);
    pthread_mutex_destroy(&budget->mutex);
}

static size_t level_of(const struct kl_budget *budget, enum kl_budget_tier tier)
{
    return (budget->limit_bytes + 1) / 2 * (KL_BUDGET_TIER_COUNT - tier);
}

static struct kl_budget_waiter *first_of(const struct kl_budget *budget, enum kl_budget_tier tier)
{
    const struct kl_list *waiters = &budget->waiters[tier];
    return kl_list_is_empty(waiters)
               ? NULL
               : KL_CONTAINER_OF(waiters->next, struct kl_budget_waiter, link);
}

static void wake(struct kl_budget_waiter *waiter, bool with_pass)
{
    kl_list_remove(&waiter->link);
    waiter->got_pass = with_pass;
    kl_loop_post(waiter->loop, &waiter->task);
}

static void unlock(struct kl_budget *budget)
{
    enum kl_budget_tier tier = KL_BUDGET_PEER;
    while (tier < KL_BUDGET_TIER_COUNT && !first_of(budget, tier)) {
        tier++;
    }
    budget->wake_below = level_of(budget, tier);
    pthread_mutex_unlock(&budget->mutex);
}

void kl_budget_charge(struct kl_budget *budget, size_t size)
{
    budget->used_bytes += size;
}

void kl_budget_refund(struct kl_budget *budget, size_t size)
{
    const size_t used_bytes = atomic_fetch_sub(&budget->used_bytes, size) - size;
    if (used_bytes >= budget->wake_below) {
        return;
    }
    pthread_mutex_lock(&budget->mutex);
    for (enum kl_budget_tier tier = KL_BUDGET_PEER; used_bytes < level_of(budget, tier); tier++) {
        while (first_of(budget, tier)) {
            wake(first_of(budget, tier), false);
        }
    }
    unlock(budget);
}

bool kl_budget_is_tight(const struct kl_budget *budget)
{
    return budget->used_bytes >= level_of(budget, KL_BUDGET_HUGE);
}

bool kl_budget_is_spent(const struct kl_budget *budget)
{
    return budget->used_bytes >= budget->limit_bytes;
}

bool kl_budget_is_overrun(const struct kl_budget *budget, size_t own_bytes)
{
    return (budget->used_bytes - own_bytes) / 2 >= budget->limit_bytes;
}

bool kl_budget_is_swamped(const struct kl_budget *budget)
{
    return budget->used_bytes / 3 >= budget->limit_bytes;
}

bool kl_budget_has_waiters(const struct kl_budget *budget)
{
    return budget->wake_below > 0;
}

enum kl_budget_answer kl_budget_ask(struct kl_budget *budget, struct kl_budget_waiter *waiter,
                                    enum kl_budget_tier tier)
{
    const size_t level = level_of(budget, tier);
    if (budget->used_bytes < level) {
        return KL_BUDGET_ROOM;
    }
    pthread_mutex_lock(&budget->mutex);
    /* This goes up before the second look, so a refund in between cannot be missed. */
    budget->wake_below = KL_MAX(budget->wake_below, level);
    enum kl_budget_answer answer = KL_BUDGET_WAIT;
    if (budget->used_bytes < level) {
        answer = KL_BUDGET_ROOM;
    } else if (!budget->is_pass_out) {
        budget->is_pass_out = true;
        answer = KL_BUDGET_PASS;
    } else {
        waiter->ticket = budget->next_ticket++;
        kl_list_push_back(&budget->waiters[tier], &waiter->link);
    }
    unlock(budget);
    return answer;
}

bool kl_budget_cancel(struct kl_budget *budget, struct kl_budget_waiter *waiter)
{
    pthread_mutex_lock(&budget->mutex);
    const bool was_queued = kl_list_is_linked(&waiter->link);
    kl_list_remove(&waiter->link);
    unlock(budget);
    return was_queued;
}

void kl_budget_set_pass_size(struct kl_budget *budget, size_t size)
{
    budget->pass_bytes = size;
}

static struct kl_budget_waiter *next_for_pass(const struct kl_budget *budget)
{
    struct kl_budget_waiter *peer = first_of(budget, KL_BUDGET_PEER);
    struct kl_budget_waiter *ordinary = first_of(budget, KL_BUDGET_ORDINARY);
    struct kl_budget_waiter *huge = first_of(budget, KL_BUDGET_HUGE);
    if (peer) {
        return peer;
    }
    return ordinary && (!huge || ordinary->ticket < huge->ticket) ? ordinary : huge;
}

void kl_budget_return_pass(struct kl_budget *budget)
{
    pthread_mutex_lock(&budget->mutex);
    struct kl_budget_waiter *next = next_for_pass(budget);
    budget->pass_bytes = 0;
    budget->is_pass_out = next != NULL;
    if (next) {
        wake(next, true);
    }
    unlock(budget);
}
