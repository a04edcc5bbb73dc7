/* Threads for work that may block: fsync, cold reads, recovery, hashing and name look-ups.
 * They start on demand.
 * Threads: any. */
#pragma once

#include <stddef.h>

#include "klamm/base/loop.h"

struct kl_workers;

/* Embedded in the object that it concerns, which bounds the queue. */
struct kl_job {
    void (*work)(struct kl_job *job); /* On a worker. */
    void (*done)(struct kl_job *job); /* Afterwards, on the loop given to submit; may be NULL. */

    /* Private. */
    struct kl_task task;
    struct kl_loop *loop;
    struct kl_job *next;
};

struct kl_workers *kl_workers_new(size_t max_threads);

/* Waits for the queued jobs, and for those that they submit. */
void kl_workers_free(struct kl_workers *workers);

void kl_workers_resize(struct kl_workers *workers, size_t max_threads);

/* Jobs start in order. With a NULL done, loop is ignored and work may free the job. */
void kl_workers_submit(struct kl_workers *workers, struct kl_job *job, struct kl_loop *loop);

/* Returns when no job is queued or running. Threads: any but a worker. */
void kl_workers_drain(struct kl_workers *workers);
