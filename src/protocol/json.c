/* Converts any message to JSON by walking its generated layout table. */
#include "klamm/protocol/json.h"

#include "layout.h"

#define LOAD(type, at) (*(type *)memcpy(&(type){ 0 }, (at), sizeof(type)))

static json_t *struct_of(const struct kl_layout *layout, const uint8_t *base, int16_t version);

static json_t *item_of(const struct kl_field *field, const uint8_t *at, int16_t version)
{
    switch (field->type) {
    case KL_TYPE_BOOL:
        return json_boolean(*at);
    case KL_TYPE_I8:
        return json_integer(LOAD(int8_t, at));
    case KL_TYPE_I16:
        return json_integer(LOAD(int16_t, at));
    case KL_TYPE_U16:
        return json_integer(LOAD(uint16_t, at));
    case KL_TYPE_I32:
        return json_integer(LOAD(int32_t, at));
    case KL_TYPE_I64:
        return json_integer(LOAD(int64_t, at));
    case KL_TYPE_F64: {
        json_t *real = json_real(LOAD(double, at));
        return real ? real : json_null(); /* JSON has no infinity. */
    }
    case KL_TYPE_UUID:
        return json_string(kl_uuid_format(LOAD(struct kl_uuid, at)).text);
    case KL_TYPE_STRING:
        return kl_json_text(kl_bytes_str(kl_load_slice(at)));
    case KL_TYPE_STRUCT:
        return struct_of(field->layout, at, version);
    default:
        return kl_load_slice(at).data ? json_sprintf("(%zu bytes)", kl_load_slice(at).size)
                                      : json_null();
    }
}

static json_t *field_of(const struct kl_field *field, const uint8_t *at, int16_t version)
{
    if (!field->is_array) {
        at = field->is_pointer ? kl_load_pointer(at) : at;
        return at ? item_of(field, at, version) : json_null();
    }
    const struct kl_array array = kl_load_array(at);
    json_t *items = array.is_null ? json_null() : json_array();
    for (size_t i = 0; i < array.count; i++) {
        json_array_append_new(
            items, item_of(field, array.items + (i * kl_field_item_size(field)), version));
    }
    return items;
}

static json_t *struct_of(const struct kl_layout *layout, const uint8_t *base, int16_t version)
{
    json_t *object = json_object();
    for (size_t i = 0; i < layout->field_count; i++) {
        const struct kl_field *field = &layout->fields[i];
        if (kl_versions_have(field->versions, version)) {
            json_object_set_new(object, field->name,
                                field_of(field, base + field->offset, version));
        }
    }
    return object;
}

json_t *kl_message_json(const struct kl_schema *schema, int16_t version, const void *message)
{
    return struct_of(schema->layout, message, version);
}
