/* The least that any broker must do to replicate, as the benchmarks' lower bound: one epoll loop
 * that is both a leader and a follower. It listens on loopback, prints its port, and keeps its
 * files in this directory.
 *
 * Each producer's connection is one partition. A Produce is checksummed and appended, and answered
 * once every follower has fetched past it. A Fetch acknowledges what its follower was last sent,
 * and waits for more. It gets a partition's last request from memory, and anything older by
 * sendfile. A follower checksums and appends what it gets. FOLLOW makes this process a follower of
 * the port that is in the place of the correlation id. */
#include <fcntl.h>
#include <isa-l/crc.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "floor_sockets.h"

#define PREFIX_BYTES 4
#define MAX_PARTITIONS 8
#define MAX_FOLLOWERS 2
#define MAX_CONNECTIONS 16
#define FETCH_BYTES (1 << 20) /* For each partition, like replica.fetch.max.bytes. */

enum api_key {
    PRODUCE,
    FETCH,
    FOLLOW,
    RECORDS,
};

/* The start of every frame. */
struct header {
    uint32_t size;
    uint16_t api_key;
    uint16_t version;
    uint32_t port;
    uint32_t checksum;
    uint32_t record_bytes[MAX_PARTITIONS]; /* For RECORDS, in host order. */
};

struct connection {
    int socket;
    size_t size;
    union {
        struct header header;
        uint8_t frame[sizeof(struct header) + ((size_t)MAX_PARTITIONS * FETCH_BYTES)];
    };
    struct partition *partition; /* Of a producer. */
    struct follower *follower;
    int replicas[MAX_PARTITIONS]; /* On a connection to a leader: the files, or 0. */
};

struct partition {
    struct connection *producer;
    int file;
    off_t end;
    size_t unanswered_bytes; /* The size of the Produce that waits, or 0. */
};

struct follower {
    int socket;
    bool is_waiting;
    off_t sent[MAX_PARTITIONS];
    off_t acknowledged[MAX_PARTITIONS];
};

static struct {
    int poller;
    uint32_t checksum;
    struct connection connections[MAX_CONNECTIONS];
    size_t connection_count;
    struct partition partitions[MAX_PARTITIONS];
    size_t partition_count;
    struct follower followers[MAX_FOLLOWERS];
    size_t follower_count;
} server;

static size_t take_slot(size_t *count, size_t limit)
{
    if (*count == limit) {
        errx(1, "too many connections");
    }
    return (*count)++;
}

static void add_connection(int socket)
{
    struct connection *connection =
        &server.connections[take_slot(&server.connection_count, MAX_CONNECTIONS)];
    connection->socket = socket;
    watch(server.poller, socket, connection);
}

static struct header new_header(enum api_key key, size_t body_size)
{
    return (struct header){ .size = htonl(sizeof(struct header) - PREFIX_BYTES + body_size),
                            .api_key = htons(key),
                            .checksum = server.checksum };
}

static void send_header(int socket, enum api_key key)
{
    const struct header header = new_header(key, 0);
    check(send(socket, &header, sizeof(header), 0), "send");
}

static void append(int *file, uint8_t *bytes, size_t size)
{
    server.checksum = crc32_iscsi(bytes, (int)size, 0);
    if (*file == 0) {
        *file = (int)check(open(".", O_TMPFILE | O_RDWR, 0600), "open");
    }
    check(write(*file, bytes, size), "write");
}

static void answer_producers(void)
{
    for (size_t p = 0; p < server.partition_count; p++) {
        struct partition *partition = &server.partitions[p];
        bool is_replicated = partition->unanswered_bytes > 0;
        for (size_t f = 0; f < server.follower_count; f++) {
            is_replicated &= server.followers[f].acknowledged[p] == partition->end;
        }
        if (is_replicated) {
            partition->unanswered_bytes = 0;
            send_header(partition->producer->socket, PRODUCE);
        }
    }
}

static void send_from_files(struct follower *follower, const struct header *header)
{
    check(send(follower->socket, header, sizeof(*header), MSG_MORE), "send");
    for (size_t p = 0; p < server.partition_count; p++) {
        const off_t end = follower->sent[p] + header->record_bytes[p];
        while (follower->sent[p] < end) {
            check(sendfile(follower->socket, server.partitions[p].file, &follower->sent[p],
                           (size_t)(end - follower->sent[p])),
                  "sendfile");
        }
    }
}

static void answer_follower(struct follower *follower)
{
    struct header header = new_header(RECORDS, 0);
    struct iovec parts[1 + MAX_PARTITIONS] = { { &header, sizeof(header) } };
    size_t total = 0;
    bool is_in_memory = true;
    for (size_t p = 0; p < server.partition_count; p++) {
        const struct partition *partition = &server.partitions[p];
        const size_t size = (size_t)MIN(partition->end - follower->sent[p], FETCH_BYTES);
        header.record_bytes[p] = (uint32_t)size;
        parts[1 + p] = (struct iovec){ partition->producer->frame, size };
        is_in_memory &= size == 0 || size == partition->unanswered_bytes;
        total += size;
    }
    if (total == 0) {
        return;
    }
    header.size = new_header(RECORDS, total).size;
    follower->is_waiting = false;
    if (!is_in_memory) {
        send_from_files(follower, &header);
        return;
    }
    check(writev(follower->socket, parts, 1 + (int)server.partition_count), "writev");
    for (size_t p = 0; p < server.partition_count; p++) {
        follower->sent[p] += header.record_bytes[p];
    }
}

static void on_produce(struct connection *connection)
{
    if (!connection->partition) {
        connection->partition =
            &server.partitions[take_slot(&server.partition_count, MAX_PARTITIONS)];
        connection->partition->producer = connection;
    }
    append(&connection->partition->file, connection->frame, connection->size);
    connection->partition->end += (off_t)connection->size;
    connection->partition->unanswered_bytes = connection->size;
}

static void on_fetch(struct connection *connection)
{
    if (!connection->follower) {
        connection->follower = &server.followers[take_slot(&server.follower_count, MAX_FOLLOWERS)];
        connection->follower->socket = connection->socket;
        send_header(connection->socket, FOLLOW);
    }
    struct follower *follower = connection->follower;
    memcpy(follower->acknowledged, follower->sent, sizeof(follower->sent));
    follower->is_waiting = true;
}

static void on_records(struct connection *connection)
{
    uint8_t *records = connection->frame + sizeof(struct header);
    for (size_t p = 0; p < MAX_PARTITIONS; p++) {
        const size_t size = connection->header.record_bytes[p];
        if (size > 0) {
            append(&connection->replicas[p], records, size);
        }
        records += size;
    }
    send_header(connection->socket, FETCH);
}

/* Answers once the leader has this process as a follower. */
static void on_follow(const struct connection *connection)
{
    const struct sockaddr_in leader = { AF_INET,
                                        htons((uint16_t)ntohl(connection->header.port)),
                                        { htonl(INADDR_LOOPBACK) } };
    const int socket = new_socket();
    check(connect(socket, (const struct sockaddr *)&leader, sizeof(leader)), "connect");
    send_header(socket, FETCH);
    struct header accepted;
    check(recv(socket, &accepted, sizeof(accepted), MSG_WAITALL), "recv");
    add_connection(socket);
    send_header(connection->socket, FOLLOW);
}

static void serve(struct connection *connection)
{
    const ssize_t size = read(connection->socket, connection->frame + connection->size,
                              sizeof(connection->frame) - connection->size);
    if (size <= 0) {
        close(connection->socket);
        return;
    }
    connection->size += (size_t)size;
    if (connection->size < PREFIX_BYTES ||
        connection->size < PREFIX_BYTES + ntohl(connection->header.size)) {
        return;
    }
    switch (ntohs(connection->header.api_key)) {
    case PRODUCE:
        on_produce(connection);
        break;
    case FETCH:
        on_fetch(connection);
        break;
    case RECORDS:
        on_records(connection);
        break;
    default:
        on_follow(connection);
    }
    connection->size = 0;
}

int main(void)
{
    server.poller = (int)check(epoll_create1(0), "epoll_create1");
    const int listener = listen_on_loopback();
    watch(server.poller, listener, NULL);
    for (;;) {
        struct epoll_event events[MAX_CONNECTIONS];
        const long count =
            check(epoll_wait(server.poller, events, MAX_CONNECTIONS, -1), "epoll_wait");
        for (long i = 0; i < count; i++) {
            if (events[i].data.ptr) {
                serve(events[i].data.ptr);
            } else {
                add_connection((int)check(accept(listener, NULL, NULL), "accept"));
            }
        }
        answer_producers();
        for (size_t f = 0; f < server.follower_count; f++) {
            if (server.followers[f].is_waiting) {
                answer_follower(&server.followers[f]);
            }
        }
    }
}
