/* Derives the key with PBKDF2, and encrypts each secret with AES-256-GCM and a random nonce. */
#include "format/secrets.h"

#include <openssl/evp.h>

#include "klamm/base/assert.h"
#include "klamm/base/random.h"

#define ITERATIONS 600000
#define NONCE_BYTES 12
#define TAG_BYTES 16

static void derive_key(struct kl_backup_cipher *cipher)
{
    const int is_derived =
        PKCS5_PBKDF2_HMAC(cipher->passphrase, -1, cipher->salt, sizeof(cipher->salt), ITERATIONS,
                          EVP_sha256(), sizeof(cipher->key), cipher->key);
    KL_ASSERT(is_derived);
    cipher->has_key = true;
}

/* Writes input.size bytes to output. Encrypting writes the tag, and decrypting checks it. */
static bool run_gcm(const struct kl_backup_cipher *cipher, bool encrypts, const uint8_t *nonce,
                    struct kl_bytes input, uint8_t *output, uint8_t *tag)
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    int size;
    const bool is_done =
        context &&
        EVP_CipherInit_ex(context, EVP_aes_256_gcm(), NULL, cipher->key, nonce, encrypts) &&
        EVP_CipherUpdate(context, output, &size, input.data, (int)input.size) &&
        (encrypts || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_SET_TAG, TAG_BYTES, tag)) &&
        EVP_CipherFinal_ex(context, output + size, &size) &&
        (!encrypts || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag));
    EVP_CIPHER_CTX_free(context);
    return is_done;
}

void kl_backup_encrypt(struct kl_backup_cipher *cipher, struct kl_bytes plaintext,
                       struct kl_arena *arena, struct kl_backup_secret *secret)
{
    if (!cipher->passphrase) {
        return;
    }
    if (!cipher->has_key) {
        kl_random_fill(cipher->salt, sizeof(cipher->salt));
        derive_key(cipher);
    }
    uint8_t *nonce = kl_arena_alloc(arena, NONCE_BYTES);
    kl_random_fill(nonce, NONCE_BYTES);
    uint8_t *output = kl_arena_alloc(arena, plaintext.size + TAG_BYTES);
    const bool is_encrypted =
        run_gcm(cipher, true, nonce, plaintext, output, output + plaintext.size);
    KL_ASSERT(is_encrypted);
    secret->salt = kl_arena_bytes(arena, KL_BYTES_OF(cipher->salt));
    secret->nonce = (struct kl_bytes){ nonce, NONCE_BYTES };
    secret->ciphertext = (struct kl_bytes){ output, plaintext.size + TAG_BYTES };
}

enum kl_status kl_backup_decrypt(struct kl_backup_cipher *cipher,
                                 const struct kl_backup_secret *secret, struct kl_arena *arena,
                                 struct kl_bytes *plaintext, struct kl_error *error)
{
    if (secret->salt.size != sizeof(cipher->salt) || secret->nonce.size != NONCE_BYTES ||
        secret->ciphertext.size <= TAG_BYTES) {
        return kl_fail(error, KL_CORRUPT, "an encrypted secret is malformed");
    }
    if (!cipher->has_key || !kl_bytes_equal(secret->salt, KL_BYTES_OF(cipher->salt))) {
        memcpy(cipher->salt, secret->salt.data, sizeof(cipher->salt));
        derive_key(cipher);
    }
    const struct kl_bytes input = { secret->ciphertext.data, secret->ciphertext.size - TAG_BYTES };
    uint8_t tag[TAG_BYTES];
    memcpy(tag, input.data + input.size, TAG_BYTES);
    uint8_t *output = kl_arena_alloc(arena, input.size);
    *plaintext = (struct kl_bytes){ output, input.size };
    return run_gcm(cipher, false, secret->nonce.data, input, output, tag)
               ? KL_OK
               : kl_fail(error, KL_DENIED,
                         "klamm.backup.key is not the key that the secrets were saved with");
}
