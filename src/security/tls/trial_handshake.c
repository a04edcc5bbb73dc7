/* Runs an in-memory handshake between two TLS contexts, and collects the certificate problems. */
#include "klamm/security/tls_trial.h"

#include <openssl/err.h>

#include "klamm/base/assert.h"
#include "klamm/base/crypto.h"
#include "principal_mapping.h"
#include "tls/distinguished_name.h"
#include "tls/internal.h"
#include "tls/revocation.h"

/* The longest handshake, TLS 1.3 with a HelloRetryRequest, takes three round trips. */
#define MAX_ROUND_TRIPS 4

/* What one side has found wrong with the other's certificate. */
struct findings {
    unsigned tolerated;
    unsigned found;
    const char *reason; /* Describes the first problem that is not tolerated. */
};

static void record_problem(struct findings *findings, enum kl_tls_problem problem,
                           const char *reason)
{
    findings->found |= problem;
    if (!findings->reason && !(findings->tolerated & problem)) {
        findings->reason = reason;
    }
}

static enum kl_tls_problem problem_of(int verify_error)
{
    switch (verify_error) {
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_UNTRUSTED:
        return KL_TLS_UNTRUSTED;
    case X509_V_ERR_INVALID_PURPOSE:
        return KL_TLS_WRONG_PURPOSE;
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return KL_TLS_WRONG_HOST;
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return KL_TLS_OUT_OF_DATE;
    default:
        return KL_TLS_INVALID;
    }
}

/* A revoked certificate is no reason to keep the old stores: they would go on admitting it. */
static int on_verified(int is_valid, X509_STORE_CTX *check)
{
    if (!kl_revocation_verify(is_valid, check) &&
        X509_STORE_CTX_get_error(check) != X509_V_ERR_CERT_REVOKED) {
        const SSL *session =
            X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx());
        const int code = X509_STORE_CTX_get_error(check);
        const enum kl_tls_problem problem = problem_of(code);
        record_problem(SSL_get_app_data(session), problem,
                       problem == KL_TLS_UNTRUSTED ? "its issuer is not in the trust store"
                       : problem == KL_TLS_WRONG_PURPOSE
                           ? "its key usage does not allow that (nodes need "
                             "serverAuth, and clientAuth under ssl.client.auth)"
                           : X509_verify_cert_error_string(code));
    }
    return 1;
}

static SSL *new_session(const struct kl_tls_context *context, BIO *input, BIO *output,
                        struct findings *findings)
{
    SSL *session = SSL_new(context->openssl);
    KL_ASSERT(session && input && output);
    BIO_up_ref(input);
    BIO_up_ref(output);
    SSL_set_bio(session, input, output);
    SSL_set_app_data(session, findings);
    SSL_set_verify(session, SSL_get_verify_mode(session), on_verified);
    SSL_set_options(session, SSL_OP_NO_TICKET);
    SSL_set_num_tickets(session, 0);
    return session;
}

static bool run_handshake(SSL *client, SSL *server)
{
    for (int i = 0; i < MAX_ROUND_TRIPS; i++) {
        const int client_result = SSL_connect(client);
        const int server_result = SSL_accept(server);
        if (client_result == 1 && server_result == 1) {
            return true;
        }
    }
    return false;
}

static void check_principal(const struct kl_tls_context *server, const X509 *certificate,
                            struct findings *findings)
{
    char *subject = kl_subject_format(X509_get_subject_name(certificate));
    char *name = kl_subject_rules_apply(server->subject_rules, subject);
    if (!name) {
        record_problem(findings, KL_TLS_UNMAPPED,
                       "none of ssl.principal.mapping.rules applies to it");
    }
    free(name);
    free(subject);
}

enum kl_status kl_tls_try_handshake(const struct kl_tls_context *client,
                                    const struct kl_tls_context *server, const char *host,
                                    struct kl_tls_problems tolerated, struct kl_tls_problems *found,
                                    struct kl_error *error)
{
    struct findings of_server = { .tolerated = tolerated.server };
    struct findings of_client = { .tolerated = tolerated.client };
    BIO *to_server = BIO_new(BIO_s_mem());
    BIO *to_client = BIO_new(BIO_s_mem());
    SSL *client_session = new_session(client, to_client, to_server, &of_server);
    SSL *server_session = new_session(server, to_server, to_client, &of_client);

    ERR_clear_error();
    const bool is_done = (!host || kl_tls_expect_host(client_session, host, client->checks_host)) &&
                         run_handshake(client_session, server_session);
    if (is_done && SSL_get0_peer_certificate(server_session)) {
        check_principal(server, SSL_get0_peer_certificate(server_session), &of_client);
    }
    *found = (struct kl_tls_problems){ of_server.found, of_client.found, !is_done };

    enum kl_status status = KL_OK;
    if (of_server.reason || of_client.reason) {
        status = kl_fail(error, KL_INVALID, "the certificate is refused as a %s's: %s",
                         of_server.reason ? "server" : "client",
                         of_server.reason ? of_server.reason : of_client.reason);
    } else if (!is_done && !tolerated.has_failed) {
        status = kl_fail_openssl(error, KL_INVALID, "the TLS handshake fails");
    }
    ERR_clear_error();
    SSL_free(client_session);
    SSL_free(server_session);
    BIO_free(to_server);
    BIO_free(to_client);
    return status;
}
