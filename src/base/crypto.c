/* OpenSSL error reporting, base64, and the comparison and erasure of secrets. */
#include "klamm/base/crypto.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>

enum kl_status kl_fail_openssl(struct kl_error *error, enum kl_status status, const char *format,
                               ...)
{
    char what[sizeof(error->message)];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(what, sizeof(what), format, args);
    va_end(args);

    const unsigned long code = ERR_peek_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(code)) {
        (void)kl_fail_errno(error, ERR_GET_REASON(code), "%s", what);
        return status;
    }
    const char *reason = code ? ERR_reason_error_string(code) : NULL;
    return kl_fail(error, status, "%s%s%s", what, reason ? ": " : "", reason ? reason : "");
}

void kl_base64_encode(struct kl_buf *out, struct kl_bytes bytes)
{
    uint8_t *text = kl_buf_reserve(out, (bytes.size + 2) / 3 * 4 + 1);
    out->size += (size_t)EVP_EncodeBlock(text, bytes.data, (int)bytes.size);
}

bool kl_base64_decode(struct kl_str text, struct kl_arena *arena, struct kl_bytes *bytes)
{
    while (text.size > 0 && text.data[text.size - 1] == '=') {
        text.size--;
    }
    if (text.size % 4 == 1 || text.size > INT_MAX / 2) {
        return false;
    }
    /* OpenSSL requires complete 4-character groups in the standard alphabet, so pad with 'A', which
     * encodes zero bits. */
    const size_t padded_size = (text.size + 3) / 4 * 4;
    unsigned char *padded = memset(kl_arena_alloc(arena, padded_size), 'A', padded_size);
    for (size_t i = 0; i < text.size; i++) {
        const char c = text.data[i];
        if (c <= ' ' || c == '=') {
            return false;
        }
        padded[i] = c == '-' ? '+' : c == '_' ? '/' : c;
    }
    uint8_t *decoded = kl_arena_alloc(arena, padded_size / 4 * 3);
    *bytes = (struct kl_bytes){ decoded, text.size * 3 / 4 };
    return EVP_DecodeBlock(decoded, padded, (int)padded_size) >= 0;
}

bool kl_secret_matches(struct kl_bytes secret, struct kl_bytes guess)
{
    uint8_t secret_digest[SHA256_DIGEST_LENGTH];
    uint8_t guess_digest[SHA256_DIGEST_LENGTH];
    return SHA256(secret.data, secret.size, secret_digest) &&
           SHA256(guess.data, guess.size, guess_digest) &&
           CRYPTO_memcmp(secret_digest, guess_digest, sizeof(secret_digest)) == 0;
}

void kl_buf_fini_secret(struct kl_buf *buf)
{
    if (buf->data) {
        OPENSSL_cleanse(buf->data, buf->capacity);
    }
    kl_buf_fini(buf);
}
