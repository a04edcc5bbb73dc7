/* A thread pool for work that may block: fsync, disk reads, log recovery, password hashing and
 * DNS look-ups. Threads are started on demand.
 * Threads: any. */
#pragma once

#include <stddef.h>

#include "klamm/base/loop.h"

struct kl_workers;

/* A job is embedded in the object that it works on, so the number of such objects bounds the
 * queue. */
struct kl_job {
    void (*work)(struct kl_job *job); /* Runs on a worker thread. */
    /* Runs afterwards on the loop passed to kl_workers_submit. May be NULL. */
    void (*done)(struct kl_job *job);

    /* Private. */
    struct kl_task task;
    struct kl_loop *loop;
    struct kl_job *next;
};

struct kl_workers *kl_workers_new(size_t max_threads);

/* Waits for the queued jobs, including jobs that they submit, and frees the pool. */
void kl_workers_free(struct kl_workers *workers);

void kl_workers_resize(struct kl_workers *workers, size_t max_threads);

/* Queues a job. Jobs start in submission order. If done is NULL, loop is ignored and work may
 * free the job. */
void kl_workers_submit(struct kl_workers *workers, struct kl_job *job, struct kl_loop *loop);

/* Returns when no job is queued or running. Threads: any but a worker. */
void kl_workers_drain(struct kl_workers *workers);
