/* Queues wake-ups for each loop, and runs them a few at a time. */
#include "klamm/replica/wakeup.h"

#include <stdlib.h>

#include "klamm/base/alloc.h"

/* After this many wake-ups, the loop sends their responses and runs its other tasks. So a record
 * that wakes many consumers delays neither the first of them nor the producer's acknowledgement. */
#define WAKEUPS_PER_TASK 16

static _Thread_local struct kl_waker *unflushed;

static void run_wakeups(struct kl_task *task)
{
    struct kl_waker *waker = KL_CONTAINER_OF(task, struct kl_waker, task);
    pthread_mutex_lock(&waker->mutex);
    for (int i = 0; i < WAKEUPS_PER_TASK && !kl_list_is_empty(&waker->signalled); i++) {
        struct kl_wakeup *wakeup =
            KL_CONTAINER_OF(kl_list_pop_front(&waker->signalled), struct kl_wakeup, link);
        pthread_mutex_unlock(&waker->mutex);
        wakeup->on_woken(wakeup);
        pthread_mutex_lock(&waker->mutex);
    }
    const bool has_more = !kl_list_is_empty(&waker->signalled);
    waker->is_posted = has_more;
    pthread_mutex_unlock(&waker->mutex);
    if (has_more) {
        kl_loop_post(waker->loop, task);
    }
}

struct kl_wakers *kl_wakers_new(void)
{
    struct kl_wakers *wakers = aligned_alloc(alignof(struct kl_wakers), sizeof(*wakers));
    KL_ASSERT(wakers);
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        struct kl_waker *waker = &wakers->of_loop[i];
        *waker = (struct kl_waker){ .task.run = run_wakeups };
        pthread_mutex_init(&waker->mutex, NULL);
        kl_list_init(&waker->signalled);
    }
    return wakers;
}

void kl_wakers_free(struct kl_wakers *wakers)
{
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        pthread_mutex_destroy(&wakers->of_loop[i].mutex);
    }
    free(wakers);
}

void kl_wakeup_init(struct kl_wakeup *wakeup, struct kl_wakers *wakers,
                    void (*on_woken)(struct kl_wakeup *))
{
    struct kl_loop *loop = kl_loop_current();
    KL_ASSERT(loop);
    wakeup->waker = &wakers->of_loop[kl_loop_index(loop)];
    if (wakeup->waker->loop != loop) {
        wakeup->waker->loop = loop;
    }
    wakeup->on_woken = on_woken;
    kl_list_init(&wakeup->link);
}

void kl_wakeup_signal(struct kl_wakeup *wakeup)
{
    struct kl_waker *waker = wakeup->waker;

    pthread_mutex_lock(&waker->mutex);
    if (!kl_list_is_linked(&wakeup->link)) {
        kl_list_push_back(&waker->signalled, &wakeup->link);
        if (!waker->is_posted) {
            waker->is_posted = true;
            waker->next_unflushed = unflushed;
            unflushed = waker;
        }
    }
    pthread_mutex_unlock(&waker->mutex);
}

void kl_wakeups_flush(void)
{
    while (unflushed) {
        struct kl_waker *waker = unflushed;
        unflushed = waker->next_unflushed;
        kl_loop_post(waker->loop, &waker->task);
    }
}

void kl_wakeup_cancel(struct kl_wakeup *wakeup)
{
    KL_ASSERT_OWNER(wakeup->waker->loop);
    pthread_mutex_lock(&wakeup->waker->mutex);
    kl_list_remove(&wakeup->link);
    pthread_mutex_unlock(&wakeup->waker->mutex);
}
