/* Generates the test OAuth issuer's P-256 key and key set, and signs tokens with it. */
#include "issuer.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>

#include "klamm/base/assert.h"
#include "klamm/base/crypto.h"

#define NUMBER_BYTES 32

static EVP_PKEY *key;
static struct kl_buf jwks;

EVP_PKEY *fuzz_issuer_key(void)
{
    key = key ? key : EVP_EC_gen("P-256");
    KL_ASSERT(key);
    return key;
}

struct kl_bytes fuzz_issuer_jwks(void)
{
    if (jwks.size == 0) {
        uint8_t point[1 + (2 * NUMBER_BYTES)];
        const int result = EVP_PKEY_get_octet_string_param(
            fuzz_issuer_key(), OSSL_PKEY_PARAM_PUB_KEY, point, sizeof(point), NULL);
        KL_ASSERT(result == 1);
        kl_buf_printf(&jwks, "{\"keys\":[{\"kty\":\"EC\",\"crv\":\"P-256\",\"kid\":\"k\",\"x\":\"");
        kl_base64_encode(&jwks, (struct kl_bytes){ point + 1, NUMBER_BYTES });
        kl_buf_printf(&jwks, "\",\"y\":\"");
        kl_base64_encode(&jwks, (struct kl_bytes){ point + 1 + NUMBER_BYTES, NUMBER_BYTES });
        kl_buf_printf(&jwks, "\",\"use\":\"sig\",\"alg\":\"ES256\"}]}");
    }
    return kl_buf_bytes(&jwks);
}

struct kl_str fuzz_issuer_sign(struct kl_bytes header, struct kl_bytes claims,
                               struct kl_arena *arena)
{
    struct kl_buf token = { 0 };
    kl_base64_encode(&token, header);
    kl_buf_printf(&token, ".");
    kl_base64_encode(&token, claims);

    uint8_t der[128];
    size_t size = sizeof(der);
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    const bool is_signed =
        EVP_DigestSignInit(signer, NULL, EVP_sha256(), NULL, fuzz_issuer_key()) &&
        EVP_DigestSign(signer, der, &size, token.data, token.size);
    KL_ASSERT(is_signed);
    EVP_MD_CTX_free(signer);

    uint8_t signature[2 * NUMBER_BYTES];
    ECDSA_SIG *pair = d2i_ECDSA_SIG(NULL, &(const uint8_t *){ der }, (long)size);
    BN_bn2binpad(ECDSA_SIG_get0_r(pair), signature, NUMBER_BYTES);
    BN_bn2binpad(ECDSA_SIG_get0_s(pair), signature + NUMBER_BYTES, NUMBER_BYTES);
    ECDSA_SIG_free(pair);
    kl_buf_printf(&token, ".");
    kl_base64_encode(&token, KL_BYTES_OF(signature));

    const struct kl_str text = kl_arena_str(arena, kl_buf_str(&token));
    kl_buf_fini(&token);
    return text;
}
