/* Accepts HTTP connections, and relays the bytes of those that use TLS. libmicrohttpd applies its
 * connection limits and its idle timeout to the socket pair, which ends the TLS connection too. */
#include "http/tls_acceptor.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "klamm/base/alloc.h"
#include "klamm/base/list.h"
#include "klamm/base/logging.h"
#include "klamm/base/loop.h"
#include "klamm/config/node.h"
#include "klamm/metrics/metrics.h"
#include "klamm/net/security.h"
#include "klamm/security/tls.h"

/* These two bound the connections that libmicrohttpd has closed, and whose clients do not read the
 * rest of the response. */
#define MAX_CONNECTIONS 128
#define STALL_TIMEOUT_MS 30000

#define FIRST_BYTE_TIMEOUT_S 10
#define ACCEPT_RETRY_MS 100
#define TLS_HANDSHAKE_RECORD 0x16

/* One of a connection's two sockets. */
struct end {
    int fd;
    struct kl_watch *watch;
    struct kl_buf unsent;
};

struct connection {
    struct kl_tls_acceptor *acceptor;
    struct kl_list link;
    struct kl_timer stall_timer;
    struct kl_tls *tls;
    struct end client;
    struct end server;
    bool is_ending; /* It closes once the client has been sent everything. */
};

struct kl_tls_acceptor {
    struct kl_loop *loop;
    int fd;
    struct kl_watch *watch;
    struct kl_timer retry_timer;
    kl_tls_accepted_fn *on_accepted;
    void *arg;
    struct kl_list connections;
    size_t connection_count;
    struct kl_collector *collector;
};

static void close_end(struct end *end)
{
    if (end->watch) {
        kl_watch_close(end->watch);
    }
    close(end->fd);
    kl_buf_fini(&end->unsent);
}

static void close_connection(struct connection *connection)
{
    connection->acceptor->connection_count--;
    kl_list_remove(&connection->link);
    kl_timer_stop(&connection->stall_timer);
    close_end(&connection->client);
    close_end(&connection->server);
    kl_tls_free(connection->tls);
    free(connection);
}

static void on_stalled(struct kl_timer *timer)
{
    close_connection(KL_CONTAINER_OF(timer, struct connection, stall_timer));
}

/* Returns false if the socket has failed. */
static bool flush(struct end *end)
{
    const ssize_t sent =
        end->unsent.size > 0 ? send(end->fd, end->unsent.data, end->unsent.size, MSG_NOSIGNAL) : 0;
    if (sent > 0) {
        kl_buf_consume(&end->unsent, (size_t)sent);
    }
    return sent >= 0 || errno == EAGAIN;
}

static void decrypt(struct connection *connection, struct kl_bytes received)
{
    struct kl_buf *plain = &connection->server.unsent;
    size_t size = 0;
    struct kl_error error;
    const enum kl_status status = kl_tls_receive(
        connection->tls, received, kl_buf_reserve(plain, received.size + KL_TLS_RECORD_BYTES),
        &size, &connection->client.unsent, &error);
    plain->size += size;
    connection->is_ending = status != KL_OK;
    if (status != KL_OK && status != KL_CLOSED) {
        KL_LOG_LIMITED(SERVER, WARN, "closed an HTTPS connection: %s", error.message);
    }
}

static void encrypt(struct connection *connection, struct kl_bytes plain)
{
    connection->is_ending =
        kl_tls_send(connection->tls, plain, &connection->client.unsent, NULL) != KL_OK;
}

static void receive(struct connection *connection, const struct end *from,
                    void (*convert)(struct connection *, struct kl_bytes))
{
    uint8_t bytes[KL_TLS_RECORD_BYTES];
    const ssize_t size = recv(from->fd, bytes, sizeof(bytes), 0);
    if (size > 0) {
        convert(connection, (struct kl_bytes){ bytes, (size_t)size });
    } else if (size == 0 || errno != EAGAIN) {
        kl_tls_shutdown(connection->tls, &connection->client.unsent);
        connection->is_ending = true;
    }
}

/* A socket is read only while nothing waits to be written that it could add to. */
static bool may_read_client(const struct connection *connection)
{
    return !connection->is_ending &&
           connection->client.unsent.size + connection->server.unsent.size == 0;
}

static bool may_read_server(const struct connection *connection)
{
    return !connection->is_ending && connection->client.unsent.size == 0;
}

static void watch_end(const struct end *end, bool may_read)
{
    kl_watch_set(end->watch,
                 (may_read ? KL_READABLE : 0U) | (end->unsent.size > 0 ? KL_WRITABLE : 0U));
}

static void on_ready(void *arg, unsigned events)
{
    struct connection *connection = arg;
    if (may_read_client(connection)) {
        receive(connection, &connection->client, decrypt);
    }
    if (!flush(&connection->server)) {
        /* The server has closed its end, but the response that it wrote is still to be read. */
        connection->server.unsent.size = 0;
    }
    if (may_read_server(connection)) {
        receive(connection, &connection->server, encrypt);
    }
    if (!flush(&connection->client) || (events & KL_FAILED) ||
        (connection->is_ending && connection->client.unsent.size == 0)) {
        close_connection(connection);
        return;
    }
    watch_end(&connection->client, may_read_client(connection));
    watch_end(&connection->server, may_read_server(connection));
    kl_timer_start(&connection->stall_timer, STALL_TIMEOUT_MS);
}

/* Consumes fd. Returns the socket for libmicrohttpd, or -1. */
static int open_connection(struct kl_tls_acceptor *acceptor, int fd)
{
    int pair[2];
    if (acceptor->connection_count == MAX_CONNECTIONS ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
        close(fd);
        return -1;
    }
    const int on = 1;
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    struct kl_tls_context *context = kl_node_tls_server_context(KL_HTTP_LISTENER_NAME);
    struct connection *connection = KL_NEW(struct connection);
    *connection = (struct connection){
        .acceptor = acceptor,
        .tls = kl_tls_new(context, NULL),
        .client.fd = fd,
        .server.fd = pair[0],
    };
    kl_tls_context_release(context);
    kl_timer_init(&connection->stall_timer, acceptor->loop, on_stalled);
    kl_list_push_back(&acceptor->connections, &connection->link);
    acceptor->connection_count++;
    if (kl_watch_open(acceptor->loop, fd, on_ready, connection, &connection->client.watch) !=
            KL_OK ||
        kl_watch_open(acceptor->loop, pair[0], on_ready, connection, &connection->server.watch) !=
            KL_OK) {
        close_connection(connection);
        close(pair[1]);
        return -1;
    }
    watch_end(&connection->client, true);
    watch_end(&connection->server, true);
    return pair[1];
}

static void resume_accepting(struct kl_timer *timer)
{
    kl_watch_set(KL_CONTAINER_OF(timer, struct kl_tls_acceptor, retry_timer)->watch, KL_READABLE);
}

/* With TCP_DEFER_ACCEPT the first byte has normally arrived. If it has not, TLS is assumed. */
static void on_acceptable(void *arg, unsigned events)
{
    (void)events;
    struct kl_tls_acceptor *acceptor = arg;
    struct sockaddr_storage peer;
    socklen_t size = sizeof(peer);
    int fd = accept4(acceptor->fd, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        /* Without a free descriptor, the socket would stay readable and the loop would spin. */
        kl_watch_set(acceptor->watch, 0);
        kl_timer_start(&acceptor->retry_timer, ACCEPT_RETRY_MS);
        return;
    }
    uint8_t first = TLS_HANDSHAKE_RECORD;
    (void)recv(fd, &first, 1, MSG_PEEK);
    if (first == TLS_HANDSHAKE_RECORD) {
        fd = open_connection(acceptor, fd);
    }
    if (fd >= 0) {
        acceptor->on_accepted(acceptor->arg, fd, (struct sockaddr *)&peer, size);
    }
}

static void collect(void *arg, struct kl_scrape *scrape)
{
    (void)arg;
    kl_node_tls_emit_expiry(scrape, KL_HTTP_LISTENER_NAME);
}

static void start_on_loop(void *arg)
{
    struct kl_tls_acceptor *acceptor = arg;
    if (kl_watch_open(acceptor->loop, acceptor->fd, on_acceptable, acceptor, &acceptor->watch) ==
        KL_OK) {
        resume_accepting(&acceptor->retry_timer);
    }
}

enum kl_status kl_tls_acceptor_open(int fd, kl_tls_accepted_fn *on_accepted, void *arg,
                                    struct kl_tls_acceptor **acceptor, struct kl_error *error)
{
    const int seconds = FIRST_BYTE_TIMEOUT_S;
    (void)setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof(seconds));
    struct kl_tls_acceptor *opened = KL_NEW(struct kl_tls_acceptor);
    *opened = (struct kl_tls_acceptor){
        .loop = kl_loop_new("https"),
        .fd = fd,
        .on_accepted = on_accepted,
        .arg = arg,
        .collector = kl_collector_new(collect, NULL),
    };
    kl_list_init(&opened->connections);
    kl_timer_init(&opened->retry_timer, opened->loop, resume_accepting);
    kl_loop_start(opened->loop);
    kl_loop_call_and_wait(opened->loop, start_on_loop, opened);
    if (!opened->watch) {
        kl_tls_acceptor_close(opened);
        return kl_fail(error, KL_IO, "its socket cannot be polled");
    }
    *acceptor = opened;
    return KL_OK;
}

static void stop_on_loop(void *arg)
{
    struct kl_tls_acceptor *acceptor = arg;
    kl_timer_stop(&acceptor->retry_timer);
    if (acceptor->watch) {
        kl_watch_close(acceptor->watch);
    }
    KL_LIST_EACH(link, &acceptor->connections) {
        close_connection(KL_CONTAINER_OF(link, struct connection, link));
    }
}

void kl_tls_acceptor_close(struct kl_tls_acceptor *acceptor)
{
    if (acceptor) {
        kl_loop_call_and_wait(acceptor->loop, stop_on_loop, acceptor);
        kl_loop_stop(acceptor->loop);
        kl_loop_free(acceptor->loop);
        kl_collector_free(acceptor->collector);
        close(acceptor->fd);
        free(acceptor);
    }
}
