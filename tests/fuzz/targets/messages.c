/* Fuzzes the codecs of every request, response and stored message. A piece is one of: 'q' and a
 * request frame; 'r', an API key, a version and a response frame; or 'm', a version, a
 * NUL-terminated schema name and the message. */
#include "fuzz.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/json.h"
#include "message_generator.h"
#include "protocol/sample.h"

static bool find_request(struct kl_decoder *decoder, struct fuzz_message_location *location)
{
    struct kl_request_header header;
    if (!kl_decode_request_header(decoder, &header)) {
        return false;
    }
    const struct kl_api_schema *api = kl_api_schema_find(header.request_api_key);
    location->schema = api ? &api->request : NULL;
    location->version = header.request_api_version;
    return api != NULL;
}

static bool find_response(struct kl_decoder *decoder, struct fuzz_message_location *location)
{
    int16_t key = 0;
    int32_t correlation_id;
    if (!kl_decode_i16(decoder, &key) || !kl_decode_i16(decoder, &location->version)) {
        return false;
    }
    const struct kl_api_schema *api = kl_api_schema_find(key);
    location->schema = api ? &api->response : NULL;
    return api && kl_decode_response_header(decoder, api, location->version, &correlation_id);
}

static bool find_stored(struct kl_decoder *decoder, struct fuzz_message_location *location)
{
    location->version = fuzz_take_byte(&decoder->rest);
    struct kl_str rest = kl_bytes_str(decoder->rest);
    struct kl_str name = KL_STR_NULL;
    kl_str_split(&rest, '\0', &name);
    for (const struct kl_schema *const *schema = kl_schemas; rest.data && *schema; schema++) {
        if (kl_str_is(name, (*schema)->name)) {
            location->schema = *schema;
            decoder->rest = kl_str_bytes(rest);
            return true;
        }
    }
    return false;
}

static bool locate(struct kl_bytes piece, struct kl_rng *rng,
                   struct fuzz_message_location *location)
{
    (void)rng;
    struct kl_decoder decoder = { .rest = piece };
    const uint8_t kind = fuzz_take_byte(&decoder.rest);
    const bool is_found = kind == 'q'   ? find_request(&decoder, location)
                          : kind == 'r' ? find_response(&decoder, location)
                                        : find_stored(&decoder, location);
    location->offset = piece.size - decoder.rest.size;
    return is_found;
}

static void check_error(enum kl_wire_error error, void *arg)
{
    (void)arg;
    KL_ASSERT(error != KL_WIRE_NONE && kl_wire_error_name(error) && kl_wire_error_message(error));
}

/* Encoding a decoded message and decoding it again must give an equal message. */
static void check_round_trip(struct fuzz_message_location location, const void *message,
                             struct kl_arena *arena)
{
    const struct kl_schema *schema = location.schema;
    struct kl_buf encoded = { 0 };
    const bool is_whole =
        kl_encode_buf(&encoded, schema, location.version, kl_message_copy(schema, message, arena));
    struct kl_decoder decoder = { .rest = kl_buf_bytes(&encoded), .arena = arena };
    void *again = kl_message_new(schema, arena);
    const bool is_decoded = kl_decode(&decoder, schema, location.version, again);
    KL_ASSERT(is_whole && is_decoded && decoder.rest.size == 0);
    KL_ASSERT(messages_equal(schema, message, again));
    kl_buf_fini(&encoded);
}

static bool run(const struct fuzz_input *input)
{
    const struct kl_bytes piece = input->items[0];
    struct fuzz_message_location location;
    if (!locate(piece, NULL, &location)) {
        return false;
    }
    struct kl_decoder decoder = {
        .rest = { piece.data + location.offset, piece.size - location.offset },
        .arena = input->arena,
        .arena_limit = 64 * KL_KIB,
    };
    void *message = kl_arena_alloc(input->arena, location.schema->size);
    const size_t used_before = input->arena->used_bytes;
    const bool is_decoded = kl_decode(&decoder, location.schema, location.version, message);
    KL_ASSERT(input->arena->used_bytes - used_before <= decoder.arena_limit);
    if (!is_decoded) {
        KL_ASSERT(strstr(decoder.error, location.schema->name));
        return false;
    }
    check_round_trip(location, message, input->arena);
    kl_message_each_error(location.schema, location.version, message, check_error, NULL);
    json_t *json = kl_message_json(location.schema, location.version, message);
    KL_ASSERT(json_is_object(json));
    json_decref(json);
    return true;
}

static void write_prefix(struct kl_buf *out, const struct kl_schema *schema, int16_t version)
{
    const struct kl_api_schema *api = kl_api_schema_find(schema->key);
    if (api && schema == &api->request) {
        kl_buf_printf(out, "q");
        kl_encode_request_header(out, api, version, 1, KL_STR("client"));
    } else if (api && schema == &api->response) {
        kl_buf_printf(out, "r");
        kl_encode_i16(out, api->key);
        kl_encode_i16(out, version);
        kl_encode_response_header(out, api, version, 1);
    } else {
        kl_buf_printf(out, "m%c%s%c", version, schema->name, '\0');
    }
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    for (const struct kl_schema *const *each = kl_schemas; *each; each++) {
        const struct kl_schema *schema = *each;
        for (int16_t version = schema->versions.min; version <= schema->versions.max; version++) {
            const struct fuzz_generator generator = { rng, arena, version };
            struct kl_buf *out = fuzz_seed_piece();
            write_prefix(out, schema, version);
            kl_encode_buf(out, schema, version, fuzz_new_message(&generator, schema));
            fuzz_seed_end();
        }
    }
}

const struct fuzz_target fuzz_messages = { "messages", seed, run, .locate = locate };
