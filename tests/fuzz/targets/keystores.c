/* Fuzzes key stores, trust stores and certificate subjects. The first piece is a letter and the
 * second is the store: 'b' for JKS or PKCS12, 'p' for a PEM file, 'i' for PEM inline in a setting,
 * and 'n' for only a distinguished name. With 'B', the store's password is supplied and a JKS
 * file's digest is recomputed. */
#include <ctype.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>
#include <openssl/sha.h>

#include "fuzz.h"
#include "issuer.h"
#include "klamm/base/endian.h"
#include "klamm/config/config.h"
#include "security/tls/distinguished_name.h"
#include "security/tls/keystore.h"

#define PASSWORD "pw"
#define PASSWORD_UTF16 "\0p\0w"

static void digest(struct kl_bytes first, struct kl_bytes second, uint8_t *out)
{
    struct kl_buf joined = { 0 };
    kl_buf_append_str(&joined, KL_STR(PASSWORD_UTF16));
    kl_buf_append(&joined, first.data, first.size);
    kl_buf_append(&joined, second.data, second.size);
    SHA1(joined.data, joined.size, out);
    kl_buf_fini(&joined);
}

static void fix_jks_digest(struct kl_bytes file)
{
    const struct kl_bytes covered = { file.data, file.size - SHA_DIGEST_LENGTH };
    digest(kl_str_bytes(KL_STR("Mighty Aphrodite")), covered, (uint8_t *)file.data + covered.size);
}

static void check_subject(const X509_NAME *name)
{
    char *text = kl_subject_format(name);
    KL_ASSERT((text[0] == '\0') == (X509_NAME_entry_count(name) == 0));
    free(text);
}

static bool check_store(struct kl_keystore *store, enum kl_status status,
                        const struct kl_error *error)
{
    for (int i = 0; i < sk_X509_num(store->trusted); i++) {
        check_subject(X509_get_subject_name(sk_X509_value(store->trusted, i)));
    }
    if (status == KL_OK && store->key) {
        KL_ASSERT(X509_check_private_key(sk_X509_value(store->chain, 0), store->key));
    }
    kl_keystore_fini(store);
    return fuzz_is_ok(status, error);
}

/* Whether the file seems to have a large PKCS12 iteration count, which follows each salt and could
 * take hours to compute. */
static bool is_costly(struct kl_bytes file)
{
    for (size_t i = 0; i + 1 < file.size; i++) {
        const size_t count_at = i + 2 + file.data[i + 1];
        if (file.data[i] == V_ASN1_OCTET_STRING && count_at + 1 < file.size &&
            file.data[count_at] == V_ASN1_INTEGER && file.data[count_at + 1] > 2) {
            return true;
        }
    }
    return false;
}

static bool try_store(const struct fuzz_input *input, int letter)
{
    const char *path = fuzz_path(input->arena, "store");
    const char *type = tolower(letter) == 'b' ? "JKS" : "PEM";
    const char *password = isupper(letter) ? PASSWORD : NULL;
    const struct kl_bytes file = fuzz_piece(input, 1);
    if (password && kl_jks_is_recognised(file)) {
        fix_jks_digest(file);
    }
    fuzz_write_file(path, file);
    const char *contents = fuzz_text(input, 1);
    const char *const overrides[] = {
        kl_arena_format(input->arena, "ssl.keystore.type=%s", type).data,
        kl_arena_format(input->arena, "ssl.keystore.password=%s", password ? password : "").data,
        "ssl.key.password=" PASSWORD,
        letter == 'i' ? kl_arena_format(input->arena, "ssl.keystore.key=%s", contents).data
                      : kl_arena_format(input->arena, "ssl.keystore.location=%s", path).data,
    };
    /* Configs are cached by letter because they are slow to build. Only the config with an inline
     * store changes between inputs. */
    static struct kl_config *configs[UINT8_MAX];
    struct kl_error error = { 0 };
    if (!configs[letter]) {
        FUZZ_MUST(kl_config_load(NULL, overrides, KL_COUNT_OF(overrides), &configs[letter], &error),
                  error);
    }
    struct kl_keystore store = { 0 };
    const bool is_identity = check_store(
        &store, kl_keystore_load_identity(configs[letter], "L", &store, &error), &error);
    if (letter == 'i') {
        kl_config_release(configs[letter]);
        configs[letter] = NULL;
        return is_identity;
    }
    return check_store(&store, kl_keystore_load_trust_file(path, type, password, &store, &error),
                       &error) &&
           is_identity;
}

static bool run(const struct fuzz_input *input)
{
    const int letter = (unsigned char)fuzz_text(input, 0)[0];
    struct kl_bytes contents = fuzz_piece(input, 1);
    if (letter == 'n') {
        X509_NAME *name = d2i_X509_NAME(NULL, &contents.data, (long)contents.size);
        const bool is_name = name != NULL;
        if (is_name) {
            check_subject(name);
        }
        X509_NAME_free(name);
        ERR_clear_error();
        return is_name;
    }
    return letter != '\0' && strchr("bBpi", letter) &&
           (is_costly(contents) || try_store(input, letter));
}

static X509 *new_certificate(void)
{
    X509 *certificate = X509_new();
    X509_NAME *name = X509_get_subject_name(certificate);
    X509_NAME_add_entry_by_txt(name, "O", MBSTRING_UTF8, (const uint8_t *)" a,b ", -1, -1, 0);
    X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_UTF8, (const uint8_t *)"ann", -1, -1, 0);
    X509_NAME_add_entry_by_txt(name, "title", MBSTRING_UTF8, (const uint8_t *)"c", -1, -1, -1);
    X509_set_issuer_name(certificate, name);
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
    X509_set_pubkey(certificate, fuzz_issuer_key());
    X509_sign(certificate, fuzz_issuer_key(), EVP_sha256());
    return certificate;
}

static void append_der(struct kl_buf *out, const void *value, const ASN1_ITEM *item, bool is_sized)
{
    uint8_t *der = NULL;
    const int size = ASN1_item_i2d(value, &der, item);
    KL_ASSERT(size > 0);
    if (is_sized) {
        kl_store_i32(kl_buf_extend(out, sizeof(int32_t)), size);
    }
    kl_buf_append(out, der, (size_t)size);
    OPENSSL_free(der);
}

static void append_jks_key(struct kl_buf *out)
{
    struct kl_buf sealed = { 0 };
    uint8_t mask[SHA_DIGEST_LENGTH] = { 0 };
    kl_buf_append(&sealed, mask, sizeof(mask));
    PKCS8_PRIV_KEY_INFO *info = EVP_PKEY2PKCS8(fuzz_issuer_key());
    append_der(&sealed, info, ASN1_ITEM_rptr(PKCS8_PRIV_KEY_INFO), false);
    PKCS8_PRIV_KEY_INFO_free(info);
    const size_t key_size = sealed.size - sizeof(mask);
    uint8_t *check = kl_buf_extend(&sealed, sizeof(mask));
    uint8_t *key = check - key_size;
    digest((struct kl_bytes){ key, key_size }, KL_BYTES_EMPTY, check);
    for (size_t i = 0; i < key_size; i++) {
        if (i % sizeof(mask) == 0) {
            digest(KL_BYTES_OF(mask), KL_BYTES_EMPTY, mask);
        }
        key[i] ^= mask[i % sizeof(mask)];
    }
    X509_SIG *envelope = X509_SIG_new();
    X509_ALGOR *algorithm = NULL;
    ASN1_OCTET_STRING *octets = NULL;
    X509_SIG_getm(envelope, &algorithm, &octets);
    X509_ALGOR_set0(algorithm, OBJ_nid2obj(NID_sha1), V_ASN1_NULL, NULL);
    ASN1_OCTET_STRING_set(octets, sealed.data, (int)sealed.size);
    append_der(out, envelope, ASN1_ITEM_rptr(X509_SIG), true);
    X509_SIG_free(envelope);
    kl_buf_fini(&sealed);
}

static void write_jks(struct kl_buf *out, const X509 *certificate)
{
    kl_buf_append_str(out, KL_STR("\xfe\xed\xfe\xed\0\0\0\2\0\0\0\2"));
    kl_buf_append_str(out, KL_STR("\0\0\0\1\0\1k\0\0\0\0\0\0\0\0"));
    append_jks_key(out);
    kl_buf_append_str(out, KL_STR("\0\0\0\1\0\5X.509"));
    append_der(out, certificate, ASN1_ITEM_rptr(X509), true);
    kl_buf_append_str(out, KL_STR("\0\0\0\2\0\1t\0\0\0\0\0\0\0\0\0\5X.509"));
    append_der(out, certificate, ASN1_ITEM_rptr(X509), true);
    memset(kl_buf_extend(out, SHA_DIGEST_LENGTH), 0, SHA_DIGEST_LENGTH);
}

static struct kl_buf *seed_store(char letter)
{
    kl_buf_printf(fuzz_seed_piece(), "%c", letter);
    return fuzz_seed_piece();
}

/* A cipher of -1 means no encryption. Without a MAC, a mutated file gets past the integrity
 * check. */
static void seed_pkcs12(char letter, X509 *certificate, int cipher, int mac_iterations)
{
    PKCS12 *archive = PKCS12_create(PASSWORD, "k", fuzz_issuer_key(), certificate, NULL, cipher,
                                    cipher, 1, mac_iterations, 0);
    append_der(seed_store(letter), archive, ASN1_ITEM_rptr(PKCS12), false);
    fuzz_seed_end();
    PKCS12_free(archive);
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    (void)arena;
    X509 *certificate = new_certificate();
    for (const char *letter = "bB"; *letter; letter++) {
        write_jks(seed_store(*letter), certificate);
        fuzz_seed_end();
    }
    seed_pkcs12('b', certificate, -1, -1);
    seed_pkcs12('B', certificate, NID_aes_128_cbc, -1);
    seed_pkcs12('B', certificate, NID_aes_128_cbc, 1);

    BIO *pem = BIO_new(BIO_s_mem());
    PEM_write_bio_PrivateKey(pem, fuzz_issuer_key(), NULL, NULL, 0, NULL, NULL);
    PEM_write_bio_X509(pem, certificate);
    char *text = NULL;
    const size_t size = (size_t)BIO_get_mem_data(pem, &text);
    for (const char *letter = "pi"; *letter; letter++) {
        kl_buf_append(seed_store(*letter), text, size);
        fuzz_seed_end();
    }
    BIO_free(pem);
    append_der(seed_store('n'), X509_get_subject_name(certificate), ASN1_ITEM_rptr(X509_NAME),
               false);
    fuzz_seed_end();
    X509_free(certificate);
}

const struct fuzz_target fuzz_keystores = { "keystores", seed, run };
