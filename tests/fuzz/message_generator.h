/* Makes, changes and walks messages of any schema. Random bytes would hardly ever name the same
 * topic twice, so values come from a small vocabulary, chosen by the name of their field. */
#pragma once

#include "klamm/base/random.h"
#include "klamm/protocol/schema.h"

/* The ids that go with the topics "a", "b" and "c", counted from zero. */
#define FUZZ_TOPIC_ID(index) ((struct kl_uuid){ { 7, [15] = (uint8_t)(index) } })

/* A number that a target may replace with one that the product handed out. */
#define FUZZ_ECHO 77

struct fuzz_shaper {
    struct kl_rng *rng;
    struct kl_arena *arena;
    int16_t version;
    /* Mutates bytes blindly. Without it, every value is an ordinary one. */
    struct kl_bytes (*scramble)(struct kl_bytes bytes, struct kl_arena *arena);
};

void *fuzz_new_message(const struct fuzz_shaper *shaper, const struct kl_schema *schema);
void fuzz_change_message(const struct fuzz_shaper *shaper, const struct kl_schema *schema,
                         void *message);

/* Appends a sound batch of a few records. */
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
    void *at; /* A struct kl_uuid, kl_str or kl_records; for a number, see below. */
    size_t size;
};

int64_t fuzz_get_number(const struct fuzz_value *value);
void fuzz_set_number(const struct fuzz_value *value, int64_t number);

void fuzz_each_value(const struct kl_schema *schema, int16_t version, void *message,
                     void (*visit)(void *arg, const struct fuzz_value *value), void *arg);
