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

#define MAX_LINES 64
#define READ_BYTES 4096

struct line {
    int fd; /* Zero if the line is free. */
    struct kl_buf input;
    bool is_holding;
};

static int listener;
static struct line lines[MAX_LINES];
static struct line *const client = &lines[0];
static bool has_called; /* Once for each node, whose port may be another's after it has failed. */

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){ .sin_family = AF_INET,
                                 .sin_port = htons(port),
                                 .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

void fuzz_switchboard_open(void)
{
    const struct sockaddr_in address = loopback(0);
    listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    const bool is_open = bind(listener, (const struct sockaddr *)&address, sizeof(address)) == 0 &&
                         listen(listener, MAX_LINES) == 0;
    KL_ASSERT(is_open);
    fuzz_divert_calls();
}

static void hang_up(struct line *line)
{
    if (line->fd > 0) {
        fuzz_reset_connection(line->fd);
    }
    kl_buf_fini(&line->input);
    *line = (struct line){ 0 };
}

/* Frames here are far smaller than a socket's buffer. */
static void send_frame(const struct line *line, struct kl_bytes frame)
{
    struct kl_buf out = { 0 };
    kl_store_i32(kl_buf_extend(&out, KL_FRAME_PREFIX_SIZE), (int32_t)frame.size);
    kl_buf_append(&out, frame.data, frame.size);
    (void)TEMP_FAILURE_RETRY(send(line->fd, out.data, out.size, MSG_NOSIGNAL));
    kl_buf_fini(&out);
}

static struct kl_bytes first_frame(const struct line *line)
{
    if (line->input.size < KL_FRAME_PREFIX_SIZE) {
        return KL_BYTES_NULL;
    }
    const struct kl_bytes frame = { line->input.data + KL_FRAME_PREFIX_SIZE,
                                    (size_t)kl_load_i32(line->input.data) };
    return line->input.size - KL_FRAME_PREFIX_SIZE >= frame.size ? frame : KL_BYTES_NULL;
}

static void receive(struct line *line)
{
    const ssize_t size =
        recv(line->fd, kl_buf_reserve(&line->input, READ_BYTES), READ_BYTES, MSG_DONTWAIT);
    if (size > 0) {
        line->input.size += (size_t)size;
    } else if (size == 0 || errno != EAGAIN) {
        hang_up(line);
    }
}

static void serve(struct line *line, fuzz_responder *respond, void *arg)
{
    for (struct kl_bytes frame; (frame = first_frame(line)).data;) {
        struct kl_buf response = { 0 };
        line->is_holding = !respond(arg, frame, !line->is_holding, &response);
        if (line->is_holding) {
            return;
        }
        send_frame(line, kl_buf_bytes(&response));
        kl_buf_fini(&response);
        kl_buf_consume(&line->input, KL_FRAME_PREFIX_SIZE + frame.size);
    }
}

static void pick_up(void)
{
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        struct line *line = client + 1;
        while (line->fd > 0) {
            line++;
            KL_ASSERT(line < lines + MAX_LINES);
        }
        line->fd = fd;
    }
}

void fuzz_switchboard_turn(fuzz_responder *respond, void *arg)
{
    struct pollfd watched[MAX_LINES + 1] = { [MAX_LINES] = { listener, POLLIN } };
    for (size_t i = 0; i < MAX_LINES; i++) {
        watched[i] = (struct pollfd){ lines[i].fd > 0 ? lines[i].fd : -1, POLLIN };
    }
    poll(watched, KL_COUNT_OF(watched), 1);
    for (size_t i = 0; i < MAX_LINES; i++) {
        if (watched[i].revents) {
            receive(&lines[i]);
        }
    }
    pick_up();
    has_called &= respond != NULL;
    /* Twice, since one answer may be news to a request that is held. */
    for (size_t i = 0; i < (size_t)2 * MAX_LINES; i++) {
        struct line *line = &lines[i % MAX_LINES];
        if (!respond) {
            hang_up(line);
        } else if (line != client) {
            serve(line, respond, arg);
        }
    }
}

bool fuzz_switchboard_send(struct kl_bytes frame)
{
    client->input.size = 0;
    if (client->fd == 0) {
        const struct sockaddr_in address = loopback(fuzz_own_port());
        if (address.sin_port == 0 || has_called) {
            return false;
        }
        has_called = true;
        client->fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (connect(client->fd, (const struct sockaddr *)&address, sizeof(address)) != 0) {
            hang_up(client);
            return false;
        }
    }
    send_frame(client, frame);
    return true;
}

bool fuzz_switchboard_is_waiting(struct kl_bytes *response)
{
    *response = first_frame(client);
    return client->fd > 0 && !response->data;
}
