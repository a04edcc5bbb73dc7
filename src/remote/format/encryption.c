/* AES-256-GCM for one chunk, through OpenSSL. */
#include "format/encryption.h"

#include <openssl/evp.h>

#include "klamm/base/assert.h"
#include "klamm/base/random.h"

#define IV_BYTES 12
#define TAG_BYTES 16

/* Encrypts or decrypts input into output, and leaves only the tag to be handled. */
static EVP_CIPHER_CTX *run_cipher(const struct kl_data_key *key, const uint8_t *iv, bool encrypts,
                                  struct kl_bytes input, uint8_t *output)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int size;
    const bool has_run =
        cipher && EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->secret, iv, encrypts) &&
        EVP_CipherUpdate(cipher, NULL, &size, key->aad.data, (int)key->aad.size) &&
        EVP_CipherUpdate(cipher, output, &size, input.data, (int)input.size);
    KL_ASSERT(has_run);
    return cipher;
}

void kl_encrypt_chunk(const struct kl_data_key *key, struct kl_bytes plain, struct kl_buf *out)
{
    uint8_t *iv = kl_buf_extend(out, plain.size + KL_ENCRYPTION_OVERHEAD_BYTES);
    uint8_t *tag = iv + IV_BYTES + plain.size;
    kl_random_fill(iv, IV_BYTES);
    EVP_CIPHER_CTX *cipher = run_cipher(key, iv, true, plain, iv + IV_BYTES);
    int size;
    const bool has_tag = EVP_CipherFinal_ex(cipher, tag, &size) &&
                         EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag) > 0;
    KL_ASSERT(has_tag);
    EVP_CIPHER_CTX_free(cipher);
}

bool kl_decrypt_chunk(const struct kl_data_key *key, struct kl_bytes stored, uint8_t *plain)
{
    KL_ASSERT(stored.size > KL_ENCRYPTION_OVERHEAD_BYTES);
    const struct kl_bytes ciphertext = { stored.data + IV_BYTES,
                                         stored.size - KL_ENCRYPTION_OVERHEAD_BYTES };
    uint8_t tag[TAG_BYTES];
    memcpy(tag, ciphertext.data + ciphertext.size, TAG_BYTES);
    EVP_CIPHER_CTX *cipher = run_cipher(key, stored.data, false, ciphertext, plain);
    int size;
    const bool is_authentic =
        EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag) > 0 &&
        EVP_CipherFinal_ex(cipher, plain + ciphertext.size, &size);
    EVP_CIPHER_CTX_free(cipher);
    return is_authentic;
}
