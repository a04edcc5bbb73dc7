/* Tests round trips, truncation, corruption and copying for every version of every message. */
#include "sample.h"
#include "unit.h"

struct trial {
    const struct kl_schema *schema;
    int16_t version;
    const void *message;
    struct kl_buf encoded;
    struct kl_arena arena;
    struct kl_rng *rng;
};

/* The Check library logs every assertion that passes, which is too slow for these loops. */
static void expect(const struct trial *trial, bool condition, const char *what)
{
    if (!condition) {
        ck_abort_msg("%s v%d: %s", trial->schema->name, trial->version, what);
    }
}

static void for_samples(int count, void (*try)(struct trial *))
{
    struct kl_rng rng = unit_rng();
    for (const struct kl_schema *const *schema = kl_schemas; *schema; schema++) {
        for (int16_t v = (*schema)->versions.min; v <= (*schema)->versions.max; v++) {
            for (int i = 0; i < count; i++) {
                struct trial trial = { .schema = *schema, .version = v, .rng = &rng };
                trial.message = sample_message(*schema, v, &rng, &trial.arena);
                expect(&trial, kl_encode_buf(&trial.encoded, *schema, v, trial.message), "cut");
                try(&trial);
                kl_buf_fini(&trial.encoded);
                kl_arena_fini(&trial.arena);
            }
        }
    }
}

/* Decodes a copy of exactly size bytes, so that AddressSanitizer sees any read past them. */
static void *decode_prefix(struct trial *trial, size_t size, struct kl_decoder *decoder)
{
    uint8_t *input = size > 0 ? kl_memdup(trial->encoded.data, size) : NULL;
    kl_arena_on_fini(&trial->arena, free, input);
    *decoder = (struct kl_decoder){ .rest = { input, size }, .arena = &trial->arena };
    void *message = kl_arena_alloc(&trial->arena, trial->schema->size);
    return kl_decode(decoder, trial->schema, trial->version, message) ? message : NULL;
}

static void round_trip(struct trial *trial)
{
    struct kl_decoder decoder;
    const void *decoded = decode_prefix(trial, trial->encoded.size, &decoder);
    expect(trial, decoded != NULL, decoder.error);
    expect(trial, decoder.rest.size == 0, "bytes were left over");
    expect(trial, messages_equal(trial->schema, trial->message, decoded), "it changed");
}

START_TEST(a_message_survives_a_round_trip)
{
    for_samples(20, round_trip);
}
END_TEST

static void truncate_everywhere(struct trial *trial)
{
    for (size_t size = 0; size < trial->encoded.size; size++) {
        struct kl_decoder decoder;
        expect(trial, !decode_prefix(trial, size, &decoder), "a prefix was accepted");
        expect(trial, strstr(decoder.error, trial->schema->name) != NULL, decoder.error);
    }
}

START_TEST(a_message_cut_at_any_byte_is_refused)
{
    for_samples(2, truncate_everywhere);
}
END_TEST

static void damage(struct trial *trial)
{
    for (int i = 0; i < 8 && trial->encoded.size > 0; i++) {
        trial->encoded.data[kl_rng_below(trial->rng, trial->encoded.size)] =
            (uint8_t)kl_rng_below(trial->rng, 256);
        struct kl_decoder decoder;
        struct trial again = *trial;
        again.message = decode_prefix(trial, trial->encoded.size, &decoder);
        if (!again.message) {
            expect(trial, decoder.error[0] != '\0', "no cause was given");
            continue;
        }
        again.encoded = (struct kl_buf){ 0 };
        again.arena = (struct kl_arena){ 0 };
        kl_encode_buf(&again.encoded, again.schema, again.version, again.message);
        round_trip(&again);
        kl_buf_fini(&again.encoded);
        kl_arena_fini(&again.arena);
    }
}

START_TEST(a_damaged_message_is_refused_or_is_a_valid_one)
{
    for_samples(5, damage);
}
END_TEST

static void copy_then_overwrite(struct trial *trial)
{
    struct kl_arena scratch = { 0 };
    struct kl_decoder decoder = { .rest = kl_buf_bytes(&trial->encoded), .arena = &scratch };
    void *decoded = kl_message_new(trial->schema, &scratch);
    expect(trial, kl_decode(&decoder, trial->schema, trial->version, decoded), decoder.error);

    const void *copy = kl_message_copy(trial->schema, decoded, &trial->arena);
    memset(kl_buf_reserve(&trial->encoded, 0) - trial->encoded.size, 0xee, trial->encoded.size);
    kl_arena_fini(&scratch);

    expect(trial, messages_equal(trial->schema, trial->message, copy), "the copy differs");
}

START_TEST(a_copy_outlives_its_input)
{
    for_samples(3, copy_then_overwrite);
}
END_TEST

UNIT_CASE(every_schema, tc)
{
    tcase_add_test(tc, a_message_survives_a_round_trip);
    tcase_add_test(tc, a_message_cut_at_any_byte_is_refused);
    tcase_add_test(tc, a_damaged_message_is_refused_or_is_a_valid_one);
    tcase_add_test(tc, a_copy_outlives_its_input);
}
