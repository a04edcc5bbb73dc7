/* The benchmarks' load generator: sends pre-built request frames, and times the responses.
 * generator.py loads it. Sockets are blocking. Each load returns the number of bytes received, or a
 * negated errno. Threads: any, as long as no two share a script. */
#include <errno.h>
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define PREFIX_BYTES 4
#define READ_BYTES (1 << 20)
#define MAX_EVENTS 64
#define TIMEOUT_MS 60000
#define NS_PER_SECOND 1000000000

/* The request frames that one connection sends in a loop, with one in flight at a time. */
struct script {
    int64_t fd;
    const uint8_t *frames;
    int64_t size;
    SSL *tls; /* NULL for plaintext. */
    int64_t position;
    int64_t sent_count;
    int64_t arrived_bytes; /* Received so far, of the current response. */
    uint8_t prefix[PREFIX_BYTES];
};

int64_t saturate(struct script *scripts, int64_t count, int64_t turns);
int64_t probe(struct script *scripts, int64_t count, int64_t turns, int64_t pause_ns,
              int64_t *times_ns);
int64_t probe_arrival(struct script *script, int64_t turns, int64_t pause_ns, int64_t *times_ns);
int64_t deliver(struct script *scripts, int64_t turns, int64_t pause_ns, int64_t *times_ns);
int64_t reconnect(struct script *script, int64_t port, int64_t turns);
SSL *start_tls(int64_t fd);
void free_tls(SSL *tls);

static _Thread_local int64_t received_bytes;

static int64_t as_ns(struct timespec time)
{
    return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

static int64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return as_ns(now);
}

static int64_t now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

static void sleep_ns(int64_t pause_ns)
{
    nanosleep(&(struct timespec){ pause_ns / NS_PER_SECOND, pause_ns % NS_PER_SECOND }, NULL);
}

static int64_t outcome(bool is_ok)
{
    const int64_t size = received_bytes;
    received_bytes = 0;
    return is_ok ? size : -errno;
}

static int64_t frame_size(const uint8_t *prefix)
{
    uint32_t size;
    memcpy(&size, prefix, sizeof(size));
    return PREFIX_BYTES + (int64_t)ntohl(size);
}

static bool send_next(struct script *script)
{
    const uint8_t *frame = script->frames + script->position;
    const int64_t size = frame_size(frame);
    script->position = (script->position + size) % script->size;
    script->sent_count++;
    script->arrived_bytes = 0;
    errno = ETIMEDOUT; /* Reported after a short write, which sets no errno. */
    return (script->tls ? SSL_write(script->tls, frame, (int)size)
                        : send((int)script->fd, frame, (size_t)size, MSG_NOSIGNAL)) == size;
}

/* Reads until OpenSSL has nothing buffered, since epoll would not report that. Only the first
 * record is kept, for the size at the start of a response. */
static ssize_t receive_records(SSL *tls, uint8_t *buffer)
{
    ssize_t total = 0;
    int size;
    do {
        size = SSL_read(tls, buffer + (total > 0 ? READ_BYTES / 2 : 0), READ_BYTES / 2);
        total += size;
    } while (size > 0 && SSL_has_pending(tls));
    return size > 0 ? total : -1;
}

static bool receive_some(struct script *script)
{
    static _Thread_local uint8_t buffer[READ_BYTES];
    errno = ECONNRESET; /* Reported at end of stream, which sets no errno. */
    const ssize_t size = script->tls ? receive_records(script->tls, buffer)
                                     : recv((int)script->fd, buffer, sizeof(buffer), 0);
    for (ssize_t i = 0; i < size && script->arrived_bytes + i < PREFIX_BYTES; i++) {
        script->prefix[script->arrived_bytes + i] = buffer[i];
    }
    script->arrived_bytes += size;
    received_bytes += size;
    return size > 0;
}

static bool is_answered(const struct script *script)
{
    return script->arrived_bytes >= PREFIX_BYTES &&
           script->arrived_bytes == frame_size(script->prefix);
}

static bool receive_reply(struct script *script)
{
    while (!is_answered(script)) {
        if (!receive_some(script)) {
            return false;
        }
    }
    return true;
}

/* Every connection sends its next request as soon as it has a reply. */
int64_t saturate(struct script *scripts, int64_t count, int64_t turns)
{
    const int poller = epoll_create1(0);
    bool is_ok = poller >= 0;
    for (int64_t i = 0; is_ok && i < count; i++) {
        struct epoll_event event = { .events = EPOLLIN, .data.ptr = &scripts[i] };
        is_ok = epoll_ctl(poller, EPOLL_CTL_ADD, (int)scripts[i].fd, &event) == 0 &&
                send_next(&scripts[i]);
    }
    for (int64_t due = count * turns; is_ok && due > 0;) {
        struct epoll_event events[MAX_EVENTS];
        errno = ETIMEDOUT;
        const int ready = epoll_wait(poller, events, MAX_EVENTS, TIMEOUT_MS);
        is_ok = ready > 0;
        for (int i = 0; is_ok && i < ready; i++) {
            struct script *script = events[i].data.ptr;
            is_ok = receive_some(script);
            if (is_ok && is_answered(script)) {
                due--;
                is_ok = script->sent_count == turns || send_next(script);
            }
        }
    }
    const int64_t result = outcome(is_ok);
    close(poller);
    return result;
}

/* Times `turns` round trips, with a pause before each, using the connections round-robin. */
int64_t probe(struct script *scripts, int64_t count, int64_t turns, int64_t pause_ns,
              int64_t *times_ns)
{
    bool is_ok = true;
    for (int64_t turn = 0; is_ok && turn < turns; turn++) {
        sleep_ns(pause_ns);
        const int64_t began_ns = now_ns();
        is_ok = send_next(&scripts[turn % count]) && receive_reply(&scripts[turn % count]);
        times_ns[turn] = now_ns() - began_ns;
    }
    return outcome(is_ok);
}

/* Waits for a response, and gets the wall-clock time at which its first byte reached the socket. */
static bool peek_arrival(const struct script *script, int64_t *arrived_ns)
{
    struct timespec arrived;
    alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(arrived))];
    struct msghdr message = { .msg_iov = &(struct iovec){ &(uint8_t){ 0 }, 1 },
                              .msg_iovlen = 1,
                              .msg_control = control,
                              .msg_controllen = sizeof(control) };
    errno = ENODATA; /* Reported at end of stream, or if there is no timestamp. */
    if (recvmsg((int)script->fd, &message, MSG_PEEK) != 1 || !CMSG_FIRSTHDR(&message)) {
        return false;
    }
    memcpy(&arrived, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(arrived));
    *arrived_ns = as_ns(arrived);
    return true;
}

/* Like probe, but each time ends when the response reaches the socket, so it leaves out how long
 * this thread then waits for a CPU. The socket must have SO_TIMESTAMPNS set. */
int64_t probe_arrival(struct script *script, int64_t turns, int64_t pause_ns, int64_t *times_ns)
{
    bool is_ok = true;
    for (int64_t turn = 0; is_ok && turn < turns; turn++) {
        sleep_ns(pause_ns);
        const int64_t began_ns = clock_ns(CLOCK_REALTIME);
        int64_t arrived_ns = began_ns;
        is_ok = send_next(script) && peek_arrival(script, &arrived_ns) && receive_reply(script);
        times_ns[turn] = arrived_ns - began_ns;
    }
    return outcome(is_ok);
}

/* Times produce-to-consume latency. scripts[0] sends a Fetch, which the broker delays. After the
 * pause, scripts[1] sends a Produce, and the time runs from then until the Fetch response. */
int64_t deliver(struct script *scripts, int64_t turns, int64_t pause_ns, int64_t *times_ns)
{
    struct script *consumer = &scripts[0];
    struct script *producer = &scripts[1];
    bool is_ok = true;
    for (int64_t turn = 0; is_ok && turn < turns; turn++) {
        if (!send_next(consumer)) {
            return outcome(false);
        }
        sleep_ns(pause_ns);
        const int64_t began_ns = now_ns();
        is_ok = send_next(producer) && receive_reply(consumer);
        times_ns[turn] = now_ns() - began_ns;
        is_ok = is_ok && receive_reply(producer);
    }
    return outcome(is_ok);
}

/* Connects on loopback, makes one request and closes, `turns` times. The source address varies,
 * because sockets in TIME_WAIT would otherwise use up the ephemeral ports. */
int64_t reconnect(struct script *script, int64_t port, int64_t turns)
{
    const struct sockaddr_in target = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
    const struct timeval timeout = { .tv_sec = TIMEOUT_MS / 1000 };
    bool is_ok = true;
    for (int64_t turn = 0; is_ok && turn < turns; turn++) {
        const struct sockaddr_in source = { AF_INET, 0, { htonl(INADDR_LOOPBACK + turn % 250) } };
        const int fd = socket(AF_INET, SOCK_STREAM, 0);
        script->fd = fd;
        is_ok = fd >= 0 &&
                setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0 &&
                bind(fd, (const struct sockaddr *)&source, sizeof(source)) == 0 &&
                connect(fd, (const struct sockaddr *)&target, sizeof(target)) == 0 &&
                send_next(script) && receive_reply(script);
        close(fd);
    }
    return outcome(is_ok);
}

/* Does a TLS 1.3 handshake on a connected socket, or returns NULL. It offers only the cipher that
 * OpenSSL and Java both prefer, so that every server does the same work. The server is the
 * benchmark's own, so its certificate is not checked. */
SSL *start_tls(int64_t fd)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_256_GCM_SHA384");
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_BYTES / 4);
    SSL *tls = SSL_new(context);
    SSL_CTX_free(context);
    if (SSL_set_fd(tls, (int)fd) != 1 || SSL_connect(tls) != 1) {
        SSL_free(tls);
        return NULL;
    }
    return tls;
}

void free_tls(SSL *tls)
{
    SSL_free(tls);
}
