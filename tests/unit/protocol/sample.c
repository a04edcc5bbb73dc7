/* Generates random messages of any schema, and compares messages. */
#include "sample.h"

#include "layout.h"

struct sampler {
    struct kl_arena *arena;
    struct kl_rng *rng;
    int16_t version;
};

static void fill_struct(struct sampler *sampler, const struct kl_layout *layout, uint8_t *base);

static size_t below(struct sampler *sampler, size_t bound)
{
    return kl_rng_below(sampler->rng, bound);
}

static void fill_bytes(struct sampler *sampler, uint8_t *bytes, size_t size, size_t bound)
{
    for (size_t i = 0; i < size; i++) {
        bytes[i] = (uint8_t)below(sampler, bound);
    }
}

static void fill_item(struct sampler *sampler, const struct kl_field *field, bool is_null,
                      uint8_t *value)
{
    if (field->type == KL_TYPE_STRUCT) {
        fill_struct(sampler, field->layout, value);
    } else if (kl_field_is_fixed(field)) {
        fill_bytes(sampler, value, kl_field_item_size(field),
                   field->type == KL_TYPE_BOOL ? 2 : 256);
    } else {
        /* Sometimes long enough to need a two-byte varint length. */
        const size_t size = below(sampler, 16) == 0 ? 130 : below(sampler, 4);
        uint8_t *data = kl_arena_alloc(sampler->arena, size + 1);
        fill_bytes(sampler, data, size, 256);
        const struct kl_bytes slice = is_null ? KL_BYTES_NULL : (struct kl_bytes){ data, size };
        memcpy(value, &slice, sizeof(slice));
    }
}

static uint8_t *new_items(struct sampler *sampler, const struct kl_field *field, size_t count)
{
    const size_t size = kl_field_item_size(field);
    uint8_t *items = kl_arena_calloc(sampler->arena, count + 1, size);
    for (size_t i = 0; i < count; i++) {
        fill_item(sampler, field, false, items + (i * size));
    }
    return items;
}

static void fill_struct(struct sampler *sampler, const struct kl_layout *layout, uint8_t *base)
{
    memcpy(base, layout->defaults, layout->size);
    for (size_t i = 0; i < layout->field_count; i++) {
        const struct kl_field *field = &layout->fields[i];
        if (!kl_versions_have(field->versions, sampler->version) || below(sampler, 8) == 0) {
            continue;
        }
        const bool is_null =
            kl_versions_have(field->nullable, sampler->version) && below(sampler, 4) == 0;
        if (field->is_array) {
            struct kl_array array = { .count = is_null ? 0 : below(sampler, 3),
                                      .is_null = is_null };
            array.items = new_items(sampler, field, array.count);
            memcpy(base + field->offset, &array, sizeof(array));
        } else if (field->is_pointer) {
            const uint8_t *target = is_null ? NULL : new_items(sampler, field, 1);
            memcpy(base + field->offset, (const void *)&target, sizeof(target));
        } else {
            fill_item(sampler, field, is_null, base + field->offset);
        }
    }
}

void *sample_message(const struct kl_schema *schema, int16_t version, struct kl_rng *rng,
                     struct kl_arena *arena)
{
    struct sampler sampler = { .arena = arena, .rng = rng, .version = version };
    void *message = kl_message_new(schema, arena);
    fill_struct(&sampler, schema->layout, message);
    return message;
}

static bool structs_equal(const struct kl_layout *layout, const uint8_t *a, const uint8_t *b);

static bool items_equal(const struct kl_field *field, const uint8_t *a, const uint8_t *b)
{
    if (field->type == KL_TYPE_STRUCT) {
        return structs_equal(field->layout, a, b);
    }
    if (kl_field_is_fixed(field)) {
        return memcmp(a, b, kl_field_item_size(field)) == 0;
    }
    return kl_bytes_equal(kl_load_slice(a), kl_load_slice(b)) &&
           !kl_load_slice(a).data == !kl_load_slice(b).data;
}

static bool fields_equal(const struct kl_field *field, const uint8_t *a, const uint8_t *b)
{
    if (field->is_pointer) {
        a = kl_load_pointer(a);
        b = kl_load_pointer(b);
        return a && b ? items_equal(field, a, b) : a == b;
    }
    if (!field->is_array) {
        return items_equal(field, a, b);
    }
    const struct kl_array left = kl_load_array(a);
    const struct kl_array right = kl_load_array(b);
    const size_t size = kl_field_item_size(field);
    bool equal = left.count == right.count && left.is_null == right.is_null;
    for (size_t i = 0; equal && i < left.count; i++) {
        equal = items_equal(field, left.items + (i * size), right.items + (i * size));
    }
    return equal;
}

static bool structs_equal(const struct kl_layout *layout, const uint8_t *a, const uint8_t *b)
{
    for (size_t i = 0; i < layout->field_count; i++) {
        const struct kl_field *field = &layout->fields[i];
        if (!fields_equal(field, a + field->offset, b + field->offset)) {
            return false;
        }
    }
    return true;
}

bool messages_equal(const struct kl_schema *schema, const void *a, const void *b)
{
    return structs_equal(schema->layout, a, b);
}
