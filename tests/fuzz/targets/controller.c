/* Fuzzes the handlers of a controller listener with requests over its socket. Each piece is a
 * request frame, and one with an odd correlation id is sent inside an Envelope. The controller must
 * send a well-formed response or close the connection, and must then still lead and commit.
 *
 * Inputs share one node, which starts afresh every INPUTS_BETWEEN_RESETS inputs, so reproducing a
 * finding may also need the inputs before it. */
#include <unistd.h>

#include "fuzz.h"
#include "isolation.h"
#include "klamm/base/clock.h"
#include "klamm/base/file.h"
#include "klamm/base/vec.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/loader.h"
#include "klamm/protocol/errors.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/api_keys.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/protocol/messages/broker_heartbeat.h"
#include "klamm/protocol/messages/broker_registration.h"
#include "klamm/protocol/messages/create_topics.h"
#include "klamm/protocol/messages/describe_cluster.h"
#include "klamm/protocol/messages/envelope.h"
#include "klamm/protocol/messages/list_partition_reassignments.h"
#include "message_generator.h"
#include "node.h"

#define INPUTS_BETWEEN_RESETS 100
#define MAX_WAIT_MS 20
#define MAX_PARTITIONS 4
#define BROKER_COUNT 3
#define BROKER_RESOURCE 4
#define LOGGER_RESOURCE 8

/* Klamm's own requests, which ApiVersions does not list. */
static const int16_t unadvertised_keys[] = { KL_API_QUORUM_GREETING, KL_API_QUORUM_MESSAGE };

/* What the controller has issued since the last reset. Requests need it to pass the first checks.
 */
static struct {
    struct kl_arena arena;
    struct kl_str cluster_id;
    int64_t broker_epochs[BROKER_COUNT];
    struct kl_uuid topic_id; /* Of the topic "a". */
    unsigned input_count;
} cluster;

struct adaptation {
    int16_t key;
    int64_t broker_id; /* The last one in the request so far. */
    bool is_skipped;
};

static bool is_named(const struct fuzz_value *value, const char *name)
{
    return strcmp(value->name, name) == 0;
}

/* Limits or skips what an authorised client may legitimately do but would stall fuzzing: long
 * waits, huge topics and quotas. Node config changes are skipped too, because they can name hosts
 * and files. */
static int64_t adapt_number(struct adaptation *adaptation, const struct fuzz_value *value,
                            int64_t number)
{
    const bool alters_configs = adaptation->key == KL_API_ALTER_CONFIGS ||
                                adaptation->key == KL_API_INCREMENTAL_ALTER_CONFIGS;
    if (alters_configs && is_named(value, "resource_type")) {
        adaptation->is_skipped |= number == BROKER_RESOURCE || number == LOGGER_RESOURCE;
    } else if (is_named(value, "to_node_id")) {
        return number == 1 ? -1
                           : number; /* A sole voter stops if another quorum has it as a voter. */
    } else if (is_named(value, "broker_id")) {
        adaptation->broker_id = number;
    } else if (is_named(value, "broker_epoch") && (number == 0 || number == 1) &&
               adaptation->broker_id >= 0 && adaptation->broker_id < BROKER_COUNT) {
        return cluster.broker_epochs[adaptation->broker_id];
    } else if (is_named(value, "validate_only")) {
        return number || adaptation->key == KL_API_ALTER_CLIENT_QUOTAS;
    } else if (is_named(value, "num_partitions") || is_named(value, "count")) {
        return number > INT32_MAX / 2 ? number : KL_MIN(number, MAX_PARTITIONS);
    } else if (is_named(value, "max_wait_ms") || is_named(value, "timeout_ms")) {
        return KL_MIN(number, MAX_WAIT_MS);
    }
    return number;
}

static void adapt(void *arg, const struct fuzz_value *value)
{
    struct adaptation *adaptation = arg;
    const bool is_for_log =
        adaptation->key == KL_API_FETCH || adaptation->key == KL_API_FETCH_SNAPSHOT ||
        adaptation->key == KL_API_DESCRIBE_QUORUM || adaptation->key == KL_API_VOTE;
    struct kl_str *text = value->kind == FUZZ_TEXT ? value->at : NULL;
    if (value->kind == FUZZ_NUMBER) {
        fuzz_set_number(value, adapt_number(adaptation, value, fuzz_get_number(value)));
    } else if (value->kind == FUZZ_UUID &&
               kl_uuid_equal(*(struct kl_uuid *)value->at, FUZZ_TOPIC_ID(0))) {
        *(struct kl_uuid *)value->at = is_for_log ? KL_METADATA_TOPIC_ID : cluster.topic_id;
    } else if (text && is_named(value, "cluster_id") && !kl_str_is(*text, "g")) {
        *text = cluster.cluster_id;
    } else if (text && is_for_log && kl_str_is(*text, "a")) {
        *text = KL_METADATA_TOPIC;
    } else if (text && adaptation->key == KL_API_ADD_RAFT_VOTER && kl_str_is(*text, "a")) {
        *text = KL_STR("CONTROLLER");
    }
}

/* Returns whether the response was well formed and the connection stayed open. */
static bool send_frame(struct kl_bytes frame, const struct kl_api_schema *api, int16_t version,
                       struct kl_arena *arena)
{
    fuzz_node_send(frame);
    const struct kl_bytes answer = fuzz_node_receive(arena);
    if (answer.data && api) {
        fuzz_decode_response(answer, api, version, arena);
    }
    return answer.data && api;
}

static bool send_in_envelope(struct kl_bytes frame, struct kl_arena *arena)
{
    static const uint8_t anonymous[] = "\0\0\5User\12ANONYMOUS\0"; /* The NUL ends its tags. */
    static const uint8_t loopback[] = { 127, 0, 0, 1 };
    const struct kl_envelope_request envelope = { frame, KL_BYTES_OF(anonymous),
                                                  KL_BYTES_OF(loopback) };
    struct kl_buf outer = { 0 };
    kl_encode_request_header(&outer, &kl_envelope_schema, 0, 1, KL_STR("broker"));
    kl_encode_buf(&outer, &kl_envelope_schema.request, 0, &envelope);
    const bool is_served = send_frame(kl_buf_bytes(&outer), &kl_envelope_schema, 0, arena);
    kl_buf_fini(&outer);
    return is_served;
}

static bool send_request(struct kl_bytes frame, struct kl_arena *arena)
{
    struct kl_decoder decoder = { .rest = frame, .arena = arena };
    struct kl_request_header header;
    const struct kl_api_schema *api = kl_decode_request_header(&decoder, &header)
                                          ? kl_api_schema_find(header.request_api_key)
                                          : NULL;
    const size_t header_size = frame.size - decoder.rest.size;
    void *request = api ? kl_message_new(&api->request, arena) : NULL;
    if (!api || !kl_decode(&decoder, &api->request, header.request_api_version, request)) {
        return send_frame(frame, NULL, 0, arena);
    }
    const int16_t version = header.request_api_version;
    struct adaptation adaptation = { .key = api->key };
    fuzz_each_value(&api->request, version, request, adapt, &adaptation);
    if (adaptation.is_skipped) {
        return true;
    }
    struct kl_buf adapted = { 0 };
    kl_buf_append(&adapted, frame.data, header_size);
    kl_encode_buf(&adapted, &api->request, version, request);
    const bool is_served = header.correlation_id % 2 != 0
                               ? send_in_envelope(kl_buf_bytes(&adapted), arena)
                               : send_frame(kl_buf_bytes(&adapted), api, version, arena);
    kl_buf_fini(&adapted);
    return is_served;
}

/* The controller answers this only while it leads, and once all earlier records are committed. */
static bool is_leading(struct kl_arena *arena)
{
    const struct kl_list_partition_reassignments_response *response =
        fuzz_node_call(&kl_list_partition_reassignments_schema, 0,
                       &kl_list_partition_reassignments_request_defaults, arena);
    return response->error_code == KL_WIRE_NONE;
}

static void add_broker(int32_t id, struct kl_arena *arena)
{
    struct kl_broker_registration_request request = kl_broker_registration_request_defaults;
    request.broker_id = id;
    request.cluster_id = cluster.cluster_id;
    request.incarnation_id = FUZZ_TOPIC_ID(1);
    *kl_uuid_push(arena, &request.log_dirs) = FUZZ_TOPIC_ID(id + 1);
    *kl_broker_registration_request_listener_push(arena, &request.listeners) =
        (struct kl_broker_registration_request_listener){ KL_STR("PLAINTEXT"), KL_STR("127.0.0.1"),
                                                          fuzz_own_port() };
    for (size_t i = 0; i < kl_feature_count; i++) {
        *kl_broker_registration_request_feature_push(arena, &request.features) =
            (struct kl_broker_registration_request_feature){ kl_str_from(kl_features[i].name),
                                                             kl_features[i].min_level,
                                                             kl_features[i].max_level };
    }
    *kl_broker_registration_request_feature_push(arena, &request.features) =
        (struct kl_broker_registration_request_feature){ KL_FEATURE_KRAFT, 0, 1 };
    const struct kl_broker_registration_response *registered =
        fuzz_node_call(&kl_broker_registration_schema, 4, &request, arena);
    KL_ASSERT(registered->error_code == KL_WIRE_NONE);
    cluster.broker_epochs[id] = registered->broker_epoch;

    struct kl_broker_heartbeat_request heartbeat = kl_broker_heartbeat_request_defaults;
    heartbeat.broker_id = id;
    heartbeat.broker_epoch = registered->broker_epoch;
    heartbeat.current_metadata_offset = INT32_MAX;
    fuzz_node_call(&kl_broker_heartbeat_schema, 0, &heartbeat, arena);
}

/* Starts an empty controller, and gives it three brokers and the topic "a". */
static void start(void)
{
    struct kl_arena *arena = &cluster.arena;
    struct kl_error error;
    FUZZ_MUST(kl_path_remove(fuzz_path(arena, "data"), &error), error);
    fuzz_forget_own_port();
    fuzz_node_start_with(
        "process.roles=controller\nnode.id=1\ncontroller.listener.names=CONTROLLER\n"
        "listeners=CONTROLLER://127.0.0.1:0\nbroker.session.timeout.ms=3600000\n"
        "delegation.token.secret.key=key\n"
        "metadata.log.max.record.bytes.between.snapshots=2000\n");
    fuzz_redirect_connections(); /* The controller connects to the addresses in some requests. */
    for (const int64_t deadline_ms = kl_monotonic_ms() + FUZZ_TIMEOUT_MS; !is_leading(arena);
         usleep(1000)) {
        KL_ASSERT(kl_monotonic_ms() < deadline_ms);
    }
    struct kl_describe_cluster_request describe = kl_describe_cluster_request_defaults;
    describe.endpoint_type = 2;
    const struct kl_describe_cluster_response *described =
        fuzz_node_call(&kl_describe_cluster_schema, 1, &describe, arena);
    cluster.cluster_id = described->cluster_id;
    for (int32_t id = 0; id < BROKER_COUNT; id++) {
        add_broker(id, arena);
    }
    struct kl_create_topics_request create = kl_create_topics_request_defaults;
    *kl_create_topics_request_topic_push(arena, &create.topics) =
        (struct kl_create_topics_request_topic){ KL_STR("a"), 2, BROKER_COUNT };
    const struct kl_create_topics_response *created =
        fuzz_node_call(&kl_create_topics_schema, 7, &create, arena);
    KL_ASSERT(created->topics.items[0].error_code == KL_WIRE_NONE);
    cluster.topic_id = created->topics.items[0].topic_id;
}

static void stop(void)
{
    fuzz_node_stop();
    kl_arena_fini(&cluster.arena);
}

static bool run(const struct fuzz_input *input)
{
    if (++cluster.input_count % INPUTS_BETWEEN_RESETS == 0) {
        stop();
        start();
    }
    bool is_served = true;
    for (size_t i = 0; is_served && i < input->count; i++) {
        is_served = send_request(input->items[i], input->arena);
    }
    const bool still_leads = is_leading(input->arena);
    KL_ASSERT(still_leads);
    return is_served;
}

static void seed_request(int16_t key, int32_t correlation_id, struct fuzz_generator generator)
{
    const struct kl_api_schema *api = kl_api_schema_find(key);
    struct kl_buf *out = fuzz_seed_piece();
    kl_encode_request_header(out, api, generator.version, correlation_id, KL_STR("client"));
    kl_encode_buf(out, &api->request, generator.version,
                  fuzz_new_message(&generator, &api->request));
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    const struct kl_api_versions_response *served =
        fuzz_node_call(&kl_api_versions_schema, 0, &kl_api_versions_request_defaults, arena);
    KL_EACH(api, served->api_keys) {
        for (int16_t version = api->min_version; version <= api->max_version; version++) {
            for (int32_t correlation_id = 0; correlation_id < 3; correlation_id++) {
                seed_request(api->api_key, correlation_id,
                             (struct fuzz_generator){ rng, arena, version });
            }
            fuzz_seed_end();
        }
    }
    for (size_t i = 0; i < 4 * KL_COUNT_OF(unadvertised_keys); i++) {
        seed_request(unadvertised_keys[i % KL_COUNT_OF(unadvertised_keys)], 0,
                     (struct fuzz_generator){ rng, arena, 0 });
        fuzz_seed_end();
    }
}

const struct fuzz_target fuzz_controller = { "controller", seed, run,
                                             start,        stop, fuzz_locate_request };
