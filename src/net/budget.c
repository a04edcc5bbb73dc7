#include "budget.h"

void kl_budget_init(struct kl_budget *budget, size_t limit_bytes)
{
    *budget = (struct kl_budget){ .limit_bytes = limit_bytes };
    pthread_mutex_init(&budget->mutex, NULL);
    kl_list_init(&budget->waiters);
}

void kl_budget_fini(struct kl_budget *budget)
{
    KL_ASSERT(budget->used_bytes == 0 && !budget->is_pass_out);
    pthread_mutex_destroy(&budget->mutex);
}

static bool wake_oldest(struct kl_budget *budget, bool with_pass)
{
    struct kl_list *link = kl_list_pop_front(&budget->waiters);
    if (!link) {
        budget->has_waiters = false;
        return false;
    }
    struct kl_budget_waiter *waiter = KL_CONTAINER_OF(link, struct kl_budget_waiter, link);
    waiter->got_pass = with_pass;
    kl_loop_post(waiter->loop, &waiter->task);
    return true;
}

void kl_budget_charge(struct kl_budget *budget, size_t size)
{
    budget->used_bytes += size;
}

void kl_budget_refund(struct kl_budget *budget, size_t size)
{
    budget->used_bytes -= size;
    if (budget->has_waiters && !kl_budget_is_spent(budget)) {
        pthread_mutex_lock(&budget->mutex);
        while (wake_oldest(budget, false)) {
        }
        pthread_mutex_unlock(&budget->mutex);
    }
}

bool kl_budget_is_spent(const struct kl_budget *budget)
{
    return budget->used_bytes >= budget->limit_bytes;
}

enum kl_budget_answer kl_budget_ask(struct kl_budget *budget, struct kl_budget_waiter *waiter,
                                    bool has_reserve)
{
    const size_t limit_bytes = budget->limit_bytes + (has_reserve ? budget->limit_bytes / 2 : 0);
    if (budget->used_bytes < limit_bytes) {
        return KL_BUDGET_ROOM;
    }
    pthread_mutex_lock(&budget->mutex);
    /* The flag goes up before the second look, so a refund in between cannot be missed. */
    budget->has_waiters = true;
    enum kl_budget_answer answer = KL_BUDGET_WAIT;
    if (budget->used_bytes < limit_bytes) {
        answer = KL_BUDGET_ROOM;
    } else if (!budget->is_pass_out) {
        budget->is_pass_out = true;
        answer = KL_BUDGET_PASS;
    } else if (has_reserve) {
        kl_list_push_front(&budget->waiters, &waiter->link);
    } else {
        kl_list_push_back(&budget->waiters, &waiter->link);
    }
    pthread_mutex_unlock(&budget->mutex);
    return answer;
}

bool kl_budget_cancel(struct kl_budget *budget, struct kl_budget_waiter *waiter)
{
    pthread_mutex_lock(&budget->mutex);
    const bool was_queued = kl_list_is_linked(&waiter->link);
    kl_list_remove(&waiter->link);
    pthread_mutex_unlock(&budget->mutex);
    return was_queued;
}

void kl_budget_return_pass(struct kl_budget *budget)
{
    pthread_mutex_lock(&budget->mutex);
    budget->is_pass_out = wake_oldest(budget, true);
    pthread_mutex_unlock(&budget->mutex);
}
