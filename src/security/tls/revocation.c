/* Loads certificate revocation lists, in PEM or DER, into a TLS context's certificate store. */
#include "tls/revocation.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>

#include "klamm/base/crypto.h"
#include "klamm/base/file.h"
#include "tls/distinguished_name.h"

#define MAX_FILE_BYTES (64 * KL_MIB)

/* Ends a walk through issuers that have signed each other. */
#define MAX_ISSUERS_ABOVE_ANCHOR 8

/* Consumes list. */
static void add_list(X509_CRL *list, X509_STORE *store, struct kl_buf *digests,
                     struct kl_findings *warnings)
{
    const ASN1_TIME *next_update = X509_CRL_get0_nextUpdate(list);
    if (warnings && next_update && X509_cmp_current_time(next_update) < 0) {
        char *issuer = kl_subject_format(X509_CRL_get_issuer(list));
        kl_findings_warn(warnings,
                         "klamm.ssl.crl.location: the list of %s is past its next update, so every "
                         "certificate from that issuer is refused",
                         issuer);
        free(issuer);
    }
    X509_STORE_add_crl(store, list);
    X509_CRL_digest(list, EVP_sha256(), kl_buf_extend(digests, SHA256_DIGEST_LENGTH), NULL);
    X509_CRL_free(list);
}

static enum kl_status parse(struct kl_bytes contents, X509_STORE *store, struct kl_buf *digests,
                            struct kl_findings *warnings, struct kl_error *error)
{
    const size_t size_before = digests->size;
    const unsigned char *der = contents.data;
    X509_CRL *list = d2i_X509_CRL(NULL, &der, (long)contents.size);
    if (list) {
        add_list(list, store, digests, warnings);
        return der == contents.data + contents.size
                   ? KL_OK
                   : kl_fail(error, KL_INVALID, "a DER file holds one list; use PEM for several");
    }
    ERR_clear_error();
    BIO *input = BIO_new_mem_buf(contents.data, (int)contents.size);
    while ((list = PEM_read_bio_X509_CRL(input, NULL, NULL, (char *)"")) != NULL) {
        add_list(list, store, digests, warnings);
    }
    BIO_free(input);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
        return kl_fail_openssl(error, KL_CORRUPT, "a revocation list is damaged");
    }
    return digests->size > size_before
               ? KL_OK
               : kl_fail(error, KL_INVALID, "there is no revocation list, in PEM or DER");
}

enum kl_status kl_revocation_load(const char *path, X509_STORE *store, struct kl_buf *digests,
                                  struct kl_findings *warnings, struct kl_error *error)
{
    struct kl_buf contents = { 0 };
    enum kl_status status = kl_path_read(path, MAX_FILE_BYTES, &contents, error);
    if (status == KL_OK) {
        status = parse(kl_buf_bytes(&contents), store, digests, warnings, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "klamm.ssl.crl.location=%s", path);
    }
    X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
    ERR_clear_error();
    kl_buf_fini(&contents);
    return status;
}

static bool is_listed(X509_STORE_CTX *check, X509 *certificate)
{
    STACK_OF(X509_CRL) *lists = X509_STORE_CTX_get1_crls(check, X509_get_issuer_name(certificate));
    bool is_found = false;
    for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
        is_found |= X509_CRL_get0_by_cert(sk_X509_CRL_value(lists, i), NULL, certificate) == 1;
    }
    sk_X509_CRL_pop_free(lists, X509_CRL_free);
    return is_found;
}

/* A chain ends at the first certificate that the trust store has. If that is an intermediate, as
 * with a bundle of a whole chain, OpenSSL checks neither it nor its issuers. The lists here
 * need no valid signature, because they can only refuse a peer. */
static bool is_anchor_revoked(X509_STORE_CTX *check, X509 *anchor)
{
    bool is_revoked = false;
    X509 *certificate = anchor;
    X509_up_ref(certificate);
    for (int i = 0; certificate && !is_revoked && i <= MAX_ISSUERS_ABOVE_ANCHOR; i++) {
        is_revoked = is_listed(check, certificate);
        X509 *issuer = NULL;
        const bool has_issuer = X509_self_signed(certificate, 0) != 1 &&
                                X509_STORE_CTX_get1_issuer(&issuer, check, certificate) == 1;
        X509_free(certificate);
        certificate = has_issuer ? issuer : NULL;
    }
    X509_free(certificate);
    return is_revoked;
}

int kl_revocation_verify(int is_valid, X509_STORE_CTX *check)
{
    const int code = X509_STORE_CTX_get_error(check);
    const int last_depth = sk_X509_num(X509_STORE_CTX_get0_chain(check)) - 1;
    /* The anchor's issuer is not in the chain. So OpenSSL skips that issuer's list if the list
     * names its key, and otherwise verifies it with the anchor's key, which fails. */
    const bool lacks_issuer = code == X509_V_ERR_UNABLE_TO_GET_CRL ||
                              code == X509_V_ERR_UNABLE_TO_GET_CRL_ISSUER ||
                              code == X509_V_ERR_CRL_SIGNATURE_FAILURE;
    if (!is_valid && X509_STORE_CTX_get_error_depth(check) == last_depth && lacks_issuer) {
        const bool is_revoked = is_anchor_revoked(check, X509_STORE_CTX_get_current_cert(check));
        X509_STORE_CTX_set_error(check, is_revoked ? X509_V_ERR_CERT_REVOKED : X509_V_OK);
        /* SSL_get_error would take a queued signature error for a failed handshake. */
        ERR_clear_error();
        return !is_revoked;
    }
    return is_valid;
}
