/* Tests the share coordinator's state machine: its limits, pruning, and a seeded simulation that
 * compares it with a model that stores each offset by itself. */
#include "klamm/config/group.h"
#include "state_shard.h"

static struct kl_share_request request_for(enum kl_share_operation operation, int32_t partition)
{
    return (struct kl_share_request){
        .operation = operation,
        .key = { KL_STR("g"), topic_id("a"), partition },
    };
}

static enum kl_wire_error initialize(int32_t partition)
{
    struct kl_share_request request = request_for(KL_SHARE_INITIALIZE, partition);
    return serve(&request);
}

/* Acknowledges every second offset from first_offset on, which makes count batches. */
static enum kl_wire_error write_batches(int32_t partition, int64_t first_offset, size_t count)
{
    struct kl_share_request request = request_for(KL_SHARE_WRITE, partition);
    request.state.batches.items = KL_ARENA_ARRAY(&fixture.arena, struct kl_state_batch, count);
    for (int64_t offset = first_offset; request.state.batches.count < count; offset += 2) {
        request.state.batches.items[request.state.batches.count++] =
            (struct kl_state_batch){ offset, offset, KL_DELIVERY_ACKNOWLEDGED, 1 };
    }
    return serve(&request);
}

static int record_type(size_t offset)
{
    return shard.log.items[offset].key.data[1];
}

START_TEST(a_snapshot_follows_the_configured_number_of_updates)
{
    configure("share.coordinator.snapshot.update.records.per.snapshot=2");
    ck_assert_error(initialize(0), NONE);
    for (int64_t offset = 0; offset < 6; offset++) {
        ck_assert_error(write_batches(0, offset, 1), NONE);
    }
    static const int expected[] = { 0, 1, 1, 0, 1, 1, 0 };
    ck_assert_uint_eq(shard.log.count, KL_COUNT_OF(expected));
    for (size_t offset = 0; offset < shard.log.count; offset++) {
        ck_assert_int_eq(record_type(offset), expected[offset]);
    }
}
END_TEST

START_TEST(the_largest_state_still_has_a_snapshot)
{
    ck_assert_error(initialize(0), NONE);
    ck_assert_error(write_batches(0, 0, KL_MAX_STATE_BATCHES), NONE);
    ck_assert_error(write_batches(0, 1000000, 1), POLICY_VIOLATION);
    ck_assert_error(write_batches(0, 1, 1), NONE); /* This joins two batches. */

    fixture.now_ms += 300000;
    shard_prune();
    ck_assert_int_eq(shard.log_start_offset, 3);
}
END_TEST

START_TEST(existing_state_may_grow_past_the_memory_limit_but_not_without_end)
{
    configure("klamm.share.state.max.memory.bytes=10000");
    ck_assert_error(initialize(0), NONE);
    ck_assert_error(write_batches(0, 0, 500), NONE);
    ck_assert_error(initialize(1), POLICY_VIOLATION);
    ck_assert_error(write_batches(0, 2000, 500), NONE);
    ck_assert_error(write_batches(0, 4000, 1), POLICY_VIOLATION);

    struct kl_share_request progress = request_for(KL_SHARE_WRITE, 0);
    progress.state.start_offset = 4000;
    ck_assert_error(serve(&progress), NONE);
    ck_assert_error(initialize(1), NONE);
}
END_TEST

START_TEST(a_batch_with_bad_offsets_is_refused)
{
    ck_assert_error(initialize(0), NONE);
    struct kl_state_batch bad[] = { { -1, 3 }, { 5, 4 }, { 5, INT64_MAX } };
    for (size_t i = 0; i < KL_COUNT_OF(bad); i++) {
        struct kl_share_request request = request_for(KL_SHARE_WRITE, 0);
        request.state.batches = (struct kl_state_batches){ &bad[i], 1 };
        ck_assert_error(serve(&request), INVALID_REQUEST);
    }
    ck_assert_uint_eq(shard.log.count, 1);
}
END_TEST

START_TEST(an_idle_shard_stops_writing_snapshots)
{
    ck_assert_error(initialize(0), NONE);
    ck_assert_error(initialize(1), NONE);
    for (int64_t offset = 0; offset < 10; offset++) {
        ck_assert_error(write_batches(1, offset, 1), NONE);
    }
    shard_prune();
    ck_assert_int_eq(shard.log_start_offset, 0); /* The snapshots are still recent. */

    for (int round = 0; round < 3; round++) {
        fixture.now_ms += 300000;
        shard_prune();
        ck_assert_int_eq(shard.log_start_offset, 12);
        ck_assert_uint_eq(shard.log.count, 14);
    }
}
END_TEST

START_TEST(a_new_coordinator_deletes_the_state_of_deleted_topics)
{
    ck_assert_error(initialize(0), NONE);
    delete_topic("a");
    shard_fail_over();
    ck_assert_str_eq(state_text(shard.leader), "");
    shard_prune();
    ck_assert_int_eq(shard.log_start_offset, 2);
}
END_TEST

START_TEST(offset_reset_strategies_are_parsed)
{
    static const struct {
        const char *text;
        int64_t duration_ms; /* -1 if the text is invalid. */
    } cases[] = {
        { "by_duration:PT0S", 0 },        { "by_duration:P1DT2H3M4.5S", 93784500 },
        { "by_duration:pt90m", 5400000 }, { "by_duration:P2D", 172800000 },
        { "by_duration:PT0,0019S", 1 },   { "by_duration:", -1 },
        { "by_duration:P", -1 },          { "by_duration:P1DT", -1 },
        { "by_duration:PT1S1M", -1 },     { "by_duration:PT1.5H", -1 },
        { "by_duration:P1M", -1 },        { "by_duration:P999999999999999D", -1 },
    };
    for (size_t i = 0; i < KL_COUNT_OF(cases); i++) {
        struct kl_offset_reset reset = { .duration_ms = -1 };
        const bool is_parsed = kl_offset_reset_parse(kl_str_from(cases[i].text), &reset);
        ck_assert_msg(is_parsed == (cases[i].duration_ms >= 0), "%s", cases[i].text);
        ck_assert_int_eq(reset.duration_ms, cases[i].duration_ms);
    }
}
END_TEST

#define MODEL_OFFSETS 64
#define MODEL_PARTITIONS 4

struct model {
    bool exists;
    int32_t state_epoch;
    int32_t leader_epoch;
    int64_t start_offset;
    int ranks[MODEL_OFFSETS]; /* 0 for no state, and otherwise as rank_of gives. */
};

static int rank_of(const struct kl_state_batch *batch)
{
    return 1 + (batch->delivery_count * 8) + batch->delivery_state;
}

/* Returns an epoch that is usually current, and sometimes one off. */
static int32_t near(struct kl_rng *rng, int32_t epoch)
{
    const uint64_t choice = kl_rng_below(rng, 12);
    return KL_MAX(epoch + (choice == 0) - (choice == 1), 0);
}

static void random_write(struct kl_rng *rng, struct model *model, int32_t partition)
{
    struct kl_state_batch batches[6];
    const int64_t step = (int64_t)kl_rng_below(rng, 5) - 2;
    struct kl_share_request request = request_for(KL_SHARE_WRITE, partition);
    request.state = (struct kl_share_state){
        .state_epoch = near(rng, model->state_epoch),
        .leader_epoch = near(rng, model->leader_epoch),
        .start_offset = KL_MAX(model->start_offset + step, -1),
        .batches = { batches, kl_rng_below(rng, KL_COUNT_OF(batches) + 1) },
    };
    KL_EACH(batch, request.state.batches) {
        const int64_t first = (int64_t)kl_rng_below(rng, MODEL_OFFSETS - 8);
        *batch = (struct kl_state_batch){ first, first + (int64_t)kl_rng_below(rng, 8),
                                          (int8_t)(2 * kl_rng_below(rng, 3)),
                                          (int16_t)kl_rng_below(rng, 3) };
    }
    const bool is_accepted = model->exists && request.state.state_epoch == model->state_epoch &&
                             request.state.leader_epoch >= model->leader_epoch;
    ck_assert_int_eq(serve(&request) == KL_WIRE_NONE, is_accepted);
    if (!is_accepted) {
        return;
    }
    model->start_offset = KL_MAX(model->start_offset, request.state.start_offset);
    KL_EACH(batch, request.state.batches) {
        for (int64_t offset = batch->first_offset; offset <= batch->last_offset; offset++) {
            model->ranks[offset] = KL_MAX(model->ranks[offset], rank_of(batch));
        }
    }
}

static void assert_read_matches(struct kl_rng *rng, struct model *model, int32_t partition)
{
    struct kl_share_request request = request_for(KL_SHARE_READ, partition);
    const int32_t epoch = request.state.leader_epoch = near(rng, model->leader_epoch);
    const bool is_accepted = model->exists && epoch >= model->leader_epoch;
    ck_assert_int_eq(serve(&request) == KL_WIRE_NONE, is_accepted);
    if (!is_accepted) {
        return;
    }
    model->leader_epoch = epoch;
    ck_assert_int_eq(request.state.state_epoch, model->state_epoch);
    ck_assert_int_eq(request.state.start_offset, model->start_offset);
    int ranks[MODEL_OFFSETS] = { 0 };
    KL_EACH(batch, request.state.batches) {
        if (batch > request.state.batches.items) {
            /* Batches are in order, and neighbours that touch differ. */
            ck_assert_int_gt(batch->first_offset,
                             batch[-1].last_offset + (rank_of(batch) == rank_of(batch - 1)));
        }
        for (int64_t offset = batch->first_offset; offset <= batch->last_offset; offset++) {
            ranks[offset] = rank_of(batch);
        }
    }
    for (int64_t offset = 0; offset < MODEL_OFFSETS; offset++) {
        if (ranks[offset] != (offset < model->start_offset ? 0 : model->ranks[offset])) {
            ck_abort_msg("offset %lld differs from the model", (long long)offset);
        }
    }
}

static void random_initialize(struct kl_rng *rng, struct model *model, int32_t partition)
{
    struct kl_share_request request = request_for(KL_SHARE_INITIALIZE, partition);
    const int32_t step = (int32_t)kl_rng_below(rng, 3) - 1;
    const int32_t epoch = KL_MAX(model->state_epoch + step, 0);
    const int64_t start_offset = (int64_t)kl_rng_below(rng, 3) - 1;
    request.state = (struct kl_share_state){ .state_epoch = epoch, .start_offset = start_offset };
    const bool is_accepted = !model->exists || epoch >= model->state_epoch;
    ck_assert_int_eq(serve(&request) == KL_WIRE_NONE, is_accepted);
    if (is_accepted && !(model->exists && epoch == model->state_epoch && start_offset == -1)) {
        const int32_t leader_epoch =
            model->exists && epoch == model->state_epoch ? model->leader_epoch : 0;
        *model = (struct model){ true, epoch, leader_epoch, .start_offset = start_offset };
    }
}

START_TEST(random_operations_match_a_model_and_replay_to_the_same_state)
{
    struct kl_rng rng = unit_rng();
    configure("share.coordinator.snapshot.update.records.per.snapshot=7");
    struct model models[MODEL_PARTITIONS] = { 0 };
    for (int step = 0; step < 10000; step++) {
        const int32_t partition = (int32_t)kl_rng_below(&rng, MODEL_PARTITIONS);
        struct model *model = &models[partition];
        const uint64_t choice = kl_rng_below(&rng, 100);
        fixture.now_ms += (int64_t)kl_rng_below(&rng, 60000);
        if (choice < 55) {
            random_write(&rng, model, partition);
        } else if (choice < 85) {
            assert_read_matches(&rng, model, partition);
        } else if (choice < 91) {
            random_initialize(&rng, model, partition);
        } else if (choice < 92) {
            struct kl_share_request request = request_for(KL_SHARE_DELETE, partition);
            ck_assert_error(serve(&request), NONE);
            *model = (struct model){ 0 };
        } else if (choice < 96) {
            shard_prune();
        } else {
            const char *live = state_text(shard.leader);
            const int64_t used_bytes = shard.leader->memory.used_bytes;
            shard_fail_over();
            ck_assert_str_eq(state_text(shard.leader), live);
            ck_assert_int_eq(shard.leader->memory.used_bytes, used_bytes);
        }
    }
    ck_assert_int_gt(shard.log_start_offset, 1000);
}
END_TEST

UNIT_CASE(state, tc)
{
    tcase_add_checked_fixture(tc, shard_start, shard_stop);
    tcase_add_test(tc, a_snapshot_follows_the_configured_number_of_updates);
    tcase_add_test(tc, the_largest_state_still_has_a_snapshot);
    tcase_add_test(tc, existing_state_may_grow_past_the_memory_limit_but_not_without_end);
    tcase_add_test(tc, a_batch_with_bad_offsets_is_refused);
    tcase_add_test(tc, an_idle_shard_stops_writing_snapshots);
    tcase_add_test(tc, a_new_coordinator_deletes_the_state_of_deleted_topics);
    tcase_add_test(tc, offset_reset_strategies_are_parsed);
    tcase_add_test(tc, random_operations_match_a_model_and_replay_to_the_same_state);
}
