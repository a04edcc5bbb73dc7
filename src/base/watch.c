/* Descriptor watches, over uv_poll. */
#include "klamm/base/alloc.h"
#include "klamm/base/loop.h"
#include "loop_state.h"

static_assert((int)KL_READABLE == UV_READABLE && (int)KL_WRITABLE == UV_WRITABLE &&
                  (int)KL_HANGUP == UV_DISCONNECT,
              "events pass to and from libuv as they are");

struct kl_watch {
    uv_poll_t poll;
    void (*on_ready)(void *arg, unsigned events);
    unsigned events;
};

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct kl_watch *watch = KL_CONTAINER_OF(poll, struct kl_watch, poll);
    kl_loop_note_work(KL_CONTAINER_OF(poll->loop, struct kl_loop, uv));
    if (status < 0) {
        watch->events = 0; /* libuv has stopped polling. */
    }
    watch->on_ready(poll->data, status < 0 ? KL_FAILED : (unsigned)events);
}

enum kl_status kl_watch_open(struct kl_loop *loop, int fd, void (*on_ready)(void *, unsigned),
                             void *arg, struct kl_watch **watch)
{
    struct kl_watch *opened = kl_alloc(sizeof(*opened));
    const int result = uv_poll_init(&loop->uv, &opened->poll, fd);
    if (result != 0) {
        free(opened);
        return kl_fail_errno(NULL, -result, "cannot watch a descriptor");
    }
    opened->poll.data = arg;
    opened->on_ready = on_ready;
    opened->events = 0;
    *watch = opened;
    return KL_OK;
}

void kl_watch_set(struct kl_watch *watch, unsigned events)
{
    if (events != watch->events) {
        watch->events = events;
        const int result = uv_poll_start(&watch->poll, (int)events, on_poll);
        KL_ASSERT(result == 0);
    }
}

static void on_closed(uv_handle_t *handle)
{
    free(KL_CONTAINER_OF(handle, struct kl_watch, poll));
}

void kl_watch_close(struct kl_watch *watch)
{
    if (watch) {
        uv_close((uv_handle_t *)&watch->poll, on_closed);
    }
}
