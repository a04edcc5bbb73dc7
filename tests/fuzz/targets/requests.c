/* Fuzzes a running node with requests over its socket. Each piece is a request frame. The node must
 * send a well-formed response or close the connection, and must then still serve the next client.
 *
 * Inputs share one node, which is reset every INPUTS_BETWEEN_RESETS inputs, so reproducing a
 * finding may also need the inputs before it. */
#include "fuzz.h"
#include "klamm/base/endian.h"
#include "klamm/base/vec.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/api_keys.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/record/batch.h"
#include "message_generator.h"
#include "node.h"

#define INPUTS_BETWEEN_RESETS 100
#define MAX_WAIT_MS 20
#define MAX_PARTITIONS 4
#define BROKER_RESOURCE 4
#define LOGGER_RESOURCE 8

static struct kl_uuid topic_ids[2];
static unsigned input_count;

/* The client state for one input. It remembers the ids and epochs in the node's responses, and
 * substitutes them for the placeholders in later requests. */
struct client {
    struct kl_arena *arena;
    int16_t key;
    bool is_skipped;
    bool wants_answer;
    struct kl_str member_id;
    int64_t numbers[4];
};

static int64_t *remembered(struct client *client, const char *field)
{
    static const char *const parts[] = { "producer_id", "producer_epoch", "generation",
                                         "member_epoch" };
    for (size_t i = 0; i < KL_COUNT_OF(parts); i++) {
        if (strstr(field, parts[i])) {
            return &client->numbers[i];
        }
    }
    return NULL;
}

static bool is_named(const struct fuzz_value *value, const char *name)
{
    return strcmp(value->name, name) == 0;
}

static void remember(void *arg, const struct fuzz_value *value)
{
    struct client *client = arg;
    int64_t *number = remembered(client, value->name);
    if (value->kind == FUZZ_NUMBER && number && fuzz_get_number(value) >= 0) {
        *number = fuzz_get_number(value);
    } else if (is_named(value, "member_id") && ((struct kl_str *)value->at)->size > 0) {
        client->member_id = *(struct kl_str *)value->at;
    }
}

/* Limits or skips what an authorised client may legitimately do but would stall fuzzing: long
 * waits, huge topics, quotas and feature levels. Broker config changes are skipped too, because
 * they can name hosts and files. */
static int64_t limit_value(struct client *client, const struct fuzz_value *value, int64_t number)
{
    const bool alters_configs =
        client->key == KL_API_ALTER_CONFIGS || client->key == KL_API_INCREMENTAL_ALTER_CONFIGS;
    if (alters_configs && is_named(value, "resource_type")) {
        client->is_skipped |= number == BROKER_RESOURCE || number == LOGGER_RESOURCE;
    } else if (is_named(value, "acks")) {
        client->wants_answer = number != 0;
    } else if (is_named(value, "validate_only")) {
        return number || client->key == KL_API_ALTER_CLIENT_QUOTAS ||
               client->key == KL_API_UPDATE_FEATURES;
    } else if (is_named(value, "num_partitions") || is_named(value, "count")) {
        return number > INT32_MAX / 2 ? number : KL_MIN(number, MAX_PARTITIONS);
    } else if (is_named(value, "max_wait_ms") || is_named(value, "session_timeout_ms") ||
               is_named(value, "rebalance_timeout_ms")) {
        return KL_MIN(number, MAX_WAIT_MS);
    }
    return number;
}

static void adapt_batch(struct client *client, struct kl_bytes batch)
{
    struct kl_batch_header header;
    if (kl_batch_header_parse(batch, &header, NULL) == KL_OK && header.size_bytes <= batch.size &&
        header.producer_id == FUZZ_PLACEHOLDER) {
        header.producer_id = *remembered(client, "producer_id");
        header.producer_epoch = (int16_t)*remembered(client, "producer_epoch");
        kl_batch_seal((uint8_t *)batch.data, &header);
    }
    fuzz_fix_batch_checksums(batch);
}

static void adapt(void *arg, const struct fuzz_value *value)
{
    struct client *client = arg;
    if (value->kind == FUZZ_NUMBER) {
        const int64_t *echo = remembered(client, value->name);
        const int64_t number = fuzz_get_number(value);
        fuzz_set_number(
            value, echo && number == FUZZ_PLACEHOLDER ? *echo : limit_value(client, value, number));
    } else if (value->kind == FUZZ_UUID) {
        struct kl_uuid *id = value->at;
        for (size_t i = 0; i < KL_COUNT_OF(topic_ids); i++) {
            *id = kl_uuid_equal(*id, FUZZ_TOPIC_ID(i)) ? topic_ids[i] : *id;
        }
    } else if (value->kind == FUZZ_RECORDS) {
        adapt_batch(client, ((struct kl_records *)value->at)->bytes);
    } else if (is_named(value, "member_id") && kl_str_is(*(struct kl_str *)value->at, "m")) {
        const bool is_classic_join = client->key == KL_API_JOIN_GROUP;
        *(struct kl_str *)value->at = client->member_id.data ? client->member_id
                                      : is_classic_join      ? KL_STR("")
                                                             : KL_STR("m");
    }
}

static void send_malformed(struct kl_bytes frame, struct kl_arena *arena)
{
    fuzz_node_send(frame);
    const bool is_answered = fuzz_node_receive(arena).data != NULL;
    KL_ASSERT(!is_answered || kl_load_i16(frame.data) == KL_API_API_VERSIONS);
}

/* Returns whether the request was well formed and the connection stayed open. */
static bool send_request(struct client *client, struct kl_bytes frame)
{
    struct fuzz_message_location location;
    if (!fuzz_locate_request(frame, NULL, &location)) {
        send_malformed(frame, client->arena);
        return false;
    }
    struct kl_decoder decoder = { .rest = { frame.data + location.offset,
                                            frame.size - location.offset },
                                  .arena = client->arena };
    void *request = kl_message_new(location.schema, client->arena);
    if (!kl_decode(&decoder, location.schema, location.version, request)) {
        send_malformed(frame, client->arena);
        return false;
    }
    const struct kl_api_schema *api = kl_api_schema_find(location.schema->key);
    client->key = api->key;
    client->wants_answer = true;
    client->is_skipped = api->key == KL_API_UNREGISTER_BROKER ||
                         (api->key == KL_API_UPDATE_FEATURES && location.version == 0);
    fuzz_each_value(location.schema, location.version, request, adapt, client);
    if (client->is_skipped) {
        return true;
    }
    struct kl_buf adapted = { 0 };
    kl_buf_append(&adapted, frame.data, location.offset);
    kl_encode_buf(&adapted, location.schema, location.version, request);
    fuzz_node_send(kl_buf_bytes(&adapted));
    kl_buf_fini(&adapted);
    if (!client->wants_answer) {
        fuzz_node_disconnect();
        return true;
    }
    const struct kl_bytes answer = fuzz_node_receive(client->arena);
    if (answer.data) {
        KL_ASSERT(answer.size >= 4 && kl_load_i32(answer.data) == kl_load_i32(frame.data + 4));
        void *response = fuzz_decode_response(answer, api, location.version, client->arena);
        fuzz_each_value(&api->response, location.version, response, remember, client);
    }
    return answer.data != NULL;
}

static bool run(const struct fuzz_input *input)
{
    if (++input_count % INPUTS_BETWEEN_RESETS == 0) {
        fuzz_node_reset(topic_ids);
    }
    struct client client = { .arena = input->arena };
    bool is_served = true;
    for (size_t i = 0; is_served && i < input->count; i++) {
        is_served = send_request(&client, input->items[i]);
    }
    return is_served;
}

static void start(void)
{
    fuzz_node_start();
    fuzz_node_reset(topic_ids);
}

static void seed_request(int16_t key, struct fuzz_generator generator)
{
    const struct kl_api_schema *api = kl_api_schema_find(key);
    struct kl_buf *out = fuzz_seed_piece();
    kl_encode_request_header(out, api, generator.version, 1, KL_STR("client"));
    kl_encode_buf(out, &api->request, generator.version,
                  fuzz_new_message(&generator, &api->request));
}

/* Request sequences for seeds. Each step is an API key and a version, and version 0 ends a
 * sequence. */
static const int16_t conversations[][6][2] = {
    { { KL_API_PRODUCE, 9 },
      { KL_API_FETCH, 12 },
      { KL_API_LIST_OFFSETS, 7 },
      { KL_API_DELETE_RECORDS, 2 } },
    { { KL_API_JOIN_GROUP, 3 },
      { KL_API_SYNC_GROUP, 3 },
      { KL_API_HEARTBEAT, 3 },
      { KL_API_OFFSET_COMMIT, 8 },
      { KL_API_LEAVE_GROUP, 4 } },
    { { KL_API_CONSUMER_GROUP_HEARTBEAT, 1 },
      { KL_API_CONSUMER_GROUP_HEARTBEAT, 1 },
      { KL_API_JOIN_GROUP, 3 },
      { KL_API_OFFSET_COMMIT, 9 },
      { KL_API_OFFSET_FETCH, 9 } },
    { { KL_API_INIT_PRODUCER_ID, 2 },
      { KL_API_ADD_PARTITIONS_TO_TXN, 3 },
      { KL_API_PRODUCE, 9 },
      { KL_API_END_TXN, 3 } },
    { { KL_API_INIT_PRODUCER_ID, 2 },
      { KL_API_PRODUCE, 12 },
      { KL_API_TXN_OFFSET_COMMIT, 5 },
      { KL_API_END_TXN, 5 } },
};

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    const struct kl_api_versions_response *served =
        fuzz_node_call(&kl_api_versions_schema, 0, &kl_api_versions_request_defaults, arena);
    KL_EACH(api, served->api_keys) {
        /* ApiVersions lists Produce from version 0 because some old clients check for it, but the
         * schema starts at a later version. */
        const int16_t oldest =
            KL_MAX(api->min_version, kl_api_schema_find(api->api_key)->versions.min);
        for (int16_t version = oldest; version <= api->max_version; version++) {
            seed_request(api->api_key, (struct fuzz_generator){ rng, arena, version });
            fuzz_seed_end();
        }
    }
    for (size_t i = 0; i < 8 * KL_COUNT_OF(conversations); i++) {
        const int16_t(*step)[2] = conversations[i % KL_COUNT_OF(conversations)];
        for (; (*step)[1] > 0; step++) {
            seed_request((*step)[0], (struct fuzz_generator){ rng, arena, (*step)[1] });
        }
        fuzz_seed_end();
    }
}

const struct fuzz_target fuzz_requests = { "requests", seed,           run,
                                           start,      fuzz_node_stop, fuzz_locate_request };
