/* Converts one record to JSON for `klamm dump`. */
#include "commands/dump_record.h"

#include "klamm/config/dynamic.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/json.h"
#include "klamm/protocol/messages/metadata_records.h"
#include "klamm/record/control.h"

#define METADATA_FRAME_VERSION 1

static const char *const control_names[] = {
    [KL_CONTROL_ABORT] = "abort",
    [KL_CONTROL_COMMIT] = "commit",
    [KL_CONTROL_LEADER_CHANGE] = "leader_change",
    [KL_CONTROL_SNAPSHOT_HEADER] = "snapshot_header",
    [KL_CONTROL_SNAPSHOT_FOOTER] = "snapshot_footer",
    [KL_CONTROL_KRAFT_VERSION] = "kraft_version",
    [KL_CONTROL_KRAFT_VOTERS] = "kraft_voters",
};

static json_t *contents_of(struct kl_bytes bytes, enum kl_record_view view)
{
    if (!bytes.data || view == KL_VIEW_TEXT) {
        return kl_json_text(kl_bytes_str(bytes));
    }
    struct kl_buf digits = { 0 };
    for (size_t i = 0; i < bytes.size; i++) {
        kl_buf_printf(&digits, "%02x", bytes.data[i]);
    }
    json_t *text = kl_json_text(kl_buf_str(&digits));
    kl_buf_fini(&digits);
    return text;
}

/* Reads bytes with a length prefix. The length is a zigzag varint, so an odd value is negative,
 * which means null. */
static struct kl_bytes take_sized(struct kl_decoder *decoder)
{
    uint32_t zigzag;
    if (!kl_decode_uvarint(decoder, &zigzag) || zigzag % 2 == 1 ||
        zigzag / 2 > decoder->rest.size) {
        return KL_BYTES_NULL;
    }
    const struct kl_bytes taken = { decoder->rest.data, zigzag / 2 };
    decoder->rest = (struct kl_bytes){ taken.data + taken.size, decoder->rest.size - taken.size };
    return taken;
}

/* The batch reader has already validated the headers' encoding. */
static json_t *headers_of(const struct kl_record *record, enum kl_record_view view)
{
    struct kl_decoder decoder = { .rest = record->headers };
    uint32_t zigzag = 0;
    if (!kl_decode_uvarint(&decoder, &zigzag) || zigzag == 0) {
        return json_null();
    }
    json_t *headers = json_array();
    for (uint32_t i = 0; i < zigzag / 2; i++) {
        const struct kl_bytes key = take_sized(&decoder);
        KL_JSON_PUSH(headers, { "key", contents_of(key, KL_VIEW_TEXT) },
                     { "value", contents_of(take_sized(&decoder), view) });
    }
    return headers;
}

static const struct kl_schema *find_metadata_schema(uint32_t type)
{
    for (const struct kl_schema *const *schema = kl_schemas; *schema; schema++) {
        if ((*schema)->key == (int64_t)type &&
            kl_str_ends_with(kl_str_from((*schema)->name), KL_STR("Record"))) {
            return *schema;
        }
    }
    return NULL;
}

static void hide_secret(struct kl_config_record *record)
{
    if (record->resource_type == KL_IMAGE_BROKER_CONFIG && record->value.data &&
        kl_config_key_is_sensitive(record->name)) {
        record->value = KL_STR("(hidden)");
    }
}

static bool add_metadata(json_t *line, struct kl_bytes value)
{
    struct kl_arena arena = { 0 };
    struct kl_decoder decoder = { .rest = value, .arena = &arena };
    uint32_t frame = 0;
    uint32_t type = 0;
    uint32_t version = 0;
    const bool is_framed = kl_decode_uvarint(&decoder, &frame) && frame == METADATA_FRAME_VERSION &&
                           kl_decode_uvarint(&decoder, &type) &&
                           kl_decode_uvarint(&decoder, &version);
    const struct kl_schema *schema = is_framed ? find_metadata_schema(type) : NULL;
    void *message = schema ? kl_message_new(schema, &arena) : NULL;
    const bool is_decoded = schema && kl_decode(&decoder, schema, (int32_t)version, message);
    if (is_decoded && schema == &kl_config_record_schema) {
        hide_secret(message);
    }
    if (is_decoded) {
        json_object_set_new(line, "type", json_string(schema->name));
        json_object_set_new(line, "data", kl_message_json(schema, (int16_t)version, message));
    }
    kl_arena_fini(&arena);
    return is_decoded;
}

json_t *kl_dump_record(const struct kl_record *record, bool is_control, enum kl_record_view view)
{
    json_t *line = KL_JSON_OBJECT({ "offset", json_integer(record->offset) },
                                  { "timestamp", kl_json_integer_or_null(record->timestamp) });
    int16_t type;
    if (is_control && kl_control_key_parse(record->key, &type)) {
        const bool is_known = (size_t)type < KL_COUNT_OF(control_names);
        json_object_set_new(line, "control",
                            json_string(is_known ? control_names[type] : "unknown"));
    } else if (view != KL_VIEW_METADATA || !add_metadata(line, record->value)) {
        json_object_set_new(line, "headers", headers_of(record, view));
        json_object_set_new(line, "key", contents_of(record->key, view));
        json_object_set_new(line, "value", contents_of(record->value, view));
    }
    return line;
}
