/* Converts records to and from JSON, without losing any byte. */
#include "records/record_json.h"

#include "klamm/base/crypto.h"
#include "klamm/base/json.h"

/* Reads bytes with a length prefix. The length is a zigzag varint, so an odd value is negative,
 * which means null. */
static struct kl_str take_sized(struct kl_decoder *decoder)
{
    uint32_t zigzag;
    if (!kl_decode_uvarint(decoder, &zigzag) || zigzag % 2 == 1 ||
        zigzag / 2 > decoder->rest.size) {
        return KL_STR_NULL;
    }
    const struct kl_bytes taken = { decoder->rest.data, zigzag / 2 };
    decoder->rest = (struct kl_bytes){ taken.data + taken.size, decoder->rest.size - taken.size };
    return kl_bytes_str(taken);
}

struct kl_record_header_array kl_record_headers_decode(struct kl_arena *arena,
                                                       const struct kl_record *record)
{
    struct kl_decoder decoder = { .rest = record->headers };
    struct kl_record_header_array headers = { 0 };
    uint32_t zigzag;
    if (kl_decode_uvarint(&decoder, &zigzag) && zigzag > 0) {
        headers = kl_record_header_array(arena, zigzag / 2);
    }
    KL_EACH(header, headers) {
        header->key = take_sized(&decoder);
        header->value = take_sized(&decoder);
    }
    return headers;
}

struct member_names {
    const char *text;
    const char *base64;
};

static const struct member_names key_names = { "key", "key_base64" };
static const struct member_names value_names = { "value", "value_base64" };

static void put_contents(json_t *object, struct member_names names, struct kl_str contents)
{
    if (!contents.data) {
        json_object_set_new(object, names.text, json_null());
    } else if (kl_str_is_utf8(contents)) {
        json_object_set_new(object, names.text, json_stringn_nocheck(contents.data, contents.size));
    } else {
        struct kl_buf encoded = { 0 };
        kl_base64_encode(&encoded, kl_str_bytes(contents));
        json_object_set_new(object, names.base64, kl_json_text(kl_buf_str(&encoded)));
        kl_buf_fini(&encoded);
    }
}

json_t *kl_record_to_json(struct kl_arena *arena, struct kl_named_partition partition,
                          const struct kl_record *record)
{
    json_t *object = KL_JSON_OBJECT({ "topic", kl_json_text(partition.topic) },
                                    { "partition", json_integer(partition.index) },
                                    { "offset", json_integer(record->offset) },
                                    { "timestamp", kl_json_integer_or_null(record->timestamp) });
    put_contents(object, key_names, kl_bytes_str(record->key));
    put_contents(object, value_names, kl_bytes_str(record->value));
    json_t *list = json_array();
    const struct kl_record_header_array headers = kl_record_headers_decode(arena, record);
    KL_EACH(header, headers) {
        json_t *item = json_object();
        put_contents(item, key_names, header->key);
        put_contents(item, value_names, header->value);
        json_array_append_new(list, item);
    }
    json_object_set_new(object, "headers", list);
    return object;
}

/* The take_ functions remove the members that they read, so that any member left is unknown. */

static enum kl_status take_contents(struct kl_arena *arena, json_t *object,
                                    struct member_names names, bool is_required,
                                    struct kl_str *contents, struct kl_error *error)
{
    const json_t *plain = json_object_get(object, names.text);
    const json_t *encoded = json_object_get(object, names.base64);
    const json_t *given = plain ? plain : encoded;
    if ((plain && encoded) || (is_required && !given)) {
        return kl_fail(error, KL_INVALID, "expected either \"%s\" or \"%s\"", names.text,
                       names.base64);
    }
    if (given && !json_is_string(given) && !json_is_null(given)) {
        return kl_fail(error, KL_INVALID, "\"%s\" must be a string or null",
                       plain ? names.text : names.base64);
    }
    *contents =
        kl_arena_str(arena, (struct kl_str){ json_string_value(given), json_string_length(given) });
    if (encoded && contents->size > 0) {
        struct kl_bytes decoded;
        if (!kl_base64_decode(*contents, arena, &decoded)) {
            return kl_fail(error, KL_INVALID, "\"%s\" is not base64", names.base64);
        }
        *contents = kl_bytes_str(decoded);
    }
    json_object_del(object, plain ? names.text : names.base64);
    return KL_OK;
}

static enum kl_status take_number(json_t *object, const char *name, int64_t max, int64_t *number,
                                  struct kl_error *error)
{
    const json_t *given = json_object_get(object, name);
    *number = json_is_integer(given) ? json_integer_value(given) : -1;
    if (given && !json_is_null(given) && (*number < 0 || *number > max)) {
        return kl_fail(error, KL_INVALID, "\"%s\" must be a whole number that is not negative",
                       name);
    }
    json_object_del(object, name);
    return KL_OK;
}

static enum kl_status check_no_member_left(json_t *object, struct kl_error *error)
{
    const char *name = json_object_iter_key(json_object_iter(object));
    return name ? kl_fail(error, KL_INVALID, "the member \"%s\" is unknown", name) : KL_OK;
}

static enum kl_status take_headers(struct kl_arena *arena, json_t *object,
                                   struct kl_record_header_array *headers, struct kl_error *error)
{
    const json_t *list = json_object_get(object, "headers");
    if (list && !json_is_array(list) && !json_is_null(list)) {
        return kl_fail(error, KL_INVALID,
                       "\"headers\" must be an array of objects with a key and a value");
    }
    enum kl_status status = KL_OK;
    for (size_t i = 0; status == KL_OK && i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        struct kl_record_header *header = kl_record_header_push(arena, headers);
        status = take_contents(arena, item, key_names, false, &header->key, error);
        if (status == KL_OK && !header->key.data) {
            status = kl_fail(error, KL_INVALID, "a header must be an object with a \"key\"");
        }
        if (status == KL_OK) {
            status = take_contents(arena, item, value_names, true, &header->value, error);
        }
        if (status == KL_OK) {
            status = check_no_member_left(item, error);
        }
    }
    json_object_del(object, "headers");
    return status;
}

static enum kl_status take_record(struct kl_arena *arena, json_t *object,
                                  struct kl_json_record *record, struct kl_error *error)
{
    struct kl_str key = { 0 };
    struct kl_str value = { 0 };
    int64_t partition = -1;
    enum kl_status status = take_contents(arena, object, value_names, true, &value, error);
    if (status == KL_OK) {
        status = take_contents(arena, object, key_names, false, &key, error);
    }
    if (status == KL_OK) {
        status = take_number(object, "partition", INT32_MAX, &partition, error);
    }
    if (status == KL_OK) {
        status = take_number(object, "timestamp", INT64_MAX, &record->timestamp, error);
    }
    if (status == KL_OK) {
        status = take_headers(arena, object, &record->headers, error);
    }
    record->key = kl_str_bytes(key);
    record->value = kl_str_bytes(value);
    record->partition = (int32_t)partition;
    json_object_del(object, "topic");
    json_object_del(object, "offset");
    return status == KL_OK ? check_no_member_left(object, error) : status;
}

enum kl_status kl_record_from_json(struct kl_arena *arena, struct kl_str text,
                                   struct kl_json_record *record, struct kl_error *error)
{
    *record = (struct kl_json_record){ 0 };
    json_error_t fault;
    json_t *object =
        json_loadb(text.data, text.size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
    const enum kl_status status = json_is_object(object)
                                      ? take_record(arena, object, record, error)
                                      : kl_fail(error, KL_INVALID, "expected a JSON object%s%s",
                                                object ? "" : ": ", object ? "" : fault.text);
    json_decref(object);
    return status;
}
