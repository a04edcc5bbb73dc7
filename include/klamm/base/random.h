/* Randomness: the kernel's for what must not be guessed, and a seeded generator for jitter,
 * placement and reproducible tests.
 * Threads: any; a kl_rng has one owner. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void kl_random_fill(void *memory, size_t size);
uint64_t kl_random_u64(void);

/* Any state is a valid seed. */
struct kl_rng {
    uint64_t state;
};

uint64_t kl_rng_next(struct kl_rng *rng);

/* In [0, bound); bound is positive. */
uint64_t kl_rng_below(struct kl_rng *rng, uint64_t bound);
