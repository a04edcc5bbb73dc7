/* Tests a socket server's life cycle: binding, changing listeners and loops, and stopping. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "rig.h"

START_TEST(a_taken_port_is_a_one_line_error)
{
    rig_open("");
    const int port = kl_socket_server_port(rig.server, "main");
    char *settings = kl_format("listeners=MAIN://127.0.0.1:%d\n", port);
    const struct kl_socket_server_options options = { .config = rig_config(settings),
                                                      .loops = rig.loops,
                                                      .loop_count = 1 };
    struct kl_socket_server *second = NULL;
    struct kl_error error;
    ck_assert_int_eq(kl_socket_server_new(&options, &second, &error), KL_BUSY);
    char *expected =
        kl_format("listener MAIN cannot listen on 127.0.0.1:%d: Address already in use", port);
    ck_assert_str_eq(error.message, expected);
    kl_config_release(options.config);
    free(expected);
    free(settings);
}
END_TEST

START_TEST(listeners_come_and_go_without_touching_the_others)
{
    rig_open("");
    const int kept = rig_connect("MAIN");
    rig_ping(kept);
    rig_apply(RIG_TWO_LISTENERS);
    ck_assert(rig_listener("PEERS")->is_protected);
    const int added = rig_connect("PEERS");
    rig_send(added, RIG_PARK, 1, 0);
    struct kl_call *call = rig_parked(1);
    rig_apply("");
    rig_expect_closed(added);
    ck_assert_int_eq(rig.abandoned, 1);
    ck_assert_str_eq(kl_call_peer(call)->listener, "PEERS");
    ck_assert_int_eq(kl_socket_server_port(rig.server, "PEERS"), -1);
    rig_ping(kept);
}
END_TEST

/* The label is too long for DNS, so resolving fails without a query. */
#define NO_SUCH_HOST "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"

static void assert_refused(const char *settings, const char *cause)
{
    struct kl_config *config = rig_config(settings);
    struct kl_error error;
    ck_assert_int_ne(kl_socket_server_check(rig.server, config, false, &error), KL_OK);
    ck_assert_msg(strstr(error.message, cause), "the cause was: %s", error.message);
    kl_config_release(config);
}

START_TEST(a_change_that_cannot_work_is_refused_and_does_not_hold_up_the_rest)
{
    rig_open("");
    char *clash = kl_format(RIG_TWO_LISTENERS "listeners=MAIN://127.0.0.1:0,PEERS://127.0.0.1:%d\n",
                            kl_socket_server_port(rig.server, "MAIN"));
    assert_refused(clash, "listener PEERS cannot listen");
    assert_refused("listener.name.main.max.connections=0\n", "max.connections cannot be lowered");
    assert_refused("max.connection.creation.rate=0\n", "creation.rate cannot be lowered");

    assert_refused("max.connections.per.ip.overrides=" NO_SUCH_HOST ":1\n", "cannot resolve");

    rig_apply(clash);
    ck_assert_str_eq(rig_listener("PEERS")->stopped_by, "its address could not be bound");
    rig_apply("max.connections=0\nmax.connections.per.ip=1\n");
    rig_ping(rig_connect("MAIN"));
    rig_expect_closed(rig_connect("MAIN"));
    free(clash);
}
END_TEST

START_TEST(a_name_that_does_not_resolve_blocks_no_later_change)
{
    rig_open("");
    rig_apply("max.connections.per.ip.overrides=" NO_SUCH_HOST ":1,localhost:0\n");
    struct kl_config *config =
        rig_config("max.connections.per.ip.overrides=" NO_SUCH_HOST ":1,localhost:0\n"
                   "max.connections=5\n");
    ck_assert_ok(kl_socket_server_check(rig.server, config, true, NULL));
    kl_socket_server_reload(rig.server, config);
    kl_config_release(config);
    RIG_AWAIT(rig_status()->max_connections == 5);
    rig_expect_closed(rig_connect("MAIN"));
}
END_TEST

START_TEST(a_listener_backs_off_while_there_are_no_descriptors)
{
    rig_open("");
    const int established = rig_connect("MAIN");
    rig_ping(established);
    rig_settle();
    struct rlimit before;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &before), 0);
    const int next_fd = dup(established);
    close(next_fd);
    ck_assert_int_eq(
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ (rlim_t)next_fd + 1, before.rlim_max }), 0);
    const int waiting = rig_connect("MAIN");
    RIG_AWAIT(!rig_listener("MAIN")->is_accepting);
    ck_assert_ptr_nonnull(strstr(rig_listener("MAIN")->stopped_by, "descriptors"));
    rig_ping(established);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &before), 0);
    rig_ping(waiting);
}
END_TEST

static int count_on_second_loop(int32_t first_id, int32_t count)
{
    int on_second = 0;
    for (int32_t id = first_id; id < first_id + count; id++) {
        rig_send(rig_connect("MAIN"), RIG_PARK, id, 0);
        on_second += kl_call_loop(rig_parked(id)) == rig.loops[1];
    }
    return on_second;
}

START_TEST(connections_spread_over_the_loops_that_take_them)
{
    rig_open("");
    ck_assert_int_eq(count_on_second_loop(0, 11), 5);
    kl_socket_server_set_loops(rig.server, rig.loops, 1);
    rig_settle();
    ck_assert_int_eq(count_on_second_loop(11, 6), 0);
    kl_socket_server_set_loops(rig.server, rig.loops, 2);
    rig_settle();
    ck_assert_int_eq(count_on_second_loop(17, 6), 6);
}
END_TEST

START_TEST(the_local_link_is_outside_every_limit)
{
    rig_open("max.connections=0\nconnections.max.idle.ms=200\nsocket.request.max.bytes=100\n");
    int fd = -1;
    ck_assert_ok(kl_socket_server_connect_local(rig.server, &fd, NULL));
    ck_assert_int_eq(fcntl(fd, F_SETFL, 0), 0);
    usleep(400000);
    rig_send(fd, RIG_ECHO, 1, 1000);
    rig_expect(fd, 1);
    ck_assert_uint_eq(rig_status()->connections, 0);
}
END_TEST

static void *stop_with_long_drain(void *arg)
{
    kl_socket_server_stop(rig.server, 10 * (int64_t)RIG_TIMEOUT_MS);
    return arg;
}

START_TEST(stopping_lets_requests_in_progress_finish)
{
    rig_open("");
    const int quiet = rig_connect("MAIN");
    const int busy = rig_connect("MAIN");
    rig_send(busy, RIG_PARK, 1, 0);
    rig_parked(1);
    pthread_t stopper;
    ck_assert_int_eq(pthread_create(&stopper, NULL, stop_with_long_drain, NULL), 0);
    rig_expect_closed(quiet);
    rig_unpark(1);
    rig_expect(busy, 1);
    rig_expect_closed(busy);
    pthread_join(stopper, NULL);
    rig.is_stopped = true;
    ck_assert_int_eq(rig.abandoned, 0);
    int fd = -1;
    ck_assert_int_eq(kl_socket_server_connect_local(rig.server, &fd, NULL), KL_CLOSED);
}
END_TEST

START_TEST(stopping_abandons_calls_after_the_drain_timeout)
{
    rig_open("");
    const int fd = rig_connect("MAIN");
    rig_send(fd, RIG_PARK, 1, 50000);
    rig_parked(1);
    kl_socket_server_stop(rig.server, 20);
    rig.is_stopped = true;
    ck_assert_int_eq(rig.abandoned, 1);
    rig_expect_closed(fd);
}
END_TEST

UNIT_CASE(server, tc)
{
    tcase_add_checked_fixture(tc, NULL, rig_close);
    tcase_add_test(tc, a_taken_port_is_a_one_line_error);
    tcase_add_test(tc, listeners_come_and_go_without_touching_the_others);
    tcase_add_test(tc, a_change_that_cannot_work_is_refused_and_does_not_hold_up_the_rest);
    tcase_add_test(tc, a_name_that_does_not_resolve_blocks_no_later_change);
    tcase_add_test(tc, a_listener_backs_off_while_there_are_no_descriptors);
    tcase_add_test(tc, connections_spread_over_the_loops_that_take_them);
    tcase_add_test(tc, the_local_link_is_outside_every_limit);
    tcase_add_test(tc, stopping_lets_requests_in_progress_finish);
    tcase_add_test(tc, stopping_abandons_calls_after_the_drain_timeout);
}
