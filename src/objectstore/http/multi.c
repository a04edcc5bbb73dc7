/* Connects libcurl's multi interface to a loop's timers and descriptor watches. */
#include "http/multi.h"

#include "klamm/base/alloc.h"
#include "klamm/base/list.h"
#include "klamm/base/logging.h"

struct kl_http_multi {
    struct kl_loop *loop;
    CURLM *curl;
    struct kl_timer timer;
    struct kl_list sockets;
    void (*on_done)(void *arg, CURLcode code);
};

struct watched_socket {
    struct kl_list link;
    struct kl_http_multi *multi;
    curl_socket_t fd;
    struct kl_watch *watch;
};

static void advance(struct kl_http_multi *multi, curl_socket_t fd, int events)
{
    int count;
    curl_multi_socket_action(multi->curl, fd, events, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(multi->curl, &count));) {
        CURL *curl = message->easy_handle;
        const CURLcode code = message->data.result;
        char *arg = NULL;
        curl_easy_getinfo(curl, CURLINFO_PRIVATE, &arg);
        kl_http_multi_remove(multi, curl);
        multi->on_done(arg, code);
    }
}

static void on_ready(void *arg, unsigned events)
{
    const struct watched_socket *socket = arg;
    /* After an error, a read or a write tells libcurl the cause. */
    advance(socket->multi, socket->fd,
            (events & (KL_READABLE | KL_HANGUP | KL_FAILED) ? CURL_CSELECT_IN : 0) |
                (events & (KL_WRITABLE | KL_FAILED) ? CURL_CSELECT_OUT : 0));
}

static void on_timer(struct kl_timer *timer)
{
    advance(KL_CONTAINER_OF(timer, struct kl_http_multi, timer), CURL_SOCKET_TIMEOUT, 0);
}

static void stop_watching(struct watched_socket *socket)
{
    kl_watch_close(socket->watch);
    kl_list_remove(&socket->link);
    free(socket);
}

static int set_watch(CURL *curl, curl_socket_t fd, int what, void *arg, void *socket_arg)
{
    (void)curl;
    struct kl_http_multi *multi = arg;
    struct watched_socket *socket = socket_arg;
    if (what == CURL_POLL_REMOVE) {
        if (socket) {
            stop_watching(socket);
        }
        return 0;
    }
    if (!socket) {
        socket = KL_NEW(struct watched_socket);
        *socket = (struct watched_socket){ .multi = multi, .fd = fd };
        if (kl_watch_open(multi->loop, fd, on_ready, socket, &socket->watch) != KL_OK) {
            /* The transfer will time out. Returning an error would fail all the others too. */
            KL_LOG_LIMITED(STORAGE, WARN, "cannot watch a connection to the object store");
            free(socket);
            return 0;
        }
        kl_list_push_back(&multi->sockets, &socket->link);
        curl_multi_assign(multi->curl, fd, socket);
    }
    kl_watch_set(socket->watch, (what & CURL_POLL_IN ? KL_READABLE : 0) |
                                    (what & CURL_POLL_OUT ? KL_WRITABLE : 0));
    return 0;
}

static int set_timer(CURLM *curl, long delay_ms, void *arg)
{
    (void)curl;
    struct kl_http_multi *multi = arg;
    if (delay_ms < 0) {
        kl_timer_stop(&multi->timer);
    } else {
        kl_timer_start(&multi->timer, delay_ms);
    }
    return 0;
}

struct kl_http_multi *kl_http_multi_new(struct kl_loop *loop, size_t kept_connections,
                                        void (*on_done)(void *arg, CURLcode code))
{
    struct kl_http_multi *multi = KL_NEW(struct kl_http_multi);
    *multi = (struct kl_http_multi){ .loop = loop, .curl = curl_multi_init(), .on_done = on_done };
    KL_ASSERT(multi->curl);
    kl_timer_init(&multi->timer, loop, on_timer);
    kl_list_init(&multi->sockets);
    curl_multi_setopt(multi->curl, CURLMOPT_SOCKETFUNCTION, set_watch);
    curl_multi_setopt(multi->curl, CURLMOPT_SOCKETDATA, multi);
    curl_multi_setopt(multi->curl, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(multi->curl, CURLMOPT_TIMERDATA, multi);
    curl_multi_setopt(multi->curl, CURLMOPT_MAXCONNECTS, (long)kept_connections);
    return multi;
}

void kl_http_multi_free(struct kl_http_multi *multi)
{
    curl_multi_cleanup(multi->curl);
    KL_LIST_EACH(link, &multi->sockets) {
        stop_watching(KL_CONTAINER_OF(link, struct watched_socket, link));
    }
    kl_timer_stop(&multi->timer);
    free(multi);
}

void kl_http_multi_add(struct kl_http_multi *multi, CURL *curl, void *arg)
{
    curl_easy_setopt(curl, CURLOPT_PRIVATE, arg);
    const CURLMcode code = curl_multi_add_handle(multi->curl, curl);
    KL_ASSERT(code == CURLM_OK);
}

void kl_http_multi_remove(struct kl_http_multi *multi, CURL *curl)
{
    curl_multi_remove_handle(multi->curl, curl);
}
