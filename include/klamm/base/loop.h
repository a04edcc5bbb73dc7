/* An event loop with its thread: a mailbox, timers and descriptor watches, over libuv.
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

/* Nothing runs until kl_loop_start or kl_loop_run. name is also the thread's. */
struct kl_loop *kl_loop_new(const char *name);

/* Joins the loop's thread, if it has one, so kl_loop_stop must have been called. Tasks posted
 * since it stopped run here. Every timer must be stopped and every watch closed. */
void kl_loop_free(struct kl_loop *loop);

/* Before the loop runs: each time that it is about to poll, on_iteration will hear how long it has
 * worked since the last time, which is the longest that a ready socket had to wait. */
void kl_loop_time_passes(struct kl_loop *loop, void (*on_iteration)(void *arg, int64_t busy_ns),
                         void *arg);

/* Runs the loop on a new thread. */
void kl_loop_start(struct kl_loop *loop);

/* Runs the loop on this thread until kl_loop_stop. */
void kl_loop_run(struct kl_loop *loop);

/* For tests and tools: makes this thread the loop's owner until kl_loop_free, and runs one pass,
 * which waits for up to wait_ms if nothing is ready. */
void kl_loop_step(struct kl_loop *loop, int64_t wait_ms);

/* Ends the loop after the tasks posted so far. Threads: any. */
void kl_loop_stop(struct kl_loop *loop);

/* For loops whose last tasks may post to one another: stop and join them all, flush them all until
 * none has run a task, and only then free them. Flushing runs the tasks on this thread. */
void kl_loop_join(struct kl_loop *loop);
bool kl_loop_flush(struct kl_loop *loop);

/* The loop that this thread runs, or NULL. Threads: any. */
struct kl_loop *kl_loop_current(void);

/* Below KL_MAX_LOOPS and unique among live loops: an index for per-loop state. Threads: any. */
size_t kl_loop_index(const struct kl_loop *loop);

/* Monotonic time as of this pass. */
int64_t kl_loop_now_ms(const struct kl_loop *loop);

/* The uv_loop_t, for a library that must share the loop. */
void *kl_loop_uv(struct kl_loop *loop);

/* Work for a loop, embedded in the object that it concerns. */
struct kl_task {
    void (*run)(struct kl_task *task);
    struct kl_task *next;
};

/* Queues task, which must stay alive and not be posted again until it runs. The mailbox has no
 * bound of its own: every task lives in an object that is already accounted for. Tasks from one
 * thread run in order, and never inside this call. A loop posting to itself makes no system
 * call, and the task runs before the loop next sleeps. Threads: any. */
void kl_loop_post(struct kl_loop *loop, struct kl_task *task);

/* kl_loop_post with an allocated task, for rare events. Threads: any. */
void kl_loop_call(struct kl_loop *loop, void (*run)(void *), void *arg);

/* Runs run(arg) on the loop and waits for it. For starting and stopping.
 * Threads: any that is neither a loop's nor a worker. */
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

/* Both replace an earlier deadline. */
void kl_timer_start(struct kl_timer *timer, int64_t delay_ms);
void kl_timer_start_at(struct kl_timer *timer, int64_t deadline_ms);

/* Starts the timer, unless it is already due by then. */
void kl_timer_start_no_later_than(struct kl_timer *timer, int64_t deadline_ms);

/* Harmless on an inactive timer. */
void kl_timer_stop(struct kl_timer *timer);

static inline bool kl_timer_is_active(const struct kl_timer *timer)
{
    return kl_deadline_is_set(&timer->deadline);
}

enum kl_ready {
    KL_READABLE = 1,
    KL_WRITABLE = 2,
    KL_HANGUP = 4, /* The peer closed its side; can be watched without KL_READABLE. */
    KL_FAILED = 8, /* Never asked for. The watch has stopped; a read or write gives the cause. */
};

/* Watches fd, level-triggered, for no events at first. The caller still owns fd. */
KL_MUST_USE enum kl_status kl_watch_open(struct kl_loop *loop, int fd,
                                         void (*on_ready)(void *arg, unsigned events), void *arg,
                                         struct kl_watch **watch);

/* events is a set of enum kl_ready. Repeating the current set costs nothing. */
void kl_watch_set(struct kl_watch *watch, unsigned events);

/* Consumes watch. No callback follows, and fd may be closed at once. */
void kl_watch_close(struct kl_watch *watch);

/* Where newcomers are watched, so that a crowd of them cannot delay the loop's other watches. In
 * each pass they get a short slice between them, or as long as the rest of the last pass took.
 * Threads: any, for both; a lobby that was entered must have been closed. */
struct kl_new_conn_queue *kl_new_conn_queue_new(struct kl_loop *loop);
void kl_new_conn_queue_free(struct kl_new_conn_queue *queue);

/* Every watch that entered must have been closed. */
void kl_new_conn_queue_close(struct kl_new_conn_queue *queue);

/* kl_watch_open, followed by kl_watch_set for KL_READABLE. The watch leaves the lobby after its
 * first few events, or when it is set to others. */
KL_MUST_USE enum kl_status kl_new_conn_queue_add(struct kl_new_conn_queue *queue, int fd,
                                                 void (*on_ready)(void *arg, unsigned events),
                                                 void *arg, struct kl_watch **watch);
