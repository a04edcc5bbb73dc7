/* Counters that many threads can add to without contention. Each thread has its own copy of
 * every counter that it uses, and reading a counter sums the copies. When a thread exits, the
 * next new thread takes over its copies, so no count is lost.
 * Threads: any. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/macros.h"

#define KL_COUNTERS_PER_PAGE 512
#define KL_MAX_COUNTER_PAGES 2048
#define KL_MAX_SERIES_COUNTERS 32

struct kl_counter_table {
    _Atomic(_Atomic int64_t *) pages[KL_MAX_COUNTER_PAGES];
};

extern _Thread_local struct kl_counter_table *kl_local_counters;

/* Reserves count consecutive counters, all zero. Returns the index of the first, or SIZE_MAX if
 * none are left. */
size_t kl_counters_reserve(size_t count);

/* Releases a reserved range. No thread may add to it any more. */
void kl_counters_release(size_t first, size_t count);

void kl_counters_sum(size_t first, size_t count, int64_t *sums);

/* The slow path of kl_counters_local. */
_Atomic int64_t *kl_counters_allocate_page(size_t page);

/* Returns this thread's copies of the reserved range that starts at first, as an array. */
static inline _Atomic int64_t *kl_counters_local(size_t first)
{
    const size_t page = first / KL_COUNTERS_PER_PAGE;
    _Atomic int64_t *counters =
        kl_local_counters
            ? atomic_load_explicit(&kl_local_counters->pages[page], memory_order_relaxed)
            : NULL;
    if (KL_UNLIKELY(!counters)) {
        counters = kl_counters_allocate_page(page);
    }
    return counters + first % KL_COUNTERS_PER_PAGE;
}

/* Adds to this thread's copy. No other thread adds to it, so no atomic read-modify-write is
 * needed. The value wraps on overflow. */
static inline void kl_counters_add(_Atomic int64_t *local, int64_t amount)
{
    const uint64_t sum =
        (uint64_t)atomic_load_explicit(local, memory_order_relaxed) + (uint64_t)amount;
    atomic_store_explicit(local, (int64_t)sum, memory_order_relaxed);
}
