/* A one-shot latch: one thread waits until another opens it. Used at startup and shutdown.
 * Threads: any thread may open it; a loop or a worker must not wait on it. */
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

/* Wakes the waiter, which may free the latch before this function returns. */
static inline void kl_latch_open(struct kl_latch *latch)
{
    sem_post(&latch->semaphore);
}

/* Waits until the latch is opened, and then destroys it. */
static inline void kl_latch_wait(struct kl_latch *latch)
{
    while (sem_wait(&latch->semaphore) != 0 && errno == EINTR) {
    }
    sem_destroy(&latch->semaphore);
}
