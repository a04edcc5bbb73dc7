/* Fuzzes the loading of __consumer_offsets, __transaction_state and __share_group_state records,
 * including the subscriptions and assignments that consumers embed in them, and then serves
 * requests from the loaded state.
 *
 * A piece is a letter, a key and, unless it is a tombstone, a value. The letter is 't' for a
 * transaction state record, 's' for a share state record, 'g' for a group record, and 'p' for a
 * group record inside a transaction. A piece of only 'c' or 'a' commits or aborts that transaction.
 * The letter 'h' is followed by a StreamsGroupHeartbeat, which is served after the loading. */
#include "fuzz.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/group/calls.h"
#include "klamm/group/shard.h"
#include "klamm/group/share_calls.h"
#include "klamm/group/streams_calls.h"
#include "klamm/protocol/messages/group_records.h"
#include "klamm/protocol/messages/share_group_records.h"
#include "klamm/protocol/messages/share_state_records.h"
#include "klamm/protocol/messages/streams_group_records.h"
#include "klamm/protocol/messages/txn_records.h"
#include "klamm/share/state_machine.h"
#include "klamm/txn/calls.h"
#include "message_generator.h"
#include "topics.h"

#define PRODUCER_ID 5
#define MAX_TIMERS 40

#define KIND(letter, name)                                           \
    {                                                                \
        (letter), &kl_##name##_key_schema, &kl_##name##_value_schema \
    }

static const struct kind {
    uint8_t letter;
    const struct kl_schema *key;
    const struct kl_schema *value;
} kinds[] = {
    KIND('t', transaction_log),
    KIND('g', legacy_offset_commit),
    KIND('g', offset_commit),
    KIND('p', offset_commit),
    KIND('g', group_metadata),
    KIND('g', consumer_group_metadata),
    KIND('g', consumer_group_partition_metadata),
    KIND('g', consumer_group_member_metadata),
    KIND('g', consumer_group_target_assignment_metadata),
    KIND('g', consumer_group_target_assignment_member),
    KIND('g', consumer_group_current_member_assignment),
    KIND('g', consumer_group_regular_expression),
    KIND('g', share_group_member_metadata),
    KIND('g', share_group_metadata),
    KIND('g', share_group_target_assignment_metadata),
    KIND('g', share_group_target_assignment_member),
    KIND('g', share_group_current_member_assignment),
    KIND('g', share_group_state_partition_metadata),
    KIND('g', streams_group_metadata),
    KIND('g', streams_group_member_metadata),
    KIND('g', streams_group_target_assignment_metadata),
    KIND('g', streams_group_target_assignment_member),
    KIND('g', streams_group_current_member_assignment),
    KIND('g', streams_group_topology),
    KIND('s', share_snapshot),
    KIND('s', share_update),
};

static struct kl_config *config;
static const struct kl_image *image;

static void start(void)
{
    config = kl_config_from_text("group.consumer.assignment.interval.ms=0\ngroup.streams.initial."
                                 "rebalance.delay.ms=0\ngroup.streams.num.standby.replicas=1");
    image = fuzz_topic_image();
}

/* Returns the piece's kind and advances *rest to the value, or returns NULL if the key is
 * invalid. */
static const struct kind *take_key(struct kl_bytes *rest)
{
    struct kl_decoder decoder = { .rest = *rest };
    const uint8_t letter = fuzz_take_byte(&decoder.rest);
    int16_t type = -1;
    const bool has_type = kl_decode_i16(&decoder, &type);
    for (const struct kind *kind = kinds; has_type && kind < kinds + KL_COUNT_OF(kinds); kind++) {
        max_align_t key[8];
        KL_ASSERT(kind->key->size <= sizeof(key));
        if (kind->letter == letter && kind->key->key == type &&
            kl_decode(&decoder, kind->key, 0, key)) {
            *rest = decoder.rest;
            return kind;
        }
    }
    return NULL;
}

static bool locate(struct kl_bytes piece, struct kl_rng *rng,
                   struct fuzz_message_location *location)
{
    if (piece.size > 0 && piece.data[0] == 'h') {
        *location =
            (struct fuzz_message_location){ &kl_streams_group_heartbeat_schema.request, 1, 1 };
        return true;
    }
    struct kl_bytes value = piece;
    const struct kind *kind = take_key(&value);
    if (kind && value.size >= 2 && kl_rng_below(rng, 4) > 0) {
        *location = (struct fuzz_message_location){ kind->value, value.data[1],
                                                    piece.size - value.size + 2 };
    } else if (kind) {
        *location = (struct fuzz_message_location){ kind->key, 0, 3 };
    }
    return kind != NULL;
}

struct shard {
    struct kl_coordinator_context context;
    struct kl_deadline_heap timers;
    struct kl_arena *arena;
};

/* The coordinator context has already replayed the record, and aborts if that fails. */
static void on_record(struct kl_coordinator_context *context,
                      struct kl_producer_id_and_epoch producer, struct kl_bytes key,
                      struct kl_bytes value)
{
    (void)producer;
    KL_ASSERT(key.size >= 2 && key.size + value.size <= context->max_record_bytes);
}

static void on_answer(struct kl_coordinator_context *context, struct kl_coordinator_op *op)
{
    (void)context;
    KL_ASSERT(op->end_offset == 0);
    op->end_offset = 1;
}

static void on_prepared(struct kl_txn_host *host, struct kl_str id)
{
    (void)host;
    KL_ASSERT(id.data);
}

static void open_shard(struct shard *shard, const struct kl_state_machine *machine, void *arg)
{
    static const struct kl_coordinator_sink sink = { .record = on_record, .answer = on_answer };
    shard->context = (struct kl_coordinator_context){
        .machine = machine,
        .state = machine->create(arg, &shard->timers),
        .now_ms = 1000,
        .wall_ms = 1700000000000,
        .image = image,
        .config = config,
        .max_record_bytes = KL_MIB,
        .sink = &sink,
    };
}

static void close_shard(struct shard *shard)
{
    struct kl_coordinator_context *context = &shard->context;
    for (int i = 0; i < MAX_TIMERS && kl_deadline_heap_next_ms(&shard->timers) < INT32_MAX * 1000LL;
         i++) {
        const int64_t wait_ms =
            KL_MAX(kl_deadline_heap_next_ms(&shard->timers), context->now_ms) - context->now_ms;
        context->now_ms += wait_ms;
        context->wall_ms += wait_ms;
        struct kl_coordinator_timer *timer =
            kl_coordinator_timer_take_due(&shard->timers, context->now_ms);
        timer->on_expired(timer, context);
        kl_arena_fini(&context->scratch);
    }
    context->machine->destroy(context->state);
    kl_arena_fini(&context->scratch);
    kl_deadline_heap_fini(&shard->timers);
}

/* Runs an operation that always completes immediately. */
static void call(struct shard *shard, struct kl_coordinator_op *op,
                 void (*run)(struct kl_coordinator_op *, struct kl_coordinator_context *))
{
    *op = (struct kl_coordinator_op){ .run = run, .arena = shard->arena, .may_write = true };
    run(op, &shard->context);
    kl_arena_fini(&shard->context.scratch);
    KL_ASSERT(op->end_offset == 1);
}

static void send_heartbeat(struct shard *shard, struct kl_str group_id, struct kl_str member_id,
                           int32_t epoch)
{
    struct kl_consumer_group_heartbeat_request request =
        kl_consumer_group_heartbeat_request_defaults;
    request.group_id = group_id;
    request.member_id = member_id;
    request.member_epoch = epoch;
    request.rebalance_timeout_ms = 1000;
    *kl_str_push(shard->arena, &request.subscribed_topic_names) = KL_STR("a");
    request.topic_partitions.is_null = false;
    struct kl_consumer_heartbeat_call heartbeat = {
        .client = { KL_STR("client"), KL_STR("/127.0.0.1") },
        .request = &request,
        .response = kl_consumer_group_heartbeat_response_defaults,
    };
    call(shard, &heartbeat.op, kl_group_consumer_heartbeat);
}

static void send_streams_heartbeat(struct shard *shard,
                                   struct kl_streams_group_heartbeat_request request)
{
    struct kl_streams_heartbeat_call heartbeat = {
        .version = 1,
        .client = { KL_STR("client"), KL_STR("/127.0.0.1") },
        .request = &request,
        .response = kl_streams_group_heartbeat_response_defaults,
    };
    call(shard, &heartbeat.op, kl_group_streams_heartbeat);
}

/* Returns whether the group is a Streams group. Its members' heartbeats configure and assign the
 * stored topology, which has not been validated. */
static bool serve_streams_group(struct shard *shard, struct kl_str id)
{
    struct kl_streams_group_describe_response_group streams =
        kl_streams_group_describe_response_group_defaults;
    streams.group_id = id;
    call(shard, &(struct kl_streams_describe_call){ .result = &streams }.op,
         kl_group_streams_describe);
    KL_EACH(member, streams.members) {
        if (member->member_epoch > 0) {
            send_streams_heartbeat(shard, (struct kl_streams_group_heartbeat_request){
                                              .group_id = id,
                                              .member_id = member->member_id,
                                              .member_epoch = member->member_epoch,
                                              .endpoint_information_epoch = -1 });
        }
    }
    return streams.error_code == KL_WIRE_NONE;
}

/* Serves a piece that is a StreamsGroupHeartbeat, after making it pass the handler's checks. */
static void serve_request(struct shard *shard, struct kl_bytes piece)
{
    struct kl_decoder decoder = { .rest = piece, .arena = shard->arena };
    struct kl_streams_group_heartbeat_request request;
    if (fuzz_take_byte(&decoder.rest) != 'h' ||
        !kl_decode(&decoder, &kl_streams_group_heartbeat_schema.request, 1, &request)) {
        return;
    }
    if (request.topology) {
        request.member_epoch = 0;
        request.active_tasks.count = request.standby_tasks.count = request.warmup_tasks.count = 0;
    } else if (request.member_epoch == 0) {
        request.member_epoch = 2;
    }
    send_streams_heartbeat(shard, request);
}

static void serve_group(struct shard *shard, struct kl_str id)
{
    struct kl_describe_groups_response_group classic = kl_describe_groups_response_group_defaults;
    struct kl_consumer_group_describe_response_group consumer =
        kl_consumer_group_describe_response_group_defaults;
    struct kl_offset_fetch_response_group offsets = kl_offset_fetch_response_group_defaults;
    classic.group_id = consumer.group_id = offsets.group_id = id;
    call(shard, &(struct kl_describe_call){ .version = 6, .result = &classic }.op,
         kl_group_describe);
    call(shard, &(struct kl_consumer_describe_call){ .result = &consumer }.op,
         kl_group_consumer_describe);
    const bool is_streams = serve_streams_group(shard, id);
    KL_ASSERT((classic.error_code == KL_WIRE_NONE) + (consumer.error_code == KL_WIRE_NONE) +
                  is_streams ==
              1);
    call(shard,
         &(struct kl_offset_fetch_call){ .member_epoch = -1, .wants_all = true, .result = &offsets }
              .op,
         kl_group_fetch_offsets);

    KL_EACH(member, consumer.members) {
        if (member->member_id.size > 0 && member->member_epoch > 0) {
            send_heartbeat(shard, id, member->member_id, member->member_epoch);
        }
    }
    /* Joining a classic group converts it to a consumer group, which parses its members' embedded
     * subscriptions and assignments. */
    send_heartbeat(shard, id, KL_STR("newcomer"), 0);
}

static void send_share_heartbeat(struct shard *shard, struct kl_str group_id,
                                 struct kl_str member_id, int32_t epoch)
{
    struct kl_share_group_heartbeat_request request = { group_id, member_id, epoch };
    *kl_str_push(shard->arena, &request.subscribed_topic_names) = KL_STR("a");
    struct kl_share_heartbeat_call heartbeat = {
        .client = { KL_STR("client"), KL_STR("/127.0.0.1") },
        .request = &request,
    };
    call(shard, &heartbeat.op, kl_group_share_heartbeat);
    if (heartbeat.change.kind != KL_SHARE_CHANGE_NONE) {
        call(shard, &(struct kl_share_end_call){ .change = &heartbeat.change }.op,
             kl_group_share_end_change);
    }
}

static void serve_share_group(struct shard *shard, struct kl_str id)
{
    struct kl_share_group_describe_response_group described = { .group_id = id };
    call(shard, &(struct kl_share_describe_call){ .result = &described }.op,
         kl_group_share_describe);
    KL_ASSERT(described.error_code == KL_WIRE_NONE);
    send_share_heartbeat(shard, id, KL_STR("newcomer"), 0);
    KL_EACH(member, described.members) {
        send_share_heartbeat(shard, id, member->member_id, KL_MAX(member->member_epoch, 0));
        send_share_heartbeat(shard, id, member->member_id, -1);
    }
    send_share_heartbeat(shard, id, KL_STR("newcomer"), -1);

    struct kl_delete_groups_response_result result = { .group_id = id };
    struct kl_delete_call deletion = { .result = &result };
    call(shard, &deletion.op, kl_group_delete);
    KL_ASSERT(deletion.share_change);
    call(shard, &(struct kl_share_end_call){ .change = deletion.share_change }.op,
         kl_group_share_end_change);
}

static void serve_groups(struct shard *shard)
{
    kl_group_state_machine.activate(&shard->context);
    struct kl_list_call list = { .filter =
                                     kl_group_filter_parse(&kl_list_groups_request_defaults) };
    call(shard, &list.op, kl_group_list);
    KL_EACH(group, list.groups) {
        (kl_str_is(group->group_type, "share") ? serve_share_group : serve_group)(shard,
                                                                                  group->group_id);
    }
}

static void serve_transactions(struct shard *shard)
{
    kl_txn_state_machine.activate(&shard->context);
    struct kl_txn_list_call list = { 0 };
    call(shard, &list.op, kl_txn_list);
    KL_EACH(status, list.statuses) {
        struct kl_txn_describe_call describe = { .id = status->id };
        call(shard, &describe.op, kl_txn_describe);
        KL_ASSERT(describe.is_found && describe.status.state == status->state);
        if (status->state == KL_TXN_PREPARE_COMMIT || status->state == KL_TXN_PREPARE_ABORT) {
            call(shard, &describe.op, kl_txn_complete);
        }
        struct kl_txn_call *init = KL_ARENA_NEW(shard->arena, struct kl_txn_call);
        *init = (struct kl_txn_call){
            .op = { .run = kl_txn_init, .arena = shard->arena, .may_write = true },
            .id = status->id,
            .producer = KL_NO_PRODUCER,
            .spare_producer_id = 1000,
            .timeout_ms = 1000,
        };
        kl_txn_init(&init->op, &shard->context);
    }
}

struct share_keys {
    struct kl_arena *arena;
    KL_VEC(struct kl_share_key) keys;
};

static void check_share_state(void *arg, const struct kl_share_key *key,
                              const struct kl_share_state *state)
{
    struct share_keys *found = arg;
    KL_VEC_PUSH(&found->keys, (struct kl_share_key){ kl_arena_str(found->arena, key->group_id),
                                                     key->topic_id, key->partition });
    KL_ASSERT(kl_share_state_lag(state, 100) <= 100);
    KL_EACH(batch, state->batches) {
        KL_ASSERT(batch->first_offset >= state->start_offset &&
                  batch->first_offset <= batch->last_offset);
        KL_ASSERT(batch == state->batches.items || batch[-1].last_offset < batch->first_offset);
    }
}

static void serve_share_states(struct shard *shard)
{
    struct share_keys found = { .arena = shard->arena };
    for (struct kl_map_scan scan = { 0 }; !scan.is_done;) {
        kl_share_shard_scan(shard->context.state, &scan, check_share_state, &found);
    }
    call(shard, &(struct kl_share_prune_call){ 0 }.op, kl_share_shard_prune);
    kl_share_state_machine.activate(&shard->context);
    static const enum kl_share_operation operations[] = {
        KL_SHARE_WRITE, KL_SHARE_READ, KL_SHARE_READ_SUMMARY, KL_SHARE_INITIALIZE, KL_SHARE_DELETE,
    };
    struct kl_state_batch batch = { 1, 9, KL_DELIVERY_ACKNOWLEDGED, 1 };
    KL_EACH(key, found.keys) {
        for (size_t i = 0; i < KL_COUNT_OF(operations); i++) {
            struct kl_share_request request = {
                .operation = operations[i],
                .key = *key,
                .state = { .state_epoch = -1, .leader_epoch = INT32_MAX, .batches = { &batch, 1 } },
            };
            call(shard, &(struct kl_share_coordinator_call){ .request = &request }.op,
                 kl_share_shard_serve);
        }
    }
    KL_VEC_FINI(&found.keys);
}

static bool replay(struct shard *groups, struct shard *txns, struct shard *shares,
                   struct kl_bytes piece)
{
    struct kl_bytes value = piece;
    if (!take_key(&value) || value.size == 0) {
        value = KL_BYTES_NULL;
    }
    const uint8_t letter = fuzz_take_byte(&piece);
    if (letter == 'h') {
        return true;
    }
    if (letter == 'c' || letter == 'a') {
        kl_group_state_machine.replay_marker(groups->context.state, PRODUCER_ID, letter == 'c');
        return true;
    }
    struct kl_coordinator_record record = {
        .key = { piece.data, piece.size - value.size },
        .value = value,
        .producer_id = letter == 'p' ? PRODUCER_ID : -1,
    };
    struct kl_coordinator_context *context = letter == 't' ? &txns->context : &groups->context;
    context = letter == 's' ? &shares->context : context;
    record.offset = context->next_offset++;
    struct kl_error error = { 0 };
    return fuzz_is_ok(context->machine->replay(context->state, &record, &error), &error);
}

static bool run(const struct fuzz_input *input)
{
    struct kl_group_memory memory = { 0 };
    struct kl_txn_host host = { .on_prepared = on_prepared };
    struct shard groups = { .arena = input->arena };
    struct shard txns = { .arena = input->arena };
    struct kl_share_memory share_memory = { 0 };
    struct shard shares = { .arena = input->arena };
    open_shard(&shares, &kl_share_state_machine, &share_memory);
    open_shard(&groups, &kl_group_state_machine, &memory);
    open_shard(&txns, &kl_txn_state_machine, &host);

    bool is_loaded = true;
    for (size_t i = 0; is_loaded && i < input->count; i++) {
        is_loaded = replay(&groups, &txns, &shares, input->items[i]);
    }
    if (is_loaded) {
        serve_groups(&groups);
        for (size_t i = 0; i < input->count; i++) {
            serve_request(&groups, input->items[i]);
        }
        serve_transactions(&txns);
        serve_share_states(&shares);
    }
    close_shard(&groups);
    close_shard(&txns);
    close_shard(&shares);
    KL_ASSERT(memory.used_bytes == 0 && host.used_bytes == 0 && share_memory.used_bytes == 0);
    return is_loaded;
}

static void seed_record(const struct kind *kind, struct fuzz_generator generator, bool has_value)
{
    const int16_t version = generator.version;
    struct kl_buf *out = fuzz_seed_piece();
    kl_buf_printf(out, "%c", kind->letter);
    kl_encode_i16(out, kind->key->key);
    generator.version = 0;
    kl_encode_buf(out, kind->key, 0, fuzz_new_message(&generator, kind->key));
    if (has_value) {
        generator.version = version;
        kl_encode_i16(out, version);
        kl_encode_buf(out, kind->value, version, fuzz_new_message(&generator, kind->value));
    }
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    for (const struct kind *kind = kinds; kind < kinds + KL_COUNT_OF(kinds); kind++) {
        for (int16_t version = 0; version <= kind->value->versions.max; version++) {
            seed_record(kind, (struct fuzz_generator){ rng, arena, version }, true);
            kl_buf_printf(fuzz_seed_piece(), version % 2 ? "a" : "c");
            fuzz_seed_end();
        }
        seed_record(kind, (struct fuzz_generator){ rng, arena }, true);
        seed_record(kind, (struct fuzz_generator){ rng, arena }, false);
        fuzz_seed_end();
    }
    for (int round = 0; round < 8; round++) {
        for (size_t i = 0; i < KL_COUNT_OF(kinds); i++) {
            seed_record(&kinds[i], (struct fuzz_generator){ rng, arena }, true);
        }
        for (int i = 0; i < 4; i++) {
            const struct kl_schema *schema = &kl_streams_group_heartbeat_schema.request;
            struct kl_buf *out = fuzz_seed_piece();
            kl_buf_printf(out, "h");
            kl_encode_buf(out, schema, 1,
                          fuzz_new_message(&(struct fuzz_generator){ rng, arena, 1 }, schema));
        }
        fuzz_seed_end();
    }
}

const struct fuzz_target fuzz_coordinators = { "coordinators", seed, run, start, .locate = locate };
