/* Implements the fixture that runs the group state machine. */
#include "fixture.h"

#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/config/group.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"

#define WALL_AT_START_MS 1700000000000

struct fixture fixture;

static void on_record(struct kl_coordinator_context *context,
                      struct kl_producer_id_and_epoch producer, struct kl_bytes key,
                      struct kl_bytes value)
{
    ck_assert_ptr_eq(context->state, fixture.leader->state);
    KL_VEC_PUSH(&fixture.log, (struct entry){ .record = {
                                                  .key = kl_arena_bytes(&fixture.arena, key),
                                                  .value = kl_arena_bytes(&fixture.arena, value),
                                                  .producer_id = producer.id,
                                              } });
}

static void on_marker(struct kl_coordinator_context *context, const struct kl_marker *marker,
                      int8_t version)
{
    (void)context;
    (void)version;
    KL_VEC_PUSH(&fixture.log, (struct entry){ .record.producer_id = marker->producer_id,
                                              .is_commit = marker->is_commit });
}

static void on_answer(struct kl_coordinator_context *context, struct kl_coordinator_op *op)
{
    (void)context;
    ck_assert_msg(!is_answered(op), "an operation was answered twice");
    op->end_offset = (int64_t)fixture.log.count;
}

bool is_answered(const struct kl_coordinator_op *op)
{
    return op->end_offset >= 0;
}

static struct kl_coordinator_context context_of(const struct replica *replica)
{
    static const struct kl_coordinator_sink sink = { on_record, on_marker, on_answer };
    return (struct kl_coordinator_context){
        .machine = &kl_group_state_machine,
        .state = replica->state,
        .now_ms = fixture.now_ms,
        .wall_ms = WALL_AT_START_MS + fixture.now_ms,
        .image = kl_image_builder_image(fixture.metadata),
        .config = fixture.config,
        .max_record_bytes = fixture.max_record_bytes,
        .sink = &sink,
    };
}

void run_on(struct replica *replica, struct kl_coordinator_op *op)
{
    struct kl_coordinator_context context = context_of(replica);
    op->arena = &fixture.arena;
    op->end_offset = -1;
    const size_t record_count = fixture.log.count;
    op->run(op, &context);
    kl_arena_fini(&context.scratch);
    ck_assert(op->may_write || fixture.log.count == record_count);
}

void run(struct kl_coordinator_op *op)
{
    run_on(fixture.leader, op);
}

void pass_ms(int64_t duration_ms)
{
    const int64_t end_ms = fixture.now_ms + duration_ms;
    for (struct kl_coordinator_timer *timer;
         (timer = kl_coordinator_timer_take_due(&fixture.leader->timers, end_ms));) {
        fixture.now_ms = KL_MAX(fixture.now_ms, timer->deadline.at_ms);
        struct kl_coordinator_context context = context_of(fixture.leader);
        timer->on_expired(timer, &context);
        kl_arena_fini(&context.scratch);
    }
    fixture.now_ms = end_ms;
}

/* Simulates compaction, which keeps the last record of each key unless it is a tombstone.
 * Transactional records are always kept, as are the tombstones that may affect them. */
static bool *survivors_of_compaction(void)
{
    bool *survives = KL_NEW_ARRAY(bool, fixture.log.count + 1);
    struct kl_map later = { 0 };
    struct kl_map in_transactions = { 0 };
    KL_EACH(entry, fixture.log) {
        if (entry->record.key.data && entry->record.producer_id >= 0) {
            kl_map_put(&in_transactions, entry->record.key, entry);
        }
    }
    for (size_t i = fixture.log.count; i-- > 0;) {
        struct kl_coordinator_record *record = &fixture.log.items[i].record;
        survives[i] = !record->key.data || kl_map_get(&in_transactions, record->key) ||
                      (!kl_map_put(&later, record->key, record) && record->value.data);
    }
    kl_map_fini(&later);
    kl_map_fini(&in_transactions);
    return survives;
}

struct replica *replica_load(bool is_compacted)
{
    struct replica *replica = KL_NEW(struct replica);
    replica->state = kl_group_state_machine.create(&replica->memory, &replica->timers);
    bool *survives = is_compacted ? survivors_of_compaction() : NULL;
    for (size_t i = 0; i < fixture.log.count; i++) {
        const struct entry *entry = &fixture.log.items[i];
        if (!entry->record.key.data) {
            kl_group_state_machine.replay_marker(replica->state, entry->record.producer_id,
                                                 entry->is_commit);
        } else if ((!survives || survives[i]) &&
                   kl_group_state_machine.replay(replica->state, &entry->record, NULL) != KL_OK) {
            ck_abort_msg("record %zu cannot be replayed", i);
        }
    }
    free(survives);
    ck_assert_int_eq(kl_deadline_heap_next_ms(&replica->timers), INT64_MAX);
    return replica;
}

void replica_free(struct replica *replica)
{
    kl_group_state_machine.destroy(replica->state);
    kl_deadline_heap_fini(&replica->timers);
    ck_assert_int_eq(replica->memory.used_bytes, 0);
    free(replica);
}

void fail_over(void)
{
    if (fixture.leader) {
        replica_free(fixture.leader);
    }
    fixture.leader = replica_load(false);
    struct kl_coordinator_context context = context_of(fixture.leader);
    kl_group_state_machine.activate(&context);
    kl_arena_fini(&context.scratch);
}

enum kl_status inject(struct kl_bytes key, struct kl_bytes value)
{
    const struct kl_coordinator_record record = { .key = key, .value = value, .producer_id = -1 };
    const enum kl_status status =
        kl_group_state_machine.replay(fixture.leader->state, &record, NULL);
    if (status == KL_OK) {
        struct kl_coordinator_context context = context_of(fixture.leader);
        on_record(&context, KL_NO_PRODUCER, key, value);
    }
    return status;
}

static void apply(const struct kl_schema *schema, const void *record)
{
    struct kl_buf buf = { 0 };
    ck_assert(kl_metadata_record_encode(&buf, schema, KL_METADATA_DEFAULT, record));
    ck_assert_ok(kl_image_builder_apply(fixture.metadata, kl_buf_bytes(&buf), NULL));
    kl_buf_fini(&buf);
}

static void publish(void)
{
    const struct kl_image *old_image = kl_image_retain(kl_image_builder_image(fixture.metadata));
    kl_image_builder_end_batch(fixture.metadata, ++fixture.metadata_offset, 1, 0);
    if (fixture.leader) {
        struct kl_coordinator_context context = context_of(fixture.leader);
        kl_group_state_machine.on_topics_changed(&context, old_image);
        kl_arena_fini(&context.scratch);
    }
    kl_image_release(old_image);
}

static const struct kl_topic_image *find_topic(const char *name)
{
    return kl_image_topic(kl_image_builder_image(fixture.metadata), kl_str_from(name));
}

struct kl_uuid topic_id(const char *name)
{
    const struct kl_topic_image *topic = find_topic(name);
    return topic ? topic->id : (struct kl_uuid){ { 0 } };
}

static void apply_partition(struct kl_uuid id, int32_t index)
{
    static const int32_t broker = 1;
    struct kl_partition_record partition = kl_partition_record_defaults;
    partition.topic_id = id;
    partition.partition_id = index;
    partition.replicas = partition.isr = kl_i32_array_of(&broker, 1);
    partition.directories = kl_uuid_array(&fixture.arena, 1);
    partition.leader = broker;
    apply(&kl_partition_record_schema, &partition);
}

void create_topic(const char *name, int32_t partition_count)
{
    /* Not random, so that a seed repeats a run exactly. */
    struct kl_topic_record topic = { .name = kl_str_from(name), .topic_id = { { 7 } } };
    memcpy(&topic.topic_id.bytes[8], &fixture.metadata_offset, sizeof(fixture.metadata_offset));
    apply(&kl_topic_record_schema, &topic);
    for (int32_t index = 0; index < partition_count; index++) {
        apply_partition(topic.topic_id, index);
    }
    publish();
}

void add_partition(const char *name)
{
    apply_partition(topic_id(name), (int32_t)find_topic(name)->partitions.count);
    publish();
}

void delete_topic(const char *name)
{
    const struct kl_remove_topic_record removal = { .topic_id = topic_id(name) };
    apply(&kl_remove_topic_record_schema, &removal);
    publish();
}

void configure_group(const char *group, const char *key, const char *value)
{
    const struct kl_config_record record = { KL_GROUP_CONFIG, kl_str_from(group), kl_str_from(key),
                                             kl_str_from(value) };
    apply(&kl_config_record_schema, &record);
    publish();
}

void configure(const char *settings)
{
    kl_config_release(fixture.config);
    fixture.config =
        kl_config_from_text(kl_arena_format(&fixture.arena,
                                            "group.initial.rebalance.delay.ms=0\n"
                                            "group.consumer.assignment.interval.ms=0\n%s",
                                            settings)
                                .data);
}

void fixture_start(void)
{
    kl_logger_set_level(KL_LOGGER_GROUP, KL_LEVEL_ERROR);
    fixture =
        (struct fixture){ .metadata = kl_image_builder_new(NULL), .max_record_bytes = KL_MIB };
    configure("");
    const struct kl_feature_level_record level = { .name = KL_FEATURE_METADATA,
                                                   .feature_level = KL_METADATA_DEFAULT };
    apply(&kl_feature_level_record_schema, &level);
    create_topic("a", 4);
    create_topic("b", 4);
    fail_over();
}

void fixture_stop(void)
{
    replica_free(fixture.leader);
    kl_image_builder_free(fixture.metadata);
    kl_config_release(fixture.config);
    KL_VEC_FINI(&fixture.log);
    kl_arena_fini(&fixture.arena);
}

enum kl_wire_error commit_with(struct commit commit)
{
    const char *topic = commit.topic ? commit.topic : "a";
    int16_t error_code = 0;
    struct kl_offset_change change = {
        .topic = kl_str_from(topic),
        .topic_id = topic_id(topic),
        .partition = commit.partition,
        .leader_epoch = 5,
        .offset = commit.offset,
        .metadata = kl_str_from(commit.metadata),
        .error_code = &error_code,
    };
    struct kl_commit_call call = {
        .op = { .run = kl_group_commit, .may_write = true },
        .version = commit.version ? commit.version : 9,
        .group_id = kl_str_from(commit.group ? commit.group : "g"),
        .member_id = kl_str_from(commit.member ? commit.member : ""),
        .instance_id = kl_str_from(commit.instance),
        .generation = commit.member ? commit.generation : -1,
        .retention_ms = commit.retention_ms ? commit.retention_ms : -1,
        .producer = commit.producer_id
                        ? (struct kl_producer_id_and_epoch){ .id = commit.producer_id }
                        : KL_NO_PRODUCER,
        .changes = { &change, 1 },
    };
    run(&call.op);
    ck_assert(is_answered(&call.op));
    return call.error != KL_WIRE_NONE ? call.error : error_code;
}

void end_transaction(int64_t producer_id, bool is_commit)
{
    struct kl_coordinator_context context = context_of(fixture.leader);
    const struct kl_marker marker = { .producer_id = producer_id, .is_commit = is_commit };
    kl_context_write_marker(&context, &marker, 0);
}

struct kl_offset_fetch_response_group_partition fetch(const char *group, const char *topic,
                                                      int32_t partition, bool require_stable)
{
    struct kl_offset_fetch_response_group result = { .group_id = kl_str_from(group) };
    struct kl_offset_fetch_response_group_topic *wanted =
        kl_offset_fetch_response_group_topic_push(&fixture.arena, &result.topics);
    wanted->name = kl_str_from(topic);
    kl_offset_fetch_response_group_partition_push(&fixture.arena, &wanted->partitions)
        ->partition_index = partition;
    struct kl_offset_fetch_call call = {
        .op.run = kl_group_fetch_offsets,
        .member_epoch = -1,
        .require_stable = require_stable,
        .result = &result,
    };
    run(&call.op);
    ck_assert_error(result.error_code, NONE);
    return wanted->partitions.items[0];
}

int64_t committed(const char *topic, int32_t partition)
{
    return fetch("g", topic, partition, false).committed_offset;
}

enum kl_wire_error delete_offset(const char *group, const char *topic, int32_t partition)
{
    int16_t error_code = 0;
    struct kl_offset_change change = {
        .topic = kl_str_from(topic),
        .partition = partition,
        .error_code = &error_code,
    };
    struct kl_offset_delete_call call = {
        .op = { .run = kl_group_delete_offsets, .may_write = true },
        .group_id = kl_str_from(group),
        .changes = { &change, 1 },
    };
    run(&call.op);
    return call.error != KL_WIRE_NONE ? call.error : error_code;
}

enum kl_wire_error delete_group(const char *group)
{
    struct kl_delete_groups_response_result result = { .group_id = kl_str_from(group) };
    struct kl_delete_call call = {
        .op = { .run = kl_group_delete, .may_write = true },
        .result = &result,
    };
    run(&call.op);
    return result.error_code;
}

struct kl_describe_groups_response_group describe(const char *group)
{
    struct kl_describe_groups_response_group result = kl_describe_groups_response_group_defaults;
    result.group_id = kl_str_from(group);
    struct kl_describe_call call = { .op.run = kl_group_describe, .version = 6, .result = &result };
    run(&call.op);
    return result;
}

struct kl_list_groups_response_group_array list_groups(const char *state, const char *type)
{
    const struct kl_list_groups_request request = {
        .states_filter = split_commas(state),
        .types_filter = split_commas(type),
    };
    struct kl_list_call call = {
        .op.run = kl_group_list,
        .filter = kl_group_filter_parse(&request),
    };
    run(&call.op);
    return call.groups;
}

struct kl_bytes embed(const struct kl_schema *schema, int16_t version, const void *message)
{
    struct kl_buf buf = { 0 };
    kl_encode_i16(&buf, version);
    ck_assert(kl_encode_buf(&buf, schema, version, message));
    const struct kl_bytes bytes = kl_arena_bytes(&fixture.arena, kl_buf_bytes(&buf));
    kl_buf_fini(&buf);
    return bytes;
}

struct kl_str_array split_commas(const char *text)
{
    struct kl_str_array array = { 0 };
    struct kl_str rest = kl_str_from(text && *text ? text : NULL);
    for (struct kl_str word; kl_str_split(&rest, ',', &word);) {
        *kl_str_push(&fixture.arena, &array) = kl_arena_str(&fixture.arena, word);
    }
    return array;
}
