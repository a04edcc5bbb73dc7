/* Numbers that many threads add to. Each thread has its own copy of every cell that it has
 * touched, and reading a cell sums the copies. A thread that ends leaves its copies to the next.
 * Threads: any. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/macros.h"

#define KL_CELLS_PER_PAGE 512
#define KL_MAX_CELL_PAGES 2048
#define KL_MAX_SERIES_CELLS 32

struct kl_cell_table {
    _Atomic(_Atomic int64_t *) pages[KL_MAX_CELL_PAGES];
};

extern _Thread_local struct kl_cell_table *kl_own_cells;

/* Gives the first of count cells that read zero, or SIZE_MAX when all are in use. */
size_t kl_cells_reserve(size_t count);

/* Nothing may add to them any more. */
void kl_cells_return(size_t first, size_t count);

void kl_cells_sum(size_t first, size_t count, int64_t *sums);

/* The slow half of kl_cells_own. */
_Atomic int64_t *kl_cells_touch(size_t page);

/* This thread's copies of a reservation, which lie side by side. */
static inline _Atomic int64_t *kl_cells_own(size_t first)
{
    const size_t page = first / KL_CELLS_PER_PAGE;
    _Atomic int64_t *cells =
        kl_own_cells ? atomic_load_explicit(&kl_own_cells->pages[page], memory_order_relaxed)
                     : NULL;
    if (KL_UNLIKELY(!cells)) {
        cells = kl_cells_touch(page);
    }
    return cells + first % KL_CELLS_PER_PAGE;
}

/* Only its owner writes to a copy, so this needs no locked instruction. It wraps on overflow. */
static inline void kl_cells_add(_Atomic int64_t *own, int64_t amount)
{
    const uint64_t sum =
        (uint64_t)atomic_load_explicit(own, memory_order_relaxed) + (uint64_t)amount;
    atomic_store_explicit(own, (int64_t)sum, memory_order_relaxed);
}
