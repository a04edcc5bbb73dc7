/* A thread pool with one FIFO job queue, which starts its threads on demand. */
#include "klamm/base/workers.h"

#include <pthread.h>

#include "klamm/base/alloc.h"
#include "klamm/base/vec.h"

struct kl_workers {
    pthread_mutex_t mutex; /* Guards everything below. */
    pthread_cond_t has_work;
    pthread_cond_t is_drained;
    struct kl_job *queue;
    struct kl_job **queue_end;
    size_t queued;
    size_t running;
    size_t max_running; /* If this limit is lowered, surplus threads sleep and do not exit. */
    KL_VEC(pthread_t) threads;
    bool is_closing;
};

static void run_done(struct kl_task *task)
{
    struct kl_job *job = KL_CONTAINER_OF(task, struct kl_job, task);
    job->done(job);
}

static void run_job(struct kl_job *job)
{
    const bool reports_back = job->done != NULL;
    job->work(job);
    if (reports_back) {
        job->task.run = run_done;
        kl_loop_post(job->loop, &job->task);
    }
}

static void *run_worker(void *arg)
{
    struct kl_workers *workers = arg;
    pthread_setname_np(pthread_self(), "worker");
    pthread_mutex_lock(&workers->mutex);
    while (!workers->is_closing) {
        struct kl_job *job = workers->queue;
        if (!job || workers->running >= workers->max_running) {
            pthread_cond_wait(&workers->has_work, &workers->mutex);
            continue;
        }
        workers->queue = job->next;
        if (--workers->queued == 0) {
            workers->queue_end = &workers->queue;
        }
        workers->running++;
        pthread_mutex_unlock(&workers->mutex);

        run_job(job);

        pthread_mutex_lock(&workers->mutex);
        if (--workers->running == 0 && workers->queued == 0) {
            pthread_cond_broadcast(&workers->is_drained);
        }
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

/* Starts threads until each job has one or the limit is reached. The caller holds the mutex. */
static void add_threads(struct kl_workers *workers)
{
    const size_t wanted = KL_MIN(workers->running + workers->queued, workers->max_running);
    while (workers->threads.count < wanted) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, run_worker, workers) != 0) {
            /* The existing threads can still run every job, only more slowly. */
            KL_ASSERT(workers->threads.count > 0);
            return;
        }
        KL_VEC_PUSH(&workers->threads, thread);
    }
}

struct kl_workers *kl_workers_new(size_t max_threads)
{
    KL_ASSERT(max_threads > 0);
    struct kl_workers *workers = KL_NEW(struct kl_workers);
    pthread_mutex_init(&workers->mutex, NULL);
    pthread_cond_init(&workers->has_work, NULL);
    pthread_cond_init(&workers->is_drained, NULL);
    workers->queue_end = &workers->queue;
    workers->max_running = max_threads;
    return workers;
}

void kl_workers_free(struct kl_workers *workers)
{
    if (!workers) {
        return;
    }
    kl_workers_drain(workers);
    pthread_mutex_lock(&workers->mutex);
    workers->is_closing = true;
    pthread_cond_broadcast(&workers->has_work);
    pthread_mutex_unlock(&workers->mutex);

    KL_EACH(thread, workers->threads) {
        pthread_join(*thread, NULL);
    }
    KL_VEC_FINI(&workers->threads);
    pthread_cond_destroy(&workers->is_drained);
    pthread_cond_destroy(&workers->has_work);
    pthread_mutex_destroy(&workers->mutex);
    free(workers);
}

void kl_workers_resize(struct kl_workers *workers, size_t max_threads)
{
    KL_ASSERT(max_threads > 0);
    pthread_mutex_lock(&workers->mutex);
    workers->max_running = max_threads;
    add_threads(workers);
    pthread_cond_broadcast(&workers->has_work);
    pthread_mutex_unlock(&workers->mutex);
}

void kl_workers_submit(struct kl_workers *workers, struct kl_job *job, struct kl_loop *loop)
{
    KL_ASSERT(loop || !job->done);
    job->loop = loop;
    job->next = NULL;

    pthread_mutex_lock(&workers->mutex);
    KL_ASSERT(!workers->is_closing);
    *workers->queue_end = job;
    workers->queue_end = &job->next;
    workers->queued++;
    add_threads(workers);
    pthread_cond_signal(&workers->has_work);
    pthread_mutex_unlock(&workers->mutex);
}

void kl_workers_drain(struct kl_workers *workers)
{
    pthread_mutex_lock(&workers->mutex);
    while (workers->running > 0 || workers->queued > 0) {
        pthread_cond_wait(&workers->is_drained, &workers->mutex);
    }
    pthread_mutex_unlock(&workers->mutex);
}
