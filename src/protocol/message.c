/* Allocates, copies and inspects messages of any schema. */
#include "layout.h"

void *kl_items_new(struct kl_arena *arena, size_t count, size_t size, const void *defaults)
{
    if (!defaults) {
        return kl_arena_calloc(arena, count, size);
    }
    KL_ASSERT(count <= SIZE_MAX / size);
    uint8_t *items = kl_arena_alloc(arena, count * size);
    for (size_t i = 0; i < count; i++) {
        memcpy(items + (i * size), defaults, size);
    }
    return items;
}

void *kl_items_push(struct kl_arena *arena, void *items, size_t count, uint32_t *room, size_t size,
                    const void *defaults)
{
    if (!items || count >= *room) {
        KL_ASSERT(count < INT32_MAX);
        *room = (uint32_t)KL_MAX(2 * count, 2);
        void *larger = kl_arena_alloc(arena, *room * size);
        items = items ? memcpy(larger, items, count * size) : larger;
    }
    uint8_t *added = (uint8_t *)items + (count * size);
    if (defaults) {
        memcpy(added, defaults, size);
    } else {
        memset(added, 0, size);
    }
    return items;
}

void *kl_message_new(const struct kl_schema *schema, struct kl_arena *arena)
{
    return kl_items_new(arena, 1, schema->size, schema->layout->defaults);
}

static void deep_copy_struct(const struct kl_layout *layout, uint8_t *base, struct kl_arena *arena);

/* Replaces everything that the value points to with a copy in the arena. */
static void deep_copy_item(const struct kl_field *field, uint8_t *value, struct kl_arena *arena)
{
    if (field->type == KL_TYPE_STRUCT) {
        deep_copy_struct(field->layout, value, arena);
    } else if (!kl_field_is_fixed(field)) {
        const struct kl_bytes copy = kl_arena_bytes(arena, kl_load_slice(value));
        memcpy(value, &copy, sizeof(copy));
    }
}

static uint8_t *copy_items(const struct kl_field *field, const uint8_t *items, size_t count,
                           struct kl_arena *arena)
{
    if (!items || count == 0) {
        return NULL;
    }
    const size_t size = kl_field_item_size(field);
    uint8_t *copy = memcpy(kl_arena_alloc(arena, count * size), items, count * size);
    for (size_t i = 0; i < count; i++) {
        deep_copy_item(field, copy + (i * size), arena);
    }
    return copy;
}

static void deep_copy_struct(const struct kl_layout *layout, uint8_t *base, struct kl_arena *arena)
{
    for (size_t i = 0; i < layout->field_count; i++) {
        const struct kl_field *field = &layout->fields[i];
        uint8_t *value = base + field->offset;
        if (field->is_array) {
            struct kl_array array = kl_load_array(value);
            array.items = copy_items(field, array.items, array.count, arena);
            array.room = 0;
            memcpy(value, &array, sizeof(array));
        } else if (field->is_pointer) {
            const uint8_t *copy = copy_items(field, kl_load_pointer(value), 1, arena);
            memcpy(value, (const void *)&copy, sizeof(copy));
        } else {
            deep_copy_item(field, value, arena);
        }
    }
}

void *kl_message_copy(const struct kl_schema *schema, const void *message, struct kl_arena *arena)
{
    uint8_t *copy = kl_items_new(arena, 1, schema->size, message);
    deep_copy_struct(schema->layout, copy, arena);
    return copy;
}

void kl_message_throttle(const struct kl_schema *schema, void *message, int32_t throttle_time_ms)
{
    if (schema->throttle_offset >= 0) {
        int32_t *field = (void *)((uint8_t *)message + schema->throttle_offset);
        *field = KL_MAX(*field, throttle_time_ms);
    }
}

struct error_walk {
    int16_t version;
    void (*on_error)(enum kl_wire_error error, void *arg);
    void *arg;
};

static void walk_errors(const struct error_walk *walk, const struct kl_layout *layout,
                        const uint8_t *base)
{
    for (const struct kl_field *const *next = layout->error_fields; *next; next++) {
        const struct kl_field *field = *next;
        if (!kl_versions_have(field->versions, walk->version)) {
            continue;
        }
        if (field->is_array) {
            const struct kl_array array = kl_load_array(base + field->offset);
            for (size_t item = 0; item < array.count; item++) {
                walk_errors(walk, field->layout, array.items + (item * field->layout->size));
            }
            continue;
        }
        int16_t code;
        memcpy(&code, base + field->offset, sizeof(code));
        if (code != KL_WIRE_NONE) {
            walk->on_error((enum kl_wire_error)code, walk->arg);
        }
    }
}

void kl_message_each_error(const struct kl_schema *schema, int16_t version, const void *message,
                           void (*on_error)(enum kl_wire_error error, void *arg), void *arg)
{
    walk_errors(&(struct error_walk){ version, on_error, arg }, schema->layout, message);
}
