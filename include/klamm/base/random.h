/* Random numbers. kl_random uses the kernel's secure generator, for values that must not be
 * guessable. kl_rng is a seeded generator for jitter, replica placement and reproducible tests.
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

/* Returns a number in [0, bound). bound must be positive. */
uint64_t kl_rng_below(struct kl_rng *rng, uint64_t bound);
