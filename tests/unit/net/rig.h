/* A test fixture: a real socket server on two loops, and helpers for a blocking client. Each
 * frame tells the server's handler what to do with it. */
#pragma once

#include "klamm/base/executors.h"
#include "klamm/config/config.h"
#include "klamm/net/socket_server.h"
#include "klamm/net/status.h"
#include "unit.h"

#define RIG_LOOPS 2

/* Long enough for a machine that is very busy. */
#define RIG_TIMEOUT_MS 30000

/* Two listeners, of which PEERS is the protected one. */
#define RIG_TWO_LISTENERS                                            \
    "listeners=MAIN://127.0.0.1:0,PEERS://127.0.0.1:0\n"             \
    "listener.security.protocol.map=MAIN:PLAINTEXT,PEERS:PLAINTEXT," \
    "EXTRA:PLAINTEXT\n"                                              \
    "inter.broker.listener.name=PEERS\n"

/* A test frame consists of an API key, one of these operations, a 32-bit argument and a payload. */
enum rig_op {
    RIG_ECHO,    /* Replies with the frame. */
    RIG_PARK,    /* Waits for rig_unpark, then echoes. */
    RIG_OVERLAP, /* Like RIG_PARK, but calls kl_call_allow_overlap. */
    RIG_SKIP,
    RIG_CLOSE,
    RIG_MUTE, /* Echoes, and mutes for the argument's milliseconds. */
    RIG_FILL, /* Replies with as many zero bytes as the argument says. */
};

struct rig {
    struct kl_loop *loops[RIG_LOOPS];
    struct kl_executors *executors;
    struct kl_socket_server *server;
    bool is_stopped;
    void (*handler)(struct kl_call *call); /* Replaces the ops, if set before rig_open. */
    atomic_int started;
    atomic_int abandoned;
};

extern struct rig rig;

/* Builds a config whose only listener is MAIN, with settings as overrides. */
struct kl_config *rig_config(const char *settings);
void rig_open(const char *settings);
void rig_close(void);

/* Returns once the settings are in force. */
void rig_apply(const char *settings);

/* Returns once the loops have done what was posted or ready before the call. */
void rig_settle(void);

/* The call that was parked with this argument, once there is one. */
struct kl_call *rig_parked(int32_t id);
void rig_unpark(int32_t id);

/* The result of either function is valid until the next call of either. */
const struct kl_socket_server_status *rig_status(void);
const struct kl_listener_status *rig_listener(const char *name);

void rig_sleep_1ms(void);

#define RIG_AWAIT(condition)                                                     \
    for (int waited_ms = 0; !(condition); waited_ms++) {                         \
        ck_assert_msg(waited_ms < RIG_TIMEOUT_MS, "never true: %s", #condition); \
        rig_sleep_1ms();                                                         \
    }

int rig_connect(const char *listener);
int rig_connect_from(const char *listener, const char *source);

void rig_append_frame(struct kl_buf *out, int16_t key, enum rig_op op, int32_t arg, size_t payload);
void rig_write(int fd, const void *data, size_t size);
void rig_send(int fd, enum rig_op op, int32_t arg, size_t payload);

/* The next frame without its prefix; it lasts until the next call. */
struct kl_bytes rig_receive(int fd);

/* Asserts that the next frame is the intact echo of a frame with this argument. */
void rig_expect(int fd, int32_t arg);
void rig_ping(int fd);

/* Asserts that the server closes the connection without sending anything more. */
void rig_expect_closed(int fd);

/* Whether neither data nor a close has arrived once the server's loops have caught up. */
bool rig_is_silent(int fd);
