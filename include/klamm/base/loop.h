/* An event loop and its thread, built on libuv, with a task queue, timers and descriptor
 * watches.
 * Threads: owner only, except where a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/assert.h"
#include "klamm/base/deadline_heap.h"
#include "klamm/base/status.h"

/* How many loops a process may have at once. */
#define KL_MAX_LOOPS 128

struct kl_new_conn_queue;
struct kl_loop;
struct kl_watch;

/* For entry points that only the loop's own thread may call. */
#define KL_ASSERT_OWNER(loop) KL_ASSERT(kl_loop_current() == (loop))

/* Creates a loop, which does not run until kl_loop_start or kl_loop_run. name becomes the
 * thread's name. */
struct kl_loop *kl_loop_new(const char *name);

/* Frees the loop. If it has a thread, kl_loop_stop must have been called, and this joins the
 * thread. Tasks posted since it stopped run on the calling thread. Every timer must be stopped
 * and every watch closed. */
void kl_loop_free(struct kl_loop *loop);

/* Sets a hook that runs before each poll, with the time that the loop has been busy since the
 * previous poll. That is the longest that a ready socket had to wait. Call this before the loop
 * runs. */
void kl_loop_set_iteration_hook(struct kl_loop *loop,
                                void (*on_iteration)(void *arg, int64_t busy_ns), void *arg);

/* The total time that the loop has been busy, up to its last poll. Threads: any. */
int64_t kl_loop_busy_ns(const struct kl_loop *loop);

/* Runs the loop on a new thread. */
void kl_loop_start(struct kl_loop *loop);

/* Runs the loop on this thread until kl_loop_stop. */
void kl_loop_run(struct kl_loop *loop);

/* For tests and tools: makes this thread the loop's owner until kl_loop_free, and runs one
 * iteration, which waits for up to wait_ms if nothing is ready. */
void kl_loop_step(struct kl_loop *loop, int64_t wait_ms);

/* Stops the loop after it has run the tasks posted so far. Threads: any. */
void kl_loop_stop(struct kl_loop *loop);

/* For shutting down loops whose last tasks may post to one another: stop and join them all,
 * flush them all repeatedly until no flush runs a task, and only then free them. kl_loop_flush
 * runs the pending tasks on the calling thread, and returns whether there were any. */
void kl_loop_join(struct kl_loop *loop);
bool kl_loop_flush(struct kl_loop *loop);

/* The loop that this thread runs, or NULL. Threads: any. */
struct kl_loop *kl_loop_current(void);

/* An index for per-loop state: below KL_MAX_LOOPS, and unique among existing loops. Threads:
 * any. */
size_t kl_loop_index(const struct kl_loop *loop);

/* The monotonic time, as cached for the current loop iteration. */
int64_t kl_loop_now_ms(const struct kl_loop *loop);

/* The number of the current iteration. The loop polls its descriptors once in each. */
uint64_t kl_loop_iteration(const struct kl_loop *loop);

/* The uv_loop_t, for a library that must share the loop. */
void *kl_loop_uv(struct kl_loop *loop);

/* A unit of work for a loop, embedded in the object that it works on. */
struct kl_task {
    void (*run)(struct kl_task *task);
    struct kl_task *next;
};

/* Queues task, which must stay alive and must not be posted again until it runs. The queue needs
 * no bound, because every task is part of an object that is already accounted for. Tasks from
 * one thread run in order, and never inside this call. If a loop posts to itself, no system call
 * is made, and the task runs before the loop next sleeps. Threads: any. */
void kl_loop_post(struct kl_loop *loop, struct kl_task *task);

/* Like kl_loop_post on the loop's own thread, but the task runs before those already queued. It
 * must not post itself this way, or it would keep the loop from polling. */
void kl_loop_post_first(struct kl_loop *loop, struct kl_task *task);

/* Like kl_loop_post on the loop's own thread, but the task runs only after the loop has polled its
 * sockets, without sleeping, and has done the work that it found. For the next part of a long job.
 * Such tasks run in no particular order. */
void kl_loop_post_after_poll(struct kl_loop *loop, struct kl_task *task);

/* Like kl_loop_post, but allocates the task, so it is meant for rare events. Threads: any. */
void kl_loop_call(struct kl_loop *loop, void (*run)(void *), void *arg);

/* Runs run(arg) on the loop, and waits until it has returned.
 * Threads: any but a loop or a worker. */
void kl_loop_call_and_wait(struct kl_loop *loop, void (*run)(void *), void *arg);

/* A one-shot timer, embedded in its owner. It needs no teardown once stopped or fired. */
struct kl_timer {
    struct kl_loop *loop;
    void (*on_expired)(struct kl_timer *timer);
    struct kl_deadline deadline;
};

/* Threads: any. */
void kl_timer_init(struct kl_timer *timer, struct kl_loop *loop,
                   void (*on_expired)(struct kl_timer *));

/* These two replace the deadline of a timer that is already active. */
void kl_timer_start(struct kl_timer *timer, int64_t delay_ms);
void kl_timer_start_at(struct kl_timer *timer, int64_t deadline_ms);

/* Starts the timer, unless it is already set to fire at or before deadline_ms. */
void kl_timer_start_no_later_than(struct kl_timer *timer, int64_t deadline_ms);

/* Does nothing if the timer is inactive. */
void kl_timer_stop(struct kl_timer *timer);

static inline bool kl_timer_is_active(const struct kl_timer *timer)
{
    return kl_deadline_is_set(&timer->deadline);
}

enum kl_ready {
    KL_READABLE = 1,
    KL_WRITABLE = 2,
    KL_HANGUP = 4, /* The peer closed its side; can be watched without KL_READABLE. */
    /* The descriptor has an error. This is always reported, and stops the watch; a read or write
     * returns the cause. */
    KL_FAILED = 8,
};

/* Creates a level-triggered watch on fd, with no events enabled yet. The caller still owns fd. */
KL_MUST_USE enum kl_status kl_watch_open(struct kl_loop *loop, int fd,
                                         void (*on_ready)(void *arg, unsigned events), void *arg,
                                         struct kl_watch **watch);

/* Sets the events to watch for, as a mask of enum kl_ready. Setting the same mask again costs
 * nothing. */
void kl_watch_set(struct kl_watch *watch, unsigned events);

/* Consumes watch. No callback follows, and fd may be closed at once. */
void kl_watch_close(struct kl_watch *watch);

/* A new-connection queue polls the sockets of new connections separately, so that a burst of
 * them cannot delay established connections. In each loop iteration, the queue gets a time slice
 * as long as the loop's other work took in the previous one; see time_slice.h.
 * Threads: any, for these two. If a watch was ever added, close the queue before freeing it. */
struct kl_new_conn_queue *kl_new_conn_queue_new(struct kl_loop *loop);
void kl_new_conn_queue_free(struct kl_new_conn_queue *queue);

/* Every watch that is still in the queue must be closed first. */
void kl_new_conn_queue_close(struct kl_new_conn_queue *queue);

/* Like kl_watch_open followed by kl_watch_set for KL_READABLE, but the queue polls the watch. It
 * becomes an ordinary watch after its first few events, or when it is set to other events. */
KL_MUST_USE enum kl_status kl_new_conn_queue_add(struct kl_new_conn_queue *queue, int fd,
                                                 void (*on_ready)(void *arg, unsigned events),
                                                 void *arg, struct kl_watch **watch);
