/* Polls and serves the harness's end of the node's connections. */
#include "peer_sockets.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "isolation.h"
#include "klamm/base/assert.h"
#include "klamm/base/endian.h"
#include "klamm/protocol/frame.h"

#define MAX_CONNECTIONS 64
#define READ_BYTES 4096

struct connection {
    int fd; /* Zero if this slot is free. */
    struct kl_buf input;
    bool is_holding;
};

static int listener;
static struct connection connections[MAX_CONNECTIONS];
static struct connection *const client = &connections[0];
static bool
    /* The client connects only once per node, because another process may take a failed node's
     * port. */
    has_connected;

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){ .sin_family = AF_INET,
                                 .sin_port = htons(port),
                                 .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

void fuzz_peer_sockets_open(void)
{
    const struct sockaddr_in address = loopback(0);
    listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    const bool is_open = bind(listener, (const struct sockaddr *)&address, sizeof(address)) == 0 &&
                         listen(listener, MAX_CONNECTIONS) == 0;
    KL_ASSERT(is_open);
    fuzz_redirect_connections();
}

static void close_connection(struct connection *connection)
{
    if (connection->fd > 0) {
        fuzz_reset_connection(connection->fd);
    }
    kl_buf_fini(&connection->input);
    *connection = (struct connection){ 0 };
}

/* One send is enough, because these frames are far smaller than a socket buffer. */
static void send_frame(const struct connection *connection, struct kl_bytes frame)
{
    struct kl_buf out = { 0 };
    kl_store_i32(kl_buf_extend(&out, KL_FRAME_PREFIX_SIZE), (int32_t)frame.size);
    kl_buf_append(&out, frame.data, frame.size);
    (void)TEMP_FAILURE_RETRY(send(connection->fd, out.data, out.size, MSG_NOSIGNAL));
    kl_buf_fini(&out);
}

static struct kl_bytes first_frame(const struct connection *connection)
{
    if (connection->input.size < KL_FRAME_PREFIX_SIZE) {
        return KL_BYTES_NULL;
    }
    const struct kl_bytes frame = { connection->input.data + KL_FRAME_PREFIX_SIZE,
                                    (size_t)kl_load_i32(connection->input.data) };
    return connection->input.size - KL_FRAME_PREFIX_SIZE >= frame.size ? frame : KL_BYTES_NULL;
}

static void receive(struct connection *connection)
{
    const ssize_t size = recv(connection->fd, kl_buf_reserve(&connection->input, READ_BYTES),
                              READ_BYTES, MSG_DONTWAIT);
    if (size > 0) {
        connection->input.size += (size_t)size;
    } else if (size == 0 || errno != EAGAIN) {
        close_connection(connection);
    }
}

static void serve(struct connection *connection, fuzz_responder *respond, void *arg)
{
    for (struct kl_bytes frame; (frame = first_frame(connection)).data;) {
        struct kl_buf response = { 0 };
        connection->is_holding = !respond(arg, frame, !connection->is_holding, &response);
        if (connection->is_holding) {
            return;
        }
        send_frame(connection, kl_buf_bytes(&response));
        kl_buf_fini(&response);
        kl_buf_consume(&connection->input, KL_FRAME_PREFIX_SIZE + frame.size);
    }
}

static void accept_connections(void)
{
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        struct connection *connection = client + 1;
        while (connection->fd > 0) {
            connection++;
            KL_ASSERT(connection < connections + MAX_CONNECTIONS);
        }
        connection->fd = fd;
    }
}

void fuzz_peer_sockets_poll(fuzz_responder *respond, void *arg)
{
    struct pollfd watched[MAX_CONNECTIONS + 1] = { [MAX_CONNECTIONS] = { listener, POLLIN } };
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        watched[i] = (struct pollfd){ connections[i].fd > 0 ? connections[i].fd : -1, POLLIN };
    }
    poll(watched, KL_COUNT_OF(watched), 1);
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        if (watched[i].revents) {
            receive(&connections[i]);
        }
    }
    accept_connections();
    has_connected &= respond != NULL;
    /* Two passes, because answering one request may make a held request answerable. */
    for (size_t i = 0; i < (size_t)2 * MAX_CONNECTIONS; i++) {
        struct connection *connection = &connections[i % MAX_CONNECTIONS];
        if (!respond) {
            close_connection(connection);
        } else if (connection != client) {
            serve(connection, respond, arg);
        }
    }
}

bool fuzz_peer_sockets_send(struct kl_bytes frame)
{
    client->input.size = 0;
    if (client->fd == 0) {
        const struct sockaddr_in address = loopback(fuzz_own_port());
        if (address.sin_port == 0 || has_connected) {
            return false;
        }
        has_connected = true;
        client->fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (connect(client->fd, (const struct sockaddr *)&address, sizeof(address)) != 0) {
            close_connection(client);
            return false;
        }
    }
    send_frame(client, frame);
    return true;
}

bool fuzz_peer_sockets_is_waiting(struct kl_bytes *response)
{
    *response = first_frame(client);
    return client->fd > 0 && !response->data;
}
