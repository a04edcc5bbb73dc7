/* Descriptor watches over uv_poll, and the new-connection queue. libuv serves every ready
 * descriptor in each iteration. To limit the time spent on new connections, the queue keeps
 * their watches in a separate epoll set, which libuv polls as a single descriptor. */
#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "klamm/base/alloc.h"
#include "klamm/base/loop.h"
#include "klamm/base/time_slice.h"
#include "loop/internal.h"

static_assert((int)KL_READABLE == UV_READABLE && (int)KL_WRITABLE == UV_WRITABLE &&
                  (int)KL_HANGUP == UV_DISCONNECT,
              "events pass to and from libuv as they are");

/* A watch leaves the queue after this many events: enough for TLS, SASL, a request or two, and
 * the close. */
#define MAX_QUEUED_EVENTS 12

#define EVENTS_PER_POLL 8

struct kl_new_conn_queue {
    struct kl_loop *loop;
    /* The epoll set; -1 if it could not be created, in which case new connections get ordinary
     * watches. */
    int fd;
    struct kl_watch *watch; /* The watch on fd, created when the first connection is added. */
    /* The events of the last poll that are not handled yet, in order. Their descriptors stay ready,
     * so the loop returns to them in its next iteration. */
    struct epoll_event ready[EVENTS_PER_POLL];
    size_t ready_count;
    bool has_unpolled; /* The last poll filled the array, so the set may have more events. */
};

struct kl_watch {
    uv_poll_t poll; /* Unused while the watch is in a new-connection queue. */
    void (*on_ready)(void *arg, unsigned events);
    void *arg;
    struct kl_new_conn_queue *queue;
    int fd;
    uint8_t events;
    uint8_t queued_events;
};

static void on_poll(uv_poll_t *handle, int status, int events)
{
    struct kl_watch *watch = KL_CONTAINER_OF(handle, struct kl_watch, poll);
    kl_loop_begin_iteration(KL_CONTAINER_OF(handle->loop, struct kl_loop, uv));
    if (status < 0) {
        watch->events = 0; /* libuv has stopped polling. */
    }
    watch->on_ready(watch->arg, status < 0 ? KL_FAILED : (unsigned)events);
}

enum kl_status kl_watch_open(struct kl_loop *loop, int fd, void (*on_ready)(void *, unsigned),
                             void *arg, struct kl_watch **watch)
{
    struct kl_watch *opened = kl_alloc(sizeof(*opened));
    *opened = (struct kl_watch){ .on_ready = on_ready, .arg = arg, .fd = fd };
    const int result = uv_poll_init(&loop->uv, &opened->poll, fd);
    if (result != 0) {
        free(opened);
        return kl_fail_errno(NULL, -result, "cannot watch a descriptor");
    }
    *watch = opened;
    return KL_OK;
}

static void drop_ready_event(struct kl_new_conn_queue *queue, const struct kl_watch *watch)
{
    size_t kept = 0;
    for (size_t i = 0; i < queue->ready_count; i++) {
        if (queue->ready[i].data.ptr != watch) {
            queue->ready[kept++] = queue->ready[i];
        }
    }
    queue->ready_count = kept;
}

static void remove_from_epoll(struct kl_watch *watch)
{
    if (watch->events != 0) {
        (void)epoll_ctl(watch->queue->fd, EPOLL_CTL_DEL, watch->fd, NULL);
        drop_ready_event(watch->queue, watch);
        watch->events = 0;
    }
}

/* Turns a queued watch into an ordinary one, with no events enabled. uv_poll_init cannot hit the
 * kernel's limit on epoll watches, because one has just been removed. */
static void move_to_loop(struct kl_watch *watch)
{
    remove_from_epoll(watch);
    const int result = uv_poll_init(&watch->queue->loop->uv, &watch->poll, watch->fd);
    KL_ASSERT(result == 0);
    watch->queue = NULL;
}

void kl_watch_set(struct kl_watch *watch, unsigned events)
{
    if (events == watch->events) {
        return;
    }
    if (watch->queue) {
        move_to_loop(watch);
    }
    watch->events = (uint8_t)events;
    const int result = uv_poll_start(&watch->poll, (int)events, on_poll);
    KL_ASSERT(result == 0);
}

static void on_closed(uv_handle_t *handle)
{
    free(KL_CONTAINER_OF(handle, struct kl_watch, poll));
}

void kl_watch_close(struct kl_watch *watch)
{
    if (watch && watch->queue) {
        remove_from_epoll(watch);
        free(watch);
    } else if (watch) {
        uv_close((uv_handle_t *)&watch->poll, on_closed);
    }
}

static void poll_queue(struct kl_new_conn_queue *queue)
{
    const int count = epoll_wait(queue->fd, queue->ready, EVENTS_PER_POLL, 0);
    queue->ready_count = (size_t)KL_MAX(count, 0);
    queue->has_unpolled = count == EVENTS_PER_POLL;
}

static void serve_first(struct kl_new_conn_queue *queue)
{
    const struct epoll_event event = queue->ready[0];
    struct kl_watch *watch = event.data.ptr;
    drop_ready_event(queue, watch);
    const bool has_failed = event.events & EPOLLERR;
    if (has_failed) {
        remove_from_epoll(watch);
    } else if (++watch->queued_events == MAX_QUEUED_EVENTS) {
        move_to_loop(watch);
        kl_watch_set(watch, KL_READABLE);
    }
    watch->on_ready(watch->arg, has_failed ? KL_FAILED : KL_READABLE);
}

static void serve_queue(void *arg, unsigned events)
{
    (void)events;
    struct kl_new_conn_queue *queue = arg;
    struct kl_time_slice slice = kl_time_slice_begin(queue->loop);
    do {
        if (queue->ready_count == 0) {
            poll_queue(queue);
        }
        if (queue->ready_count > 0) {
            serve_first(queue);
        }
    } while (kl_time_slice_charge(&slice) && (queue->ready_count > 0 || queue->has_unpolled));
}

struct kl_new_conn_queue *kl_new_conn_queue_new(struct kl_loop *loop)
{
    struct kl_new_conn_queue *queue = kl_alloc(sizeof(*queue));
    *queue = (struct kl_new_conn_queue){ .loop = loop, .fd = epoll_create1(EPOLL_CLOEXEC) };
    return queue;
}

void kl_new_conn_queue_close(struct kl_new_conn_queue *queue)
{
    kl_watch_close(queue->watch);
    queue->watch = NULL;
}

void kl_new_conn_queue_free(struct kl_new_conn_queue *queue)
{
    KL_ASSERT(!queue->watch);
    if (queue->fd >= 0) {
        close(queue->fd);
    }
    free(queue);
}

static enum kl_status open_readable(struct kl_loop *loop, int fd,
                                    void (*on_ready)(void *, unsigned), void *arg,
                                    struct kl_watch **watch)
{
    const enum kl_status status = kl_watch_open(loop, fd, on_ready, arg, watch);
    if (status == KL_OK) {
        kl_watch_set(*watch, KL_READABLE);
    }
    return status;
}

enum kl_status kl_new_conn_queue_add(struct kl_new_conn_queue *queue, int fd,
                                     void (*on_ready)(void *, unsigned), void *arg,
                                     struct kl_watch **watch)
{
    if (!queue->watch && (queue->fd < 0 || open_readable(queue->loop, queue->fd, serve_queue, queue,
                                                         &queue->watch) != KL_OK)) {
        return open_readable(queue->loop, fd, on_ready, arg, watch);
    }
    struct kl_watch *added = kl_alloc(sizeof(*added));
    *added = (struct kl_watch){
        .on_ready = on_ready, .arg = arg, .queue = queue, .fd = fd, .events = KL_READABLE
    };
    struct epoll_event event = { .events = EPOLLIN, .data.ptr = added };
    if (epoll_ctl(queue->fd, EPOLL_CTL_ADD, fd, &event) != 0) {
        const enum kl_status status = kl_fail_errno(NULL, errno, "cannot watch a descriptor");
        free(added);
        return status;
    }
    *watch = added;
    return KL_OK;
}
