/* Lets one thread wait until another says so, once. For starting and stopping.
 * Threads: any may open it; neither a loop nor a worker may wait. */
#pragma once

#include <errno.h>
#include <semaphore.h>

struct kl_latch {
    sem_t semaphore;
};

static inline void kl_latch_init(struct kl_latch *latch)
{
    sem_init(&latch->semaphore, 0, 0);
}

/* The latch may be gone when this returns. */
static inline void kl_latch_open(struct kl_latch *latch)
{
    sem_post(&latch->semaphore);
}

/* Also ends the latch's life. */
static inline void kl_latch_wait(struct kl_latch *latch)
{
    while (sem_wait(&latch->semaphore) != 0 && errno == EINTR) {
    }
    sem_destroy(&latch->semaphore);
}
