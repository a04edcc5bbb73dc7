/* An intrusive min-heap of deadlines: each deadline is embedded in the object that it belongs
 * to.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/vec.h"

/* A zeroed deadline is in no heap. */
struct kl_deadline {
    int64_t at_ms;
    size_t position; /* The index in the heap, from one; zero if not in a heap. */
};

/* A zeroed heap is empty. */
struct kl_deadline_heap {
    KL_VEC(struct kl_deadline *) entries;
};

/* The heap must be empty. */
void kl_deadline_heap_fini(struct kl_deadline_heap *heap);

/* Adds the deadline, or moves it if it is in the heap already. */
void kl_deadline_heap_set(struct kl_deadline_heap *heap, struct kl_deadline *deadline,
                          int64_t at_ms);

/* Does nothing if the deadline is in no heap. */
void kl_deadline_heap_remove(struct kl_deadline_heap *heap, struct kl_deadline *deadline);

/* The earliest time, or INT64_MAX if the heap is empty. */
static inline int64_t kl_deadline_heap_next_ms(const struct kl_deadline_heap *heap)
{
    return heap->entries.count > 0 ? heap->entries.items[0]->at_ms : INT64_MAX;
}

/* Removes and returns the earliest deadline if it is not after now_ms, or else NULL. */
struct kl_deadline *kl_deadline_heap_take_due(struct kl_deadline_heap *heap, int64_t now_ms);

static inline bool kl_deadline_is_set(const struct kl_deadline *deadline)
{
    return deadline->position != 0;
}
