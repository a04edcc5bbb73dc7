/* Parses JKS, Java's own key store format, which OpenSSL cannot read.
 *
 *   file:   magic, version, entry count, entries, SHA-1 of (password, a fixed phrase, the above)
 *   entry:  tag, alias, date, then a protected key and its chain, or one trusted certificate
 *
 * A protected key is XORed with a key stream of chained SHA-1 digests of its password and a
 * salt. */
#include <openssl/evp.h>
#include <openssl/pkcs12.h>
#include <openssl/sha.h>

#include "klamm/base/crypto.h"
#include "klamm/base/endian.h"
#include "tls/keystore.h"

#define MAGIC 0xfeedfeedU
#define INTEGRITY_PHRASE "Mighty Aphrodite"
#define DIGEST_BYTES ((size_t)SHA_DIGEST_LENGTH)

enum {
    TAG_KEY = 1,
    TAG_TRUSTED_CERTIFICATE = 2
};

/* Reading past the end gives empty results and sets is_damaged. */
struct input {
    struct kl_bytes rest;
    bool names_certificate_types; /* From version 2, each certificate is preceded by its type. */
    bool is_damaged;
};

static struct kl_bytes take(struct input *input, size_t size)
{
    if (size > input->rest.size) {
        input->is_damaged = true;
        return KL_BYTES_EMPTY;
    }
    const struct kl_bytes taken = { input->rest.data, size };
    input->rest = (struct kl_bytes){ taken.data + size, input->rest.size - size };
    return taken;
}

static uint32_t take_number(struct input *input, size_t size)
{
    const struct kl_bytes bytes = take(input, size);
    uint32_t number = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        number = number << 8 | bytes.data[i];
    }
    return number;
}

static struct kl_bytes take_sized(struct input *input, size_t length_bytes)
{
    return take(input, take_number(input, length_bytes));
}

static void take_certificate(struct input *input, STACK_OF(X509) **certificates)
{
    if (input->names_certificate_types) {
        take_sized(input, sizeof(uint16_t));
    }
    struct kl_bytes der = take_sized(input, sizeof(uint32_t));
    X509 *certificate = d2i_X509(NULL, &der.data, (long)der.size);
    if (certificate) {
        kl_certificates_add(certificates, certificate);
    } else {
        input->is_damaged = true;
    }
}

/* Computes SHA-1 over the password in UTF-16, followed by first and second. */
static void digest(const char *password, struct kl_bytes first, struct kl_bytes second,
                   uint8_t out[DIGEST_BYTES])
{
    struct kl_buf joined = { 0 };
    int size = 0;
    unsigned char *utf16 = OPENSSL_utf82uni(password, -1, NULL, &size);
    if (utf16) {
        /* Without the terminator. */
        kl_buf_append(&joined, utf16, (size_t)size - sizeof(uint16_t));
        OPENSSL_clear_free(utf16, (size_t)size);
    }
    kl_buf_append(&joined, first.data, first.size);
    kl_buf_append(&joined, second.data, second.size);
    SHA1(joined.data, joined.size, out);
    kl_buf_fini_secret(&joined);
}

/* protected_key consists of a salt, the encrypted key, and a digest of the password and the plain
 * key. */
static EVP_PKEY *decrypt_key(struct kl_bytes protected_key, const char *password)
{
    if (protected_key.size <= 2 * DIGEST_BYTES) {
        return NULL;
    }
    struct kl_buf plain = { 0 };
    kl_buf_append(&plain, protected_key.data + DIGEST_BYTES, protected_key.size - 2 * DIGEST_BYTES);
    uint8_t mask[DIGEST_BYTES];
    memcpy(mask, protected_key.data, sizeof(mask));
    for (size_t i = 0; i < plain.size; i++) {
        if (i % DIGEST_BYTES == 0) {
            digest(password, KL_BYTES_OF(mask), KL_BYTES_EMPTY, mask);
        }
        plain.data[i] ^= mask[i % DIGEST_BYTES];
    }
    uint8_t check[DIGEST_BYTES];
    digest(password, kl_buf_bytes(&plain), KL_BYTES_EMPTY, check);

    const uint8_t *der = plain.data;
    EVP_PKEY *key =
        memcmp(check, protected_key.data + protected_key.size - DIGEST_BYTES, DIGEST_BYTES) == 0
            ? d2i_AutoPrivateKey(NULL, &der, (long)plain.size)
            : NULL;
    kl_buf_fini_secret(&plain);
    return key;
}

static EVP_PKEY *open_key(struct kl_bytes der, const char *password)
{
    X509_SIG *envelope = d2i_X509_SIG(NULL, &der.data, (long)der.size);
    if (!envelope) {
        return NULL;
    }
    const ASN1_OCTET_STRING *protected_key = NULL;
    X509_SIG_get0(envelope, NULL, &protected_key);
    EVP_PKEY *key = decrypt_key((struct kl_bytes){ ASN1_STRING_get0_data(protected_key),
                                                   (size_t)ASN1_STRING_length(protected_key) },
                                password ? password : "");
    X509_SIG_free(envelope);
    return key;
}

static enum kl_status take_key_entry(struct input *input,
                                     const struct kl_keystore_passwords *passwords,
                                     struct kl_keystore *store, struct kl_error *error)
{
    const struct kl_bytes protected_key = take_sized(input, sizeof(uint32_t));
    const bool is_ours = passwords->wants_key && !store->key;
    const uint32_t count = take_number(input, sizeof(uint32_t));
    STACK_OF(X509) *unused = NULL;
    for (uint32_t i = 0; i < count && !input->is_damaged; i++) {
        /* In a trust store, Java trusts a key's own certificate but not its issuers. */
        take_certificate(input, is_ours ? &store->chain : i == 0 ? &store->trusted : &unused);
    }
    sk_X509_pop_free(unused, X509_free);

    if (is_ours && !input->is_damaged && !(store->key = open_key(protected_key, passwords->key))) {
        return kl_fail(error, KL_DENIED, "the key's password is wrong (ssl.key.password)");
    }
    return KL_OK;
}

bool kl_jks_is_recognised(struct kl_bytes file)
{
    return file.size >= sizeof(uint32_t) + DIGEST_BYTES &&
           (uint32_t)kl_load_i32(file.data) == MAGIC;
}

enum kl_status kl_jks_parse(struct kl_bytes file, const struct kl_keystore_passwords *passwords,
                            struct kl_keystore *store, struct kl_error *error)
{
    struct input input = { .rest = { file.data, file.size - DIGEST_BYTES } };
    if (passwords->store) {
        uint8_t check[DIGEST_BYTES];
        digest(passwords->store, kl_str_bytes(KL_STR(INTEGRITY_PHRASE)), input.rest, check);
        if (memcmp(check, file.data + input.rest.size, DIGEST_BYTES) != 0) {
            return kl_fail(error, KL_DENIED, "the password is wrong, or the file is damaged");
        }
    }
    take(&input, sizeof(uint32_t));
    input.names_certificate_types = take_number(&input, sizeof(uint32_t)) >= 2;

    enum kl_status status = KL_OK;
    for (uint32_t count = take_number(&input, sizeof(uint32_t));
         count > 0 && status == KL_OK && !input.is_damaged; count--) {
        const uint32_t tag = take_number(&input, sizeof(uint32_t));
        take_sized(&input, sizeof(uint16_t));
        take(&input, sizeof(int64_t));
        if (tag == TAG_KEY) {
            status = take_key_entry(&input, passwords, store, error);
        } else if (tag == TAG_TRUSTED_CERTIFICATE) {
            take_certificate(&input, &store->trusted);
        } else {
            input.is_damaged = true;
        }
    }
    return input.is_damaged ? kl_fail_openssl(error, KL_CORRUPT, "the file is damaged") : status;
}
