/* Reference counts for objects that several threads share.
 * Threads: any. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

struct kl_ref {
    atomic_uint count;
};

/* Sets the count to one. */
static inline void kl_ref_init(struct kl_ref *ref)
{
    atomic_init(&ref->count, 1);
}

static inline void kl_ref_acquire(struct kl_ref *ref)
{
    atomic_fetch_add_explicit(&ref->count, 1, memory_order_relaxed);
}

/* True when that was the last reference, and the caller must free the object. */
static inline bool kl_ref_release(struct kl_ref *ref)
{
    return atomic_fetch_sub_explicit(&ref->count, 1, memory_order_acq_rel) == 1;
}
