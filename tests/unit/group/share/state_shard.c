/* Implements the fixture that runs the share coordinator's state machine. */
#include "state_shard.h"

#include "klamm/base/logging.h"

struct state_shard shard;

static void on_record(struct kl_coordinator_context *context,
                      struct kl_producer_id_and_epoch producer, struct kl_bytes key,
                      struct kl_bytes value)
{
    (void)context;
    KL_VEC_PUSH(&shard.log, (struct kl_coordinator_record){
                                .key = kl_arena_bytes(&fixture.arena, key),
                                .value = kl_arena_bytes(&fixture.arena, value),
                                .producer_id = producer.id,
                                .offset = (int64_t)shard.log.count,
                            });
}

static void on_answer(struct kl_coordinator_context *context, struct kl_coordinator_op *op)
{
    (void)context;
    op->end_offset++;
}

static struct kl_coordinator_context leader_context(void)
{
    static const struct kl_coordinator_sink sink = { .record = on_record, .answer = on_answer };
    return (struct kl_coordinator_context){
        .machine = &kl_share_state_machine,
        .state = shard.leader->state,
        .now_ms = fixture.now_ms,
        .wall_ms = 1700000000000 + fixture.now_ms,
        .image = kl_image_builder_image(fixture.metadata),
        .config = fixture.config,
        .next_offset = (int64_t)shard.log.count,
        .max_record_bytes = fixture.max_record_bytes,
        .sink = &sink,
    };
}

static void run_on_leader(struct kl_coordinator_op *op)
{
    struct kl_coordinator_context context = leader_context();
    op->arena = &fixture.arena;
    op->run(op, &context);
    kl_arena_fini(&context.scratch);
    ck_assert_int_eq(op->end_offset, 1);
}

enum kl_wire_error serve(struct kl_share_request *request)
{
    struct kl_share_coordinator_call call = { .op.run = kl_share_shard_serve, .request = request };
    run_on_leader(&call.op);
    return request->error;
}

void shard_prune(void)
{
    struct kl_share_prune_call call;
    do {
        call = (struct kl_share_prune_call){ .op.run = kl_share_shard_prune };
        run_on_leader(&call.op);
    } while (call.is_unfinished);
    ck_assert_int_ge(call.needed_offset, shard.log_start_offset);
    shard.log_start_offset = call.needed_offset;
}

struct state_replica *state_replica_load(void)
{
    struct state_replica *replica = KL_NEW(struct state_replica);
    replica->state = kl_share_state_machine.create(&replica->memory, NULL);
    for (size_t i = (size_t)shard.log_start_offset; i < shard.log.count; i++) {
        if (kl_share_state_machine.replay(replica->state, &shard.log.items[i], NULL) != KL_OK) {
            ck_abort_msg("record %zu cannot be replayed", i);
        }
    }
    return replica;
}

void state_replica_free(struct state_replica *replica)
{
    kl_share_state_machine.destroy(replica->state);
    ck_assert_int_eq(replica->memory.used_bytes, 0);
    free(replica);
}

void shard_fail_over(void)
{
    if (shard.leader) {
        state_replica_free(shard.leader);
    }
    shard.leader = state_replica_load();
    struct kl_coordinator_context context = leader_context();
    kl_share_state_machine.activate(&context);
    kl_arena_fini(&context.scratch);
}

static void add_line(void *lines, const struct kl_share_key *key,
                     const struct kl_share_state *state)
{
    struct kl_buf line = { 0 };
    kl_buf_printf(&line, "%.*s %s %d: epochs %d %d, from %lld, %d complete",
                  KL_STR_ARG(key->group_id), kl_uuid_format(key->topic_id).text, key->partition,
                  state->state_epoch, state->leader_epoch, (long long)state->start_offset,
                  state->delivery_complete_count);
    KL_EACH(batch, state->batches) {
        kl_buf_printf(&line, " %lld-%lld:%d:%d", (long long)batch->first_offset,
                      (long long)batch->last_offset, batch->delivery_state, batch->delivery_count);
    }
    *kl_str_push(&fixture.arena, lines) = kl_arena_str(&fixture.arena, kl_buf_str(&line));
    kl_buf_fini(&line);
}

static int compare_lines(const void *a, const void *b)
{
    return kl_str_compare(*(const struct kl_str *)a, *(const struct kl_str *)b);
}

const char *state_text(const struct state_replica *replica)
{
    struct kl_str_array lines = { 0 };
    for (struct kl_map_scan scan = { 0 }; !scan.is_done;) {
        kl_share_shard_scan(replica->state, &scan, add_line, &lines);
    }
    if (lines.count > 1) {
        qsort(lines.items, lines.count, sizeof(*lines.items), compare_lines);
    }
    struct kl_buf text = { 0 };
    KL_EACH(line, lines) {
        kl_buf_printf(&text, "%s\n", line->data);
    }
    const struct kl_str copy = kl_arena_str(&fixture.arena, kl_buf_str(&text));
    kl_buf_fini(&text);
    return copy.data;
}

void shard_start(void)
{
    fixture_start();
    kl_logger_set_level(KL_LOGGER_SHARE, KL_LEVEL_ERROR);
    shard = (struct state_shard){ 0 };
    shard_fail_over();
}

void shard_stop(void)
{
    state_replica_free(shard.leader);
    KL_VEC_FINI(&shard.log);
    fixture_stop();
}
