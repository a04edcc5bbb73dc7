/* Conveniences over jansson. Each function that returns a value gives a new reference.
 * Threads: owner only. */
#pragma once

#include <jansson.h>

#include "klamm/base/buf.h"

/* Null stays null. JSON holds only UTF-8, so in text that is not, each high byte reads "\xNN". */
json_t *kl_json_text(struct kl_str text);

json_t *kl_json_count(size_t count);

/* Null for a negative number, which is how Kafka says "none". */
json_t *kl_json_known(int64_t number);

json_t *kl_json_ids(const int32_t *ids, size_t count);

struct kl_json_field {
    const char *key;
    json_t *value;
};

/* Consumes the values, and keeps their order. KL_JSON_OBJECT({ "id", json_integer(1) }, ...). */
json_t *kl_json_object(const struct kl_json_field *fields);
#define KL_JSON_OBJECT(...) kl_json_object((const struct kl_json_field[]){ __VA_ARGS__, { 0 } })

/* Appends a new object to an array. */
#define KL_JSON_PUSH(array, ...) json_array_append_new((array), KL_JSON_OBJECT(__VA_ARGS__))

/* Appends value and a line feed, with jansson's flags. */
void kl_json_write(struct kl_buf *out, const json_t *value, size_t flags);
