/* An executor runs one class of work that may block, such as a log directory's writes or DNS
 * look-ups. Each has its own queue and threads, so a class that is slow delays no other. Its
 * threads are called workers. They are started on demand, and exit when they have been idle for a
 * while. Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/loop.h"

struct kl_executor;

/* A job is embedded in the object that it works on. */
struct kl_job {
    void (*work)(struct kl_job *job); /* Runs on any thread, and may block. */
    /* Runs afterwards on the loop that the job was submitted with. May be NULL. */
    void (*done)(struct kl_job *job);

    /* Private. */
    struct kl_task task;
    struct kl_loop *loop;
    struct kl_job *next;
    struct kl_executor *executor;
    int64_t queued_ms;
    bool may_run_inline;
};

/* name must outlive the executor. It names the threads, and labels the metrics. */
struct kl_executor *kl_executor_new(const char *name, size_t max_threads);

/* Waits for the queued jobs, including jobs that they submit, and frees the executor. */
void kl_executor_free(struct kl_executor *executor);

void kl_executor_resize(struct kl_executor *executor, size_t max_threads);

/* Queues a job. Jobs start in submission order. If done is NULL, loop is ignored and work may free
 * the job.
 *
 * Use this where the submitter waits for its job: a connection reads no further request, and a
 * partition starts no further write. That pushes back on the submitter, and bounds the queue by the
 * number of such objects. */
void kl_executor_submit(struct kl_executor *executor, struct kl_job *job, struct kl_loop *loop);

#define KL_EXECUTOR_MAX_QUEUED 1024

/* Like kl_executor_submit, for a submitter that does not wait, or that a stranger can multiply.
 * Returns false, and does nothing, if KL_EXECUTOR_MAX_QUEUED jobs are already waiting. */
KL_MUST_USE bool kl_executor_try_submit(struct kl_executor *executor, struct kl_job *job,
                                        struct kl_loop *loop);

/* Submits a job that seldom blocks and is too short to be worth a hand-off, such as a write to the
 * page cache. The calling loop's own thread runs it, as soon as the current task or poll is over,
 * and then runs done. If it does block, the loop moves to another thread (see watchdog.h), and the
 * executor's threads run such jobs until they are quick again. On a loop without a watchdog, this
 * is kl_executor_submit.
 * Threads: any loop. */
void kl_executor_run_inline(struct kl_executor *executor, struct kl_job *job);

/* If job is waiting for a thread, skips its work, so that done follows soon. */
void kl_executor_cancel(struct kl_executor *executor, struct kl_job *job);

/* Tells the executor that this thread's job, if it is running one, has got as far as another
 * blocking call. That distinguishes a long job from a blocked one. */
void kl_executor_note_progress(void);

/* Returns when no job is queued or running, and tells whether it had to wait.
 * Threads: any but the executor's own. */
bool kl_executor_drain(struct kl_executor *executor);

struct kl_executor_stats {
    const char *name;
    size_t queued;
    size_t running;
    int64_t oldest_job_ms;   /* How long ago the oldest unfinished job was submitted, or 0. */
    int64_t blocked_ms;      /* The longest that a running job has now gone without progress. */
    uint64_t takeover_count; /* Inline jobs that blocked, so that their loop had to be moved. */
};

struct kl_executor_stats kl_executor_stats(struct kl_executor *executor);
