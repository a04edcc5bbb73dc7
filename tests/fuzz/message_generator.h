/* Generates, mutates and visits messages of any schema. Random bytes would almost never name the
 * same topic twice, so values come from the small per-field lists in field_values.c. */
#pragma once

#include "klamm/base/random.h"
#include "klamm/protocol/schema.h"

/* The id of the topic "a", "b" or "c", for index 0, 1 or 2. */
#define FUZZ_TOPIC_ID(index) ((struct kl_uuid){ { 7, [15] = (uint8_t)(index) } })

/* A placeholder that a target may replace with a number that the node issued, such as a producer id
 * or a generation. */
#define FUZZ_PLACEHOLDER 77

struct fuzz_generator {
    struct kl_rng *rng;
    struct kl_arena *arena;
    int16_t version;
    /* Mutates raw bytes. If it is NULL, only ordinary values are generated. */
    struct kl_bytes (*mutate_bytes)(struct kl_bytes bytes, struct kl_arena *arena);
};

void *fuzz_new_message(const struct fuzz_generator *generator, const struct kl_schema *schema);
void fuzz_change_message(const struct fuzz_generator *generator, const struct kl_schema *schema,
                         void *message);

/* Appends a valid batch of one to three records. */
void fuzz_write_batch(struct kl_buf *out, struct kl_rng *rng);

/* One value in a message, or one item of an array of values. */
struct fuzz_value {
    const char *name;
    enum {
        FUZZ_NUMBER,
        FUZZ_UUID,
        FUZZ_TEXT,
        FUZZ_RECORDS,
        FUZZ_OTHER
    } kind;
    /* Points to a struct kl_uuid, kl_str or kl_records. For a number, use fuzz_get_number and
     * fuzz_set_number. */
    void *at;
    size_t size;
};

int64_t fuzz_get_number(const struct fuzz_value *value);
void fuzz_set_number(const struct fuzz_value *value, int64_t number);

void fuzz_each_value(const struct kl_schema *schema, int16_t version, void *message,
                     void (*visit)(void *arg, const struct fuzz_value *value), void *arg);
