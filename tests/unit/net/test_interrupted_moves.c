/* Tests what may happen to a connection or its server while a move is in progress. Both connections
 * have an open call, so the one that is chosen cannot leave yet. Each test runs at several times
 * after the start of the move, and expects the same in every phase. */
#include <unistd.h>

#include "connection/conn_move.h"
#include "rig.h"
#include "server_state.h"

#define CLIENT_COUNT 2

/* While traffic is measured, while the chosen connection waits, and after the wait has ended. */
static const unsigned delays_ms[] = { 0, 400, 1000 };

static int fds[CLIENT_COUNT];

/* Each client also has a request behind its open call. */
static void begin_move(unsigned delay_ms)
{
    rig_open(RIG_TWO_LISTENERS);
    for (int i = 0; i < CLIENT_COUNT; i++) {
        fds[i] = rig_connect("PEERS");
        rig_ping(fds[i]);
    }
    kl_conn_move_start(rig.server->processors[0], rig.server->processors[1], 1);
    rig_settle();
    for (int i = 0; i < CLIENT_COUNT; i++) {
        struct kl_buf frames = { 0 };
        rig_append_frame(&frames, 0, RIG_PARK, i, 0);
        rig_append_frame(&frames, 0, RIG_ECHO, CLIENT_COUNT + i, 0);
        rig_write(fds[i], frames.data, frames.size);
        kl_buf_fini(&frames);
        rig_parked(i);
    }
    usleep(delay_ms * 1000);
}

static void expect_all_closed(void)
{
    for (int i = 0; i < CLIENT_COUNT; i++) {
        rig_expect_closed(fds[i]);
    }
}

START_TEST(every_request_is_answered_however_long_the_open_call_takes)
{
    begin_move(delays_ms[_i]);
    for (int i = 0; i < CLIENT_COUNT; i++) {
        rig_unpark(i);
        rig_expect(fds[i], i);
        rig_expect(fds[i], CLIENT_COUNT + i);
        rig_ping(fds[i]);
    }
    ck_assert_uint_eq(rig_listener("PEERS")->connections, CLIENT_COUNT);
}
END_TEST

START_TEST(removing_the_listener_closes_its_connections)
{
    begin_move(delays_ms[_i]);
    rig_apply("");
    expect_all_closed();
    RIG_AWAIT(kl_processor_load(rig.server->processors[0]) == 0);
    ck_assert_uint_eq(kl_processor_load(rig.server->processors[1]), 0);
}
END_TEST

START_TEST(stopping_the_server_ends_the_move)
{
    begin_move(delays_ms[_i]);
    kl_socket_server_stop(rig.server, 0);
    rig.is_stopped = true;
    expect_all_closed();
}
END_TEST

UNIT_CASE(interrupted_moves, tc)
{
    tcase_add_checked_fixture(tc, NULL, rig_close);
    tcase_add_loop_test(tc, every_request_is_answered_however_long_the_open_call_takes, 0,
                        KL_COUNT_OF(delays_ms));
    tcase_add_loop_test(tc, removing_the_listener_closes_its_connections, 0,
                        KL_COUNT_OF(delays_ms));
    tcase_add_loop_test(tc, stopping_the_server_ends_the_move, 0, KL_COUNT_OF(delays_ms));
}
