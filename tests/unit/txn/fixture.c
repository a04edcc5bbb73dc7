/* Implements the fixture that runs the transaction state machine. */
#include "fixture.h"

#include "klamm/base/logging.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"

struct fixture fixture;

static void on_record(struct kl_coordinator_context *context,
                      struct kl_producer_id_and_epoch producer, struct kl_bytes key,
                      struct kl_bytes value)
{
    (void)context;
    KL_VEC_PUSH(&fixture.log, (struct kl_coordinator_record){ kl_arena_bytes(&fixture.arena, key),
                                                              kl_arena_bytes(&fixture.arena, value),
                                                              producer.id });
}

static void on_answer(struct kl_coordinator_context *context, struct kl_coordinator_op *op)
{
    (void)context;
    KL_ASSERT(op->end_offset == UNANSWERED);
    op->end_offset = (int64_t)fixture.log.count;
    if (fixture.on_answer) {
        fixture.on_answer(op);
    }
}

static void on_prepared(struct kl_txn_host *host, struct kl_str id)
{
    (void)host;
    (void)id;
    fixture.prepared_count++;
}

static struct kl_coordinator_context context_of(const struct shard *shard)
{
    static const struct kl_coordinator_sink sink = { .record = on_record, .answer = on_answer };
    return (struct kl_coordinator_context){
        .machine = &kl_txn_state_machine,
        .state = shard->state,
        .now_ms = fixture.now_ms,
        .wall_ms = 1700000000000 + fixture.now_ms,
        .image = kl_image_builder_image(fixture.metadata),
        .config = fixture.config,
        .leader_epoch = fixture.leader_epoch,
        .max_record_bytes = fixture.max_record_bytes,
        .sink = &sink,
    };
}

void run(const struct shard *shard, struct kl_coordinator_op *op,
         void (*what)(struct kl_coordinator_op *, struct kl_coordinator_context *))
{
    struct kl_coordinator_context context = context_of(shard);
    *op = (struct kl_coordinator_op){ .run = what,
                                      .arena = &fixture.arena,
                                      .end_offset = UNANSWERED };
    what(op, &context);
    kl_arena_fini(&context.scratch);
}

void pass_ms(int64_t duration_ms)
{
    fixture.now_ms += duration_ms;
    for (struct kl_coordinator_timer *timer;
         (timer = kl_coordinator_timer_take_due(&fixture.live.timers, fixture.now_ms));) {
        struct kl_coordinator_context context = context_of(&fixture.live);
        timer->on_expired(timer, &context);
        kl_arena_fini(&context.scratch);
    }
}

void load(struct shard *shard)
{
    shard->timers = (struct kl_deadline_heap){ 0 };
    shard->state = kl_txn_state_machine.create(&fixture.host, &shard->timers);
    KL_EACH(record, fixture.log) {
        const enum kl_status status = kl_txn_state_machine.replay(shard->state, record, NULL);
        KL_ASSERT(status == KL_OK);
    }
    struct kl_coordinator_context context = context_of(shard);
    kl_txn_state_machine.activate(&context);
}

void unload(struct shard *shard)
{
    kl_txn_state_machine.destroy(shard->state);
    kl_deadline_heap_fini(&shard->timers);
}

void set_up(void)
{
    kl_logger_set_level(KL_LOGGER_TXN, KL_LEVEL_ERROR);
    fixture.config = kl_config_from_text("transactional.id.expiration.ms=20000\n");
    fixture.max_record_bytes = KL_MIB;
    fixture.host.on_prepared = on_prepared;
    fixture.metadata = kl_image_builder_new(NULL);

    const struct kl_feature_level_record level = { .name = KL_FEATURE_TRANSACTION,
                                                   .feature_level = 2 };
    struct kl_buf record = { 0 };
    ck_assert(kl_metadata_record_encode(&record, &kl_feature_level_record_schema,
                                        KL_METADATA_DEFAULT, &level));
    ck_assert_ok(kl_image_builder_apply(fixture.metadata, kl_buf_bytes(&record), NULL));
    kl_image_builder_end_batch(fixture.metadata, 0, 1, 0);
    kl_buf_fini(&record);
    load(&fixture.live);
}

void tear_down(void)
{
    unload(&fixture.live);
    ck_assert_int_eq(fixture.host.used_bytes, 0);
    ck_assert_int_eq(fixture.host.partition_bytes, 0);
    KL_VEC_FINI(&fixture.log);
    kl_image_builder_free(fixture.metadata);
    kl_config_release(fixture.config);
    kl_arena_fini(&fixture.arena);
    fixture = (struct fixture){ 0 };
}

struct kl_txn_call *new_call(struct kl_str id, struct kl_producer_id_and_epoch producer,
                             int16_t version)
{
    struct kl_txn_call *call = KL_ARENA_NEW(&fixture.arena, struct kl_txn_call);
    *call = (struct kl_txn_call){ .id = id,
                                  .producer = producer,
                                  .version = version,
                                  .spare_producer_id = fixture.next_producer_id++ };
    return call;
}

struct kl_txn_call *init(struct kl_str id, struct kl_producer_id_and_epoch producer)
{
    struct kl_txn_call *call = new_call(id, producer, 0);
    call->timeout_ms = TIMEOUT_MS;
    run(&fixture.live, &call->op, kl_txn_init);
    return call;
}

struct kl_txn_call *add(struct kl_str id, struct kl_producer_id_and_epoch producer, int32_t index)
{
    struct kl_txn_call *call = new_call(id, producer, 2);
    call->partitions =
        (struct kl_txn_partitions){ KL_ARENA_NEW(&fixture.arena, struct kl_txn_partition), 1 };
    *call->partitions.items =
        (struct kl_txn_partition){ index % 2 ? KL_STR("odd") : KL_STR("even"), index };
    run(&fixture.live, &call->op, kl_txn_add);
    return call;
}

struct kl_txn_call *end(struct kl_str id, struct kl_producer_id_and_epoch producer, int16_t version,
                        bool is_commit)
{
    struct kl_txn_call *call = new_call(id, producer, version);
    call->is_commit = is_commit;
    run(&fixture.live, &call->op, kl_txn_end);
    return call;
}

struct kl_txn_describe_call describe(const struct shard *shard, struct kl_str id)
{
    struct kl_txn_describe_call call = { .id = id };
    run(shard, &call.op, kl_txn_describe);
    return call;
}

void complete(struct kl_str id)
{
    struct kl_txn_describe_call call = describe(&fixture.live, id);
    run(&fixture.live, &call.op, kl_txn_complete);
}
