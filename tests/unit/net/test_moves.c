/* Tests how connections move from a saturated loop to an idle one. The handler sleeps, so that a
 * loop with pipelined requests is saturated however slow the client is. */
#include <errno.h>
#include <unistd.h>

#include "klamm/base/clock.h"
#include "klamm/base/endian.h"
#include "rig.h"

/* So many requests are in flight on each connection that its loop has work for half a second. */
#define DEPTH 250
#define WORK_US 2000

#define PAYLOAD_BYTES 100

/* Long enough for the server to sample its loops several times. */
#define SAMPLING_MS 2500

#define CLIENT_COUNT 2

/* A request's API key is the index of its client. */
static struct client {
    int fd;
    int32_t sent;
    int32_t received;
    _Atomic(struct kl_loop *) loop;
    atomic_int moves;
    struct kl_conn_watch watch;
    bool is_watched;
    atomic_int ended_watches;
} clients[CLIENT_COUNT];

static void on_watch_ended(struct kl_conn_watch *watch)
{
    struct client *client = KL_CONTAINER_OF(watch, struct client, watch);
    KL_ASSERT_OWNER(client->loop);
    client->ended_watches++;
}

static void echo(void *call)
{
    kl_buf_append(&kl_call_begin_reply(call)->buf, kl_call_frame(call), kl_call_frame_size(call));
    kl_call_reply(call);
}

/* Replies in a later task, so that several calls of a connection are open at most times. */
static void work_and_echo(struct kl_call *call)
{
    struct client *client = &clients[kl_load_i16(kl_call_frame(call))];
    client->moves += client->loop && client->loop != kl_call_loop(call);
    client->loop = kl_call_loop(call);
    if (client->is_watched) {
        kl_call_watch_connection(call, &client->watch);
    }
    usleep(WORK_US);
    kl_call_allow_overlap(call);
    kl_loop_call(kl_call_loop(call), echo, call);
}

/* Leaves the last frame unfinished, so that a connection always moves with part of one. */
static void send_request(struct client *client)
{
    struct kl_buf frames = { 0 };
    const int16_t key = (int16_t)(client - clients);
    rig_append_frame(&frames, key, RIG_ECHO, client->sent, PAYLOAD_BYTES);
    const size_t size = frames.size;
    rig_append_frame(&frames, key, RIG_ECHO, client->sent + 1, PAYLOAD_BYTES);
    const size_t start = client->sent++ == 0 ? 0 : size / 2;
    rig_write(client->fd, frames.data + start, size + (size / 2) - start);
    kl_buf_fini(&frames);
}

/* Both connections start on the first loop. */
static void setup(void)
{
    rig.handler = work_and_echo;
    rig_open(RIG_TWO_LISTENERS);
    for (size_t i = 0; i < CLIENT_COUNT; i++) {
        clients[i] =
            (struct client){ .fd = rig_connect("PEERS"), .watch.on_closed = on_watch_ended };
    }
}

/* Refills the pipelines of the first count clients, and checks their next replies. */
static void take_turn(size_t count)
{
    for (struct client *client = clients; client < clients + count; client++) {
        while (client->sent < client->received + DEPTH) {
            send_request(client);
        }
        rig_expect(client->fd, client->received++);
    }
}

static void run_for_several_samples(size_t count)
{
    for (const int64_t end_ms = kl_monotonic_ms() + SAMPLING_MS; kl_monotonic_ms() < end_ms;) {
        take_turn(count);
    }
}

static int moves(void)
{
    return clients[0].moves + clients[1].moves;
}

static void run_until_moved(void)
{
    const int64_t end_ms = kl_monotonic_ms() + RIG_TIMEOUT_MS;
    while (moves() == 0) {
        ck_assert_msg(kl_monotonic_ms() < end_ms, "no connection moved");
        take_turn(CLIENT_COUNT);
    }
}

START_TEST(one_of_two_busy_connections_moves_once_and_loses_nothing)
{
    for (size_t i = 0; i < CLIENT_COUNT; i++) {
        clients[i].is_watched = clients[i].watch.ends_on_move = true;
    }
    run_until_moved();
    run_for_several_samples(CLIENT_COUNT);
    ck_assert_int_eq(moves(), 1);
    ck_assert_ptr_ne(clients[0].loop, clients[1].loop);
    for (struct client *client = clients; client < clients + CLIENT_COUNT; client++) {
        ck_assert_int_eq(client->ended_watches, client->moves);
        while (client->received < client->sent) {
            rig_expect(client->fd, client->received++);
        }
    }
    ck_assert_uint_eq(rig_listener("PEERS")->connections, CLIENT_COUNT);
}
END_TEST

START_TEST(a_connection_that_saturates_a_loop_by_itself_stays)
{
    run_for_several_samples(1);
    ck_assert_int_eq(moves(), 0);
}
END_TEST

START_TEST(connections_whose_watches_need_their_loop_stay)
{
    clients[0].is_watched = clients[1].is_watched = true;
    run_for_several_samples(CLIENT_COUNT);
    ck_assert_int_eq(moves(), 0);
}
END_TEST

START_TEST(a_moved_connection_closes_with_its_listener)
{
    run_until_moved();
    rig_apply("");
    for (size_t i = 0; i < CLIENT_COUNT; i++) {
        char replies[4096];
        ssize_t size = 0;
        while ((size = read(clients[i].fd, replies, sizeof(replies))) > 0) {
        }
        ck_assert(size == 0 || errno == ECONNRESET);
    }
}
END_TEST

UNIT_CASE(moves, tc)
{
    tcase_add_checked_fixture(tc, setup, rig_close);
    tcase_add_test(tc, one_of_two_busy_connections_moves_once_and_loses_nothing);
    tcase_add_test(tc, a_connection_that_saturates_a_loop_by_itself_stays);
    tcase_add_test(tc, connections_whose_watches_need_their_loop_stay);
    tcase_add_test(tc, a_moved_connection_closes_with_its_listener);
}
