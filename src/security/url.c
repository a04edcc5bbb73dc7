#include "url.h"

#include <ctype.h>
#include <openssl/err.h>
#include <openssl/http.h>
#include <openssl/x509v3.h>

#include "crypto.h"
#include "klamm/base/alloc.h"
#include "klamm/base/file.h"
#include "tls_context.h"

#define MAX_BODY_BYTES KL_MIB
#define TIMEOUT_SECONDS 10

struct target {
    const struct kl_url_request *request;
    char *host;
    char *port;
    char *path;
    int uses_tls;
};

void kl_url_escape(struct kl_buf *out, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        kl_buf_printf(out, isalnum(*at) || strchr("-._*", *at) ? "%c" : "%%%02X", *at);
    }
}

/* A URL has an IPv6 address in brackets, and a certificate has it without. */
static bool expect_host(SSL *session, const char *host)
{
    char *bare = *host == '[' ? kl_format("%.*s", (int)strcspn(host + 1, "]"), host + 1) : NULL;
    const bool is_expected = kl_tls_expect_host(session, bare ? bare : host, true);
    free(bare);
    return is_expected;
}

static BIO *new_tls_layer(const struct target *target)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context) {
        return NULL;
    }
    const STACK_OF(X509) *trusted = target->request->trusted;
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    if (!trusted) {
        X509_STORE_set_default_paths(store);
    }
    for (int i = 0; i < sk_X509_num(trusted); i++) {
        X509_STORE_add_cert(store, sk_X509_value(trusted, i));
    }
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    /* Many servers end an HTTP/1.0 body by closing; a cut JSON document does not parse anyway. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    BIO *layer = BIO_new_ssl(context, 1);
    SSL_CTX_free(context);

    SSL *session = NULL;
    if (layer && (BIO_get_ssl(layer, &session) <= 0 || !expect_host(session, target->host))) {
        BIO_free(layer);
        return NULL;
    }
    return layer;
}

/* OpenSSL calls this after connecting and before closing. */
static BIO *update_connection(BIO *connection, void *target, int is_connecting, int detail)
{
    (void)detail;
    if (!is_connecting) {
        return connection;
    }
    BIO *layer = new_tls_layer(target);
    return layer ? BIO_push(layer, connection) : NULL;
}

static bool read_body(BIO *response, struct kl_buf *body)
{
    const time_t deadline = time(NULL) + TIMEOUT_SECONDS;
    const size_t limit = body->size + MAX_BODY_BYTES;
    const int chunk_bytes = 16 * KL_KIB;
    while (body->size <= limit) {
        const int count = BIO_read(response, kl_buf_reserve(body, chunk_bytes), chunk_bytes);
        if (count > 0) {
            body->size += (size_t)count;
        } else if (!BIO_should_retry(response)) {
            return count == 0;
        } else if (BIO_wait(response, deadline, 100) <= 0) {
            return false;
        }
    }
    return false;
}

/* OpenSSL's own leaves the port out, and a provider may build its issuer's name from this. */
static void add_host_header(const struct target *target, STACK_OF(CONF_VALUE) **headers)
{
    const bool is_usual = strcmp(target->port, target->uses_tls ? "443" : "80") == 0;
    char *authority = kl_format("%s:%s", target->host, target->port);
    X509V3_add_value("Host", is_usual ? target->host : authority, headers);
    free(authority);
}

static bool transfer(struct target *target, struct kl_buf *body)
{
    const struct kl_url_request *request = target->request;
    STACK_OF(CONF_VALUE) *headers = NULL;
    add_host_header(target, &headers);
    X509V3_add_value("Accept", "application/json", &headers);
    if (request->authorization) {
        X509V3_add_value("Authorization", request->authorization, &headers);
    }
    BIO *form = request->form ? BIO_new_mem_buf(request->form, -1) : NULL;

    /* An empty proxy name keeps the environment from choosing one, as it does not in Kafka. */
    BIO *response = OSSL_HTTP_transfer(
        NULL, target->host, target->port, target->path, target->uses_tls, "", NULL, NULL, NULL,
        target->uses_tls ? update_connection : NULL, target->uses_tls ? target : NULL, 0, headers,
        form ? "application/x-www-form-urlencoded" : NULL, form, NULL, 0, MAX_BODY_BYTES,
        TIMEOUT_SECONDS, 0);
    const bool is_read = response && read_body(response, body);
    BIO_free_all(response);
    BIO_free(form);
    sk_CONF_VALUE_pop_free(headers, X509V3_conf_free);
    return is_read;
}

enum kl_status kl_url_fetch(const struct kl_url_request *request, struct kl_buf *body,
                            struct kl_error *error)
{
    const struct kl_str url = kl_str_from(request->url);
    if (kl_str_starts_with(url, KL_STR("file:"))) {
        const char *path = url.data + strlen("file:");
        return kl_path_read(path + (strncmp(path, "///", 3) == 0 ? 2 : 0), MAX_BODY_BYTES, body,
                            error);
    }
    struct target target = { .request = request };
    ERR_clear_error();
    if (!kl_str_starts_with(url, KL_STR("http")) ||
        !OSSL_HTTP_parse_url(request->url, &target.uses_tls, NULL, &target.host, &target.port, NULL,
                             &target.path, NULL, NULL)) {
        ERR_clear_error();
        return kl_fail(error, KL_INVALID, "the URL must start with https:, http: or file:");
    }
    const enum kl_status status =
        transfer(&target, body)
            ? KL_OK
            : kl_fail_openssl(error, KL_IO, "cannot fetch from %s:%s", target.host, target.port);
    OPENSSL_free(target.host);
    OPENSSL_free(target.port);
    OPENSSL_free(target.path);
    return status;
}
