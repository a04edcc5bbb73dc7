/* The least that any broker must do for a request, as the benchmarks' lower bound: one epoll loop
 * that decodes nothing but a frame's size and API key.
 *
 *   floor FETCH_BYTES PARTITIONS [PEM_FILE]
 *
 * It listens on loopback, prints its port, and keeps files in this directory. A Produce is cut into
 * PARTITIONS equal parts. Each is checksummed and appended to a file that belongs to that part and
 * that connection, and then the request is answered. A Fetch gets the next FETCH_BYTES of the file
 * `backlog` by sendfile. If FETCH_BYTES is 0, a connection's nth Fetch waits for the nth Produce
 * instead, and gets the latest one from memory. Any other request is only answered. The responses
 * are zeros. With PEM_FILE, which holds a key and its certificates, connections use TLS, and
 * the backlog is read and encrypted. */
#include <fcntl.h>
#include <isa-l/crc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "floor_sockets.h"
#include "floor_tls.h"

#define PREFIX_BYTES 4
#define RESPONSE_BYTES 64
#define MAX_REQUEST_BYTES (64 * 1024)
#define MAX_EVENTS 64
#define MAX_SOCKETS 256
#define MAX_PARTITIONS 256

enum api_key {
    PRODUCE,
    FETCH,
};

/* A client has one request in flight. */
struct connection {
    int socket;
    size_t file_count; /* 0 until the first Produce. */
    size_t fetch_count;
    size_t size;
    int files[MAX_PARTITIONS];
    uint8_t request[MAX_REQUEST_BYTES];
};

struct server {
    size_t fetch_bytes;
    int backlog;
    off_t backlog_size;
    off_t backlog_position;

    size_t partition_count;
    size_t produce_count;
    struct iovec latest; /* The latest Produce, in its connection's buffer. */
    size_t waiting_count;
    int waiting_sockets[MAX_SOCKETS];
};

static SSL *session_by_socket[MAX_SOCKETS]; /* NULL for plaintext. */

/* Sends a response's header, which announces body_size more bytes, and the body if there is one. */
static void respond(int socket, uint32_t checksum, void *body, size_t body_size)
{
    uint32_t header[RESPONSE_BYTES / sizeof(uint32_t)] = {
        htonl(RESPONSE_BYTES - PREFIX_BYTES + body_size),
        checksum,
    };
    if (session_by_socket[socket]) {
        tls_write(session_by_socket[socket], header, sizeof(header), body_size > 0);
        tls_write(session_by_socket[socket], body, body ? body_size : 0, !body && body_size > 0);
        return;
    }
    struct iovec parts[] = { { header, sizeof(header) }, { body, body_size } };
    const struct msghdr message = { .msg_iov = parts, .msg_iovlen = body ? 2 : 1 };
    check(sendmsg(socket, &message, !body && body_size > 0 ? MSG_MORE : 0), "sendmsg");
}

static void produce(struct server *server, struct connection *connection)
{
    while (connection->file_count < server->partition_count) {
        connection->files[connection->file_count++] =
            (int)check(open(".", O_TMPFILE | O_WRONLY, 0600), "open");
    }
    const size_t part_size = connection->size / server->partition_count;
    uint32_t checksum = 0;
    for (size_t i = 0; i < server->partition_count; i++) {
        uint8_t *part = connection->request + (i * part_size);
        checksum ^= crc32_iscsi(part, (int)part_size, 0);
        check(write(connection->files[i], part, part_size), "write");
    }
    server->produce_count++;
    server->latest = (struct iovec){ connection->request, connection->size };
    for (size_t i = 0; i < server->waiting_count; i++) {
        respond(server->waiting_sockets[i], 0, connection->request, connection->size);
    }
    server->waiting_count = 0;
    respond(connection->socket, checksum, NULL, 0);
}

static void fetch_latest(struct server *server, struct connection *connection)
{
    if (connection->fetch_count++ < server->produce_count) {
        respond(connection->socket, 0, server->latest.iov_base, server->latest.iov_len);
    } else {
        server->waiting_sockets[server->waiting_count++] = connection->socket;
    }
}

static void fetch_backlog(struct server *server, int socket)
{
    if (server->backlog_position + (off_t)server->fetch_bytes > server->backlog_size) {
        server->backlog_position = 0;
    }
    respond(socket, 0, NULL, server->fetch_bytes);
    for (size_t left = server->fetch_bytes; left > 0;) {
        SSL *session = session_by_socket[socket];
        off_t *position = &server->backlog_position;
        left -= session
                    ? tls_send_file(session, server->backlog, position, left)
                    : (size_t)check(sendfile(socket, server->backlog, position, left), "sendfile");
    }
}

/* Returns false once the client has closed the connection. */
static bool serve(struct server *server, struct connection *connection)
{
    SSL *session = session_by_socket[connection->socket];
    uint8_t *end = connection->request + connection->size;
    const size_t room = MAX_REQUEST_BYTES - connection->size;
    const ssize_t size =
        session ? tls_read(session, end, room) : read(connection->socket, end, room);
    if (size <= 0) {
        return false;
    }
    connection->size += (size_t)size;
    uint32_t announced;
    memcpy(&announced, connection->request, sizeof(announced));
    if (connection->size < PREFIX_BYTES || connection->size < PREFIX_BYTES + ntohl(announced)) {
        return true;
    }
    switch (connection->request[PREFIX_BYTES + 1]) {
    case PRODUCE:
        produce(server, connection);
        break;
    case FETCH:
        if (server->fetch_bytes > 0) {
            fetch_backlog(server, connection->socket);
        } else {
            fetch_latest(server, connection);
        }
        break;
    default:
        respond(connection->socket, 0, NULL, 0);
    }
    connection->size = 0;
    return true;
}

static void accept_connection(int poller, int listener, SSL_CTX *tls)
{
    static struct connection by_socket[MAX_SOCKETS];
    const int socket = (int)check(accept(listener, NULL, NULL), "accept");
    if (socket >= MAX_SOCKETS) {
        errx(1, "too many connections");
    }
    struct connection *connection = &by_socket[socket];
    session_by_socket[socket] = tls ? tls_accept(tls, socket) : NULL;
    connection->socket = socket;
    connection->file_count = connection->fetch_count = connection->size = 0;
    watch(poller, connection->socket, connection);
}

static void close_connection(const struct connection *connection)
{
    for (size_t i = 0; i < connection->file_count; i++) {
        close(connection->files[i]);
    }
    SSL_free(session_by_socket[connection->socket]);
    close(connection->socket);
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4) {
        errx(2, "usage: floor FETCH_BYTES PARTITIONS [PEM_FILE]");
    }
    struct server server = { .fetch_bytes = strtoul(argv[1], NULL, 10),
                             .partition_count = strtoul(argv[2], NULL, 10) };
    if (server.partition_count < 1 || server.partition_count > MAX_PARTITIONS) {
        errx(2, "PARTITIONS must be from 1 to %d", MAX_PARTITIONS);
    }
    if (server.fetch_bytes > 0) {
        server.backlog = (int)check(open("backlog", O_RDONLY), "open");
        server.backlog_size = lseek(server.backlog, 0, SEEK_END);
    }
    SSL_CTX *tls = argc == 4 ? tls_new_context(argv[3]) : NULL;
    const int poller = (int)check(epoll_create1(0), "epoll_create1");
    const int listener = listen_on_loopback();
    watch(poller, listener, NULL);
    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        const long count = check(epoll_wait(poller, events, MAX_EVENTS, -1), "epoll_wait");
        for (long i = 0; i < count; i++) {
            struct connection *connection = events[i].data.ptr;
            if (!connection) {
                accept_connection(poller, listener, tls);
            } else if (!serve(&server, connection)) {
                close_connection(connection);
            }
        }
    }
}
