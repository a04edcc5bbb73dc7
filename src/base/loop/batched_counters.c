/* Keeps each loop's changes to a set of counters, and adds them to the shared values in batches. */
#include "klamm/base/batched_counters.h"

#include <stdatomic.h>

#include "klamm/base/alloc.h"
#include "klamm/base/loop.h"

#define BATCHES_PER_LIMIT ((size_t)8 * KL_MAX_LOOPS)

struct kl_batched_counters {
    size_t count;
    _Atomic int64_t *shared;
    /* For each loop, the changes that shared lacks. Only that loop allocates and writes them. */
    _Atomic(_Atomic int64_t *) pending[KL_MAX_LOOPS];
};

struct kl_batched_counters *kl_batched_counters_new(size_t count)
{
    struct kl_batched_counters *counters = KL_NEW(struct kl_batched_counters);
    counters->count = count;
    counters->shared = kl_calloc_cache_lines(count * sizeof(*counters->shared));
    return counters;
}

void kl_batched_counters_free(struct kl_batched_counters *counters)
{
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        free(counters->pending[i]);
    }
    free(counters->shared);
    free(counters);
}

static _Atomic int64_t *pending_of(struct kl_batched_counters *counters, const struct kl_loop *loop)
{
    _Atomic(_Atomic int64_t *) *pending = &counters->pending[kl_loop_index(loop)];
    if (KL_UNLIKELY(!*pending)) {
        *pending = kl_calloc_cache_lines(counters->count * sizeof(*counters->shared));
    }
    return *pending;
}

bool kl_batched_counters_add(struct kl_batched_counters *counters, size_t index, int64_t amount,
                             size_t limit)
{
    const struct kl_loop *loop = kl_loop_current();
    if (loop) {
        _Atomic int64_t *pending = &pending_of(counters, loop)[index];
        amount += atomic_load_explicit(pending, memory_order_relaxed);
        const bool is_kept = (size_t)llabs(amount) < limit / BATCHES_PER_LIMIT;
        atomic_store_explicit(pending, is_kept ? amount : 0, memory_order_relaxed);
        if (is_kept) {
            return false;
        }
    }
    counters->shared[index] += amount;
    return true;
}

/* The shared value is negative if a loop still holds back an increase that another has undone. */
size_t kl_batched_counters_estimate(const struct kl_batched_counters *counters, size_t index)
{
    const int64_t estimate = counters->shared[index];
    return (size_t)KL_MAX(estimate, 0);
}

size_t kl_batched_counters_sum(const struct kl_batched_counters *counters, size_t index)
{
    int64_t sum = counters->shared[index];
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        const _Atomic int64_t *pending = counters->pending[i];
        sum += pending ? pending[index] : 0;
    }
    return (size_t)KL_MAX(sum, 0);
}
