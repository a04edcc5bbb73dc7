/* Loads RSA key pairs from PEM files, and wraps AES keys with RSA-OAEP, using SHA3-512 both as its
 * hash and for MGF1. */
#include "format/keyring.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>

#include "klamm/base/crypto.h"
#include "klamm/base/logging.h"
#include "klamm/base/random.h"
#include "klamm/config/config.h"

#define AAD_BYTES 32
#define MAX_KEY_FILE_BYTES KL_MIB

struct key_pair {
    struct kl_str id;
    EVP_PKEY *public_key;
    EVP_PKEY *private_key;
};

struct kl_keyring {
    KL_VEC(struct key_pair) pairs;
    const struct key_pair *active; /* NULL if encryption is off. */
};

static bool use_oaep(EVP_PKEY_CTX *context)
{
    return EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_OAEP_PADDING) > 0 &&
           EVP_PKEY_CTX_set_rsa_oaep_md(context, EVP_sha3_512()) > 0 &&
           EVP_PKEY_CTX_set_rsa_mgf1_md(context, EVP_sha3_512()) > 0;
}

static enum kl_status wrap(const struct key_pair *pair, const struct kl_data_key *key,
                           struct kl_arena *arena, struct kl_bytes *wrapped, struct kl_error *error)
{
    size_t size = (size_t)EVP_PKEY_get_size(pair->public_key);
    uint8_t *output = kl_arena_alloc(arena, size);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(pair->public_key, NULL);
    const bool is_wrapped =
        context && EVP_PKEY_encrypt_init(context) > 0 && use_oaep(context) &&
        EVP_PKEY_encrypt(context, output, &size, key->secret, sizeof(key->secret)) > 0;
    EVP_PKEY_CTX_free(context);
    *wrapped = (struct kl_bytes){ output, size };
    return is_wrapped ? KL_OK
                      : kl_fail_openssl(error, KL_INVALID,
                                        "the public key cannot encrypt a segment's key; use an RSA "
                                        "key of 2048 bits or more");
}

static bool unwrap(const struct key_pair *pair, struct kl_bytes wrapped, struct kl_data_key *key)
{
    struct kl_buf output = { 0 };
    size_t size = (size_t)EVP_PKEY_get_size(pair->private_key);
    kl_buf_reserve(&output, size);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(pair->private_key, NULL);
    const bool is_unwrapped =
        context && EVP_PKEY_decrypt_init(context) > 0 && use_oaep(context) &&
        EVP_PKEY_decrypt(context, output.data, &size, wrapped.data, wrapped.size) > 0 &&
        size == sizeof(key->secret);
    if (is_unwrapped) {
        memcpy(key->secret, output.data, size);
    }
    ERR_clear_error();
    EVP_PKEY_CTX_free(context);
    kl_buf_fini_secret(&output);
    return is_unwrapped;
}

static enum kl_status read_key(const struct kl_config *config, struct kl_str pair_id,
                               bool is_private, EVP_PKEY **key, struct kl_error *error)
{
    const char *path = kl_config_for_key_pair(
        config, is_private ? KL_SET_RSM_PRIVATE_KEY_FILE : KL_SET_RSM_PUBLIC_KEY_FILE, pair_id);
    const char *kind = is_private ? "private" : "public";
    if (!path) {
        return kl_fail(error, KL_INVALID,
                       "rsm.config.encryption.key.pairs.%.*s.%s.key.file is not set",
                       KL_STR_ARG(pair_id), kind);
    }
    struct kl_buf text = { 0 };
    enum kl_status status = kl_path_read(path, MAX_KEY_FILE_BYTES, &text, error);
    if (status == KL_OK) {
        /* Without a password, OpenSSL would ask for one on the terminal. */
        char no_password[] = "";
        BIO *input = BIO_new_mem_buf(kl_buf_bytes(&text).data, (int)text.size);
        *key = is_private ? PEM_read_bio_PrivateKey(input, NULL, NULL, no_password)
                          : PEM_read_bio_PUBKEY(input, NULL, NULL, no_password);
        BIO_free(input);
        if (!*key || !EVP_PKEY_is_a(*key, "RSA")) {
            ERR_clear_error();
            status = kl_fail(error, KL_INVALID, "%s is not an unencrypted RSA %s key in PEM", path,
                             kind);
        }
    }
    kl_buf_fini_secret(&text);
    return status;
}

static enum kl_status load_pair(const struct kl_config *config, struct key_pair *pair,
                                struct kl_error *error)
{
    KL_TRY(read_key(config, pair->id, false, &pair->public_key, error));
    KL_TRY(read_key(config, pair->id, true, &pair->private_key, error));
    struct kl_arena arena = { 0 };
    struct kl_data_key trial = { 0 };
    struct kl_bytes wrapped;
    enum kl_status status = wrap(pair, &trial, &arena, &wrapped, error);
    if (status == KL_OK && !unwrap(pair, wrapped, &trial)) {
        status = kl_fail(error, KL_INVALID, "the private key does not belong to the public key");
    }
    kl_arena_fini(&arena);
    return status;
}

static void key_pair_fini(struct key_pair *pair)
{
    kl_str_free(pair->id);
    EVP_PKEY_free(pair->public_key);
    EVP_PKEY_free(pair->private_key);
}

static const struct key_pair *find_pair(const struct kl_keyring *keyring, struct kl_str id)
{
    KL_EACH(pair, keyring->pairs) {
        if (kl_str_equal(pair->id, id)) {
            return pair;
        }
    }
    return NULL;
}

enum kl_status kl_keyring_new(const struct kl_config *config, struct kl_keyring **keyring,
                              struct kl_error *error)
{
    const bool encrypts = kl_config_bool(config, KL_SET_RSM_ENCRYPTION_ENABLED);
    struct kl_keyring *created = KL_NEW(struct kl_keyring);
    const struct kl_str_list ids = kl_config_list(config, KL_SET_RSM_KEY_PAIRS);
    KL_EACH(id, ids) {
        struct key_pair pair = { .id = kl_str_dup(*id) };
        struct kl_error problem;
        const enum kl_status status = load_pair(config, &pair, &problem);
        if (status == KL_OK) {
            KL_VEC_PUSH(&created->pairs, pair);
            continue;
        }
        key_pair_fini(&pair);
        kl_error_prefix(&problem, "rsm.config.encryption.key.pairs: %s", id->data);
        if (encrypts) {
            kl_keyring_free(created);
            return kl_fail(error, status, "%s", problem.message);
        }
        KL_WARN(STORAGE, "%s; segments that were encrypted for this pair cannot be read",
                problem.message);
    }
    if (encrypts) {
        created->active =
            find_pair(created, kl_str_from(kl_config_text(config, KL_SET_RSM_KEY_PAIR_ID)));
        if (!created->active || strchr(created->active->id.data, ':') ||
            !kl_str_is_utf8(created->active->id)) {
            kl_keyring_free(created);
            return kl_fail(error, KL_INVALID,
                           "rsm.config.encryption.key.pair.id must be one of "
                           "rsm.config.encryption.key.pairs, and may not contain a colon");
        }
    }
    *keyring = created;
    return KL_OK;
}

void kl_keyring_free(struct kl_keyring *keyring)
{
    if (!keyring) {
        return;
    }
    KL_EACH(pair, keyring->pairs) {
        key_pair_fini(pair);
    }
    KL_VEC_FINI(&keyring->pairs);
    free(keyring);
}

enum kl_status kl_keyring_generate(const struct kl_keyring *keyring, struct kl_arena *arena,
                                   struct kl_manifest *manifest, struct kl_data_key *key,
                                   struct kl_error *error)
{
    if (!keyring->active) {
        return KL_OK;
    }
    uint8_t *aad = kl_arena_alloc(arena, AAD_BYTES);
    kl_random_fill(aad, AAD_BYTES);
    kl_random_fill(key->secret, sizeof(key->secret));
    manifest->aad = key->aad = (struct kl_bytes){ aad, AAD_BYTES };
    manifest->key_pair_id = keyring->active->id;
    manifest->is_encrypted = true;
    return wrap(keyring->active, key, arena, &manifest->wrapped_key, error);
}

enum kl_status kl_keyring_unwrap(const struct kl_keyring *keyring,
                                 const struct kl_manifest *manifest, struct kl_data_key *key,
                                 struct kl_error *error)
{
    const struct key_pair *pair = find_pair(keyring, manifest->key_pair_id);
    if (!pair || !unwrap(pair, manifest->wrapped_key, key)) {
        return kl_fail(error, KL_DENIED, "the segment is encrypted for the key pair %.*s, %s",
                       KL_STR_ARG(manifest->key_pair_id),
                       pair ? "but this node's pair of that name does not decrypt it"
                            : "which is not in rsm.config.encryption.key.pairs");
    }
    key->aad = manifest->aad;
    return KL_OK;
}
