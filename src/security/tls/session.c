/* A TLS session. OpenSSL reads and writes through a custom BIO that points directly at the caller's
 * buffers, so a session needs no I/O buffers of its own between calls. */
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <pthread.h>

#include "klamm/base/assert.h"
#include "klamm/base/crypto.h"
#include "principal_mapping.h"
#include "tls/distinguished_name.h"
#include "tls/internal.h"

/* The memory for OpenSSL's state and buffers during a normal handshake, and during a handshake with
 * the largest ClientHello that OpenSSL accepts. */
#define HANDSHAKE_BYTES (64 * KL_KIB)
#define LARGE_HANDSHAKE_BYTES (256 * KL_KIB)

struct kl_tls {
    struct kl_tls_context *context;
    SSL *openssl;
    bool is_established;
    bool has_failed;

    /* The caller's buffers, valid only during a call. */
    struct kl_bytes received;
    struct kl_buf *to_send;
};

static BIO_METHOD *bio_method;
static pthread_once_t bio_method_once = PTHREAD_ONCE_INIT;

static int read_received(BIO *bio, char *out, size_t room, size_t *size)
{
    struct kl_tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *size = KL_MIN(room, tls->received.size);
    if (*size == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(out, tls->received.data, *size);
    tls->received = (struct kl_bytes){ tls->received.data + *size, tls->received.size - *size };
    return 1;
}

static int write_to_send(BIO *bio, const char *data, size_t size, size_t *written)
{
    const struct kl_tls *tls = BIO_get_data(bio);
    kl_buf_append(tls->to_send, data, size);
    *written = size;
    return 1;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void make_bio_method(void)
{
    bio_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "klamm");
    KL_ASSERT(bio_method);
    BIO_meth_set_read_ex(bio_method, read_received);
    BIO_meth_set_write_ex(bio_method, write_to_send);
    BIO_meth_set_ctrl(bio_method, control);
}

bool kl_tls_expect_host(SSL *openssl, const char *host, bool is_checked)
{
    ASN1_OCTET_STRING *address = a2i_IPADDRESS(host);
    const bool is_name = !address;
    ASN1_OCTET_STRING_free(address);
    /* SSL_set1_host accepts an IP address too, but the SNI extension allows only host names. */
    return (!is_name || SSL_set_tlsext_host_name(openssl, host)) &&
           (!is_checked || (*host && SSL_set1_host(openssl, host)));
}

struct kl_tls *kl_tls_new(struct kl_tls_context *context, const char *host)
{
    pthread_once(&bio_method_once, make_bio_method);
    struct kl_tls *tls = KL_NEW(struct kl_tls);
    kl_tls_context_retain(context);
    tls->context = context;
    tls->openssl = SSL_new(context->openssl);
    BIO *bio = BIO_new(bio_method);
    KL_ASSERT(tls->openssl && bio);
    BIO_set_data(bio, tls);
    SSL_set_bio(tls->openssl, bio, bio);

    if (context->side == KL_TLS_SERVER) {
        SSL_set_accept_state(tls->openssl);
    } else {
        SSL_set_connect_state(tls->openssl);
        tls->has_failed = !kl_tls_expect_host(tls->openssl, host, context->checks_host);
        ERR_clear_error();
    }
    return tls;
}

void kl_tls_free(struct kl_tls *tls)
{
    if (tls) {
        SSL_free(tls->openssl);
        kl_tls_context_release(tls->context);
        free(tls);
    }
}

static enum kl_status fail(struct kl_tls *tls, struct kl_error *error)
{
    tls->has_failed = true;
    const long verify_result = SSL_get_verify_result(tls->openssl);
    if (verify_result != X509_V_OK) {
        ERR_clear_error();
        return kl_fail(error, KL_DENIED, "the peer's certificate was refused: %s",
                       X509_verify_cert_error_string(verify_result));
    }
    return tls->is_established ? kl_fail_openssl(error, KL_INVALID, "TLS failed")
                               : kl_fail_openssl(error, KL_DENIED, "the TLS handshake failed");
}

enum kl_status kl_tls_receive(struct kl_tls *tls, struct kl_bytes received, uint8_t *plain,
                              size_t *plain_size, struct kl_buf *to_send, struct kl_error *error)
{
    *plain_size = 0;
    if (tls->has_failed) {
        return kl_fail(error, KL_INVALID, "the TLS session is unusable");
    }
    tls->received = received;
    tls->to_send = to_send;

    /* SSL_get_error checks this thread's error queue, in which another library may have left an
     * error. */
    if (ERR_peek_error() != 0) {
        ERR_clear_error();
    }
    const size_t room = received.size + KL_TLS_RECORD_BYTES;
    for (size_t size = 0;
         SSL_read_ex(tls->openssl, plain + *plain_size, room - *plain_size, &size);) {
        *plain_size += size;
        tls->is_established = true;
        if (tls->received.size == 0 && SSL_pending(tls->openssl) == 0) {
            return KL_OK;
        }
    }
    tls->is_established |= SSL_is_init_finished(tls->openssl);

    switch (SSL_get_error(tls->openssl, 0)) {
    case SSL_ERROR_WANT_READ:
        return KL_OK;
    case SSL_ERROR_ZERO_RETURN:
        return KL_CLOSED;
    default:
        return fail(tls, error);
    }
}

bool kl_tls_is_established(const struct kl_tls *tls)
{
    return tls->is_established;
}

size_t kl_tls_handshake_bytes(const struct kl_tls *tls)
{
    /* The ClientHello and the client's Certificate message may be large, and OpenSSL allocates a
     * buffer of the size that they declare. */
    const OSSL_HANDSHAKE_STATE state = SSL_get_state(tls->openssl);
    const bool may_be_large = state == TLS_ST_SR_CLNT_HELLO || state == TLS_ST_SR_CERT ||
                              BIO_number_read(SSL_get_rbio(tls->openssl)) > KL_TLS_RECORD_BYTES;
    return may_be_large ? LARGE_HANDSHAKE_BYTES : HANDSHAKE_BYTES;
}

enum kl_status kl_tls_send(struct kl_tls *tls, struct kl_bytes plain, struct kl_buf *to_send,
                           struct kl_error *error)
{
    size_t written = 0;
    tls->to_send = to_send;
    if (plain.size == 0 ||
        (!tls->has_failed && SSL_write_ex(tls->openssl, plain.data, plain.size, &written))) {
        return KL_OK;
    }
    return fail(tls, error);
}

void kl_tls_shutdown(struct kl_tls *tls, struct kl_buf *to_send)
{
    if (tls->is_established && !tls->has_failed) {
        tls->received = KL_BYTES_EMPTY;
        tls->to_send = to_send;
        SSL_shutdown(tls->openssl);
        ERR_clear_error();
    }
}

enum kl_status kl_tls_peer_name(const struct kl_tls *tls, char **name, struct kl_error *error)
{
    *name = NULL;
    const X509 *certificate = SSL_get0_peer_certificate(tls->openssl);
    if (!certificate) {
        return KL_OK;
    }
    char *subject = kl_subject_format(X509_get_subject_name(certificate));
    *name = kl_subject_rules_apply(tls->context->subject_rules, subject);
    const enum kl_status status =
        *name ? KL_OK
              : kl_fail(error, KL_DENIED, "none of ssl.principal.mapping.rules applies to %s",
                        subject);
    free(subject);
    return status;
}
