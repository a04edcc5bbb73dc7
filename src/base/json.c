/* Converts slices, numbers and field lists to jansson values, and serialises them. */
#include "klamm/base/json.h"

json_t *kl_json_text(struct kl_str text)
{
    if (!text.data) {
        return json_null();
    }
    if (kl_str_is_utf8(text)) {
        return json_stringn_nocheck(text.data, text.size);
    }
    struct kl_buf escaped = { 0 };
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = (uint8_t)text.data[i];
        kl_buf_printf(&escaped, byte < 0x80 ? "%c" : "\\x%02x", byte);
    }
    json_t *string = json_stringn(kl_buf_str(&escaped).data, escaped.size);
    kl_buf_fini(&escaped);
    return string;
}

json_t *kl_json_count(size_t count)
{
    return json_integer((json_int_t)count);
}

json_t *kl_json_integer_or_null(int64_t number)
{
    return number < 0 ? json_null() : json_integer(number);
}

json_t *kl_json_ids(const int32_t *ids, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(array, json_integer(ids[i]));
    }
    return array;
}

json_t *kl_json_object(const struct kl_json_field *fields)
{
    json_t *object = json_object();
    for (; fields->key; fields++) {
        json_object_set_new(object, fields->key, fields->value);
    }
    return object;
}

static int append(const char *text, size_t size, void *out)
{
    kl_buf_append(out, text, size);
    return 0;
}

void kl_json_write(struct kl_buf *out, const json_t *value, size_t flags)
{
    json_dump_callback(value, append, out, flags);
    kl_buf_printf(out, "\n");
}
