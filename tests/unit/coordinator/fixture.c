#include "fakes.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"
#include "klamm/record/builder.h"

struct rig rig;
struct backstage hidden;

struct sum {
    int64_t total;
    int64_t pending; /* In a transaction. */
    struct kl_deadline_heap *alarms;
    struct kl_coordinator_timer alarm;
    struct call *waiting;
};

static void *create(void *arg, struct kl_deadline_heap *alarms)
{
    (void)arg;
    struct sum *sum = KL_NEW(struct sum);
    sum->alarms = alarms;
    rig.states_created++;
    return sum;
}

static void destroy(void *state)
{
    struct sum *sum = state;
    kl_coordinator_timer_cancel(sum->alarms, &sum->alarm);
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

static void activate(struct kl_coordinator_context *turn)
{
    (void)turn;
    rig.activations++;
}

static void on_topics_changed(struct kl_coordinator_context *turn, const struct kl_image *old_image)
{
    ck_assert_int_gt(turn->image->offset, old_image->offset);
    rig.topic_changes++;
}

static void finish(struct call *call, struct kl_coordinator_context *turn)
{
    const struct kl_producer_id_and_epoch producer =
        call->producer_id ? (struct kl_producer_id_and_epoch){ call->producer_id, 0 }
                          : KL_NO_PRODUCER;
    for (int i = 0; call->amount > 0 && i < KL_MAX(call->record_count, 1); i++) {
        ck_assert(kl_context_write_transactional(turn, producer, KL_BYTES_EMPTY,
                                                 KL_BYTES_OF(call->amount)));
    }
    call->sum = ((struct sum *)turn->state)->total;
    kl_context_answer(turn, &call->op);
}

static void ring(struct kl_coordinator_timer *alarm, struct kl_coordinator_context *turn)
{
    finish(KL_CONTAINER_OF(alarm, struct sum, alarm)->waiting, turn);
}

static void run(struct kl_coordinator_op *op, struct kl_coordinator_context *turn)
{
    struct call *call = KL_CONTAINER_OF(op, struct call, op);
    struct sum *sum = turn->state;
    if (call->waits) {
        sum->waiting = call;
        sum->alarm.ring = ring;
        kl_coordinator_timer_set(sum->alarms, &sum->alarm, turn->now_ms + call->delay_ms);
    } else {
        finish(call, turn);
    }
}

static void done(struct kl_coordinator_op *op)
{
    struct call *call = KL_CONTAINER_OF(op, struct call, op);
    ck_assert(!call->is_done);
    call->is_done = true;
}

void rig_post(struct call *call)
{
    call->op = (struct kl_coordinator_op){ .run = run,
                                           .done = done,
                                           .may_write = call->amount > 0,
                                           .fresh_as_of_ns = call->fresh_as_of_ns };
    kl_coordinator_submit(rig.coordinator, 0, &call->op);
}

void rig_submit(struct call *call)
{
    rig_post(call);
    rig_settle();
}

int64_t rig_sum(void)
{
    struct call call = { 0 };
    rig_submit(&call);
    RIG_AWAIT(call.is_done);
    ck_assert_error(call.op.error, NONE);
    return call.sum;
}

void rig_step(void)
{
    kl_loop_step(hidden.loop, 10);
}

void rig_settle(void)
{
    for (int i = 0; i < 2 * MAX_BATCHES; i++) {
        kl_loop_step(hidden.loop, 0);
    }
}

static void tell(unsigned changes, int64_t truncated_to)
{
    const struct kl_partition_event news = { changes, truncated_to, rig.partition };
    if (hidden.on_news) {
        hidden.on_news(hidden.news_arg, &news);
    }
}

static void apply(const struct kl_schema *schema, const void *record)
{
    struct kl_buf buf = { 0 };
    ck_assert(kl_metadata_record_encode(&buf, schema, KL_METADATA_MIN, record));
    ck_assert_ok(kl_image_builder_apply(hidden.metadata, kl_buf_bytes(&buf), NULL));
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
    partition.leader_epoch = rig.partition.leader_epoch;
    apply(&kl_partition_record_schema, &partition);

    const struct kl_image *old_image = kl_rcu_acquire(hidden.images);
    kl_image_builder_end_batch(hidden.metadata, old_image->offset + 1, 1, 0);
    const struct kl_image *image = kl_image_builder_image(hidden.metadata);
    kl_rcu_publish(hidden.images, (void *)kl_image_retain(image));
    hidden.subscriber->on_image(hidden.subscriber, old_image, image);
    kl_image_release(old_image);
}

void rig_publish(void)
{
    kl_loop_call(hidden.loop, publish_on_loop, NULL);
    rig_settle();
}

void rig_set_role(enum kl_partition_role role)
{
    rig.partition.role = role;
    rig.partition.leader_epoch++;
    rig.partition.accepts_writes = role == KL_ROLE_LEADER;
    tell(KL_CHANGE_ROLE, INT64_MAX);
    rig_settle();
}

void rig_lead(void)
{
    rig_set_role(KL_ROLE_LEADER);
    rig_publish();
}

void rig_finish_appends(void)
{
    rig.partition.log_end_offset = hidden.offsets[rig.batch_count];
}

void backstage_append(struct kl_bytes batch)
{
    struct kl_batch_header header;
    ck_assert_ok(kl_batch_header_parse(batch, &header, NULL));
    ck_assert_uint_le(batch.size, rig.partition.max_batch_bytes);
    ck_assert_uint_lt(rig.batch_count, MAX_BATCHES);
    const size_t index = rig.batch_count++;
    hidden.batches[index].size = 0;
    kl_buf_append(&hidden.batches[index], batch.data, batch.size);
    kl_batch_assign(hidden.batches[index].data, hidden.offsets[index], 0);
    hidden.offsets[index + 1] = hidden.offsets[index] + header.record_count;
    if (!rig.defers_appends) {
        rig_finish_appends();
    }
}

void rig_replicate(uint8_t amount)
{
    struct kl_buf batch = { 0 };
    struct kl_batch_builder builder;
    const struct kl_batch_header header = kl_batch_header_empty();
    kl_batch_builder_init(&builder, &batch, &header, KL_DEFAULT_LEVEL);
    kl_batch_builder_append(&builder, 0, KL_BYTES_EMPTY, KL_BYTES_OF(amount));
    kl_batch_builder_finish(&builder);
    backstage_append(kl_buf_bytes(&batch));
    kl_buf_fini(&batch);
}

void rig_truncate(size_t batch_count)
{
    rig.batch_count = batch_count;
    rig_finish_appends();
    rig.partition.high_watermark =
        KL_MIN(rig.partition.high_watermark, rig.partition.log_end_offset);
    tell(KL_CHANGE_TRUNCATED, rig.partition.log_end_offset);
}

void rig_fail_writes(enum kl_wire_error error)
{
    const size_t count = hidden.writes.count;
    for (size_t i = 0; i < count; i++) {
        struct write write = hidden.writes.items[0];
        memmove(hidden.writes.items, hidden.writes.items + 1,
                --hidden.writes.count * sizeof(write));
        write.result.error = write.result.error ? write.result.error : error;
        write.on_done(write.arg, &write.result);
    }
    rig_settle();
}

void rig_commit(void)
{
    rig.partition.high_watermark = rig.partition.log_end_offset;
    tell(KL_CHANGE_COMMITTED, INT64_MAX);
    rig_fail_writes(KL_WIRE_NONE);
}

void rig_start(void)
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
    memset(&hidden, 0, sizeof(hidden));
    rig = (struct rig){
        .partition = { .role = KL_ROLE_FOLLOWER, .max_batch_bytes = 1000 },
    };
    hidden.loop = kl_loop_new("test");
    hidden.configs = kl_config_rcu_new(kl_config_from_text(""));
    hidden.images = kl_image_rcu_new();
    hidden.metadata = kl_image_builder_new(NULL);
    apply(&kl_topic_record_schema, &(struct kl_topic_record){ KL_STR(TOPIC), TOPIC_ID });
    kl_loop_step(hidden.loop, 0);

    const struct kl_coordinator_host host = {
        .control = hidden.loop,
        .processors = &hidden.loop,
        .processor_count = 1,
        .configs = hidden.configs,
    };
    rig.coordinator = kl_coordinator_new(&host, &kind, NULL);
    kl_coordinator_start(rig.coordinator);
    hidden.on_hosted(hidden.hosted_arg, HANDLE);
    rig_publish();
    tell(KL_CHANGE_ROLE, INT64_MAX);
}

void rig_stop(void)
{
    rig_set_role(KL_ROLE_REMOVED);
    rig_fail_writes(KL_WIRE_NOT_LEADER_OR_FOLLOWER);
    ck_assert_int_eq(hidden.references, 0);
    kl_loop_free(hidden.loop);
    kl_coordinator_free(rig.coordinator);
    kl_rcu_free(hidden.configs);
    kl_rcu_free(hidden.images);
    kl_image_builder_free(hidden.metadata);
    KL_VEC_FINI(&hidden.writes);
    for (size_t i = 0; i < MAX_BATCHES; i++) {
        kl_buf_fini(&hidden.batches[i]);
    }
}
