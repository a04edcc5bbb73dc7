/* Tests the connection limits across threads: eviction over several loops, and counts under
 * concurrent connects and closes. The integration tests cover each rule through a whole broker. */
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "rig.h"

#define CLIENTS 12

static int connect_and_ping(const char *listener)
{
    const int fd = rig_connect(listener);
    rig_ping(fd);
    return fd;
}

START_TEST(victims_are_the_least_recently_used_of_all_loops_and_no_more)
{
    rig_open(RIG_TWO_LISTENERS "max.connections=12\nconnections.max.idle.ms=-1\n");
    struct kl_rng rng = unit_rng();
    int fds[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        fds[i] = connect_and_ping("MAIN");
        const size_t other = kl_rng_below(&rng, i + 1);
        const int moved = fds[other];
        fds[other] = fds[i];
        fds[i] = moved;
    }
    for (size_t i = 0; i < CLIENTS; i++) {
        rig_ping(fds[i]);
    }
    for (size_t i = 0; i < 3; i++) {
        connect_and_ping("PEERS");
        rig_expect_closed(fds[i]);
        ck_assert(rig_is_silent(fds[i + 1]));
    }
    rig_apply(RIG_TWO_LISTENERS "max.connections=7\nconnections.max.idle.ms=-1\n");
    for (size_t i = 3; i < 8; i++) {
        rig_expect_closed(fds[i]);
    }
    for (size_t i = 8; i < CLIENTS; i++) {
        rig_ping(fds[i]);
    }
    ck_assert_uint_eq(rig_status()->connections, 7);
}
END_TEST

START_TEST(protected_connections_are_never_evicted)
{
    rig_open(RIG_TWO_LISTENERS);
    const int peers[] = { connect_and_ping("PEERS"), connect_and_ping("PEERS") };
    const int client = connect_and_ping("MAIN");
    rig_apply(RIG_TWO_LISTENERS "max.connections=1\n");
    rig_expect_closed(client);
    rig_ping(peers[0]);
    rig_ping(peers[1]);
    ck_assert_str_eq(rig_listener("MAIN")->stopped_by, "max.connections");
    ck_assert_str_eq(rig_listener("PEERS")->stopped_by, "listener.name.peers.max.connections");
}
END_TEST

START_TEST(waiting_listeners_take_freed_slots_in_turn)
{
    rig_open(RIG_TWO_LISTENERS
             "listeners=MAIN://127.0.0.1:0,PEERS://127.0.0.1:0,EXTRA://127.0.0.1:0\n"
             "max.connections=1\n");
    int holder = connect_and_ping("EXTRA");
    int queue[8];
    for (size_t i = 0; i < 8; i++) {
        /* All connections to MAIN arrive before any to EXTRA. */
        const size_t turn = i < 4 ? 2 * i : (2 * (i - 4)) + 1;
        queue[turn] = rig_connect(i < 4 ? "MAIN" : "EXTRA");
        rig_send(queue[turn], RIG_ECHO, (int32_t)turn, 0);
    }
    ck_assert_uint_eq(rig_listener("MAIN")->backlog, 4);
    for (size_t turn = 0; turn < 8; turn++) {
        ck_assert(rig_is_silent(queue[turn]));
        close(holder);
        holder = queue[turn];
        rig_expect(holder, (int32_t)turn);
    }
}
END_TEST

static void *churn(void *listener)
{
    struct kl_buf frame = { 0 };
    rig_append_frame(&frame, 0, RIG_ECHO, 1, 0);
    for (int round = 0; round < 150; round++) {
        const int fd = rig_connect(listener);
        /* Either may fail, if the connection was evicted. */
        if (send(fd, frame.data, frame.size, MSG_NOSIGNAL) > 0 && round % 3 != 0) {
            char reply[16];
            (void)recv(fd, reply, sizeof(reply), 0);
        }
        close(fd);
    }
    kl_buf_fini(&frame);
    return NULL;
}

START_TEST(counts_stay_exact_under_concurrent_accepts_closes_and_changes)
{
    rig_open(RIG_TWO_LISTENERS "max.connections=4\n");
    static char listeners[][6] = { "MAIN", "MAIN", "MAIN", "MAIN", "PEERS", "PEERS" };
    pthread_t threads[KL_COUNT_OF(listeners)];
    for (size_t i = 0; i < KL_COUNT_OF(threads); i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, churn, listeners[i]), 0);
    }
    for (int i = 0; i < 10; i++) {
        rig_apply(RIG_TWO_LISTENERS "max.connections=2\nmax.connections.per.ip=1\n");
        kl_socket_server_set_loops(rig.server, rig.loops, 1 + (size_t)(i % 2));
        rig_apply(RIG_TWO_LISTENERS "max.connections=4\n");
        ck_assert_uint_le(rig_listener("MAIN")->connections, 4);
    }
    for (size_t i = 0; i < KL_COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    RIG_AWAIT(rig_listener("MAIN")->backlog + rig_listener("PEERS")->backlog == 0 &&
              rig_status()->connections == 0);

    rig_apply(RIG_TWO_LISTENERS "max.connections=4\nmax.connections.per.ip=4\n");
    for (int i = 0; i < 4; i++) {
        connect_and_ping("MAIN");
    }
    const int fifth = rig_connect("MAIN");
    rig_send(fifth, RIG_ECHO, 1, 0);
    ck_assert(rig_is_silent(fifth));
}
END_TEST

UNIT_CASE(limits, tc)
{
    tcase_add_checked_fixture(tc, NULL, rig_close);
    tcase_add_test(tc, victims_are_the_least_recently_used_of_all_loops_and_no_more);
    tcase_add_test(tc, protected_connections_are_never_evicted);
    tcase_add_test(tc, waiting_listeners_take_freed_slots_in_turn);
    tcase_add_test(tc, counts_stay_exact_under_concurrent_accepts_closes_and_changes);
}
