/* Parses a JSON Web Token, and validates its signature and claims. */
#include "sasl/jwt.h"

#include <jansson.h>

#include "klamm/base/crypto.h"
#include "klamm/base/vec.h"

/* The limit on a time claim. It is later than any real token's expiry, and small enough to be exact
 * in milliseconds. */
#define MAX_SECONDS 1e12

static void free_json(void *json)
{
    json_decref(json);
}

/* Decodes one base64url part of a token. The result lives as long as arena, and is NULL unless the
 * part is a JSON object. */
static const json_t *read_object(struct kl_str part, struct kl_arena *arena)
{
    struct kl_bytes text;
    if (!kl_base64_decode(part, arena, &text)) {
        return NULL;
    }
    json_t *object = json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES, NULL);
    kl_arena_on_fini(arena, free_json, object);
    return json_is_object(object) ? object : NULL;
}

static int64_t to_ms(const json_t *seconds)
{
    return (int64_t)(KL_MAX(KL_MIN(json_number_value(seconds), MAX_SECONDS), 0) * 1000);
}

static bool is_expected(const json_t *audience, struct kl_str_list expected)
{
    KL_EACH(name, expected) {
        if (json_is_string(audience) && kl_str_is(*name, json_string_value(audience))) {
            return true;
        }
    }
    return false;
}

static bool names_audience(const json_t *claim, struct kl_str_list expected)
{
    bool is_named = expected.count == 0 || is_expected(claim, expected);
    for (size_t i = 0; i < json_array_size(claim); i++) {
        is_named |= is_expected(json_array_get(claim, i), expected);
    }
    return is_named;
}

/* Returns why the claims are invalid, or NULL if they are valid. */
static const char *check_claims(const json_t *claims, const struct kl_jwt_policy *policy,
                                int64_t wall_ms)
{
    const json_t *expiry = json_object_get(claims, "exp");
    const json_t *start = json_object_get(claims, "nbf");
    const char *issuer = json_string_value(json_object_get(claims, "iss"));
    if (!json_is_number(expiry)) {
        return "has no expiry";
    }
    if (to_ms(expiry) + policy->clock_skew_ms <= wall_ms) {
        return "has expired";
    }
    if (start && (!json_is_number(start) || to_ms(start) - policy->clock_skew_ms > wall_ms)) {
        return "is not valid yet";
    }
    if (policy->issuer && (!issuer || strcmp(issuer, policy->issuer) != 0)) {
        return "is not from sasl.oauthbearer.expected.issuer";
    }
    if (!names_audience(json_object_get(claims, "aud"), policy->audiences)) {
        return "is not for sasl.oauthbearer.expected.audience";
    }
    return NULL;
}

enum kl_status kl_jwt_verify(struct kl_str token, const struct kl_jwks *keys,
                             const struct kl_jwt_policy *policy, int64_t wall_ms,
                             struct kl_arena *arena, struct kl_jwt_identity *identity,
                             struct kl_error *error)
{
    struct kl_str rest = token;
    struct kl_str header_part;
    struct kl_str claims_part;
    struct kl_bytes signature = KL_BYTES_NULL;
    const json_t *header = NULL;
    if (kl_str_split(&rest, '.', &header_part) && kl_str_split(&rest, '.', &claims_part) &&
        rest.data && kl_base64_decode(rest, arena, &signature)) {
        header = read_object(header_part, arena);
    }
    /* "crit" lists extensions that the verifier must support. Klamm supports none. */
    const char *algorithm = json_string_value(json_object_get(header, "alg"));
    if (!algorithm || json_object_get(header, "crit")) {
        return kl_fail(error, KL_DENIED, "the token is not a signed JWT");
    }
    const struct kl_str signed_text = { token.data, token.size - rest.size - 1 };
    if (!kl_jwks_verify(keys, algorithm, json_string_value(json_object_get(header, "kid")),
                        signed_text, signature)) {
        return kl_fail(error, KL_NOT_FOUND, "no key in the JWKS signed the token with %.16s",
                       algorithm);
    }

    const json_t *claims = read_object(claims_part, arena);
    const char *subject = json_string_value(json_object_get(claims, policy->subject_claim));
    if (!subject || kl_str_trim(kl_str_from(subject)).size == 0) {
        return kl_fail(error, KL_DENIED, "the token has no '%s' claim", policy->subject_claim);
    }
    const char *problem = check_claims(claims, policy, wall_ms);
    if (problem) {
        return kl_fail(error, KL_DENIED, "the token of %s %s", subject, problem);
    }
    *identity = (struct kl_jwt_identity){ subject, to_ms(json_object_get(claims, "exp")) };
    return KL_OK;
}
