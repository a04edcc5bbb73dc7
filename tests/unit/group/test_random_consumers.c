/* Tests a group whose members join and leave at random, with both protocols, from a seed. */
#include "consumer.h"

#define CONSUMER_COUNT 4
#define CLASSIC_COUNT 2
#define STEP_COUNT 1000

/* A cooperative classic consumer. As the leader, it assigns no partitions, which is always safe. */
struct classic_consumer {
    struct client client;
    uint64_t owned;
    bool is_running;
};

struct run {
    struct kl_rng rng;
    struct consumer consumers[CONSUMER_COUNT]; /* Those with a member id are running. */
    struct classic_consumer classic_consumers[CLASSIC_COUNT];
    int started_count;
    bool has_shared;
};

static uint32_t below(struct run *run, uint32_t bound)
{
    return (uint32_t)kl_rng_below(&run->rng, bound);
}

static void subscribe(struct run *run, struct consumer *consumer)
{
    static const char *const topics[] = { "a", "a,b", "b,c", "" };
    static const char *const patterns[] = { NULL, NULL, "[ac]", ".*" };
    consumer->topics = topics[below(run, 4)];
    consumer->pattern = patterns[below(run, 4)];
    consumer->assignor = below(run, 2) ? "range" : "uniform";
}

static void start(struct run *run, struct consumer *consumer)
{
    *consumer = (struct consumer){
        .id = kl_arena_format(&fixture.arena, "m%d", run->started_count++).data,
        .instance = consumer == run->consumers ? "static" : NULL,
    };
    subscribe(run, consumer);
}

static void proceed(struct run *run, struct consumer *consumer)
{
    if (below(run, 2)) {
        consumer->owned = consumer->assigned;
    }
    struct consumer after = *consumer;
    const bool is_brief = consumer->epoch > 0 && below(run, 3) == 0;
    const enum kl_wire_error error =
        is_brief ? minimal_heartbeat(&after) : consumer_heartbeat(&after);
    if (error != KL_WIRE_NONE) {
        consumer->epoch = 0;
        consumer->assigned = consumer->owned = 0;
    } else if (below(run, 10) > 0) { /* Otherwise the response is lost. */
        *consumer = after;
    }
}

static void proceed_classic(struct classic_consumer *classic_consumer)
{
    struct client *client = &classic_consumer->client;
    if ((client->join && !is_answered(&client->join->op)) ||
        (client->sync && !is_answered(&client->sync->op))) {
        return;
    }
    if (client->join && !client->sync && joined(client) == KL_WIRE_NONE) {
        send_masks(client, (const uint64_t[32]){ 0 });
        if (is_answered(&client->sync->op) && synced(client) == KL_WIRE_NONE) {
            classic_consumer->owned = mask_of_sync(client);
        }
        return;
    }
    const enum kl_wire_error error = heartbeat(client);
    if (error == KL_WIRE_NONE && client->sync && synced(client) == KL_WIRE_NONE) {
        return;
    }
    if (error == KL_WIRE_UNKNOWN_MEMBER_ID) {
        client->id = NULL;
    }
    client->sync = NULL;
    client->owned = assignment_of(classic_consumer->owned);
    join(client);
}

static void inject_fault(struct run *run, struct consumer *consumer,
                         struct classic_consumer *classic_consumer)
{
    switch (below(run, 8)) {
    case 0:
    case 1:
        if (consumer->id) {
            consumer_leave(consumer, consumer->instance && below(run, 2) ? -2 : -1);
            consumer->id = NULL;
        } else {
            start(run, consumer);
        }
        break;
    case 2:
        if (classic_consumer->is_running && classic_consumer->client.id) {
            leave(&classic_consumer->client);
        }
        *classic_consumer =
            (struct classic_consumer){ .is_running = !classic_consumer->is_running };
        break;
    case 3:
        subscribe(run, consumer);
        break;
    case 4:
        pass_ms(below(run, REBALANCE_MS));
        break;
    case 5:
        if (kl_uuid_is_zero(topic_id("c"))) {
            create_topic("c", 3);
        }
        break;
    default:
        fail_over();
        for (size_t i = 0; i < CLASSIC_COUNT; i++) {
            run->classic_consumers[i].client.join = NULL;
            run->classic_consumers[i].client.sync = NULL;
        }
    }
}

static bool is_member(const struct kl_consumer_group_describe_response_group *group, const char *id)
{
    KL_EACH(member, group->members) {
        if (id && kl_str_is(member->member_id, id)) {
            return true;
        }
    }
    return false;
}

/* Ignores removed members: they are fenced, so the partitions they believe they own do not
 * count. */
static void check_no_partition_has_two_owners(struct run *run)
{
    const struct kl_consumer_group_describe_response_group group =
        describe_consumers(fixture.leader);
    uint64_t taken = 0;
    for (size_t i = 0; i < CONSUMER_COUNT + CLASSIC_COUNT; i++) {
        const bool is_new = i < CONSUMER_COUNT;
        struct consumer *consumer = &run->consumers[is_new ? i : 0];
        struct classic_consumer *classic_consumer =
            &run->classic_consumers[is_new ? 0 : i - CONSUMER_COUNT];
        uint64_t *owned = is_new ? &consumer->owned : &classic_consumer->owned;
        if (!is_member(&group, is_new ? consumer->id : classic_consumer->client.id)) {
            *owned = 0;
        }
        ck_assert_uint_eq(taken & *owned, 0);
        run->has_shared = run->has_shared || (taken && *owned);
        taken |= *owned;
    }
}

static struct kl_buf observe(struct replica *replica)
{
    struct kl_consumer_group_describe_response_group group = describe_consumers(replica);
    group.error_message = KL_STR_NULL;
    const struct kl_consumer_group_describe_response response = { .groups = { &group, 1 } };
    struct kl_buf seen = { 0 };
    ck_assert(kl_encode_buf(&seen, &kl_consumer_group_describe_schema.response, 1, &response));
    return seen;
}

static void compare_with_log(bool is_compacted)
{
    struct replica *replica = replica_load(is_compacted);
    struct kl_buf live = observe(fixture.leader);
    struct kl_buf replayed = observe(replica);
    ck_assert(kl_bytes_equal(kl_buf_bytes(&live), kl_buf_bytes(&replayed)));
    kl_buf_fini(&live);
    kl_buf_fini(&replayed);
    replica_free(replica);
}

START_TEST(no_partition_has_two_owners_and_replayed_state_equals_live_state)
{
    configure(_i % 2 ? "group.consumer.assignment.interval.ms=1000" : "");
    struct run run = { .rng = unit_rng() };
    run.rng.state += (uint64_t)_i << 32U;
    start(&run, &run.consumers[1]);
    start(&run, &run.consumers[2]);
    run.consumers[1].topics = run.consumers[2].topics = "a";
    acknowledge_assignment(&run.consumers[1]);
    acknowledge_assignment(&run.consumers[2]);
    pass_ms(1000);
    converge(&run.consumers[1], 2);
    for (int step = 0; step < STEP_COUNT; step++) {
        check_no_partition_has_two_owners(&run);
        struct consumer *consumer = &run.consumers[below(&run, CONSUMER_COUNT)];
        struct classic_consumer *classic_consumer =
            &run.classic_consumers[below(&run, CLASSIC_COUNT)];
        const uint32_t choice = below(&run, 100);
        if (choice < 10) {
            inject_fault(&run, consumer, classic_consumer);
        } else if (choice < 35 && classic_consumer->is_running) {
            proceed_classic(classic_consumer);
        } else if (choice < 90 && consumer->id) {
            proceed(&run, consumer);
        } else {
            pass_ms(below(&run, 300));
        }
        if (step % 25 == 0) {
            compare_with_log(step % 50 == 0);
        }
    }
    ck_assert(run.has_shared);

    /* After the remaining members time out, a new member must be assigned every partition. */
    pass_ms(400000);
    struct consumer last = { .id = "last", .topics = "a,b" };
    converge(&last, 1);
    ck_assert_uint_eq(last.assigned, 0xf000f);
    pass_ms(3600000);
    fail_over();
    ck_assert_int_eq(fixture.leader->memory.used_bytes, 0);
}
END_TEST

UNIT_CASE(random_consumers, tc)
{
    tcase_add_checked_fixture(tc, fixture_start, fixture_stop);
    tcase_add_loop_test(tc, no_partition_has_two_owners_and_replayed_state_equals_live_state, 0,
                        10);
}
