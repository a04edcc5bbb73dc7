/* The test socket server and its blocking client; see rig.h. */
#include "rig.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "klamm/base/endian.h"
#include "klamm/base/logging.h"

#define MAX_PARKED 64
#define HEADER_BYTES 8

struct rig rig;

static struct kl_call *_Atomic parked[MAX_PARKED];
static struct kl_arena status_arena;
static struct kl_buf received;

static void echo(struct kl_call *call)
{
    kl_buf_append(&kl_call_begin_reply(call)->buf, kl_call_frame(call), kl_call_frame_size(call));
    kl_call_reply(call);
}

static void on_abandoned(void *arg)
{
    (void)arg;
    rig.abandoned++;
}

static void on_call(void *arg, struct kl_call *call)
{
    (void)arg;
    rig.started++;
    if (rig.handler) {
        rig.handler(call);
        return;
    }
    const enum rig_op op = (enum rig_op)kl_load_i16(kl_call_frame(call) + 2);
    const int32_t argument = kl_load_i32(kl_call_frame(call) + 4);
    if (op == RIG_PARK || op == RIG_OVERLAP) {
        kl_call_on_abandoned(call, on_abandoned, NULL);
        if (op == RIG_OVERLAP) {
            kl_call_allow_overlap(call);
        }
        parked[argument] = call;
    } else if (op == RIG_SKIP) {
        kl_call_skip_reply(call);
    } else if (op == RIG_CLOSE) {
        kl_call_close(call, KL_CLOSE_FAILED, "it asked for that");
    } else if (op == RIG_FILL) {
        memset(kl_buf_extend(&kl_call_begin_reply(call)->buf, (size_t)argument), 0,
               (size_t)argument);
        kl_call_reply(call);
    } else {
        kl_call_mute(call, op == RIG_MUTE ? argument : 0);
        echo(call);
    }
}

struct kl_config *rig_config(const char *settings)
{
    char *text = kl_format("listeners=MAIN://127.0.0.1:0\n"
                           "listener.security.protocol.map=MAIN:PLAINTEXT\n"
                           "inter.broker.listener.name=MAIN\n%s",
                           settings);
    struct kl_config *config = kl_config_from_text(text);
    free(text);
    return config;
}

void rig_open(const char *settings)
{
    kl_logger_set_level(KL_LOGGER_NET, KL_LEVEL_FATAL);
    for (size_t i = 0; i < RIG_LOOPS; i++) {
        rig.loops[i] = kl_loop_new("processor");
        kl_loop_start(rig.loops[i]);
    }
    rig.executors = kl_executors_new();
    const struct kl_socket_server_options options = { .config = rig_config(settings),
                                                      .loops = rig.loops,
                                                      .loop_count = RIG_LOOPS,
                                                      .executors = rig.executors,
                                                      .on_call = on_call };
    struct kl_error error = { "" };
    ck_assert_msg(kl_socket_server_new(&options, &rig.server, &error) == KL_OK, "%s",
                  error.message);
    ck_assert_ok(kl_socket_server_start(rig.server, NULL));
    kl_config_release(options.config);
}

void rig_close(void)
{
    if (!rig.server) {
        return;
    }
    if (!rig.is_stopped) {
        kl_socket_server_stop(rig.server, 0);
    }
    for (int32_t id = 0; id < MAX_PARKED; id++) {
        if (parked[id]) {
            rig_unpark(id);
        }
    }
    kl_executors_free(rig.executors);
    for (size_t i = 0; i < RIG_LOOPS; i++) {
        kl_loop_stop(rig.loops[i]);
        kl_loop_free(rig.loops[i]);
    }
    kl_socket_server_free(rig.server);
    kl_arena_fini(&status_arena);
    kl_buf_fini(&received);
    rig = (struct rig){ 0 };
}

static void do_nothing(void *arg)
{
    (void)arg;
}

void rig_settle(void)
{
    /* Ten rounds cover the longest chain of tasks: an accept, the transfer to a processor, and
     * the two phases of an eviction. */
    for (size_t i = 0; i < (size_t)RIG_LOOPS * 10; i++) {
        kl_loop_call_and_wait(rig.loops[i % RIG_LOOPS], do_nothing, NULL);
    }
}

void rig_apply(const char *settings)
{
    struct kl_config *config = rig_config(settings);
    kl_socket_server_apply(rig.server, config);
    kl_config_release(config);
    kl_executors_drain(rig.executors);
    rig_settle();
}

struct kl_call *rig_parked(int32_t id)
{
    RIG_AWAIT(parked[id] != NULL);
    return parked[id];
}

static void echo_later(void *call)
{
    echo(call);
}

void rig_unpark(int32_t id)
{
    struct kl_call *call = rig_parked(id);
    parked[id] = NULL;
    kl_loop_call_and_wait(kl_call_loop(call), echo_later, call);
}

const struct kl_socket_server_status *rig_status(void)
{
    kl_arena_fini(&status_arena);
    struct kl_socket_server_status *status =
        KL_ARENA_NEW(&status_arena, struct kl_socket_server_status);
    kl_socket_server_describe(rig.server, &status_arena, status);
    return status;
}

const struct kl_listener_status *rig_listener(const char *name)
{
    const struct kl_socket_server_status *status = rig_status();
    KL_EACH(listener, status->listeners) {
        if (strcmp(listener->name, name) == 0) {
            return listener;
        }
    }
    ck_abort_msg("there is no listener %s", name);
}

void rig_sleep_1ms(void)
{
    usleep(1000);
}

int rig_connect_from(const char *listener, const char *source)
{
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_ge(fd, 0);
    const struct timeval timeout = { .tv_sec = RIG_TIMEOUT_MS / 1000 };
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    struct sockaddr_in address = { .sin_family = AF_INET };
    if (source) {
        inet_pton(AF_INET, source, &address.sin_addr);
        ck_assert_int_eq(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    }
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons((uint16_t)kl_socket_server_port(rig.server, listener));
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    return fd;
}

int rig_connect(const char *listener)
{
    return rig_connect_from(listener, NULL);
}

static uint8_t payload_byte(int32_t arg, size_t position)
{
    return (uint8_t)((position % 251) + (size_t)arg);
}

void rig_append_frame(struct kl_buf *out, int16_t key, enum rig_op op, int32_t arg, size_t payload)
{
    uint8_t *frame = kl_buf_extend(out, 4 + HEADER_BYTES + payload);
    kl_store_i32(frame, (int32_t)(HEADER_BYTES + payload));
    kl_store_i16(frame + 4, key);
    kl_store_i16(frame + 6, (int16_t)op);
    kl_store_i32(frame + 8, arg);
    for (size_t i = 0; i < payload; i++) {
        frame[4 + HEADER_BYTES + i] = payload_byte(arg, i);
    }
}

void rig_write(int fd, const void *data, size_t size)
{
    ck_assert_int_eq(send(fd, data, size, MSG_NOSIGNAL), (ssize_t)size);
}

void rig_send(int fd, enum rig_op op, int32_t arg, size_t payload)
{
    struct kl_buf frame = { 0 };
    rig_append_frame(&frame, 0, op, arg, payload);
    rig_write(fd, frame.data, frame.size);
    kl_buf_fini(&frame);
}

struct kl_bytes rig_receive(int fd)
{
    uint8_t prefix[4] = { 0 };
    ck_assert_int_eq(recv(fd, prefix, sizeof(prefix), MSG_WAITALL), sizeof(prefix));
    const size_t size = (size_t)kl_load_i32(prefix);
    received.size = 0;
    uint8_t *frame = kl_buf_extend(&received, size);
    ck_assert_int_eq(recv(fd, frame, size, MSG_WAITALL), (ssize_t)size);
    return kl_buf_bytes(&received);
}

void rig_expect(int fd, int32_t arg)
{
    const struct kl_bytes frame = rig_receive(fd);
    ck_assert_uint_ge(frame.size, HEADER_BYTES);
    ck_assert_int_eq(kl_load_i32(frame.data + 4), arg);
    size_t intact = HEADER_BYTES;
    while (intact < frame.size && frame.data[intact] == payload_byte(arg, intact - HEADER_BYTES)) {
        intact++;
    }
    ck_assert_uint_eq(intact, frame.size);
}

void rig_ping(int fd)
{
    rig_send(fd, RIG_ECHO, 77, 0);
    rig_expect(fd, 77);
}

void rig_expect_closed(int fd)
{
    char byte = 0;
    const ssize_t size = recv(fd, &byte, 1, 0);
    ck_assert_msg(size == 0 || (size < 0 && errno == ECONNRESET), "still open: recv gave %zd",
                  size);
    close(fd);
}

bool rig_is_silent(int fd)
{
    rig_settle();
    return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 0;
}
