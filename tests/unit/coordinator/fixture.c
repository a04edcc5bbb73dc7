/* Implements the coordinator fixture and its state machine. */
#include "fakes.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"
#include "klamm/record/builder.h"

struct fixture fixture;
struct fakes fakes;

struct sum {
    int64_t total;
    int64_t pending; /* The amount written in an open transaction. */
    struct kl_deadline_heap *timers;
    struct kl_coordinator_timer timer;
    struct call *waiting;
};

static void *create(void *arg, struct kl_deadline_heap *timers)
{
    (void)arg;
    struct sum *sum = KL_NEW(struct sum);
    sum->timers = timers;
    fixture.states_created++;
    return sum;
}

static void destroy(void *state)
{
    struct sum *sum = state;
    kl_coordinator_timer_cancel(sum->timers, &sum->timer);
    free(sum);
}

static enum kl_status replay(void *state, const struct kl_coordinator_record *record,
                             struct kl_error *error)
{
    struct sum *sum = state;
    if (record->value.data[0] == POISON) {
        return kl_fail(error, KL_CORRUPT, "poison");
    }
    *(record->producer_id < 0 ? &sum->total : &sum->pending) += record->value.data[0];
    return KL_OK;
}

static void replay_marker(void *state, int64_t producer_id, bool is_commit)
{
    (void)producer_id;
    struct sum *sum = state;
    sum->total += is_commit ? sum->pending : 0;
    sum->pending = 0;
}

static void activate(struct kl_coordinator_context *context)
{
    (void)context;
    fixture.activations++;
}

static void on_topics_changed(struct kl_coordinator_context *context,
                              const struct kl_image *old_image)
{
    ck_assert_int_gt(context->image->offset, old_image->offset);
    fixture.topic_changes++;
}

static void finish(struct call *call, struct kl_coordinator_context *context)
{
    const struct kl_producer_id_and_epoch producer =
        call->producer_id ? (struct kl_producer_id_and_epoch){ call->producer_id, 0 }
                          : KL_NO_PRODUCER;
    for (int i = 0; call->amount > 0 && i < KL_MAX(call->record_count, 1); i++) {
        ck_assert(kl_context_write_transactional(context, producer, KL_BYTES_EMPTY,
                                                 KL_BYTES_OF(call->amount)));
    }
    call->sum = ((struct sum *)context->state)->total;
    kl_context_answer(context, &call->op);
}

static void on_expired(struct kl_coordinator_timer *timer, struct kl_coordinator_context *context)
{
    finish(KL_CONTAINER_OF(timer, struct sum, timer)->waiting, context);
}

static void run(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct call *call = KL_CONTAINER_OF(op, struct call, op);
    struct sum *sum = context->state;
    if (call->waits) {
        sum->waiting = call;
        sum->timer.on_expired = on_expired;
        kl_coordinator_timer_set(sum->timers, &sum->timer, context->now_ms + call->delay_ms);
    } else {
        finish(call, context);
    }
}

static void done(struct kl_coordinator_op *op)
{
    struct call *call = KL_CONTAINER_OF(op, struct call, op);
    ck_assert(!call->is_done);
    call->is_done = true;
}

void fixture_post(struct call *call)
{
    call->op = (struct kl_coordinator_op){ .run = run,
                                           .done = done,
                                           .may_write = call->amount > 0,
                                           .fresh_as_of_ns = call->fresh_as_of_ns };
    kl_coordinator_submit(fixture.coordinator, 0, &call->op);
}

void fixture_submit(struct call *call)
{
    fixture_post(call);
    fixture_run_until_idle();
}

int64_t fixture_sum(void)
{
    struct call call = { 0 };
    fixture_submit(&call);
    FIXTURE_AWAIT(call.is_done);
    ck_assert_error(call.op.error, NONE);
    return call.sum;
}

void fixture_step(void)
{
    kl_loop_step(fakes.loop, 10);
}

void fixture_run_until_idle(void)
{
    for (int i = 0; i < 2 * MAX_BATCHES; i++) {
        kl_loop_step(fakes.loop, 0);
    }
}

static void notify_watcher(unsigned changes, int64_t truncated_to)
{
    const struct kl_partition_event event = { changes, truncated_to, fixture.partition };
    if (fakes.on_event) {
        fakes.on_event(fakes.event_arg, &event);
    }
}

static void apply(const struct kl_schema *schema, const void *record)
{
    struct kl_buf buf = { 0 };
    ck_assert(kl_metadata_record_encode(&buf, schema, KL_METADATA_MIN, record));
    ck_assert_ok(kl_image_builder_apply(fakes.metadata, kl_buf_bytes(&buf), NULL));
    kl_buf_fini(&buf);
}

static void publish_on_loop(void *arg)
{
    (void)arg;
    static const int32_t broker = 1;
    struct kl_partition_record partition = kl_partition_record_defaults;
    partition.topic_id = TOPIC_ID;
    partition.partition_id = 0;
    partition.replicas = partition.isr = kl_i32_array_of(&broker, 1);
    partition.leader = broker;
    partition.leader_epoch = fixture.partition.leader_epoch;
    apply(&kl_partition_record_schema, &partition);

    const struct kl_image *old_image = kl_rcu_acquire(fakes.images);
    kl_image_builder_end_batch(fakes.metadata, old_image->offset + 1, 1, 0);
    const struct kl_image *image = kl_image_builder_image(fakes.metadata);
    kl_rcu_publish(fakes.images, (void *)kl_image_retain(image));
    fakes.subscriber->on_image(fakes.subscriber, old_image, image);
    kl_image_release(old_image);
}

void fixture_publish(void)
{
    kl_loop_call(fakes.loop, publish_on_loop, NULL);
    fixture_run_until_idle();
}

void fixture_set_role(enum kl_partition_role role)
{
    fixture.partition.role = role;
    fixture.partition.leader_epoch++;
    fixture.partition.accepts_writes = role == KL_ROLE_LEADER;
    notify_watcher(KL_CHANGE_ROLE, INT64_MAX);
    fixture_run_until_idle();
}

void fixture_lead(void)
{
    fixture_set_role(KL_ROLE_LEADER);
    fixture_publish();
}

void fixture_finish_appends(void)
{
    fixture.partition.log_end_offset = fakes.offsets[fixture.batch_count];
}

void fakes_append(struct kl_bytes batch)
{
    struct kl_batch_header header;
    ck_assert_ok(kl_batch_header_parse(batch, &header, NULL));
    ck_assert_uint_le(batch.size, fixture.partition.max_batch_bytes);
    ck_assert_uint_lt(fixture.batch_count, MAX_BATCHES);
    const size_t index = fixture.batch_count++;
    fakes.batches[index].size = 0;
    kl_buf_append(&fakes.batches[index], batch.data, batch.size);
    kl_batch_assign(fakes.batches[index].data, fakes.offsets[index], 0);
    fakes.offsets[index + 1] = fakes.offsets[index] + header.record_count;
    if (!fixture.defers_appends) {
        fixture_finish_appends();
    }
}

void fixture_replicate(uint8_t amount)
{
    struct kl_buf batch = { 0 };
    struct kl_batch_builder builder;
    const struct kl_batch_header header = kl_batch_header_empty();
    kl_batch_builder_init(&builder, &batch, &header, KL_DEFAULT_LEVEL);
    kl_batch_builder_append(&builder, 0, KL_BYTES_EMPTY, KL_BYTES_OF(amount));
    kl_batch_builder_finish(&builder);
    fakes_append(kl_buf_bytes(&batch));
    kl_buf_fini(&batch);
}

void fixture_truncate(size_t batch_count)
{
    fixture.batch_count = batch_count;
    fixture_finish_appends();
    fixture.partition.high_watermark =
        KL_MIN(fixture.partition.high_watermark, fixture.partition.log_end_offset);
    notify_watcher(KL_CHANGE_TRUNCATED, fixture.partition.log_end_offset);
}

void fixture_fail_writes(enum kl_wire_error error)
{
    const size_t count = fakes.writes.count;
    for (size_t i = 0; i < count; i++) {
        struct write write = fakes.writes.items[0];
        memmove(fakes.writes.items, fakes.writes.items + 1, --fakes.writes.count * sizeof(write));
        write.result.error = write.result.error ? write.result.error : error;
        write.on_done(write.arg, &write.result);
    }
    fixture_run_until_idle();
}

void fixture_commit(void)
{
    fixture.partition.high_watermark = fixture.partition.log_end_offset;
    notify_watcher(KL_CHANGE_COMMITTED, INT64_MAX);
    fixture_fail_writes(KL_WIRE_NONE);
}

void fixture_start(void)
{
    static const struct kl_state_machine machine = {
        create, destroy, replay, replay_marker, activate, on_topics_changed,
    };
    static const struct kl_coordinator_kind kind = {
        .topic = TOPIC,
        .machine = &machine,
        .logger = KL_LOGGER_GROUP,
    };
    kl_logger_set_level(KL_LOGGER_GROUP, KL_LEVEL_FATAL);
    memset(&fakes, 0, sizeof(fakes));
    fixture = (struct fixture){
        .partition = { .role = KL_ROLE_FOLLOWER, .max_batch_bytes = 1000 },
    };
    fakes.loop = kl_loop_new("test");
    fakes.configs = kl_config_rcu_new(kl_config_from_text(""));
    fakes.images = kl_image_rcu_new();
    fakes.metadata = kl_image_builder_new(NULL);
    apply(&kl_topic_record_schema, &(struct kl_topic_record){ KL_STR(TOPIC), TOPIC_ID });
    kl_loop_step(fakes.loop, 0);

    const struct kl_coordinator_host host = {
        .control = fakes.loop,
        .processors = &fakes.loop,
        .processor_count = 1,
        .configs = fakes.configs,
    };
    fixture.coordinator = kl_coordinator_new(&host, &kind, NULL);
    kl_coordinator_start(fixture.coordinator);
    fakes.on_hosted(fakes.hosted_arg, HANDLE);
    fixture_publish();
    notify_watcher(KL_CHANGE_ROLE, INT64_MAX);
}

void fixture_stop(void)
{
    fixture_set_role(KL_ROLE_REMOVED);
    fixture_fail_writes(KL_WIRE_NOT_LEADER_OR_FOLLOWER);
    ck_assert_int_eq(fakes.references, 0);
    kl_loop_free(fakes.loop);
    kl_coordinator_free(fixture.coordinator);
    kl_rcu_free(fakes.configs);
    kl_rcu_free(fakes.images);
    kl_image_builder_free(fakes.metadata);
    KL_VEC_FINI(&fakes.writes);
    for (size_t i = 0; i < MAX_BATCHES; i++) {
        kl_buf_fini(&fakes.batches[i]);
    }
}
