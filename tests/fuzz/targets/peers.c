/* Fuzzes the responses that a broker gets from the controller and from another broker, from its
 * startup to its shutdown. A piece replaces the body of one correct response. It has a byte for the
 * kind of request, a byte that selects the nth request of that kind, a version byte, and the body.
 *
 * The broker may stop, but only with an error message. It must not crash, hang or leak. */
#include "fuzz.h"
#include "klamm/base/clock.h"
#include "klamm/base/file.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/add_partitions_to_txn.h"
#include "klamm/protocol/messages/create_topics.h"
#include "klamm/protocol/messages/end_txn.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/init_producer_id.h"
#include "klamm/protocol/messages/metadata.h"
#include "klamm/protocol/messages/produce.h"
#include "klamm/record/builder.h"
#include "message_generator.h"
#include "mock_peers.h"
#include "node.h"
#include "peer_sockets.h"
#include "server_thread.h"

/* The first kind is a Fetch of the metadata log. */
static const int16_t kinds[] = {
    KL_API_FETCH,
    KL_API_FETCH,
    KL_API_API_VERSIONS,
    KL_API_DESCRIBE_CLUSTER,
    KL_API_FETCH_SNAPSHOT,
    KL_API_BROKER_REGISTRATION,
    KL_API_BROKER_HEARTBEAT,
    KL_API_ALLOCATE_PRODUCER_IDS,
    KL_API_ASSIGN_REPLICAS_TO_DIRS,
    KL_API_ALTER_PARTITION,
    KL_API_LIST_OFFSETS,
    KL_API_CREATE_TOPICS,
    KL_API_ENVELOPE,
    KL_API_ADD_PARTITIONS_TO_TXN,
    KL_API_WRITE_TXN_MARKERS,
    KL_API_DESCRIBE_QUORUM,
    KL_API_REPORT_LOG_ENDS,
};

#define KIND_COUNT KL_COUNT_OF(kinds)

enum {
    KIND_AT,
    CALL_INDEX_AT,
    VERSION_AT,
    BODY_AT
};

struct scenario {
    const struct fuzz_input *input;
    struct kl_arena *arena;
    struct fuzz_peers *peers;
    size_t call_counts[KIND_COUNT];
    int64_t deadline_ms;
    bool is_seeding; /* Each correct response is saved as a seed. */
};

static bool locate(struct kl_bytes piece, struct kl_rng *rng,
                   struct fuzz_message_location *location)
{
    (void)rng;
    if (piece.size >= BODY_AT) {
        const struct kl_api_schema *api =
            kl_api_schema_find(kinds[piece.data[KIND_AT] % KIND_COUNT]);
        *location =
            (struct fuzz_message_location){ &api->response, piece.data[VERSION_AT], BODY_AT };
    }
    return piece.size >= BODY_AT;
}

static void fix_checksums(void *arg, const struct fuzz_value *value)
{
    (void)arg;
    if (value->kind == FUZZ_RECORDS) {
        fuzz_fix_batch_checksums(((struct kl_records *)value->at)->bytes);
    }
}

/* Returns the input's replacement body for that request, or null bytes if it has none. */
static struct kl_bytes find_override(const struct scenario *scenario, size_t kind,
                                     size_t call_index)
{
    for (size_t i = 0; i < scenario->input->count; i++) {
        const struct kl_bytes piece = scenario->input->items[i];
        struct fuzz_message_location location;
        if (!locate(piece, NULL, &location) || piece.data[KIND_AT] % KIND_COUNT != kind ||
            piece.data[CALL_INDEX_AT] != call_index) {
            continue;
        }
        const struct kl_bytes body = { piece.data + BODY_AT, piece.size - BODY_AT };
        struct kl_decoder decoder = { .rest = body, .arena = scenario->arena };
        void *response = kl_message_new(location.schema, scenario->arena);
        if (kl_decode(&decoder, location.schema, location.version, response)) {
            fuzz_each_value(location.schema, location.version, response, fix_checksums, NULL);
        }
        return body;
    }
    return KL_BYTES_NULL;
}

static size_t kind_of(int16_t key)
{
    size_t kind = 1;
    while (kinds[kind] != key) {
        kind++;
        KL_ASSERT(kind < KIND_COUNT);
    }
    return kind;
}

/* The minimum number of requests of a kind that a broker sends, whatever the timing, if all
 * responses are correct. */
static size_t min_call_count(size_t kind)
{
    if (kinds[kind] == KL_API_REPORT_LOG_ENDS) {
        return 0; /* Sent only if an input's metadata leaves a partition without a leader. */
    }
    return kinds[kind] == KL_API_FETCH || kinds[kind] == KL_API_FETCH_SNAPSHOT ? 2 : 1;
}

static bool respond(void *arg, struct kl_bytes frame, bool is_new, struct kl_buf *out)
{
    struct scenario *scenario = arg;
    struct kl_decoder decoder = { .rest = frame, .arena = scenario->arena };
    struct kl_request_header header;
    bool is_valid = kl_decode_request_header(&decoder, &header);
    KL_ASSERT(is_valid);
    const struct kl_api_schema *api = kl_api_schema_find(header.request_api_key);
    const int16_t version = header.request_api_version;
    void *request = kl_message_new(&api->request, scenario->arena);
    is_valid = kl_decode(&decoder, &api->request, version, request);
    KL_ASSERT(is_valid && decoder.rest.size == 0);

    const size_t kind = fuzz_is_metadata_fetch(api, request) ? 0 : kind_of(api->key);
    const size_t call_index = is_new ? scenario->call_counts[kind]++ : SIZE_MAX;
    const struct kl_bytes override = find_override(scenario, kind, call_index);
    const void *correct = fuzz_peers_answer(scenario->peers, api, request);
    if (!override.data && !correct) {
        return false;
    }
    kl_encode_response_header(out, api, version, header.correlation_id);
    if (override.data) {
        kl_buf_append(out, override.data, override.size);
        return true;
    }
    kl_encode_buf(out, &api->response, version, correct);
    if (scenario->is_seeding && call_index < min_call_count(kind)) {
        struct kl_buf *piece = fuzz_seed_piece();
        kl_buf_append(piece, (uint8_t[]){ (uint8_t)kind, (uint8_t)call_index, (uint8_t)version },
                      BODY_AT);
        kl_encode_buf(piece, &api->response, version, correct);
        fuzz_seed_end();
    }
    return true;
}

/* Polls the sockets once. Returns false instead if the broker has stopped or the deadline has
 * passed. */
static bool poll_unless_done(struct scenario *scenario)
{
    if (fuzz_server_has_ended() || kl_monotonic_ms() >= scenario->deadline_ms) {
        return false;
    }
    fuzz_peer_sockets_poll(respond, scenario);
    return true;
}

/* Sends the broker a request as a client. Returns the response, or NULL if none came. */
static const void *call_broker(struct scenario *scenario, const struct kl_api_schema *api,
                               int16_t version, const void *request)
{
    struct kl_buf frame = { 0 };
    kl_encode_request_header(&frame, api, version, 1, KL_STR("client"));
    kl_encode_buf(&frame, &api->request, version, request);
    bool is_sent = false;
    while (!is_sent && poll_unless_done(scenario)) {
        is_sent = fuzz_peer_sockets_send(kl_buf_bytes(&frame));
    }
    kl_buf_fini(&frame);
    struct kl_bytes answer = KL_BYTES_NULL;
    while (is_sent && fuzz_peer_sockets_is_waiting(&answer) && poll_unless_done(scenario)) {
    }
    return answer.data ? fuzz_decode_response(kl_arena_bytes(scenario->arena, answer), api, version,
                                              scenario->arena)
                       : NULL;
}

static void commit_transaction(struct scenario *scenario)
{
    static const int32_t partition = 0;
    struct kl_init_producer_id_request init = kl_init_producer_id_request_defaults;
    init.transactional_id = KL_STR("t");
    init.transaction_timeout_ms = 60000;
    const struct kl_init_producer_id_response *producer;
    do {
        producer = call_broker(scenario, &kl_init_producer_id_schema, 4, &init);
    } while (producer && producer->error_code != KL_WIRE_NONE);
    if (!producer) {
        return;
    }
    struct kl_add_partitions_to_txn_request_topic topic = { KL_STR("a"),
                                                            kl_i32_array_of(&partition, 1) };
    const struct kl_add_partitions_to_txn_request add = {
        .v3_and_below_transactional_id = init.transactional_id,
        .v3_and_below_producer_id = producer->producer_id,
        .v3_and_below_producer_epoch = producer->producer_epoch,
        .v3_and_below_topics = { &topic, 1 },
    };
    call_broker(scenario, &kl_add_partitions_to_txn_schema, 3, &add);
    call_broker(scenario, &kl_end_txn_schema, 3,
                &(struct kl_end_txn_request){ init.transactional_id, producer->producer_id,
                                              producer->producer_epoch, true });
}

static void write_in_foreign_transaction(struct scenario *scenario)
{
    struct kl_batch_header header = kl_batch_header_empty();
    header.producer_id = FUZZ_PLACEHOLDER;
    header.producer_epoch = 0;
    header.base_sequence = 0;
    header.is_transactional = true;
    struct kl_buf batch = { 0 };
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, &batch, &header, KL_DEFAULT_LEVEL);
    kl_batch_builder_append(&builder, kl_wall_ms(), KL_BYTES_NULL, KL_BYTES_EMPTY);
    kl_batch_builder_finish(&builder);

    struct kl_produce_request_partition partition = { 1, .records.bytes = kl_buf_bytes(&batch) };
    struct kl_produce_request_topic topic = { KL_STR("a"), .partition_data = { &partition, 1 } };
    call_broker(scenario, &kl_produce_schema, 9,
                &(struct kl_produce_request){ KL_STR("u"), 1, FUZZ_TIMEOUT_MS, { &topic, 1 } });
    kl_buf_fini(&batch);
}

static void catch_up_as_follower(struct scenario *scenario)
{
    struct kl_fetch_request request = kl_fetch_request_defaults;
    request.replica_id = 2;
    struct kl_fetch_request_topic *topic =
        kl_fetch_request_topic_push(scenario->arena, &request.topics);
    topic->topic = KL_STR("a");
    kl_fetch_request_partition_push(scenario->arena, &topic->partitions)->partition = 1;
    call_broker(scenario, &kl_fetch_schema, 12, &request);
}

static void create_topic(struct scenario *scenario)
{
    struct kl_create_topics_request request = kl_create_topics_request_defaults;
    kl_create_topics_request_topic_push(scenario->arena, &request.topics)->name = KL_STR("c");
    call_broker(scenario, &kl_create_topics_schema, 7, &request);
}

static void ask_for_unknown_topic(struct scenario *scenario)
{
    struct kl_metadata_request metadata = kl_metadata_request_defaults;
    metadata.topics.is_null = false;
    metadata.allow_auto_topic_creation = true;
    kl_metadata_request_topic_push(scenario->arena, &metadata.topics)->name = KL_STR("c");
    call_broker(scenario, &kl_metadata_schema, 12, &metadata);
}

/* Each client action, with the API of the inter-node request that it makes the broker send. */
static const struct {
    void (*run)(struct scenario *scenario);
    int16_t key;
} steps[] = {
    { commit_transaction, KL_API_WRITE_TXN_MARKERS },
    { catch_up_as_follower, KL_API_ALTER_PARTITION },
    { write_in_foreign_transaction, KL_API_ADD_PARTITIONS_TO_TXN },
    { create_topic, KL_API_ENVELOPE },
    { ask_for_unknown_topic, KL_API_CREATE_TOPICS },
};

static bool has_made_every_call(const struct scenario *scenario)
{
    size_t kind = 0;
    while (kind < KIND_COUNT && scenario->call_counts[kind] >= min_call_count(kind)) {
        kind++;
    }
    return kind == KIND_COUNT;
}

static void start_broker(struct kl_arena *arena)
{
    const char *dir = fuzz_path(arena, "data");
    struct kl_error error;
    FUZZ_MUST(kl_path_remove(dir, &error), error);
    fuzz_server_start(
        kl_arena_format(arena,
                        "process.roles=broker\nnode.id=1\nlisteners=PLAINTEXT://127.0.0.1:0\n"
                        "controller.listener.names=CONTROLLER\n"
                        "controller.quorum.voters=8@127.0.0.1:1,9@127.0.0.1:2\n"
                        "log.dirs=%s/one,%s/two\nnum.network.threads=1\n"
                        "controller.quorum.retry.backoff.ms=1\nreplica.fetch.backoff.ms=1\n"
                        "controller.quorum.request.timeout.ms=100\n"
                        "transaction.state.log.min.isr=1\n",
                        dir, dir)
            .data);
}

/* Returns whether the broker stopped cleanly. */
static bool stop_broker(struct scenario *scenario)
{
    fuzz_server_ask_to_stop();
    scenario->deadline_ms = kl_monotonic_ms() + scenario->input->optional_wait_ms;
    while (poll_unless_done(scenario)) {
    }
    const int64_t deadline_ms = kl_monotonic_ms() + FUZZ_TIMEOUT_MS;
    do {
        KL_ASSERT(kl_monotonic_ms() < deadline_ms);
        fuzz_peer_sockets_poll(NULL, NULL);
    } while (!fuzz_server_has_ended());
    struct kl_error error;
    return fuzz_is_ok(fuzz_server_join(&error), &error);
}

static bool run_scenario(struct scenario *scenario)
{
    scenario->peers = fuzz_peers_new(scenario->arena);
    scenario->deadline_ms = kl_monotonic_ms() + scenario->input->optional_wait_ms;
    start_broker(scenario->arena);
    for (size_t i = 0; i < KL_COUNT_OF(steps); i++) {
        while (poll_unless_done(scenario) && scenario->call_counts[kind_of(steps[i].key)] == 0) {
            steps[i].run(scenario);
        }
    }
    while (!has_made_every_call(scenario) && poll_unless_done(scenario)) {
    }
    return stop_broker(scenario) && has_made_every_call(scenario);
}

static bool run(const struct fuzz_input *input)
{
    return run_scenario(&(struct scenario){ input, input->arena });
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    const struct fuzz_input no_overrides = { .optional_wait_ms = FUZZ_TIMEOUT_MS };
    const bool is_complete =
        run_scenario(&(struct scenario){ &no_overrides, arena, .is_seeding = true });
    KL_ASSERT(is_complete);
}

const struct fuzz_target fuzz_peers = { "peers", seed, run, fuzz_peer_sockets_open,
                                        .locate = locate };
