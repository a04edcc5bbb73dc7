/* A real libraft follower on files that exist only here, given the inputs that it mishandles. */
#include "libraft/message_codec.h"
#include "libraft/raft_id.h"
#include "libraft/workarounds.h"
#include "unit.h"

#define ID(node) (((int64_t)7 << 32) | (node))
#define SELF ID(2)
#define TERM 2

static struct kl_workarounds workarounds;
static struct raft raft;
static struct raft_fsm fsm;
static struct kl_arena arena;

/* The I/O that libraft has started. Only finish_io completes it. */
static struct {
    KL_VEC(struct raft_io_append *) appends;
    struct raft_io_snapshot_put *put;
    raft_term sent_snapshot_term;
    int granted_votes;
    raft_io_tick_cb tick;
    raft_time now;
} pending;

static int fake_init(struct raft_io *io, raft_id id, const char *address)
{
    (void)io, (void)id, (void)address;
    return 0;
}

static void fake_close(struct raft_io *io, raft_io_close_cb on_closed)
{
    if (pending.put) {
        pending.put->cb(pending.put, 0);
    }
    on_closed(io);
}

static int fake_load(struct raft_io *io, raft_term *term, raft_id *vote,
                     struct raft_snapshot **snapshot, raft_index *start,
                     struct raft_entry *entries[], size_t *count)
{
    (void)io;
    *term = *vote = 0;
    *snapshot = NULL;
    *start = 1;
    *entries = NULL;
    *count = 0;
    return 0;
}

static int fake_start(struct raft_io *io, unsigned ms, raft_io_tick_cb tick, raft_io_recv_cb recv)
{
    (void)io, (void)ms, (void)recv;
    pending.tick = tick;
    return 0;
}

static int fake_set_number(struct raft_io *io, unsigned long long number)
{
    (void)io, (void)number;
    return 0;
}

static int fake_send(struct raft_io *io, struct raft_io_send *send,
                     const struct raft_message *message, raft_io_send_cb on_sent)
{
    (void)io;
    if (message->type == RAFT_INSTALL_SNAPSHOT) {
        pending.sent_snapshot_term = message->install_snapshot.last_term;
    } else {
        pending.granted_votes +=
            message->type == RAFT_REQUEST_VOTE_RESULT && message->request_vote_result.vote_granted;
        on_sent(send, 0);
    }
    return 0;
}

static int fake_append(struct raft_io *io, struct raft_io_append *append,
                       const struct raft_entry entries[], unsigned count, raft_io_append_cb on_done)
{
    (void)io, (void)entries, (void)count;
    append->cb = on_done;
    KL_VEC_PUSH(&pending.appends, append);
    return 0;
}

static int fake_put(struct raft_io *io, unsigned trailing, struct raft_io_snapshot_put *put,
                    const struct raft_snapshot *snapshot, raft_io_snapshot_put_cb on_done)
{
    (void)io, (void)trailing, (void)snapshot;
    put->cb = on_done;
    pending.put = put;
    return 0;
}

static int fake_get(struct raft_io *io, struct raft_io_snapshot_get *get,
                    raft_io_snapshot_get_cb on_done)
{
    (void)io;
    on_done(get, &(struct raft_snapshot){ .index = 20, .term = 5 }, 0);
    return 0;
}

static raft_time fake_time(struct raft_io *io)
{
    (void)io;
    return pending.now;
}

static int fake_random(struct raft_io *io, int min, int max)
{
    (void)io, (void)max;
    return min;
}

static int apply(struct raft_fsm *machine, const struct raft_buffer *entry, void **result)
{
    (void)machine, (void)entry, (void)result;
    return 0;
}

static int take_snapshot(struct raft_fsm *machine, struct raft_buffer *buffers[], unsigned *count)
{
    (void)machine;
    *buffers = NULL;
    *count = 0;
    return 0;
}

static int restore(struct raft_fsm *machine, struct raft_buffer *state)
{
    (void)machine;
    raft_free(state->base);
    return 0;
}

static void finish_appends(void)
{
    KL_EACH(append, pending.appends) {
        (*append)->cb(*append, 0);
    }
    KL_VEC_FINI(&pending.appends);
}

static void finish_put(void)
{
    struct raft_io_snapshot_put *put = pending.put;
    pending.put = NULL;
    put->cb(put, 0);
}

static void deliver(struct kl_quorum_message_request *request)
{
    struct raft_message message;
    request->from_raft_id = request->from_raft_id ? request->from_raft_id : ID(1);
    request->term = request->term ? request->term : TERM + request->is_pre_vote;
    ck_assert(kl_raft_message_decode(request, &message));
    message.server_address = "leader";
    kl_workarounds_receive(&workarounds, &message);
    finish_appends();
}

static struct kl_quorum_message_request_server_array voters(int count)
{
    struct kl_quorum_message_request_server_array servers = { 0 };
    for (int node = 1; node <= count; node++) {
        *kl_quorum_message_request_server_push(&arena, &servers) =
            (struct kl_quorum_message_request_server){ ID(node), RAFT_VOTER };
    }
    return servers;
}

/* Each character is an entry: '.' a command, and a digit a change to that many voters. */
static void append(int64_t after_index, const char *entries, int64_t commit_index)
{
    struct kl_quorum_message_request request = {
        .type = RAFT_APPEND_ENTRIES,
        .log_index = after_index,
        .log_term = after_index > 0 ? TERM : 0,
        .other_index = commit_index,
    };
    for (const char *kind = entries; *kind; kind++) {
        *kl_quorum_message_request_entry_push(&arena, &request.entries) =
            (struct kl_quorum_message_request_entry){
                .term = TERM,
                .type = *kind == '.' ? RAFT_COMMAND : RAFT_CHANGE,
                .data = kl_str_bytes(KL_STR("8 bytes.")),
                .servers = voters(*kind == '.' ? 0 : *kind - '0'),
            };
    }
    deliver(&request);
}

static void install(int64_t index)
{
    deliver(&(struct kl_quorum_message_request){
        .type = RAFT_INSTALL_SNAPSHOT,
        .log_index = index,
        .log_term = TERM,
        .other_index = 1,
        .servers = voters(3),
        .snapshot = kl_str_bytes(KL_STR("a state.")),
    });
}

static void set_up(void)
{
    workarounds.io = (struct raft_io){
        .version = 2,
        .init = fake_init,
        .close = fake_close,
        .load = fake_load,
        .start = fake_start,
        .set_term = fake_set_number,
        .set_vote = fake_set_number,
        .send = fake_send,
        .append = fake_append,
        .truncate = fake_set_number,
        .snapshot_put = fake_put,
        .snapshot_get = fake_get,
        .time = fake_time,
        .random = fake_random,
    };
    fsm = (struct raft_fsm){ 1, NULL, apply, take_snapshot, restore };
    kl_workarounds_install(&workarounds, unit_scratch_dir());
    ck_assert_int_eq(raft_init(&raft, &workarounds.io, &fsm, SELF, "self"), 0);
    ck_assert_int_eq(raft_start(&raft), 0);
    append(0, "3", 1);
}

static void tear_down(void)
{
    raft_close(&raft, NULL);
    kl_arena_fini(&arena);
}

START_TEST(a_snapshot_is_not_installed_while_our_own_is_written)
{
    raft_set_snapshot_threshold(&raft, 3);
    append(1, "...", 4);
    append(4, "", 4);
    ck_assert_ptr_nonnull(pending.put);

    install(50);
    finish_put();
    ck_assert_ptr_null(pending.put);
    ck_assert_uint_eq(raft_last_index(&raft), 4);

    install(50);
    finish_put();
    ck_assert_uint_eq(raft_commit_index(&raft), 50);
}
END_TEST

/* A sanitized build fails this if the second snapshot leaks, or the third at the close. */
START_TEST(snapshots_that_are_never_restored_are_freed)
{
    install(50);
    install(60);
    finish_put();
    ck_assert_uint_eq(raft_commit_index(&raft), 50);
    install(70);
    ck_assert_ptr_nonnull(pending.put);
}
END_TEST

static void ignore_snapshot(struct raft_io_snapshot_get *get, struct raft_snapshot *snapshot,
                            int status)
{
    (void)get, (void)snapshot, (void)status;
}

START_TEST(a_snapshot_is_sent_with_its_own_term)
{
    struct raft_io_snapshot_get get;
    ck_assert_int_eq(workarounds.io.snapshot_get(&workarounds.io, &get, ignore_snapshot), 0);
    const struct raft_message message = {
        .type = RAFT_INSTALL_SNAPSHOT,
        .install_snapshot = { .last_index = 20, .last_term = 4 },
    };
    ck_assert_int_eq(workarounds.io.send(&workarounds.io, NULL, &message, NULL), 0);
    ck_assert_uint_eq(pending.sent_snapshot_term, 5);
}
END_TEST

START_TEST(a_change_behind_other_entries_is_committed_under_its_own_index)
{
    append(1, "..4", 1);
    append(3, "4", 4);
    append(4, "", 4);
    ck_assert_uint_eq(raft.configuration_committed.n, 4);
    ck_assert_uint_eq(raft.configuration_committed_index, 4);
    ck_assert_uint_eq(raft.configuration_uncommitted_index, 0);
}
END_TEST

START_TEST(truncating_a_second_change_keeps_the_first)
{
    /* A new leader need not know that the first is committed. Each message comes twice. */
    const int64_t commit_index = 1 + _i;
    append(1, "4", 1);
    append(2, "5", commit_index);
    append(2, "5", commit_index);
    ck_assert_uint_eq(raft.configuration.n, 5);

    struct kl_quorum_message_request_entry other = { .term = TERM + 1,
                                                     .type = RAFT_COMMAND,
                                                     .data = kl_str_bytes(KL_STR("8 bytes.")) };
    deliver(&(struct kl_quorum_message_request){ .type = RAFT_APPEND_ENTRIES,
                                                 .term = TERM + 1,
                                                 .log_index = 2,
                                                 .log_term = TERM,
                                                 .other_index = 3,
                                                 .entries = { &other, 1 } });
    ck_assert_uint_eq(raft_commit_index(&raft), 3);
    ck_assert_uint_eq(raft.configuration.n, 4);
}
END_TEST

START_TEST(a_late_heartbeat_does_not_lower_the_commit_index)
{
    append(1, "....", 4);
    append(2, "", 5);
    ck_assert_uint_eq(raft_commit_index(&raft), 4);
}
END_TEST

static bool grants_pre_vote(int64_t candidate, int64_t log_index)
{
    pending.granted_votes = 0;
    deliver(&(struct kl_quorum_message_request){
        .from_raft_id = candidate,
        .type = RAFT_REQUEST_VOTE,
        .version = 2,
        .log_index = log_index,
        .log_term = TERM,
        .is_pre_vote = true,
    });
    return pending.granted_votes == 1;
}

START_TEST(of_two_simultaneous_candidates_only_the_better_gets_the_pre_vote)
{
    raft_set_pre_vote(&raft, true);
    pending.now = 1000000;
    pending.tick(&workarounds.io);
    ck_assert_int_eq(raft_state(&raft), RAFT_CANDIDATE);
    ck_assert(!grants_pre_vote(ID(3), 1));
    ck_assert(grants_pre_vote(ID(3), 2));
    ck_assert(grants_pre_vote(ID(1), 1));

    /* Once the other voter has rejected this voter's request, its own request is no longer
     * ignored. */
    deliver(&(struct kl_quorum_message_request){
        .from_raft_id = ID(3),
        .type = RAFT_REQUEST_VOTE_RESULT,
        .version = 2,
        .is_pre_vote = true,
    });
    ck_assert(grants_pre_vote(ID(3), 1));
}
END_TEST

START_TEST(an_early_election_changes_neither_the_term_nor_the_timeout)
{
    raft_set_pre_vote(&raft, true);
    raft_set_election_timeout(&raft, 5000);
    pending.now = 10;
    ck_assert(!grants_pre_vote(ID(3), 2));

    kl_workarounds_expire_election_timer(&workarounds);
    ck_assert_int_eq(raft_state(&raft), RAFT_CANDIDATE);
    ck_assert_uint_eq(raft_current_term(&raft), TERM);
    ck_assert_uint_ge(raft_timeout(&raft), 5010);
    ck_assert(grants_pre_vote(ID(3), 2));

    append(1, "", 1);
    ck_assert_int_eq(raft_state(&raft), RAFT_FOLLOWER);
}
END_TEST

UNIT_CASE(workarounds, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, a_snapshot_is_not_installed_while_our_own_is_written);
    tcase_add_test(tc, snapshots_that_are_never_restored_are_freed);
    tcase_add_test(tc, a_snapshot_is_sent_with_its_own_term);
    tcase_add_test(tc, a_change_behind_other_entries_is_committed_under_its_own_index);
    tcase_add_loop_test(tc, truncating_a_second_change_keeps_the_first, 0, 2);
    tcase_add_test(tc, a_late_heartbeat_does_not_lower_the_commit_index);
    tcase_add_test(tc, of_two_simultaneous_candidates_only_the_better_gets_the_pre_vote);
    tcase_add_test(tc, an_early_election_changes_neither_the_term_nor_the_timeout);
}
