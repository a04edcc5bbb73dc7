/* Tests how much buffer memory a connection takes, in the process and in the kernel. */
#include <arpa/inet.h>
#include <linux/tcp.h>
#include <string.h>
#include <unistd.h>

#include "transport/socket.h"
#include "transport/stream.h"
#include "unit.h"

#define UNSENT_BYTES (160 * KL_KIB)

static void set_send_buffer(int fd, int size)
{
    ck_assert_int_eq(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size)), 0);
}

static int send_buffer_of(int fd)
{
    int size = 0;
    socklen_t option_size = sizeof(size);
    ck_assert_int_eq(getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, &option_size), 0);
    return size;
}

START_TEST(a_stream_with_a_full_socket_holds_only_its_unsent_bytes)
{
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    set_send_buffer(ends[0], 16 * KL_KIB);
    struct kl_stream stream = { .fd = ends[0] };
    for (size_t i = 0; i < UNSENT_BYTES; i++) {
        *kl_buf_extend(&stream.unsent, 1) = (uint8_t)(i % 251);
    }

    static uint8_t received[UNSENT_BYTES];
    size_t size = 0;
    size_t full_count = 0;
    while (size < UNSENT_BYTES) {
        full_count += kl_stream_flush(&stream, NULL) == KL_AGAIN;
        ck_assert_uint_eq(stream.unsent.capacity, stream.unsent.size);
        const ssize_t part = read(ends[1], received + size, UNSENT_BYTES - size);
        ck_assert_int_gt(part, 0);
        size += (size_t)part;
    }
    ck_assert_uint_gt(full_count, 0);
    for (size_t i = 0; i < UNSENT_BYTES; i++) {
        if (received[i] != i % 251) {
            ck_abort_msg("byte %zu is wrong", i);
        }
    }
    kl_stream_close(&stream);
    close(ends[1]);
}
END_TEST

/* Connects fd over loopback, and makes enough round trips for the kernel to time a short one.
 * Returns the other end. */
static int connect_nearby(int fd)
{
    union kl_sockaddr address = { .v4 = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) } };
    socklen_t size = sizeof(address.v4);
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(listener, &address.any, size), 0);
    ck_assert_int_eq(listen(listener, 1), 0);
    ck_assert_int_eq(getsockname(listener, &address.any, &size), 0);
    ck_assert_int_eq(connect(fd, &address.any, size), 0);
    const int peer = accept(listener, NULL, NULL);
    close(listener);
    for (int i = 0; i < 100; i++) {
        char byte = 0;
        ck_assert(write(fd, &byte, 1) == 1 && read(peer, &byte, 1) == 1 &&
                  write(peer, &byte, 1) == 1 && read(fd, &byte, 1) == 1);
    }
    return peer;
}

static uint32_t min_rtt_us(int fd)
{
    struct tcp_info info = { .tcpi_min_rtt = UINT32_MAX };
    socklen_t size = sizeof(info);
    ck_assert_int_eq(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size), 0);
    return info.tcpi_min_rtt;
}

static bool use_algorithm(int fd, const char *name)
{
    return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)) == 0;
}

static const struct {
    bool wants_bbr;
    bool is_connected; /* Until it is, the round-trip time counts as infinite. */
} links[] = { { true, true }, { true, false }, { false, true } };

/* Every kernel allows Reno, but not every one has BBR, and a slow machine may have no short round
 * trip. So the expected size follows from what the kernel reports. */
START_TEST(only_a_nearby_peer_under_bbr_gets_a_fixed_send_buffer)
{
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(use_algorithm(fd, "reno"));
    const bool has_bbr = links[_i].wants_bbr && use_algorithm(fd, "bbr");
    const int peer = links[_i].is_connected ? connect_nearby(fd) : -1;
    const int fixed = socket(AF_INET, SOCK_STREAM, 0);
    set_send_buffer(fixed, 200 * KL_KIB);

    const int expected = send_buffer_of(has_bbr && min_rtt_us(fd) <= 50 ? fixed : fd);
    kl_socket_fit_send_buffer(fd);
    ck_assert_int_eq(send_buffer_of(fd), expected);
    close(fixed);
    close(fd);
    if (peer >= 0) {
        close(peer);
    }
}
END_TEST

UNIT_CASE(transport, tc)
{
    tcase_add_test(tc, a_stream_with_a_full_socket_holds_only_its_unsent_bytes);
    tcase_add_loop_test(tc, only_a_nearby_peer_under_bbr_gets_a_fixed_send_buffer, 0,
                        KL_COUNT_OF(links));
}
