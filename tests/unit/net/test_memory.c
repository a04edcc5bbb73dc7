/* Tests the limits on the memory that clients can make the server hold. */
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "klamm/base/endian.h"
#include "rig.h"

static void announce(int fd, int32_t size, size_t sent)
{
    uint8_t *bytes = kl_calloc(1, 4 + sent);
    kl_store_i32(bytes, size);
    rig_write(fd, bytes, 4 + sent);
    free(bytes);
}

/* Parks a request with Fetch's API key. A Produce frame could stay in the shared read buffer and
 * not be charged. */
static void park_fetch(int fd, int32_t id, size_t payload)
{
    struct kl_buf frame = { 0 };
    rig_append_frame(&frame, 1, RIG_PARK, id, payload);
    rig_write(fd, frame.data, frame.size);
    kl_buf_fini(&frame);
    rig_parked(id);
}

START_TEST(memory_follows_what_arrived_and_not_what_was_announced)
{
    rig_open("");
    for (int i = 0; i < 200; i++) {
        announce(rig_connect("MAIN"), 100000000, 100);
    }
    rig_ping(rig_connect("MAIN"));
    RIG_AWAIT(rig_status()->buffered_bytes >= (size_t)200 * 100);
    rig_settle();
    ck_assert_uint_le(rig_status()->buffered_bytes, (size_t)200 * 2048);
}
END_TEST

START_TEST(a_frame_that_stalls_is_closed_and_a_quiet_connection_is_not)
{
    rig_open("klamm.socket.stall.timeout.ms=100\n");
    const int quiet = rig_connect("MAIN");
    rig_ping(quiet);
    const int in_prefix = rig_connect("MAIN");
    const int in_body = rig_connect("MAIN");
    rig_write(in_prefix, "\0\0", 2);
    announce(in_body, 1000, 999);
    rig_expect_closed(in_prefix);
    rig_expect_closed(in_body);
    rig_ping(quiet);
    ck_assert_uint_eq(rig_status()->buffered_bytes, 0);
}
END_TEST

START_TEST(a_parked_request_holds_no_more_than_itself)
{
    rig_open("");
    struct kl_buf frames = { 0 };
    rig_append_frame(&frames, 1, RIG_PARK, 1, 10000);
    rig_append_frame(&frames, 1, RIG_ECHO, 2, 100);
    rig_write(rig_connect("MAIN"), frames.data, frames.size);
    rig_parked(1);
    rig_settle();
    ck_assert_uint_ge(rig_status()->buffered_bytes, 10000);
    ck_assert_uint_le(rig_status()->buffered_bytes, frames.size);
    kl_buf_fini(&frames);
}
END_TEST

#define SENDERS 6
#define LARGE_BYTES (3 * KL_MIB)

static atomic_int senders_done;

static void *send_large_frames(void *arg)
{
    const int fd = *(const int *)arg;
    for (int32_t i = 0; i < 3; i++) {
        rig_send(fd, RIG_SKIP, i, LARGE_BYTES);
    }
    senders_done++;
    return NULL;
}

START_TEST(frames_larger_than_the_budget_all_finish_one_at_a_time)
{
    rig_open("queued.max.request.bytes=200000\nklamm.socket.stall.timeout.ms=600000\n");
    const int small = rig_connect("MAIN");
    int fds[SENDERS];
    pthread_t threads[SENDERS];
    for (size_t i = 0; i < SENDERS; i++) {
        fds[i] = rig_connect("MAIN");
        ck_assert_int_eq(pthread_create(&threads[i], NULL, send_large_frames, &fds[i]), 0);
    }
    while (senders_done < SENDERS) {
        rig_ping(small);
        /* The bound is the exempt frame, plus the budget, plus one read on each loop. */
        ck_assert_uint_le(rig_status()->buffered_bytes, LARGE_BYTES + 200000 + 400000);
    }
    for (size_t i = 0; i < SENDERS; i++) {
        pthread_join(threads[i], NULL);
        rig_ping(fds[i]);
    }
    ck_assert_uint_eq(rig_status()->buffered_bytes, 0);
}
END_TEST

START_TEST(an_exhausted_budget_pauses_large_frames_but_not_small_or_inter_broker_ones)
{
    rig_open(RIG_TWO_LISTENERS "queued.max.request.bytes=300000\n"
                               "klamm.socket.stall.timeout.ms=600000\n");
    for (int32_t id = 10; id < 30; id++) {
        park_fetch(rig_connect("MAIN"), id, 15000);
    }
    park_fetch(rig_connect("MAIN"), 1, 1000000); /* This frame holds the exemption. */
    const int paused = rig_connect("MAIN");
    const int leaving = rig_connect("MAIN");
    rig_send(paused, RIG_ECHO, 3, 30000);
    rig_send(leaving, RIG_ECHO, 4, 30000);
    ck_assert(rig_is_silent(paused));
    close(leaving);

    const int small = rig_connect("MAIN");
    rig_send(small, RIG_ECHO, 5, 10000);
    rig_expect(small, 5);
    const int peer = rig_connect("PEERS");
    rig_send(peer, RIG_ECHO, 6, 60000);
    rig_expect(peer, 6);
    rig_unpark(1);
    rig_expect(paused, 3);
}
END_TEST

/* Sends the start of a 100 MB frame, as much as the kernel accepts without blocking. */
static int send_unfinished_huge_frame(void)
{
    static uint8_t bytes[2 * KL_MIB];
    kl_store_i32(bytes, 100000000);
    const int fd = rig_connect("MAIN");
    ck_assert_int_gt(send(fd, bytes, sizeof(bytes), MSG_DONTWAIT), 0);
    return fd;
}

START_TEST(huge_frames_leave_room_for_ordinary_ones)
{
    rig_open("queued.max.request.bytes=4000000\nklamm.socket.stall.timeout.ms=6000000\n");
    while (rig_status()->buffered_bytes < 2000000) {
        send_unfinished_huge_frame();
    }
    for (int i = 0; i < 50; i++) {
        send_unfinished_huge_frame();
    }
    const int fd = rig_connect("MAIN");
    rig_send(fd, RIG_ECHO, 1, 1000000);
    rig_expect(fd, 1);
}
END_TEST

START_TEST(a_stalled_frame_is_closed_sooner_while_others_wait_for_memory)
{
    /* The full stall timeout exceeds RIG_TIMEOUT_MS, so only the shortened one can pass the
     * test. */
    rig_open("queued.max.request.bytes=2000\nklamm.socket.stall.timeout.ms=31000\n");
    park_fetch(rig_connect("MAIN"), 1, 15000);
    const int stalled = rig_connect("MAIN");
    announce(stalled, 100000, 20000);
    RIG_AWAIT(rig_status()->buffered_bytes >= 35000);
    rig_settle();
    const int waiting = rig_connect("MAIN");
    rig_send(waiting, RIG_ECHO, 2, 50000);
    rig_expect_closed(stalled);
    rig_expect(waiting, 2);
}
END_TEST

START_TEST(a_client_that_does_not_read_stops_being_served)
{
    rig_open("");
    const int fd = rig_connect("MAIN");
    for (int i = 0; i < 100; i++) {
        rig_send(fd, RIG_FILL, (int32_t)KL_MIB, 0);
    }
    RIG_AWAIT(rig_status()->buffered_bytes >= KL_MIB);
    rig_ping(rig_connect("MAIN"));
    ck_assert_int_lt(rig.started, 50);
    ck_assert_uint_lt(rig_status()->buffered_bytes, 2 * KL_MIB);
    for (int i = 0; i < 100; i++) {
        ck_assert_uint_eq(rig_receive(fd).size, KL_MIB);
    }
}
END_TEST

START_TEST(unread_replies_that_spend_the_budget_are_dropped_at_the_deadline)
{
    rig_open("queued.max.request.bytes=1000000\nklamm.socket.stall.timeout.ms=100\n");
    rig_send(rig_connect("MAIN"), RIG_FILL, (int32_t)(32 * KL_MIB), 0);
    RIG_AWAIT(rig.started == 1 && rig_status()->connections == 0);
    ck_assert_uint_eq(rig_status()->buffered_bytes, 0);
}
END_TEST

START_TEST(a_large_request_may_stay_parked_only_while_memory_is_not_short)
{
    rig_open("queued.max.request.bytes=100000\nklamm.socket.stall.timeout.ms=1000\n");
    const int small = rig_connect("MAIN");
    const int large = rig_connect("MAIN");
    park_fetch(small, 1, 100);
    park_fetch(large, 2, 90000);
    usleep(1200000);
    ck_assert(rig_is_silent(large));

    park_fetch(rig_connect("MAIN"), 3, 15000);
    rig_expect_closed(large);
    ck_assert(rig_is_silent(small));
}
END_TEST

START_TEST(unread_replies_cannot_pile_up_until_the_deadline)
{
    rig_open(RIG_TWO_LISTENERS "queued.max.request.bytes=10000000\n"
                               "klamm.socket.stall.timeout.ms=600000\n");
    const int32_t size = (int32_t)(16 * KL_MIB);
    int fds[6];
    for (int i = 0; i < 6; i++) {
        fds[i] = rig_connect("MAIN");
        rig_send(fds[i], RIG_FILL, size, 0);
        RIG_AWAIT(rig.started == i + 1);
        rig_settle();
    }
    ck_assert_uint_eq(rig_status()->connections, 2);
    rig_ping(rig_connect("MAIN"));
    const int peer = rig_connect("PEERS");
    rig_send(peer, RIG_FILL, size, 0);
    ck_assert_uint_eq(rig_receive(peer).size, size);
    ck_assert_uint_eq(rig_receive(fds[0]).size, size);
}
END_TEST

UNIT_CASE(memory, tc)
{
    tcase_add_checked_fixture(tc, NULL, rig_close);
    tcase_add_test(tc, memory_follows_what_arrived_and_not_what_was_announced);
    tcase_add_test(tc, a_frame_that_stalls_is_closed_and_a_quiet_connection_is_not);
    tcase_add_test(tc, a_parked_request_holds_no_more_than_itself);
    tcase_add_test(tc, frames_larger_than_the_budget_all_finish_one_at_a_time);
    tcase_add_test(tc, an_exhausted_budget_pauses_large_frames_but_not_small_or_inter_broker_ones);
    tcase_add_test(tc, huge_frames_leave_room_for_ordinary_ones);
    tcase_add_test(tc, a_stalled_frame_is_closed_sooner_while_others_wait_for_memory);
    tcase_add_test(tc, a_client_that_does_not_read_stops_being_served);
    tcase_add_test(tc, a_large_request_may_stay_parked_only_while_memory_is_not_short);
    tcase_add_test(tc, unread_replies_cannot_pile_up_until_the_deadline);
    tcase_add_test(tc, unread_replies_that_spend_the_budget_are_dropped_at_the_deadline);
}
