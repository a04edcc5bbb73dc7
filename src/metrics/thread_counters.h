/* Numbers that many threads add to. Each thread has its own copy of every cell that it has
 * touched, and reading a cell sums the copies. A thread that ends leaves its copies to the next.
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

/* Gives the first of count cells that read zero, or SIZE_MAX when all are in use. */
size_t kl_counters_reserve(size_t count);

/* Nothing may add to them any more. */
void kl_counters_release(size_t first, size_t count);

void kl_counters_sum(size_t first, size_t count, int64_t *sums);

/* The slow half of kl_counters_local. */
_Atomic int64_t *kl_counters_allocate_page(size_t page);

/* This thread's copies of a reservation, which lie side by side. */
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

/* Only its owner writes to a copy, so this needs no locked instruction. It wraps on overflow. */
static inline void kl_counters_add(_Atomic int64_t *local, int64_t amount)
{
    const uint64_t sum =
        (uint64_t)atomic_load_explicit(local, memory_order_relaxed) + (uint64_t)amount;
    atomic_store_explicit(local, (int64_t)sum, memory_order_relaxed);
}
