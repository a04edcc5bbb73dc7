/* Generates, mutates and visits protocol messages, using their schemas' field tables. */
#include "message_generator.h"

#include "field_values.h"
#include "klamm/base/vec.h"
#include "protocol/layout.h"

#define MAX_ITEMS 8

static void fill_struct(const struct fuzz_generator *generator, const struct kl_layout *layout,
                        uint8_t *base);

static bool one_in(const struct fuzz_generator *generator, uint64_t count)
{
    return kl_rng_below(generator->rng, count) == 0;
}

static struct fuzz_value value_at(const struct kl_field *field, uint8_t *at)
{
    struct fuzz_value value = { field->name, FUZZ_OTHER, at, kl_field_item_size(field) };
    if (field->type <= KL_TYPE_I64) {
        value.kind = FUZZ_NUMBER;
    } else if (field->type == KL_TYPE_UUID) {
        value.kind = FUZZ_UUID;
    } else if (field->type == KL_TYPE_STRING) {
        value.kind = FUZZ_TEXT;
    } else if (field->type == KL_TYPE_RECORDS) {
        value.kind = FUZZ_RECORDS;
    }
    return value;
}

int64_t fuzz_get_number(const struct fuzz_value *value)
{
    switch (value->size) {
    case sizeof(int8_t):
        return *(const int8_t *)value->at;
    case sizeof(int16_t):
        return *(const int16_t *)value->at;
    case sizeof(int32_t):
        return *(const int32_t *)value->at;
    default:
        return *(const int64_t *)value->at;
    }
}

void fuzz_set_number(const struct fuzz_value *value, int64_t number)
{
    switch (value->size) {
    case sizeof(int8_t):
        *(int8_t *)value->at = (int8_t)number;
        break;
    case sizeof(int16_t):
        *(int16_t *)value->at = (int16_t)number;
        break;
    case sizeof(int32_t):
        *(int32_t *)value->at = (int32_t)number;
        break;
    default:
        *(int64_t *)value->at = number;
    }
}

static void fill_item(const struct fuzz_generator *generator, const struct kl_field *field,
                      uint8_t *at)
{
    const struct fuzz_value value = value_at(field, at);
    if (field->type == KL_TYPE_STRUCT) {
        fill_struct(generator, field->layout, at);
    } else if (field->type == KL_TYPE_BOOL) {
        *at = one_in(generator, 3);
    } else if (field->type == KL_TYPE_F64) {
        *(double *)value.at = (double)fuzz_pick_number(generator, field->name);
    } else if (value.kind == FUZZ_NUMBER) {
        fuzz_set_number(&value, fuzz_pick_number(generator, field->name));
    } else if (value.kind == FUZZ_UUID) {
        *(struct kl_uuid *)value.at = one_in(generator, 8)
                                          ? (struct kl_uuid){ { 0 } }
                                          : FUZZ_TOPIC_ID(kl_rng_below(generator->rng, 5) % 3);
    } else if (value.kind == FUZZ_TEXT) {
        *(struct kl_str *)value.at = fuzz_pick_text(generator, field->name);
    } else {
        *(struct kl_bytes *)value.at = fuzz_pick_bytes(generator, field->name);
    }
}

static uint8_t *new_items(const struct fuzz_generator *generator, const struct kl_field *field,
                          size_t count)
{
    const size_t size = kl_field_item_size(field);
    uint8_t *items = kl_arena_calloc(generator->arena, count + 1, size);
    for (size_t i = 0; i < count; i++) {
        fill_item(generator, field, items + (i * size));
    }
    return items;
}

static void fill_field(const struct fuzz_generator *generator, const struct kl_field *field,
                       uint8_t *at)
{
    const bool is_null =
        kl_versions_have(field->nullable, generator->version) && one_in(generator, 3);
    if (field->is_array) {
        struct kl_array array = { .is_null = is_null };
        array.count = is_null || one_in(generator, 8) ? 0 : 1 + one_in(generator, 3);
        array.items = new_items(generator, field, array.count);
        memcpy(at, &array, sizeof(array));
    } else if (field->is_pointer) {
        const uint8_t *target = is_null ? NULL : new_items(generator, field, 1);
        memcpy(at, (const void *)&target, sizeof(target));
    } else if (is_null) {
        memset(at, 0, kl_field_item_size(field));
    } else {
        fill_item(generator, field, at);
    }
}

static void fill_struct(const struct fuzz_generator *generator, const struct kl_layout *layout,
                        uint8_t *base)
{
    memcpy(base, layout->defaults, layout->size);
    for (size_t i = 0; i < layout->field_count; i++) {
        const struct kl_field *field = &layout->fields[i];
        if (kl_versions_have(field->versions, generator->version)) {
            fill_field(generator, field, base + field->offset);
        }
    }
}

void *fuzz_new_message(const struct fuzz_generator *generator, const struct kl_schema *schema)
{
    void *message = kl_message_new(schema, generator->arena);
    fill_struct(generator, schema->layout, message);
    return message;
}

/* A whole field, or one item of an array. */
struct slot {
    const struct kl_field *field;
    uint8_t *at;
    bool is_item;
};

typedef KL_VEC(struct slot) slots;

static void list_slots(const struct kl_layout *layout, int16_t version, uint8_t *base, slots *found)
{
    for (size_t i = 0; i < layout->field_count; i++) {
        const struct kl_field *field = &layout->fields[i];
        if (!kl_versions_have(field->versions, version)) {
            continue;
        }
        struct kl_array array = { .items = base + field->offset, .count = 1 };
        KL_VEC_PUSH(found, (struct slot){ field, array.items, false });
        if (field->is_array) {
            array = kl_load_array(array.items);
        } else if (field->is_pointer) {
            array.items = (uint8_t *)kl_load_pointer(array.items);
            array.count = array.items != NULL;
        }
        for (size_t j = 0; j < array.count; j++) {
            uint8_t *item = array.items + (j * kl_field_item_size(field));
            if (field->type == KL_TYPE_STRUCT) {
                list_slots(field->layout, version, item, found);
            } else if (field->is_array) {
                KL_VEC_PUSH(found, (struct slot){ field, item, true });
            }
        }
    }
}

void fuzz_each_value(const struct kl_schema *schema, int16_t version, void *message,
                     void (*visit)(void *arg, const struct fuzz_value *value), void *arg)
{
    slots found = { 0 };
    list_slots(schema->layout, version, message, &found);
    KL_EACH(slot, found) {
        if (slot->field->type != KL_TYPE_STRUCT && slot->is_item == slot->field->is_array) {
            const struct fuzz_value value = value_at(slot->field, slot->at);
            visit(arg, &value);
        }
    }
    KL_VEC_FINI(&found);
}

/* Drops an item, or adds a new one or a copy of the first. */
static void resize(const struct fuzz_generator *generator, const struct kl_field *field,
                   uint8_t *at)
{
    const size_t size = kl_field_item_size(field);
    struct kl_array array = kl_load_array(at);
    if (array.count >= MAX_ITEMS || (array.count > 0 && one_in(generator, 2))) {
        array.items += one_in(generator, 2) ? size : 0;
        array.count--;
    } else {
        uint8_t *items = new_items(generator, field, array.count + 1);
        if (array.count > 0) {
            memcpy(items, array.items, array.count * size);
        }
        if (array.count > 0 && one_in(generator, 2)) {
            memcpy(items + (array.count * size), items, size);
        }
        array = (struct kl_array){ .items = items, .count = array.count + 1 };
    }
    memcpy(at, &array, sizeof(array));
}

static void mutate_item_bytes(const struct fuzz_generator *generator, const struct kl_field *field,
                              uint8_t *at)
{
    if (kl_field_is_fixed(field)) {
        const struct kl_bytes before = { at, kl_field_item_size(field) };
        const struct kl_bytes after = generator->mutate_bytes(before, generator->arena);
        memcpy(at, after.data, KL_MIN(before.size, after.size));
    } else {
        const struct kl_bytes after = generator->mutate_bytes(kl_load_slice(at), generator->arena);
        memcpy(at, &after, sizeof(after));
    }
}

static void change(const struct fuzz_generator *generator, struct slot slot)
{
    const struct kl_field *field = slot.field;
    const bool is_array = field->is_array && !slot.is_item;
    if (is_array && !one_in(generator, 4)) {
        resize(generator, field, slot.at);
    } else if (!is_array && field->type != KL_TYPE_STRUCT && field->type != KL_TYPE_BOOL &&
               one_in(generator, 3)) {
        mutate_item_bytes(generator, field, slot.at);
    } else {
        (slot.is_item ? fill_item : fill_field)(generator, field, slot.at);
    }
}

void fuzz_change_message(const struct fuzz_generator *generator, const struct kl_schema *schema,
                         void *message)
{
    slots found = { 0 };
    list_slots(schema->layout, generator->version, message, &found);
    if (found.count > 0) {
        change(generator, found.items[kl_rng_below(generator->rng, found.count)]);
    }
    KL_VEC_FINI(&found);
}
