/* Reads a store's settings and contents, parses PEM, and passes other formats to their parsers. */
#include "tls/keystore.h"

#include <ctype.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "klamm/base/assert.h"
#include "klamm/base/crypto.h"
#include "klamm/base/file.h"
#include "klamm/config/system_properties.h"
#include "listener_setting.h"

#define MAX_STORE_BYTES (16 * KL_MIB)
#define PEM_LINE_CHARS 64

/* The settings of one key store or trust store. */
struct source {
    const char *prefix;
    const char *type;
    const char *location;
    const char *key_location; /* A PEM file with the key, if that is not in the store. */
    struct kl_keystore_passwords passwords;
    const char *inline_key;
    const char *inline_certificates;
};

void kl_keystore_fini(struct kl_keystore *store)
{
    EVP_PKEY_free(store->key);
    sk_X509_pop_free(store->chain, X509_free);
    sk_X509_pop_free(store->trusted, X509_free);
    *store = (struct kl_keystore){ 0 };
}

void kl_certificates_add(STACK_OF(X509) **certificates, X509 *certificate)
{
    if (!*certificates) {
        *certificates = sk_X509_new_null();
    }
    const int count = sk_X509_push(*certificates, certificate);
    KL_ASSERT(count > 0);
}

/* Restores the line breaks that OpenSSL requires. PEM text in a properties file has lost its line
 * breaks, or has spaces in their place. */
static void restore_pem_lines(struct kl_str text, struct kl_buf *out)
{
    static const char dashes[] = "-----";
    const size_t dash_count = sizeof(dashes) - 1;
    const char *end = text.data + text.size;
    size_t column = 0;
    for (const char *at = text.data; at < end;) {
        const char *closing =
            kl_str_starts_with((struct kl_str){ at, (size_t)(end - at) }, KL_STR("-----"))
                ? memmem(at + dash_count, (size_t)(end - at) - dash_count, dashes, dash_count)
                : NULL;
        if (closing) {
            kl_buf_printf(out, "%s%.*s\n", column > 0 ? "\n" : "", (int)(closing + dash_count - at),
                          at);
            at = closing + dash_count;
            column = 0;
            continue;
        }
        if (!isspace((unsigned char)*at)) {
            kl_buf_printf(out, "%c%s", *at, ++column == PEM_LINE_CHARS ? "\n" : "");
            column %= PEM_LINE_CHARS;
        }
        at++;
    }
}

/* Without this callback, OpenSSL would prompt on the terminal for a missing password. */
static int on_get_password(char *out, int room, int is_writing, void *password)
{
    (void)is_writing;
    const size_t size = password ? strlen(password) : 0;
    if (size == 0 || size >= (size_t)room) {
        return -1;
    }
    memcpy(out, password, size + 1);
    return (int)size;
}

/* Whether the PEM text contains a private key, and also the issuer of its first certificate, which
 * is taken to be the key's certificate. */
static bool has_key_issuer(struct kl_bytes text, STACK_OF(X509) *certificates)
{
    const struct kl_str key_label = KL_STR("PRIVATE KEY-----");
    bool has_issuer = false;
    for (int i = 1; i < sk_X509_num(certificates); i++) {
        has_issuer = has_issuer || X509_check_issued(sk_X509_value(certificates, i),
                                                     sk_X509_value(certificates, 0)) == X509_V_OK;
    }
    return has_issuer && memmem(text.data, text.size, key_label.data, key_label.size);
}

static enum kl_status parse_pem(struct kl_bytes text, const struct kl_keystore_passwords *passwords,
                                struct kl_keystore *store, struct kl_error *error)
{
    BIO *input = BIO_new_mem_buf(text.data, (int)text.size);
    for (X509 *certificate;
         (certificate = PEM_read_bio_X509(input, NULL, on_get_password, NULL));) {
        kl_certificates_add(passwords->wants_key ? &store->chain : &store->trusted, certificate);
    }
    enum kl_status status = KL_OK;
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
        status = kl_fail_openssl(error, KL_CORRUPT, "a certificate is damaged");
    } else if (passwords->wants_key) {
        (void)BIO_reset(input);
        store->key = PEM_read_bio_PrivateKey(input, NULL, on_get_password, (char *)passwords->key);
        if (!store->key) {
            status = kl_fail(error, KL_INVALID,
                             "there is no private key, or its password "
                             "(ssl.key.password) is missing or wrong");
        }
    } else {
        store->has_key_issuer = has_key_issuer(text, store->trusted);
    }
    ERR_clear_error();
    BIO_free(input);
    return status;
}

/* As in Java, JKS and PKCS12 are distinguished by their contents, whichever of the two types is
 * configured. */
static enum kl_status parse(const struct source *source, struct kl_bytes contents,
                            struct kl_keystore *store, struct kl_error *error)
{
    struct kl_keystore_passwords passwords = source->passwords;
    if (kl_str_is_nocase(kl_str_from(source->type), "PEM")) {
        return parse_pem(contents, &passwords, store, error);
    }
    passwords.key = passwords.key ? passwords.key : passwords.store;
    return kl_jks_is_recognised(contents) ? kl_jks_parse(contents, &passwords, store, error)
                                          : kl_pkcs12_parse(contents, &passwords, store, error);
}

static enum kl_status check_contents(const struct source *source, const struct kl_keystore *store,
                                     struct kl_error *error)
{
    if (!source->passwords.wants_key) {
        return store->trusted ? KL_OK : kl_fail(error, KL_INVALID, "there is no certificate");
    }
    if (!store->key || !store->chain) {
        return kl_fail(error, KL_INVALID, "there is no private key with its certificate");
    }
    if (!X509_check_private_key(sk_X509_value(store->chain, 0), store->key)) {
        return kl_fail_openssl(error, KL_INVALID, "the first certificate is not the key's");
    }
    return KL_OK;
}

/* Appends the file of the private key to the file of the certificates. */
static enum kl_status read_with_key_file(const struct source *source, struct kl_buf *contents,
                                         struct kl_error *error)
{
    if (!source->location || source->inline_key || source->inline_certificates ||
        !kl_str_is_nocase(kl_str_from(source->type), "PEM")) {
        return kl_fail(error, KL_INVALID,
                       "klamm.ssl.key.location needs ssl.keystore.type=PEM, and the certificates "
                       "in ssl.keystore.location alone");
    }
    enum kl_status status = kl_path_read(source->location, MAX_STORE_BYTES, contents, error);
    if (status == KL_OK) {
        kl_buf_append_str(contents, KL_STR("\n"));
        status = kl_path_read(source->key_location, MAX_STORE_BYTES, contents, error);
    }
    return status;
}

static enum kl_status read_contents(const struct source *source, struct kl_buf *contents,
                                    struct kl_error *error)
{
    if (source->key_location) {
        return read_with_key_file(source, contents, error);
    }
    if (!source->inline_key && !source->inline_certificates) {
        return kl_path_read(source->location, MAX_STORE_BYTES, contents, error);
    }
    if (source->location) {
        return kl_fail(error, KL_INVALID, "its contents are given inline too");
    }
    if (!kl_str_is_nocase(kl_str_from(source->type), "PEM")) {
        return kl_fail(error, KL_INVALID, "inline contents need %s.type=PEM", source->prefix);
    }
    restore_pem_lines(kl_str_from(source->inline_key ? source->inline_key : ""), contents);
    restore_pem_lines(kl_str_from(source->inline_certificates ? source->inline_certificates : ""),
                      contents);
    return KL_OK;
}

static enum kl_status load(const struct source *source, struct kl_keystore *store,
                           struct kl_error *error)
{
    if (!source->location && !source->key_location && !source->inline_key &&
        !source->inline_certificates) {
        return KL_OK;
    }
    struct kl_buf contents = { 0 };
    ERR_clear_error();
    enum kl_status status = read_contents(source, &contents, error);
    if (status == KL_OK) {
        status = parse(source, kl_buf_bytes(&contents), store, error);
    }
    if (status == KL_OK) {
        status = check_contents(source, store, error);
    }
    kl_buf_fini_secret(&contents);

    if (status != KL_OK && source->location) {
        kl_error_prefix(error, "%s.location=%s", source->prefix, source->location);
    } else if (status != KL_OK) {
        kl_error_prefix(error, "%s", source->prefix);
    }
    return status;
}

enum kl_status kl_keystore_load_identity(const struct kl_config *config, const char *listener,
                                         struct kl_keystore *store, struct kl_error *error)
{
    const struct source source = {
        .prefix = "ssl.keystore",
        .type = kl_listener_text(config, KL_SET_SSL_KEYSTORE_TYPE, listener),
        .location = kl_listener_text(config, KL_SET_SSL_KEYSTORE_LOCATION, listener),
        .key_location = kl_listener_text(config, KL_SET_SSL_KEY_LOCATION, listener),
        .passwords.store = kl_listener_text(config, KL_SET_SSL_KEYSTORE_PASSWORD, listener),
        .passwords.key = kl_listener_text(config, KL_SET_SSL_KEY_PASSWORD, listener),
        .passwords.wants_key = true,
        .inline_key = kl_listener_text(config, KL_SET_SSL_KEYSTORE_KEY, listener),
        .inline_certificates =
            kl_listener_text(config, KL_SET_SSL_KEYSTORE_CERTIFICATE_CHAIN, listener),
    };
    return load(&source, store, error);
}

enum kl_status kl_keystore_load_trust(const struct kl_config *config, const char *listener,
                                      struct kl_keystore *store, struct kl_error *error)
{
    const struct source source = {
        .prefix = "ssl.truststore",
        .type = kl_listener_text(config, KL_SET_SSL_TRUSTSTORE_TYPE, listener),
        .location = kl_listener_text(config, KL_SET_SSL_TRUSTSTORE_LOCATION, listener),
        .passwords.store = kl_listener_text(config, KL_SET_SSL_TRUSTSTORE_PASSWORD, listener),
        .inline_certificates =
            kl_listener_text(config, KL_SET_SSL_TRUSTSTORE_CERTIFICATES, listener),
    };
    return load(&source, store, error);
}

enum kl_status kl_keystore_load_trust_file(const char *location, const char *type,
                                           const char *password, struct kl_keystore *store,
                                           struct kl_error *error)
{
    const struct source source = {
        .prefix = "ssl.truststore",
        .type = type,
        .location = location,
        .passwords.store = password,
    };
    return load(&source, store, error);
}

enum kl_status kl_keystore_load_jvm_trust(struct kl_keystore *store, struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    const enum kl_status status = kl_keystore_load_trust_file(
        kl_system_property("javax.net.ssl.trustStore", &scratch), "JKS",
        kl_system_property("javax.net.ssl.trustStorePassword", &scratch), store, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "-Djavax.net.ssl.trustStore");
    }
    kl_arena_fini(&scratch);
    return status;
}
