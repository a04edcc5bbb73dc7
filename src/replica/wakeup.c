/* Queues wake-ups for each loop, and runs them in one task. */
#include "klamm/replica/wakeup.h"

#include <stdlib.h>

#include "klamm/base/alloc.h"

static _Thread_local struct kl_waker *unflushed;

static void run_wakeups(struct kl_task *task)
{
    struct kl_waker *waker = KL_CONTAINER_OF(task, struct kl_waker, task);
    /* Wake-ups that are signalled from now on queue behind the marker, and run in the next
     * iteration. */
    struct kl_list marker;

    pthread_mutex_lock(&waker->mutex);
    waker->is_posted = false;
    kl_list_push_back(&waker->signalled, &marker);
    for (struct kl_list *link; (link = kl_list_pop_front(&waker->signalled)) != &marker;) {
        pthread_mutex_unlock(&waker->mutex);
        struct kl_wakeup *wakeup = KL_CONTAINER_OF(link, struct kl_wakeup, link);
        wakeup->on_woken(wakeup);
        pthread_mutex_lock(&waker->mutex);
    }
    pthread_mutex_unlock(&waker->mutex);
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
