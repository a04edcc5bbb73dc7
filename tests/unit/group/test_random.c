/* Tests classic groups with seeded random sequences of requests, faults and failovers. */
#include "classic.h"

#define CLIENT_COUNT 8
#define STEP_COUNT 1500

static const char *const groups[] = { "g", "h" };
static const char *const topics[] = { "a", "b" };

struct run {
    struct kl_rng rng;
    struct client clients[CLIENT_COUNT];
    KL_VEC(const struct kl_coordinator_op *)
    waiting; /* Every join and sync since the last failover. */
    size_t stable_comparisons;
};

static uint32_t below(struct run *run, uint32_t bound)
{
    return (uint32_t)kl_rng_below(&run->rng, bound);
}

static void restart(struct run *run, struct client *client)
{
    static const char *const instances[] = { NULL, NULL, "one", "two" };
    static const char *const offers[] = { "range", "range,sticky", "sticky,range", "sticky" };
    *client = (struct client){ 0 };
    client->group = groups[below(run, 2)];
    client->instance = instances[below(run, 4)];
    client->protocols = offers[below(run, 4)];
    client->topics = topics[below(run, 2)];
    client->is_old = below(run, 4) == 0;
}

/* Takes the next step of a well-behaved client. */
static void proceed(struct run *run, struct client *client)
{
    if ((client->join && !is_answered(&client->join->op)) ||
        (client->sync && !is_answered(&client->sync->op))) {
        return;
    }
    if (client->join && !client->sync && joined(client) == KL_WIRE_NONE) {
        send_sync(client);
        KL_VEC_PUSH(&run->waiting, &client->sync->op);
        return;
    }
    const enum kl_wire_error error = heartbeat(client);
    if (error == KL_WIRE_NONE && client->sync && synced(client) == KL_WIRE_NONE) {
        return;
    }
    if (error == KL_WIRE_UNKNOWN_MEMBER_ID || error == KL_WIRE_FENCED_INSTANCE_ID) {
        client->id = NULL;
    }
    client->sync = NULL;
    join(client);
    KL_VEC_PUSH(&run->waiting, &client->join->op);
}

static void commit_something(struct run *run, const struct client *client)
{
    struct commit commit = {
        .group = client->group,
        .member = client->id,
        .instance = client->instance,
        .generation = client->generation,
    };
    commit.topic = topics[below(run, 2)];
    commit.partition = (int32_t)below(run, 4);
    commit.offset = below(run, 1000);
    commit.metadata = below(run, 2) ? "note" : NULL;
    commit.producer_id = below(run, 4) == 0 ? 1 + below(run, 2) : 0;
    commit_with(commit);
}

static void lose_the_leader(struct run *run)
{
    fail_over();
    run->waiting.count = 0;
    for (size_t i = 0; i < CLIENT_COUNT; i++) {
        run->clients[i].join = NULL;
        run->clients[i].sync = NULL;
    }
}

static void misbehave(struct run *run, struct client *client)
{
    const char *topic = topics[below(run, 2)];
    const int64_t producer_id = 1 + below(run, 2);
    switch (below(run, 10)) {
    case 0:
        restart(run, client);
        break;
    case 1:
        leave(client);
        break;
    case 2:
        client->sync = NULL;
        send_join(client);
        KL_VEC_PUSH(&run->waiting, &client->join->op);
        break;
    case 3:
        pass_ms(below(run, REBALANCE_MS));
        break;
    case 4:
        delete_group(client->group);
        break;
    case 5:
        delete_offset(client->group, topic, (int32_t)below(run, 4));
        break;
    case 6:
        delete_topic(topic);
        create_topic(topic, 4);
        break;
    case 7:
        lose_the_leader(run);
        break;
    default:
        end_transaction(producer_id, below(run, 2));
    }
}

/* Returns the client-visible state of a group that must survive a failover. */
static struct kl_buf observe(struct replica *replica, const char *group, bool with_members)
{
    struct kl_buf seen = { 0 };
    for (int is_stable = 0; is_stable < 2; is_stable++) {
        struct kl_offset_fetch_response response = { 0 };
        struct kl_offset_fetch_call call = {
            .op.run = kl_group_fetch_offsets,
            .member_epoch = -1,
            .wants_all = true,
            .require_stable = is_stable,
            .result = kl_offset_fetch_response_group_push(&fixture.arena, &response.groups),
        };
        call.result->group_id = kl_str_from(group);
        run_on(replica, &call.op);
        ck_assert(kl_encode_buf(&seen, &kl_offset_fetch_schema.response, 10, &response));
    }
    if (with_members) {
        struct kl_describe_groups_response response = { 0 };
        struct kl_describe_call call = {
            .op.run = kl_group_describe,
            .result = kl_describe_groups_response_group_push(&fixture.arena, &response.groups),
        };
        call.result->group_id = kl_str_from(group);
        run_on(replica, &call.op);
        ck_assert(kl_encode_buf(&seen, &kl_describe_groups_schema.response, 5, &response));
    }
    return seen;
}

static void compare_with_log(struct run *run, bool is_compacted)
{
    struct replica *replica = replica_load(is_compacted);
    for (size_t i = 0; i < KL_COUNT_OF(groups); i++) {
        const bool is_stable = kl_str_is(describe(groups[i]).group_state, "Stable");
        struct kl_buf live = observe(fixture.leader, groups[i], is_stable);
        struct kl_buf replayed = observe(replica, groups[i], is_stable);
        ck_assert(kl_bytes_equal(kl_buf_bytes(&live), kl_buf_bytes(&replayed)));
        run->stable_comparisons += is_stable;
        kl_buf_fini(&live);
        kl_buf_fini(&replayed);
    }
    replica_free(replica);
}

START_TEST(replayed_state_equals_live_state_and_no_call_is_left_waiting)
{
    configure("offsets.retention.minutes=2\noffsets.retention.check.interval.ms=20000\n"
              "group.initial.rebalance.delay.ms=100\ngroup.max.size=4");
    struct run run = { .rng = unit_rng() };
    run.rng.state += (uint64_t)_i << 32U;
    for (size_t i = 0; i < CLIENT_COUNT; i++) {
        restart(&run, &run.clients[i]);
    }
    for (int step = 0; step < STEP_COUNT; step++) {
        struct client *client = &run.clients[below(&run, CLIENT_COUNT)];
        const uint32_t choice = below(&run, 100);
        if (choice < 70) {
            proceed(&run, client);
        } else if (choice < 85) {
            commit_something(&run, client);
        } else if (choice < 95) {
            pass_ms(below(&run, 1000));
        } else {
            misbehave(&run, client);
        }
        if (step % 10 == 0) {
            compare_with_log(&run, step % 20 == 0);
        }
    }
    ck_assert_uint_gt(run.stable_comparisons, 0);

    /* After the clients stop, every request must be answered, and every group must eventually
     * expire. */
    end_transaction(1, true);
    end_transaction(2, false);
    pass_ms(3600000);
    KL_EACH(op, run.waiting) {
        ck_assert(is_answered(*op));
    }
    KL_VEC_FINI(&run.waiting);
    ck_assert_int_eq(fixture.leader->memory.used_bytes, 0);
    ck_assert_int_eq(kl_deadline_heap_next_ms(&fixture.leader->timers), INT64_MAX);
    fail_over();
    ck_assert_int_eq(fixture.leader->memory.used_bytes, 0);
}
END_TEST

UNIT_CASE(random, tc)
{
    tcase_add_checked_fixture(tc, fixture_start, fixture_stop);
    tcase_add_loop_test(tc, replayed_state_equals_live_state_and_no_call_is_left_waiting, 0, 10);
}
