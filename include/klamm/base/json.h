/* Helpers for building JSON with jansson. Each function that returns a value returns a new
 * reference.
 * Threads: owner only. */
#pragma once

#include <jansson.h>

#include "klamm/base/buf.h"

/* Returns a JSON string, or JSON null for a null slice. JSON must be UTF-8, so if text is not,
 * every byte above 0x7f is written as "\xNN". */
json_t *kl_json_text(struct kl_str text);

json_t *kl_json_count(size_t count);

/* Returns a JSON integer, or JSON null for a negative number, which in Kafka means unknown or
 * none. */
json_t *kl_json_integer_or_null(int64_t number);

json_t *kl_json_ids(const int32_t *ids, size_t count);

struct kl_json_field {
    const char *key;
    json_t *value;
};

/* Builds an object with the fields in order, and consumes their values. Usage: KL_JSON_OBJECT({
 * "id", json_integer(1) }, ...). */
json_t *kl_json_object(const struct kl_json_field *fields);
#define KL_JSON_OBJECT(...) kl_json_object((const struct kl_json_field[]){ __VA_ARGS__, { 0 } })

/* Appends a new object to an array. */
#define KL_JSON_PUSH(array, ...) json_array_append_new((array), KL_JSON_OBJECT(__VA_ARGS__))

/* Serialises value with the given jansson flags, and appends it and a newline to out. */
void kl_json_write(struct kl_buf *out, const json_t *value, size_t flags);
