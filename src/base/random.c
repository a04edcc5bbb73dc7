/* Secure random bytes from getrandom(2), and a seeded pseudo-random generator. */
#include "klamm/base/random.h"

#include <errno.h>
#include <sys/random.h>

#include "klamm/base/assert.h"

void kl_random_fill(void *memory, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count = getrandom((char *)memory + done, size - done, 0);
        KL_ASSERT(count > 0 || errno == EINTR);
        done += (size_t)KL_MAX(count, 0);
    }
}

uint64_t kl_random_u64(void)
{
    uint64_t value = 0;
    kl_random_fill(&value, sizeof(value));
    return value;
}

/* SplitMix64. */
uint64_t kl_rng_next(struct kl_rng *rng)
{
    uint64_t value = rng->state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

uint64_t kl_rng_below(struct kl_rng *rng, uint64_t bound)
{
    KL_ASSERT(bound > 0);
    return kl_rng_next(rng) % bound;
}
