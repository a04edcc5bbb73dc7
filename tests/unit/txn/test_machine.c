#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/builder.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"
#include "klamm/txn/calls.h"
#include "unit.h"

#define TIMEOUT_MS 1000
#define UNANSWERED (-1)

/* A shard, with everything that it has written. */
struct shard {
    void *state;
    struct kl_alarms alarms;
};

static struct {
    struct kl_arena arena;
    struct kl_config *config;
    struct kl_image_builder *metadata;
    struct kl_txn_host host;
    struct shard live;
    KL_VEC(struct kl_machine_record) log;
    int64_t now_ms;
    int64_t next_producer_id;
    int32_t leader_epoch;
    size_t prepared_count;
    size_t max_record_bytes;
} world;

static void on_record(struct kl_turn *turn, struct kl_producer producer, struct kl_bytes key,
                      struct kl_bytes value)
{
    (void)turn;
    KL_VEC_PUSH(&world.log,
                (struct kl_machine_record){ kl_arena_bytes(&world.arena, key),
                                            kl_arena_bytes(&world.arena, value), producer.id });
}

static void on_answer(struct kl_turn *turn, struct kl_op *op)
{
    (void)turn;
    KL_ASSERT(op->end_offset == UNANSWERED);
    op->end_offset = (int64_t)world.log.count;
}

static void on_prepared(struct kl_txn_host *host, struct kl_str id)
{
    (void)host;
    (void)id;
    world.prepared_count++;
}

static struct kl_turn turn_of(const struct shard *shard)
{
    static const struct kl_turn_sink sink = { .record = on_record, .answer = on_answer };
    return (struct kl_turn){
        .machine = &kl_txn_machine,
        .state = shard->state,
        .now_ms = world.now_ms,
        .wall_ms = 1700000000000 + world.now_ms,
        .image = kl_image_builder_image(world.metadata),
        .config = world.config,
        .leader_epoch = world.leader_epoch,
        .max_record_bytes = world.max_record_bytes,
        .sink = &sink,
    };
}

static void run(const struct shard *shard, struct kl_op *op,
                void (*what)(struct kl_op *, struct kl_turn *))
{
    struct kl_turn turn = turn_of(shard);
    *op = (struct kl_op){ .run = what, .arena = &world.arena, .end_offset = UNANSWERED };
    what(op, &turn);
    kl_arena_fini(&turn.scratch);
}

static void pass_ms(int64_t duration_ms)
{
    world.now_ms += duration_ms;
    for (struct kl_alarm *alarm; (alarm = kl_alarms_take_due(&world.live.alarms, world.now_ms));) {
        struct kl_turn turn = turn_of(&world.live);
        alarm->ring(alarm, &turn);
        kl_arena_fini(&turn.scratch);
    }
}

static void load(struct shard *shard)
{
    shard->alarms = (struct kl_alarms){ 0 };
    shard->state = kl_txn_machine.create(&world.host, &shard->alarms);
    KL_EACH(record, world.log) {
        const enum kl_status status = kl_txn_machine.replay(shard->state, record, NULL);
        KL_ASSERT(status == KL_OK);
    }
    struct kl_turn turn = turn_of(shard);
    kl_txn_machine.activate(&turn);
}

static void unload(struct shard *shard)
{
    kl_txn_machine.destroy(shard->state);
    kl_alarms_fini(&shard->alarms);
}

static void set_up(void)
{
    kl_logger_set_level(KL_LOGGER_TXN, KL_LEVEL_ERROR);
    world.config = kl_config_from_text("transactional.id.expiration.ms=20000\n");
    world.max_record_bytes = KL_MIB;
    world.host.on_prepared = on_prepared;
    world.metadata = kl_image_builder_new(NULL);

    const struct kl_feature_level_record level = { .name = KL_FEATURE_TRANSACTION,
                                                   .feature_level = 2 };
    struct kl_buf record = { 0 };
    ck_assert(kl_metadata_record_encode(&record, &kl_feature_level_record_schema,
                                        KL_METADATA_DEFAULT, &level));
    ck_assert_ok(kl_image_builder_apply(world.metadata, kl_buf_bytes(&record), NULL));
    kl_image_builder_end_batch(world.metadata, 0, 1, 0);
    kl_buf_fini(&record);
    load(&world.live);
}

static void tear_down(void)
{
    unload(&world.live);
    ck_assert_int_eq(world.host.used_bytes, 0);
    ck_assert_int_eq(world.host.partition_bytes, 0);
    KL_VEC_FINI(&world.log);
    kl_image_builder_free(world.metadata);
    kl_config_release(world.config);
    kl_arena_fini(&world.arena);
}

static struct kl_txn_call *new_call(struct kl_str id, struct kl_producer producer, int16_t version)
{
    struct kl_txn_call *call = KL_ARENA_NEW(&world.arena, struct kl_txn_call);
    *call = (struct kl_txn_call){ .id = id,
                                  .producer = producer,
                                  .version = version,
                                  .spare_producer_id = world.next_producer_id++ };
    return call;
}

static struct kl_txn_call *init(struct kl_str id, struct kl_producer producer)
{
    struct kl_txn_call *call = new_call(id, producer, 0);
    call->timeout_ms = TIMEOUT_MS;
    run(&world.live, &call->op, kl_txn_init);
    return call;
}

static struct kl_txn_call *add(struct kl_str id, struct kl_producer producer, int32_t index)
{
    struct kl_txn_call *call = new_call(id, producer, 2);
    call->partitions =
        (struct kl_txn_partitions){ KL_ARENA_NEW(&world.arena, struct kl_txn_partition), 1 };
    *call->partitions.items =
        (struct kl_txn_partition){ index % 2 ? KL_STR("odd") : KL_STR("even"), index };
    run(&world.live, &call->op, kl_txn_add);
    return call;
}

static struct kl_txn_call *end(struct kl_str id, struct kl_producer producer, int16_t version,
                               bool is_commit)
{
    struct kl_txn_call *call = new_call(id, producer, version);
    call->is_commit = is_commit;
    run(&world.live, &call->op, kl_txn_end);
    return call;
}

static struct kl_txn_describe_call describe(const struct shard *shard, struct kl_str id)
{
    struct kl_txn_describe_call call = { .id = id };
    run(shard, &call.op, kl_txn_describe);
    return call;
}

static void complete(struct kl_str id)
{
    struct kl_txn_describe_call call = describe(&world.live, id);
    run(&world.live, &call.op, kl_txn_complete);
}

#define ID KL_STR("id")

START_TEST(a_call_waits_for_the_markers_but_not_for_long)
{
    struct kl_producer producer = init(ID, KL_NO_PRODUCER)->producer;
    add(ID, producer, 0);
    producer = end(ID, producer, 2, true)->producer;
    const struct kl_txn_call *next = add(ID, producer, 1);
    ck_assert_int_eq(next->op.end_offset, UNANSWERED);
    complete(ID);
    ck_assert(next->op.end_offset != UNANSWERED && next->error == KL_WIRE_NONE);

    producer = end(ID, producer, 2, true)->producer;
    next = add(ID, producer, 1);
    pass_ms(TIMEOUT_MS);
    ck_assert_int_eq(next->error, KL_WIRE_CONCURRENT_TRANSACTIONS);
    ck_assert_int_eq(add(ID, producer, 1)->error, KL_WIRE_CONCURRENT_TRANSACTIONS);
}
END_TEST

START_TEST(a_new_coordinator_resumes_and_the_old_one_cannot_complete)
{
    const struct kl_producer producer = init(ID, KL_NO_PRODUCER)->producer;
    add(ID, producer, 0);
    end(ID, producer, 0, true);
    struct kl_txn_describe_call stale = describe(&world.live, ID);

    unload(&world.live);
    world.leader_epoch++;
    world.prepared_count = 0;
    load(&world.live);
    ck_assert_uint_eq(world.prepared_count, 1);
    run(&world.live, &stale.op, kl_txn_complete);
    ck_assert_int_eq(describe(&world.live, ID).status.state, KL_TXN_PREPARE_COMMIT);
}
END_TEST

START_TEST(a_fenced_producer_cannot_abort_its_successors_transaction)
{
    const struct kl_producer old = init(ID, KL_NO_PRODUCER)->producer;
    add(ID, init(ID, KL_NO_PRODUCER)->producer, 0);
    ck_assert_int_eq(init(ID, old)->error, KL_WIRE_PRODUCER_FENCED);
    ck_assert_int_eq(describe(&world.live, ID).status.state, KL_TXN_ONGOING);
}
END_TEST

START_TEST(a_timeout_that_cannot_be_stored_is_tried_again)
{
    add(ID, init(ID, KL_NO_PRODUCER)->producer, 0);
    world.max_record_bytes = 1;
    pass_ms(TIMEOUT_MS);
    ck_assert_int_eq(describe(&world.live, ID).status.state, KL_TXN_ONGOING);
    world.max_record_bytes = KL_MIB;
    pass_ms(60000);
    ck_assert_int_eq(describe(&world.live, ID).status.state, KL_TXN_PREPARE_ABORT);
}
END_TEST

static enum kl_wire_error add_many(struct kl_str id, struct kl_producer producer, size_t count)
{
    struct kl_txn_call *call = new_call(id, producer, 2);
    call->partitions.items = KL_ARENA_ARRAY(&world.arena, struct kl_txn_partition, count);
    for (int32_t i = 0; call->partitions.count < count; i++) {
        call->partitions.items[call->partitions.count++] =
            (struct kl_txn_partition){ KL_STR("even"), i };
    }
    run(&world.live, &call->op, kl_txn_add);
    return call->error;
}

START_TEST(the_partitions_of_open_transactions_are_bounded_too)
{
    const struct kl_producer hog = init(KL_STR("hog"), KL_NO_PRODUCER)->producer;
    const struct kl_producer other = init(ID, KL_NO_PRODUCER)->producer;
    kl_config_release(world.config);
    world.config = kl_config_from_text("klamm.transaction.max.memory.bytes=1\n");
    ck_assert_int_eq(add_many(KL_STR("hog"), hog, 50000), KL_WIRE_NONE);
    ck_assert_int_eq(add(ID, other, 0)->error, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
    ck_assert_int_eq(add(KL_STR("hog"), hog, 0)->error, KL_WIRE_NONE);

    end(KL_STR("hog"), hog, 2, true);
    complete(KL_STR("hog"));
    ck_assert_int_eq(add(ID, other, 0)->error, KL_WIRE_NONE);
}
END_TEST

/* By a commit, by an init, or by a timeout that an init or an abort follows. */
START_TEST(a_producer_that_runs_out_of_epochs_gets_a_new_id)
{
    struct kl_producer last = KL_NO_PRODUCER;
    while (last.epoch < KL_LAST_PRODUCER_EPOCH) {
        last = init(ID, KL_NO_PRODUCER)->producer;
    }
    struct kl_producer next;
    if (_i == 0) {
        add(ID, last, 0);
        next = end(ID, last, 2, true)->producer;
        const struct kl_txn_status marked = describe(&world.live, ID).status;
        ck_assert(marked.producer.id == last.id && marked.producer.epoch == INT16_MAX);
        complete(ID);
        ck_assert_int_eq(end(ID, last, 2, true)->producer.id, next.id);
    } else {
        if (_i >= 2) {
            add(ID, last, 0);
            pass_ms(TIMEOUT_MS);
            complete(ID);
        }
        next = (_i == 3 ? end(ID, last, 2, false) : init(ID, last))->producer;
        const struct kl_txn_call *repeat = _i == 3 ? end(ID, last, 2, false) : init(ID, last);
        ck_assert_int_eq(repeat->producer.id, next.id);
    }
    ck_assert(next.id != last.id && next.epoch == 0);
    ck_assert_int_eq(add(ID, last, 0)->error, KL_WIRE_INVALID_PRODUCER_ID_MAPPING);
    ck_assert_int_eq(add(ID, next, 0)->error, KL_WIRE_NONE);
}
END_TEST

static bool is_same(const struct kl_txn_status *a, const struct kl_txn_status *b)
{
    bool same = a->state == b->state && a->producer.id == b->producer.id &&
                a->producer.epoch == b->producer.epoch && a->version == b->version &&
                a->started_ms == b->started_ms && a->updated_ms == b->updated_ms &&
                a->partitions.count == b->partitions.count;
    for (size_t i = 0; same && i < a->partitions.count; i++) {
        same = kl_txn_partition_compare(&a->partitions.items[i], &b->partitions.items[i]) == 0;
    }
    return same;
}

/* Returns whether the step was the writing of markers. */
static bool take_random_step(struct kl_rng *rng, struct kl_producer producer)
{
    producer.epoch = (int16_t)(producer.epoch - (producer.epoch > 0 && kl_rng_below(rng, 4) == 0));
    const uint64_t choice = kl_rng_below(rng, 20);
    if (choice < 2) {
        init(ID, choice == 0 ? KL_NO_PRODUCER : producer);
    } else if (choice < 9) {
        add(ID, producer, (int32_t)kl_rng_below(rng, 6));
    } else if (choice < 13) {
        end(ID, producer, choice % 2 ? 2 : 0, kl_rng_below(rng, 2));
    } else if (choice < 16) {
        pass_ms(kl_rng_below(rng, 30) == 0 ? 25000 : (int64_t)kl_rng_below(rng, TIMEOUT_MS));
    } else {
        complete(ID);
    }
    return choice >= 16;
}

START_TEST(a_decision_stands_until_its_markers_are_written_and_replay_agrees)
{
    struct kl_rng rng = unit_rng();
    size_t completed_count = 0;
    for (int step = 0; step < 5000; step++) {
        const struct kl_txn_describe_call before = describe(&world.live, ID);
        const bool was_marked =
            take_random_step(&rng, before.is_found ? before.status.producer : KL_NO_PRODUCER);
        const struct kl_txn_describe_call after = describe(&world.live, ID);

        const bool was_prepared = before.status.state == KL_TXN_PREPARE_COMMIT ||
                                  before.status.state == KL_TXN_PREPARE_ABORT;
        completed_count += was_prepared && was_marked;
        ck_assert(!was_prepared || was_marked || is_same(&before.status, &after.status));
        ck_assert(before.status.state != KL_TXN_ONGOING ||
                  after.status.partitions.count >= before.status.partitions.count);
        ck_assert(!before.is_found || !after.is_found ||
                  after.status.producer.epoch >= before.status.producer.epoch);

        if (step % 100 == 0) {
            struct shard replayed;
            load(&replayed);
            const struct kl_txn_describe_call copy = describe(&replayed, ID);
            ck_assert(copy.is_found == after.is_found && is_same(&copy.status, &after.status));
            unload(&replayed);
        }
    }
    ck_assert_uint_gt(completed_count, 0);
}
END_TEST

UNIT_CASE(machine, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, a_call_waits_for_the_markers_but_not_for_long);
    tcase_add_test(tc, a_new_coordinator_resumes_and_the_old_one_cannot_complete);
    tcase_add_test(tc, a_fenced_producer_cannot_abort_its_successors_transaction);
    tcase_add_loop_test(tc, a_producer_that_runs_out_of_epochs_gets_a_new_id, 0, 4);
    tcase_add_test(tc, a_timeout_that_cannot_be_stored_is_tried_again);
    tcase_add_test(tc, the_partitions_of_open_transactions_are_bounded_too);
    tcase_add_test(tc, a_decision_stands_until_its_markers_are_written_and_replay_agrees);
}
