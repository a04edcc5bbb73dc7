/* Fuzzes JSON Web Tokens and key sets. The first two pieces are a header and claims, which are
 * signed correctly. Any further pieces are a key set and a token, which are used unchanged. */
#include <jansson.h>

#include "fuzz.h"
#include "issuer.h"
#include "klamm/base/crypto.h"
#include "security/sasl/jwt.h"

#define WALL_MS 1700000000000

static const struct kl_str audience = { "a", 1 };
static const struct kl_jwt_policy policy = { "i", { &audience, 1 }, "sub", 0 };

static struct kl_jwks *own_keys;

static void start(void)
{
    struct kl_error error;
    FUZZ_MUST(kl_jwks_parse(fuzz_issuer_jwks(), &own_keys, &error), error);
}

static bool verify(struct kl_str token, const struct kl_jwks *keys, struct kl_arena *arena,
                   struct kl_jwt_identity *identity)
{
    struct kl_error error = { 0 };
    return fuzz_is_ok(kl_jwt_verify(token, keys, &policy, WALL_MS, arena, identity, &error),
                      &error);
}

static bool has_text(const json_t *value, const char *text)
{
    return json_is_string(value) &&
           kl_str_is((struct kl_str){ json_string_value(value), json_string_length(value) }, text);
}

static json_t *load(struct kl_bytes text)
{
    return json_loadb((const char *)text.data, text.size, JSON_ALLOW_NUL, NULL);
}

/* An accepted token's header and claims must satisfy the policy. */
static void check_accepted(const struct fuzz_input *input, const struct kl_jwt_identity *identity)
{
    json_t *header = load(fuzz_piece(input, 0));
    json_t *claims = load(fuzz_piece(input, 1));
    const json_t *audiences = json_object_get(claims, "aud");
    bool is_for_us = has_text(audiences, "a");
    for (size_t i = 0; i < json_array_size(audiences); i++) {
        is_for_us |= has_text(json_array_get(audiences, i), "a");
    }
    KL_ASSERT(has_text(json_object_get(header, "alg"), "ES256") && is_for_us);
    KL_ASSERT(has_text(json_object_get(claims, "iss"), "i"));
    KL_ASSERT(has_text(json_object_get(claims, "sub"), identity->subject));
    KL_ASSERT(json_number_value(json_object_get(claims, "exp")) * 1000 > WALL_MS);
    KL_ASSERT(json_number_value(json_object_get(claims, "nbf")) * 1000 < WALL_MS + 1);
    KL_ASSERT(identity->expiry_ms > WALL_MS);
    json_decref(header);
    json_decref(claims);
}

static bool run(const struct fuzz_input *input)
{
    struct kl_jwt_identity identity;
    const struct kl_str token =
        fuzz_issuer_sign(fuzz_piece(input, 0), fuzz_piece(input, 1), input->arena);
    bool is_accepted = verify(token, own_keys, input->arena, &identity);
    if (is_accepted) {
        check_accepted(input, &identity);
    }
    if (input->count <= 2) {
        return is_accepted;
    }
    const struct kl_str forged = kl_bytes_str(fuzz_piece(input, 3));
    const bool accepts_forgery = verify(forged, own_keys, input->arena, &identity);
    KL_ASSERT(!accepts_forgery);

    struct kl_jwks *keys = NULL;
    struct kl_error error = { 0 };
    is_accepted &= fuzz_is_ok(kl_jwks_parse(input->items[2], &keys, &error), &error);
    if (keys) {
        verify(token, keys, input->arena, &identity);
        verify(forged, keys, input->arena, &identity);
        kl_jwks_release(keys);
    }
    return is_accepted;
}

static void seed_forgery(const char *algorithm, struct kl_arena *arena)
{
    uint8_t ones[256];
    memset(ones, 0xff, sizeof(ones));
    kl_buf_printf(fuzz_seed_piece(), FUZZ_TOKEN_HEADER FUZZ_SEPARATOR FUZZ_TOKEN_CLAIMS);
    struct kl_buf *out = fuzz_seed_piece();
    if (algorithm[0] == 'E') {
        kl_buf_append_str(out, kl_bytes_str(fuzz_issuer_jwks()));
    } else {
        kl_buf_printf(out, "{\"keys\":[{\"kty\":\"RSA\",\"e\":\"AQAB\",\"n\":\"");
        kl_base64_encode(out, KL_BYTES_OF(ones));
        kl_buf_printf(out, "\"}]}");
    }
    out = fuzz_seed_piece();
    kl_base64_encode(out, kl_str_bytes(kl_arena_format(arena, "{\"alg\":\"%s\"}", algorithm)));
    kl_buf_printf(out, ".");
    kl_base64_encode(out, kl_str_bytes(KL_STR(FUZZ_TOKEN_CLAIMS)));
    kl_buf_printf(out, ".");
    kl_base64_encode(out, (struct kl_bytes){ ones, algorithm[0] == 'E' ? 64 : sizeof(ones) });
    fuzz_seed_end();
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    fuzz_seed_text(FUZZ_TOKEN_HEADER FUZZ_SEPARATOR FUZZ_TOKEN_CLAIMS);
    fuzz_seed_text("{\"alg\":\"ES256\"}" FUZZ_SEPARATOR
                   "{\"sub\":\"\\u00e9\",\"iss\":\"i\",\"aud\":\"a\",\"exp\":1700000001}");
    static const char *const algorithms[] = { "ES256", "ES512", "RS256", "PS384", "none" };
    for (size_t i = 0; i < KL_COUNT_OF(algorithms); i++) {
        seed_forgery(algorithms[i], arena);
    }
}

const struct fuzz_target fuzz_tokens = { "tokens", seed, run, start };
