/* Simulates producers that compete for a few transactional ids, with old and new transaction
 * versions, from a seed. Responses get lost, requests arrive late, and failovers lose uncommitted
 * records. A model of the partitions records each transaction's outcome. */
#include "fixture.h"
#include "klamm/base/macros.h"

#define IDS 2
#define CLIENTS 4
#define PARTITIONS 3
#define STEPS 6000

enum verb {
    INIT,
    ADD,
    COMMIT,
    ABORT
};

/* One transaction of one client. The masks have a bit for each partition. */
struct attempt {
    unsigned written, committed, aborted;
    bool wants_commit;
    bool was_told_committed;
};

struct client {
    size_t id;
    int16_t version;
    struct kl_producer_id_and_epoch producer;
    struct attempt *attempt;
    enum verb verb; /* The request that the client retries until it gets a response. */
    int32_t partition;
    const struct request *awaited;
};

struct request {
    struct kl_txn_call call;
    struct client *client;
    struct client sent; /* The client's state when it sent the request. */
    struct kl_txn_partition partition;
};

static struct simulation {
    struct kl_rng rng;
    struct client clients[CLIENTS];
    KL_VEC(struct attempt *) attempts;
    KL_VEC(struct request *) unanswered;
    KL_VEC(struct request *) uncommitted; /* Answered requests that wait for a commit, in order. */
    KL_VEC(struct request *) delayed;
    size_t committed_count; /* The number of committed records in the log. */

    const struct client *owners[IDS];
    struct attempt *open[IDS][PARTITIONS];
    size_t commit_count, abort_count;
} sim;

static struct kl_str name_of(size_t id)
{
    return id == 0 ? KL_STR("first") : KL_STR("second");
}

static bool one_in(uint64_t count)
{
    return kl_rng_below(&sim.rng, count) == 0;
}

static void on_answer(struct kl_coordinator_op *op)
{
    for (size_t i = 0; i < sim.unanswered.count; i++) {
        if (&sim.unanswered.items[i]->call.op == op) {
            KL_VEC_PUSH(&sim.uncommitted, sim.unanswered.items[i]);
            sim.unanswered.items[i] = sim.unanswered.items[--sim.unanswered.count];
            return;
        }
    }
}

static const struct request *submit(struct client *client, struct client sent)
{
    struct request *request = KL_ARENA_NEW(&fixture.arena, struct request);
    *request = (struct request){
        .call = *new_call(name_of(sent.id), sent.producer, sent.version),
        .client = client,
        .sent = sent,
        .partition = { KL_STR("topic"), sent.partition },
    };
    struct kl_txn_call *call = &request->call;
    KL_VEC_PUSH(&sim.unanswered, request);
    if (sent.verb == INIT) {
        call->timeout_ms = TIMEOUT_MS;
        run(&fixture.live, &call->op, kl_txn_init);
    } else if (sent.verb == ADD) {
        call->partitions = (struct kl_txn_partitions){ &request->partition, 1 };
        run(&fixture.live, &call->op, kl_txn_add);
    } else {
        call->is_commit = sent.verb == COMMIT;
        run(&fixture.live, &call->op, kl_txn_end);
    }
    /* Only transaction version 2 can tell a delayed duplicate from a request of the next
     * transaction. */
    if (sent.verb != INIT && sent.version >= KL_TXN_VERSION_2 && one_in(10)) {
        KL_VEC_PUSH(&sim.delayed, request);
    }
    return request;
}

static void plan_next(struct client *client)
{
    const bool has_written = client->attempt->written != 0;
    const bool may_abort = has_written || client->version >= KL_TXN_VERSION_2;
    client->partition = (int32_t)kl_rng_below(&sim.rng, PARTITIONS);
    client->verb = has_written && one_in(2) ? COMMIT : may_abort && one_in(4) ? ABORT : ADD;
    client->attempt->wants_commit = client->verb == COMMIT;
}

static void begin(struct client *client, struct kl_producer_id_and_epoch producer)
{
    client->producer = producer;
    client->attempt = KL_ARENA_NEW(&fixture.arena, struct attempt);
    KL_VEC_PUSH(&sim.attempts, client->attempt);
    plan_next(client);
}

static void start_again(struct client *client)
{
    client->verb = INIT;
    client->producer = one_in(2) ? client->producer : KL_NO_PRODUCER;
}

static void handle_response(struct client *client, const struct kl_txn_call *call)
{
    if (call->error != KL_WIRE_NONE) {
        if (call->error != KL_WIRE_CONCURRENT_TRANSACTIONS) {
            start_again(client);
        }
        return;
    }
    const struct client **owner = &sim.owners[client->id];
    if (client->verb == INIT) {
        const bool is_new = client->producer.id != call->producer.id;
        ck_assert_msg(is_new || *owner == client, "a fenced producer raised its epoch");
        *owner = client;
        begin(client, call->producer);
        return;
    }
    ck_assert_msg(*owner == client, "a fenced producer was served");
    if (client->verb == ADD) {
        struct attempt **open = &sim.open[client->id][client->partition];
        ck_assert_msg(!*open || *open == client->attempt, "two transactions ran together");
        *open = client->attempt;
        client->attempt->written |= 1U << client->partition;
        plan_next(client);
    } else {
        client->attempt->was_told_committed = client->verb == COMMIT;
        begin(client, call->producer);
    }
}

static void commit_log(void)
{
    sim.committed_count = fixture.log.count;
    KL_EACH(each, sim.uncommitted) {
        struct client *client = (*each)->client;
        if (client->awaited == *each) {
            client->awaited = NULL;
            if (!one_in(8)) {
                handle_response(client, &(*each)->call);
            }
        }
    }
    sim.uncommitted.count = 0;
}

static void write_marker(size_t id, int32_t partition, bool is_commit)
{
    struct attempt *attempt = sim.open[id][partition];
    if (attempt) {
        *(is_commit ? &attempt->committed : &attempt->aborted) |= 1U << partition;
        sim.open[id][partition] = NULL;
    }
}

/* Unless is_thorough is set, only some of the markers may be written. */
static void write_markers(size_t id, bool is_thorough)
{
    commit_log();
    const struct kl_txn_status status = describe(&fixture.live, name_of(id)).status;
    if (status.state != KL_TXN_PREPARE_COMMIT && status.state != KL_TXN_PREPARE_ABORT) {
        return;
    }
    KL_EACH(partition, status.partitions) {
        if (!is_thorough && one_in(5)) {
            return;
        }
        write_marker(id, partition->index, status.state == KL_TXN_PREPARE_COMMIT);
    }
    complete(name_of(id));
}

/* Keeps each key's last record, unless that is a tombstone. */
static void compact_log(void)
{
    size_t kept = 0;
    for (size_t i = 0; i < fixture.log.count; i++) {
        const struct kl_coordinator_record record = fixture.log.items[i];
        bool stays = record.value.data != NULL;
        for (size_t later = i + 1; stays && later < fixture.log.count; later++) {
            stays = !kl_bytes_equal(fixture.log.items[later].key, record.key);
        }
        if (stays) {
            fixture.log.items[kept++] = record;
        }
    }
    fixture.log.count = kept;
}

static void change_coordinator(void)
{
    unload(&fixture.live);
    fixture.log.count -= kl_rng_below(&sim.rng, fixture.log.count - sim.committed_count + 1);
    if (one_in(2)) {
        compact_log();
    }
    sim.committed_count = fixture.log.count;
    sim.unanswered.count = sim.uncommitted.count = 0;
    for (size_t i = 0; i < CLIENTS; i++) {
        sim.clients[i].awaited = NULL;
    }
    fixture.leader_epoch++;
    load(&fixture.live);
}

static bool is_same(const struct kl_txn_status *a, const struct kl_txn_status *b)
{
    bool same = a->state == b->state && a->producer.id == b->producer.id &&
                a->producer.epoch == b->producer.epoch && a->version == b->version &&
                a->previous_producer_id == b->previous_producer_id &&
                a->next_producer_id == b->next_producer_id && a->timeout_ms == b->timeout_ms &&
                a->started_ms == b->started_ms && a->updated_ms == b->updated_ms &&
                a->partitions.count == b->partitions.count;
    for (size_t i = 0; same && i < a->partitions.count; i++) {
        same = kl_txn_partition_compare(&a->partitions.items[i], &b->partitions.items[i]) == 0;
    }
    return same;
}

static void check_replay(void)
{
    struct shard replayed;
    load(&replayed);
    for (size_t id = 0; id < IDS; id++) {
        const struct kl_txn_describe_call live = describe(&fixture.live, name_of(id));
        const struct kl_txn_describe_call copy = describe(&replayed, name_of(id));
        ck_assert(copy.is_found == live.is_found && is_same(&copy.status, &live.status));
    }
    unload(&replayed);
}

/* A fenced client rarely initialises again, so that its competitor can make progress. */
static void let_a_client_ask(void)
{
    struct client *client = &sim.clients[kl_rng_below(&sim.rng, CLIENTS)];
    if (!client->awaited && (sim.owners[client->id] == client || one_in(10))) {
        client->awaited = submit(client, *client);
    }
}

static void take_step(void)
{
    const uint64_t choice = kl_rng_below(&sim.rng, 100);
    if (choice < 50) {
        let_a_client_ask();
    } else if (choice < 70) {
        commit_log();
    } else if (choice < 85) {
        write_markers(kl_rng_below(&sim.rng, IDS), false);
    } else if (choice < 88 && sim.delayed.count > 0) {
        const struct request *late = sim.delayed.items[--sim.delayed.count];
        submit(late->client, late->sent);
    } else if (choice < 96) {
        pass_ms(one_in(100) ? 25 * TIMEOUT_MS : (int64_t)kl_rng_below(&sim.rng, TIMEOUT_MS / 2));
    } else if (choice < 98) {
        change_coordinator();
    } else {
        check_replay();
    }
}

/* After the clients stop, timeouts and markers alone must end every transaction. */
static void check_outcomes(void)
{
    for (int round = 0; round < 4; round++) {
        pass_ms(TIMEOUT_MS);
        for (size_t id = 0; id < IDS; id++) {
            write_markers(id, true);
        }
    }
    ck_assert_uint_eq(sim.unanswered.count, 0);
    KL_EACH(each, sim.attempts) {
        const struct attempt *attempt = *each;
        const bool is_committed = attempt->committed != 0;
        ck_assert_uint_eq(is_committed ? attempt->committed : attempt->aborted, attempt->written);
        ck_assert(is_committed ? attempt->wants_commit && attempt->aborted == 0
                               : !attempt->was_told_committed);
        sim.commit_count += is_committed;
        sim.abort_count += attempt->aborted != 0;
    }
    ck_assert(sim.commit_count > 0 && sim.abort_count > 0);
}

static void use_up_epochs(size_t id, int left)
{
    while (init(name_of(id), KL_NO_PRODUCER)->producer.epoch < KL_LAST_PRODUCER_EPOCH - left) {
        fixture.log.count = 0;
    }
}

START_TEST(transactions_are_atomic_and_replayed_state_equals_live_state)
{
    sim = (struct simulation){ .rng = unit_rng() };
    sim.rng.state += (uint64_t)_i << 32U;
    if (_i % 4 == 0) {
        use_up_epochs(0, (int)kl_rng_below(&sim.rng, 8));
    }
    commit_log();
    fixture.on_answer = on_answer;
    for (size_t i = 0; i < CLIENTS; i++) {
        sim.clients[i] = (struct client){ .id = i % IDS,
                                          .version = one_in(2) ? KL_TXN_VERSION_2 : 0,
                                          .producer = KL_NO_PRODUCER };
    }
    for (int step = 0; step < STEPS; step++) {
        take_step();
    }
    check_outcomes();
    check_replay();
    KL_VEC_FINI(&sim.attempts);
    KL_VEC_FINI(&sim.unanswered);
    KL_VEC_FINI(&sim.uncommitted);
    KL_VEC_FINI(&sim.delayed);
}
END_TEST

UNIT_CASE(simulation, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_loop_test(tc, transactions_are_atomic_and_replayed_state_equals_live_state, 0, 20);
}
