/* Parses JSON Web Key Sets (RFC 7517), and verifies signatures with their keys. */
#include <jansson.h>
#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <openssl/rsa.h>

#include "klamm/base/crypto.h"
#include "klamm/base/ref.h"
#include "klamm/base/vec.h"
#include "sasl/jwt.h"

#define MIN_RSA_BITS 2048

struct key {
    const char *id; /* May be NULL, as may algorithm. */
    const char *algorithm;
    EVP_PKEY *public;
};

struct kl_jwks {
    struct kl_ref ref;
    json_t *document; /* Owns the strings that the keys point to. */
    KL_VEC(struct key) keys;
};

struct algorithm {
    const char *name;
    const char *digest;
    int rsa_padding; /* Zero for ECDSA. */
    int curve_bits;
};

static const struct algorithm algorithms[] = {
    { "RS256", "SHA256", .rsa_padding = RSA_PKCS1_PADDING },
    { "RS384", "SHA384", .rsa_padding = RSA_PKCS1_PADDING },
    { "RS512", "SHA512", .rsa_padding = RSA_PKCS1_PADDING },
    { "PS256", "SHA256", .rsa_padding = RSA_PKCS1_PSS_PADDING },
    { "PS384", "SHA384", .rsa_padding = RSA_PKCS1_PSS_PADDING },
    { "PS512", "SHA512", .rsa_padding = RSA_PKCS1_PSS_PADDING },
    { "ES256", "SHA256", .curve_bits = 256 },
    { "ES384", "SHA384", .curve_bits = 384 },
    { "ES512", "SHA512", .curve_bits = 521 },
};

static const char *text_of(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static void free_number(void *number)
{
    BN_free(number);
}

/* Decodes a base64url member of a key as a number, which lives as long as arena. NULL if the member
 * is missing or malformed. */
static BIGNUM *number_of(const json_t *key, const char *name, struct kl_arena *arena)
{
    struct kl_bytes bytes;
    if (!text_of(key, name) || !kl_base64_decode(kl_str_from(text_of(key, name)), arena, &bytes)) {
        return NULL;
    }
    BIGNUM *number = BN_bin2bn(bytes.data, (int)bytes.size, NULL);
    kl_arena_on_fini(arena, free_number, number);
    return number;
}

static bool describe_rsa(const json_t *key, OSSL_PARAM_BLD *builder, struct kl_arena *arena)
{
    const BIGNUM *modulus = number_of(key, "n", arena);
    const BIGNUM *exponent = number_of(key, "e", arena);
    return modulus && exponent && BN_num_bits(modulus) >= MIN_RSA_BITS &&
           OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, modulus) &&
           OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, exponent);
}

static bool describe_ec(const json_t *key, OSSL_PARAM_BLD *builder, struct kl_arena *arena)
{
    const struct kl_str curve = kl_str_from(text_of(key, "crv"));
    const int size = kl_str_is(curve, "P-256")   ? 32
                     : kl_str_is(curve, "P-384") ? 48
                     : kl_str_is(curve, "P-521") ? 66
                                                 : 0;
    const BIGNUM *x = number_of(key, "x", arena);
    const BIGNUM *y = number_of(key, "y", arena);
    const size_t point_bytes = 1 + 2 * (size_t)size;
    uint8_t *point = kl_arena_alloc(arena, point_bytes);
    point[0] = POINT_CONVERSION_UNCOMPRESSED;
    return size > 0 && x && y && BN_bn2binpad(x, point + 1, size) > 0 &&
           BN_bn2binpad(y, point + 1 + size, size) > 0 &&
           OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, curve.data, 0) &&
           OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point, point_bytes);
}

static EVP_PKEY *read_key(const json_t *key)
{
    const struct kl_str type = kl_str_from(text_of(key, "kty"));
    if (text_of(key, "use") && strcmp(text_of(key, "use"), "sig") != 0) {
        return NULL;
    }
    struct kl_arena arena = { 0 };
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    EVP_PKEY *public = NULL;
    if ((kl_str_is(type, "RSA") && describe_rsa(key, builder, &arena)) ||
        (kl_str_is(type, "EC") && describe_ec(key, builder, &arena))) {
        OSSL_PARAM *parameters = OSSL_PARAM_BLD_to_param(builder);
        EVP_PKEY_CTX *maker = EVP_PKEY_CTX_new_from_name(NULL, type.data, NULL);
        if (EVP_PKEY_fromdata_init(maker) > 0) {
            EVP_PKEY_fromdata(maker, &public, EVP_PKEY_PUBLIC_KEY, parameters);
        }
        EVP_PKEY_CTX_free(maker);
        OSSL_PARAM_free(parameters);
    }
    OSSL_PARAM_BLD_free(builder);
    kl_arena_fini(&arena);
    ERR_clear_error();
    return public;
}

enum kl_status kl_jwks_parse(struct kl_bytes json, struct kl_jwks **keys, struct kl_error *error)
{
    struct kl_jwks *set = KL_NEW(struct kl_jwks);
    kl_ref_init(&set->ref);
    set->document = json_loadb((const char *)json.data, json.size, 0, NULL);
    const json_t *list = json_object_get(set->document, "keys");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *key = json_array_get(list, i);
        EVP_PKEY *public = read_key(key);
        if (public) {
            KL_VEC_PUSH(&set->keys,
                        (struct key){ text_of(key, "kid"), text_of(key, "alg"), public });
        }
    }
    if (set->keys.count == 0) {
        kl_jwks_release(set);
        return kl_fail(error, KL_INVALID,
                       "this is no JWKS with a signing key: RSA of at least %d bits, or EC",
                       MIN_RSA_BITS);
    }
    *keys = set;
    return KL_OK;
}

void kl_jwks_retain(struct kl_jwks *keys)
{
    kl_ref_acquire(&keys->ref);
}

void kl_jwks_release(struct kl_jwks *keys)
{
    if (!keys || !kl_ref_release(&keys->ref)) {
        return;
    }
    KL_EACH(key, keys->keys) {
        EVP_PKEY_free(key->public);
    }
    KL_VEC_FINI(&keys->keys);
    json_decref(keys->document);
    free(keys);
}

/* Converts an ECDSA signature from the JWS format, which is r and s concatenated, to the DER that
 * OpenSSL requires. */
static int encode_ecdsa(struct kl_bytes signature, unsigned char **der)
{
    const int half = (int)signature.size / 2;
    ECDSA_SIG *pair = ECDSA_SIG_new();
    ECDSA_SIG_set0(pair, BN_bin2bn(signature.data, half, NULL),
                   BN_bin2bn(signature.data + half, half, NULL));
    const int size = i2d_ECDSA_SIG(pair, der);
    ECDSA_SIG_free(pair);
    return KL_MAX(size, 0);
}

static bool verify(const struct algorithm *algorithm, EVP_PKEY *key, struct kl_str text,
                   struct kl_bytes signature)
{
    unsigned char *der = NULL;
    if (algorithm->rsa_padding
            ? !EVP_PKEY_is_a(key, "RSA")
            : EVP_PKEY_get_bits(key) != algorithm->curve_bits ||
                  signature.size != (size_t)(algorithm->curve_bits + 7) / 8 * 2) {
        return false;
    }
    if (!algorithm->rsa_padding) {
        signature.size = (size_t)encode_ecdsa(signature, &der);
        signature.data = der;
    }
    EVP_MD_CTX *check = EVP_MD_CTX_new();
    EVP_PKEY_CTX *options = NULL;
    const bool is_signed =
        EVP_DigestVerifyInit_ex(check, &options, algorithm->digest, NULL, NULL, key, NULL) == 1 &&
        (!algorithm->rsa_padding ||
         EVP_PKEY_CTX_set_rsa_padding(options, algorithm->rsa_padding) > 0) &&
        EVP_DigestVerify(check, signature.data, signature.size, (const uint8_t *)text.data,
                         text.size) == 1;
    EVP_MD_CTX_free(check);
    OPENSSL_free(der);
    ERR_clear_error();
    return is_signed;
}

bool kl_jwks_verify(const struct kl_jwks *keys, const char *algorithm, const char *key_id,
                    struct kl_str text, struct kl_bytes signature)
{
    const struct algorithm *known = NULL;
    for (size_t i = 0; i < KL_COUNT_OF(algorithms); i++) {
        known = strcmp(algorithms[i].name, algorithm) == 0 ? &algorithms[i] : known;
    }
    KL_EACH(key, keys->keys) {
        const bool is_named = !key_id || (key->id && strcmp(key->id, key_id) == 0);
        const bool is_meant = !key->algorithm || strcmp(key->algorithm, algorithm) == 0;
        if (known && is_named && is_meant && verify(known, key->public, text, signature)) {
            return true;
        }
    }
    return false;
}
