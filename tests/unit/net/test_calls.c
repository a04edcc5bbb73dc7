/* Tests request framing, reply order, and the ways in which a call can end. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "klamm/base/clock.h"
#include "klamm/base/endian.h"
#include "rig.h"

struct stream {
    int fd;
    struct kl_buf bytes;
    struct kl_rng rng;
};

static void *write_in_random_pieces(void *arg)
{
    struct stream *stream = arg;
    for (size_t sent = 0; sent < stream->bytes.size;) {
        const size_t wanted = 1 + kl_rng_below(&stream->rng, 2U << kl_rng_below(&stream->rng, 18));
        const ssize_t size = send(stream->fd, stream->bytes.data + sent,
                                  KL_MIN(wanted, stream->bytes.size - sent), MSG_NOSIGNAL);
        if (size <= 0) {
            break;
        }
        sent += (size_t)size;
    }
    return NULL;
}

START_TEST(frames_of_any_size_arrive_intact_however_they_are_split)
{
    rig_open("");
    struct stream stream = { rig_connect("MAIN"), .rng = unit_rng() };
    for (int32_t i = 0; i < 400; i++) {
        const size_t payload = kl_rng_below(&stream.rng, 1U << kl_rng_below(&stream.rng, 20));
        rig_append_frame(&stream.bytes, (int16_t)(i % 2), RIG_ECHO, i, payload);
    }
    pthread_t writer;
    ck_assert_int_eq(pthread_create(&writer, NULL, write_in_random_pieces, &stream), 0);
    for (int32_t i = 0; i < 400; i++) {
        rig_expect(stream.fd, i);
    }
    pthread_join(writer, NULL);
    kl_buf_fini(&stream.bytes);
    RIG_AWAIT(rig_status()->buffered_bytes == 0);
}
END_TEST

START_TEST(a_request_waits_for_the_one_before_it)
{
    rig_open("");
    const int fd = rig_connect("MAIN");
    rig_send(fd, RIG_PARK, 1, 0);
    rig_send(fd, RIG_SKIP, 2, 0);
    rig_send(fd, RIG_ECHO, 3, 0);
    rig_parked(1);
    ck_assert(rig_is_silent(fd));
    ck_assert_int_eq(rig.started, 1);
    rig_unpark(1);
    rig_expect(fd, 1);
    rig_expect(fd, 3);
}
END_TEST

START_TEST(overlapping_calls_reply_in_order_and_hold_back_other_apis)
{
    rig_open("");
    const int fd = rig_connect("MAIN");
    struct kl_buf frames = { 0 };
    rig_append_frame(&frames, 0, RIG_OVERLAP, 1, 20000);
    rig_append_frame(&frames, 0, RIG_OVERLAP, 2, 20000);
    rig_append_frame(&frames, 3, RIG_ECHO, 3, 20000);
    rig_write(fd, frames.data, frames.size);
    kl_buf_fini(&frames);
    rig_unpark(2);
    ck_assert(rig_is_silent(fd));
    ck_assert_int_eq(rig.started, 2);

    /* Reuse the shared read buffer, which the parked frame was read into. */
    const int other = rig_connect("MAIN");
    for (int32_t i = 0; i < 20; i++) {
        rig_send(other, RIG_ECHO, i, 50000);
        rig_expect(other, i);
    }
    rig_unpark(1);
    for (int32_t i = 1; i <= 3; i++) {
        rig_expect(fd, i);
    }
}
END_TEST

START_TEST(the_overlap_has_a_cap)
{
    rig_open("");
    const int fd = rig_connect("MAIN");
    for (int32_t i = 0; i <= KL_CALL_MAX_OVERLAP; i++) {
        rig_send(fd, RIG_OVERLAP, i, 0);
    }
    rig_parked(KL_CALL_MAX_OVERLAP - 1);
    rig_settle();
    ck_assert_int_eq(rig.started, KL_CALL_MAX_OVERLAP);
    rig_unpark(0);
    rig_parked(KL_CALL_MAX_OVERLAP);
}
END_TEST

START_TEST(closing_comes_after_earlier_replies_and_before_later_requests)
{
    rig_open("");
    const int fd = rig_connect("MAIN");
    rig_send(fd, RIG_OVERLAP, 1, 0);
    rig_send(fd, RIG_CLOSE, 2, 0);
    rig_send(fd, RIG_ECHO, 3, 0);
    RIG_AWAIT(rig.started == 2);
    rig_unpark(1);
    rig_expect(fd, 1);
    rig_expect_closed(fd);
    ck_assert_int_eq(rig.started, 2);
}
END_TEST

START_TEST(a_bad_size_closes_that_connection_alone)
{
    rig_open("socket.request.max.bytes=1000\n");
    const int bystander = rig_connect("MAIN");
    const int32_t sizes[] = { -1, 0, KL_CALL_MIN_FRAME_BYTES - 1, 1001, INT32_MAX, INT32_MIN };
    for (size_t i = 0; i < KL_COUNT_OF(sizes); i++) {
        const int fd = rig_connect("MAIN");
        struct kl_buf bytes = { 0 };
        rig_append_frame(&bytes, 0, RIG_ECHO, 1, 992);
        kl_store_i32(kl_buf_extend(&bytes, 4), sizes[i]);
        rig_write(fd, bytes.data, bytes.size);
        kl_buf_fini(&bytes);
        rig_expect(fd, 1);
        rig_expect_closed(fd);
    }
    rig_ping(bystander);
}
END_TEST

static atomic_int closes_seen;
static struct kl_conn_watch watch;

static void on_closed(struct kl_conn_watch *closed)
{
    closes_seen += closed == &watch;
}

static void watch_connection(void *call)
{
    watch.on_closed = on_closed;
    ck_assert(kl_call_watch_connection(call, &watch));
}

START_TEST(a_parked_call_learns_that_its_client_left_and_stays_valid)
{
    rig_open("");
    const int fd = rig_connect_from("MAIN", "127.0.0.9");
    rig_send(fd, RIG_PARK, 1, 0);
    struct kl_call *call = rig_parked(1);
    kl_loop_call_and_wait(kl_call_loop(call), watch_connection, call);
    close(fd);
    RIG_AWAIT(closes_seen == 1);
    ck_assert_int_eq(rig.abandoned, 1);
    ck_assert_uint_eq(rig_status()->connections, 0);
    ck_assert_str_eq(kl_call_peer(call)->host, "127.0.0.9");
    ck_assert_str_eq(kl_call_peer(call)->listener, "MAIN");
    rig_unpark(1);
}
END_TEST

START_TEST(requests_sent_before_a_hangup_still_take_effect)
{
    rig_open("");
    const int fd = rig_connect("MAIN");
    rig_send(fd, RIG_PARK, 1, 0);
    rig_parked(1);
    for (int32_t i = 0; i < 10; i++) {
        rig_send(fd, RIG_SKIP, i, 100);
    }
    close(fd);
    RIG_AWAIT(rig.abandoned == 1);
    rig_unpark(1);
    RIG_AWAIT(rig_status()->connections == 0);
    ck_assert_int_eq(rig.started, 11);
}
END_TEST

START_TEST(a_muted_connection_gets_its_reply_and_then_waits)
{
    rig_open("");
    const int fd = rig_connect("MAIN");
    const int64_t began_ms = kl_monotonic_ms();
    rig_send(fd, RIG_MUTE, 500, 0);
    rig_send(fd, RIG_ECHO, 2, 0);
    rig_expect(fd, 500);
    rig_apply("connections.max.idle.ms=50\n"); /* A throttled connection must not count as idle. */
    rig_expect(fd, 2);
    ck_assert_int_ge(kl_monotonic_ms() - began_ms, 250);
}
END_TEST

#define FILE_BYTES (24 * KL_MIB)

static struct kl_pin pin;
static const size_t extent_sizes[] = { 1, 0, 5000, 70000, 12000, 12000, FILE_BYTES - 100, 3 };

static void on_unpinned(struct kl_pin *unpinned)
{
    close(unpinned->fd);
}

static void reply_from_file(struct kl_call *call)
{
    struct kl_chain *chain = kl_call_begin_reply(call);
    for (size_t i = 0; i < KL_COUNT_OF(extent_sizes); i++) {
        kl_buf_append(&chain->buf, "ab", i % 3);
        kl_chain_splice(chain, (struct kl_extent){ &pin, (int64_t)i, extent_sizes[i] });
    }
    kl_call_reply(call);
}

static uint8_t *open_rig_with_file(void)
{
    uint8_t *contents = kl_alloc(FILE_BYTES);
    kl_random_fill(contents, FILE_BYTES);
    char *path = kl_format("%s/segment", unit_scratch_dir());
    pin = (struct kl_pin){ .fd = open(path, O_RDWR | O_CREAT, 0600),
                           .intact_size = FILE_BYTES,
                           .on_unpinned = on_unpinned };
    free(path);
    kl_ref_init(&pin.ref);
    ck_assert_int_eq(write(pin.fd, contents, FILE_BYTES), FILE_BYTES);
    rig.handler = reply_from_file;
    rig_open("");
    pin.executor = rig.executors->of[KL_WORK_METADATA];
    return contents;
}

START_TEST(extents_arrive_in_their_places)
{
    uint8_t *contents = open_rig_with_file();
    struct kl_buf expected = { 0 };
    for (size_t i = 0; i < KL_COUNT_OF(extent_sizes); i++) {
        kl_buf_append(&expected, "ab", i % 3);
        kl_buf_append(&expected, contents + i, extent_sizes[i]);
    }
    const int fd = rig_connect("MAIN");
    rig_send(fd, RIG_ECHO, 1, 0);
    rig_send(fd, RIG_ECHO, 2, 0);
    ck_assert(kl_bytes_equal(rig_receive(fd), kl_buf_bytes(&expected)));
    ck_assert(kl_bytes_equal(rig_receive(fd), kl_buf_bytes(&expected)));
    RIG_AWAIT(pin.ref.count == 1);
    kl_buf_fini(&expected);
    free(contents);
}
END_TEST

START_TEST(a_truncation_closes_a_connection_that_has_the_cut_bytes_queued)
{
    uint8_t *contents = open_rig_with_file();
    const int fd = rig_connect("MAIN");
    rig_send(fd, RIG_ECHO, 1, 0);
    RIG_AWAIT(!rig_is_silent(fd));
    pin.intact_size = FILE_BYTES - 1000;
    const ssize_t size = recv(fd, contents, FILE_BYTES, MSG_WAITALL);
    ck_assert_int_lt(size, FILE_BYTES - 1000);
    rig_expect_closed(fd);
    RIG_AWAIT(pin.ref.count == 1);
    free(contents);
}
END_TEST

static atomic_int slow_calls_before_other;

static void take_long_unless_other(struct kl_call *call)
{
    if (kl_load_i32(kl_call_frame(call) + 4) == 1) {
        slow_calls_before_other = rig.started - 1;
    } else if (slow_calls_before_other == 0) {
        usleep(100000);
    }
    kl_call_skip_reply(call);
}

START_TEST(a_pipeline_of_slow_requests_lets_other_connections_in)
{
    rig.handler = take_long_unless_other;
    rig_open("");
    kl_socket_server_set_loops(rig.server, rig.loops, 1);
    const int busy = rig_connect("MAIN");
    const int other = rig_connect("MAIN");
    RIG_AWAIT(rig_status()->connections == 2);
    struct kl_buf frames = { 0 };
    for (int i = 0; i < 100; i++) {
        rig_append_frame(&frames, 1, RIG_SKIP, 0, 0);
    }
    rig_write(busy, frames.data, frames.size);
    RIG_AWAIT(rig.started > 0);
    rig_send(other, RIG_SKIP, 1, 0);
    RIG_AWAIT(rig.started == 101 && slow_calls_before_other > 0);
    ck_assert_int_lt(slow_calls_before_other, 100);
    kl_buf_fini(&frames);
}
END_TEST

UNIT_CASE(calls, tc)
{
    tcase_add_checked_fixture(tc, NULL, rig_close);
    tcase_add_test(tc, frames_of_any_size_arrive_intact_however_they_are_split);
    tcase_add_test(tc, a_request_waits_for_the_one_before_it);
    tcase_add_test(tc, overlapping_calls_reply_in_order_and_hold_back_other_apis);
    tcase_add_test(tc, the_overlap_has_a_cap);
    tcase_add_test(tc, closing_comes_after_earlier_replies_and_before_later_requests);
    tcase_add_test(tc, a_bad_size_closes_that_connection_alone);
    tcase_add_test(tc, a_parked_call_learns_that_its_client_left_and_stays_valid);
    tcase_add_test(tc, requests_sent_before_a_hangup_still_take_effect);
    tcase_add_test(tc, a_muted_connection_gets_its_reply_and_then_waits);
    tcase_add_test(tc, extents_arrive_in_their_places);
    tcase_add_test(tc, a_truncation_closes_a_connection_that_has_the_cut_bytes_queued);
    tcase_add_test(tc, a_pipeline_of_slow_requests_lets_other_connections_in);
}
