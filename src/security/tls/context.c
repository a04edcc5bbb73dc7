/* Builds a TLS context from a listener's ssl.* settings, and validates a replacement
 * certificate. */
#include "tls/internal.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <time.h>

#include "klamm/base/clock.h"
#include "klamm/base/crypto.h"
#include "klamm/base/logging.h"
#include "klamm/base/vec.h"
#include "listener_setting.h"
#include "principal_mapping.h"
#include "tls/keystore.h"
#include "tls/revocation.h"
#include "tls/session_tickets.h"
#include "tls/strength.h"

/* In the order of the choices of ssl.client.auth. */
enum client_auth {
    CLIENT_AUTH_NONE,
    CLIENT_AUTH_REQUESTED,
    CLIENT_AUTH_REQUIRED
};

struct setup {
    const struct kl_config *config;
    const char *listener;
    const struct kl_tls_context *previous;
    struct kl_tls_context *context;
    struct kl_keystore identity;
    struct kl_keystore trust;
    struct kl_error *error;
    struct kl_findings *findings; /* NULL unless the settings are only being checked. */
};

static const struct kl_value *setting(const struct setup *setup, enum kl_setting id)
{
    return kl_config_for_listener(setup->config, id, setup->listener);
}

static enum kl_status choose_versions(struct setup *setup)
{
    const struct kl_str_list names = setting(setup, KL_SET_SSL_ENABLED_PROTOCOLS)->list;
    bool has_1_2 = names.count == 0;
    bool has_1_3 = names.count == 0;
    KL_EACH(name, names) {
        has_1_2 |= kl_str_is_nocase(*name, "TLSv1.2");
        has_1_3 |= kl_str_is_nocase(*name, "TLSv1.3");
    }
    if (!has_1_2 && !has_1_3) {
        return kl_fail(setup->error, KL_INVALID,
                       "ssl.enabled.protocols has neither TLSv1.2 nor TLSv1.3");
    }
    /* As in Java, ssl.protocol caps the version of outgoing connections only. */
    if (setup->context->side == KL_TLS_CLIENT && has_1_2 &&
        kl_str_is_nocase(kl_str_from(setting(setup, KL_SET_SSL_PROTOCOL)->text), "TLSv1.2")) {
        has_1_3 = false;
    }
    SSL_CTX_set_min_proto_version(setup->context->openssl,
                                  has_1_2 ? TLS1_2_VERSION : TLS1_3_VERSION);
    SSL_CTX_set_max_proto_version(setup->context->openssl,
                                  has_1_3 ? TLS1_3_VERSION : TLS1_2_VERSION);
    return KL_OK;
}

/* Disables a TLS version for which ssl.cipher.suites has no cipher. Fails if it is the only enabled
 * version. */
static enum kl_status drop_version(struct setup *setup, int version)
{
    SSL_CTX *openssl = setup->context->openssl;
    const bool is_1_2 = version == TLS1_2_VERSION;
    if (SSL_CTX_get_min_proto_version(openssl) == version &&
        SSL_CTX_get_max_proto_version(openssl) == version) {
        return kl_fail(setup->error, KL_INVALID,
                       "ssl.cipher.suites has none for %s, the only version that is enabled",
                       is_1_2 ? "TLSv1.2" : "TLSv1.3");
    }
    SSL_CTX_set_options(openssl, is_1_2 ? SSL_OP_NO_TLSv1_2 : SSL_OP_NO_TLSv1_3);
    return KL_OK;
}

/* Translates ssl.cipher.suites. Kafka has one list of IANA names, whereas OpenSSL has its own names
 * and a separate list for each TLS version. */
static enum kl_status choose_ciphers(struct setup *setup)
{
    SSL_CTX *openssl = setup->context->openssl;
    const struct kl_str_list names = setting(setup, KL_SET_SSL_CIPHER_SUITES)->list;
    if (names.count == 0) {
        return KL_OK;
    }
    struct kl_buf for_1_2 = { 0 };
    struct kl_buf for_1_3 = { 0 };
    enum kl_status status = KL_OK;
    KL_EACH(name, names) {
        const char *own_name = OPENSSL_cipher_name(name->data);
        struct kl_buf *list = strstr(name->data, "_WITH_") ? &for_1_2 : &for_1_3;
        kl_buf_printf(list, "%s%s", list->size > 0 ? ":" : "", own_name);
        if (strcmp(own_name, "(NONE)") == 0) {
            status =
                kl_fail(setup->error, KL_INVALID, "ssl.cipher.suites: %s is unknown", name->data);
        }
    }
    if (status == KL_OK && for_1_2.size == 0) {
        status = drop_version(setup, TLS1_2_VERSION);
    }
    if (status == KL_OK && for_1_3.size == 0) {
        status = drop_version(setup, TLS1_3_VERSION);
    }
    if (status == KL_OK &&
        ((for_1_2.data && !SSL_CTX_set_cipher_list(openssl, (char *)for_1_2.data)) ||
         (for_1_3.data && !SSL_CTX_set_ciphersuites(openssl, (char *)for_1_3.data)))) {
        status = kl_fail_openssl(setup->error, KL_INVALID, "ssl.cipher.suites cannot be used");
    }
    kl_buf_fini(&for_1_2);
    kl_buf_fini(&for_1_3);
    return status;
}

static int64_t earliest_expiry_ms(const STACK_OF(X509) *chain)
{
    int64_t earliest = INT64_MAX;
    for (int i = 0; i < sk_X509_num(chain); i++) {
        struct tm expiry;
        if (ASN1_TIME_to_tm(X509_get0_notAfter(sk_X509_value(chain, i)), &expiry)) {
            const int64_t expiry_ms = (int64_t)timegm(&expiry) * 1000;
            earliest = KL_MIN(earliest, expiry_ms);
        }
    }
    return earliest;
}

static enum kl_status use_identity(struct setup *setup)
{
    struct kl_tls_context *context = setup->context;
    const enum kl_status status =
        kl_keystore_load_identity(setup->config, setup->listener, &setup->identity, setup->error);
    if (status != KL_OK || (!setup->identity.key && context->side == KL_TLS_CLIENT)) {
        return status;
    }
    if (!setup->identity.key) {
        return kl_fail(setup->error, KL_INVALID,
                       "TLS needs ssl.keystore.location, or ssl.keystore.key and "
                       "ssl.keystore.certificate.chain");
    }
    STACK_OF(X509) *chain = setup->identity.chain;
    if (kl_strength_check_chain(chain, setup->error) != KL_OK) {
        return KL_INVALID;
    }
    bool is_used = SSL_CTX_use_certificate(context->openssl, sk_X509_value(chain, 0)) &&
                   SSL_CTX_use_PrivateKey(context->openssl, setup->identity.key);
    for (int i = 1; is_used && i < sk_X509_num(chain); i++) {
        is_used = SSL_CTX_add1_chain_cert(context->openssl, sk_X509_value(chain, i));
    }
    context->expiry_ms = earliest_expiry_ms(chain);
    return is_used ? KL_OK
                   : kl_fail_openssl(setup->error, KL_INVALID, "the key store cannot be used");
}

/* On a SASL_SSL listener, ssl.client.auth applies only if it has the listener's prefix
 * (KIP-684). So it does on the HTTP listener, whose clients are not the Kafka listeners'. */
static enum client_auth client_auth_of(const struct setup *setup)
{
    const struct kl_value *value = setting(setup, KL_SET_SSL_CLIENT_AUTH);
    const struct kl_node_config *node = kl_config_node(setup->config);
    const struct kl_listener_config *listener = kl_node_listener(node, setup->listener);
    const bool has_sasl =
        (listener ? listener->protocol : node->controller_protocol) == KL_PROTOCOL_SASL_SSL;
    const bool is_http = !listener && strcmp(setup->listener, KL_HTTP_LISTENER_NAME) == 0;
    return (has_sasl || is_http) && !value->is_prefixed ? CLIENT_AUTH_NONE
                                                        : (enum client_auth)value->number;
}

static int verify_mode_of(const struct setup *setup)
{
    if (setup->context->side == KL_TLS_CLIENT) {
        return SSL_VERIFY_PEER;
    }
    static const int modes[] = {
        [CLIENT_AUTH_NONE] = SSL_VERIFY_NONE,
        [CLIENT_AUTH_REQUESTED] = SSL_VERIFY_PEER,
        [CLIENT_AUTH_REQUIRED] = SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
    };
    return modes[client_auth_of(setup)];
}

static enum kl_status load_trust(struct setup *setup, int mode)
{
    const enum kl_status status =
        kl_keystore_load_trust(setup->config, setup->listener, &setup->trust, setup->error);
    if (status != KL_OK || mode == SSL_VERIFY_NONE) {
        return status;
    }
    if (setup->context->side == KL_TLS_CLIENT) {
        return setup->trust.trusted ? KL_OK
                                    : kl_keystore_load_jvm_trust(&setup->trust, setup->error);
    }
    /* PEM does not mark whether a certificate is a trust anchor or only part of a key's chain, so
     * such a file is rejected. */
    if (setup->trust.has_key_issuer) {
        return kl_fail(
            setup->error, KL_INVALID,
            "the PEM trust store holds a private key with its issuer, so ssl.client.auth "
            "would admit every certificate from that issuer. Put the certificates to "
            "trust in a file without the key");
    }
    if (setup->trust.trusted) {
        return KL_OK;
    }
    return kl_fail(setup->error, KL_INVALID,
                   "ssl.client.auth needs ssl.truststore.location or ssl.truststore.certificates. "
                   "To admit every publicly issued certificate, name the system's roots there, as "
                   "a PEM file");
}

static enum kl_status use_trust(struct setup *setup)
{
    struct kl_tls_context *context = setup->context;
    const int mode = verify_mode_of(setup);
    const enum kl_status status = load_trust(setup, mode);
    if (status != KL_OK) {
        return status;
    }
    if (setup->findings) {
        kl_strength_check_anchors(setup->trust.trusted, setup->listener, setup->findings);
    }
    SSL_CTX_set_verify(context->openssl, mode, kl_revocation_verify);

    /* Like Java, trust every certificate in the store, even if it is not a root. */
    X509_STORE *store = SSL_CTX_get_cert_store(context->openssl);
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    if (!setup->trust.trusted && mode != SSL_VERIFY_NONE) {
        X509_STORE_set_default_paths(store);
    }
    struct kl_buf rules = { 0 };
    kl_buf_append(&rules, &mode, sizeof(mode));
    for (int i = 0; i < sk_X509_num(setup->trust.trusted); i++) {
        X509 *certificate = sk_X509_value(setup->trust.trusted, i);
        X509_STORE_add_cert(store, certificate);
        X509_digest(certificate, EVP_sha256(), kl_buf_extend(&rules, SHA256_DIGEST_LENGTH), NULL);
        if (context->side == KL_TLS_SERVER && mode != SSL_VERIFY_NONE) {
            SSL_CTX_add_client_CA(context->openssl, certificate);
        }
    }
    SHA256(rules.data, rules.size, context->trust_digest);
    kl_buf_fini(&rules);
    return KL_OK;
}

/* The lists go into the trust digest, so that a revoked peer cannot resume an earlier session. */
static enum kl_status use_revocation_lists(struct setup *setup)
{
    struct kl_tls_context *context = setup->context;
    const char *path = kl_listener_text(setup->config, KL_SET_SSL_CRL_LOCATION, setup->listener);
    if (!path) {
        return KL_OK;
    }
    struct kl_buf digests = { 0 };
    kl_buf_append(&digests, context->trust_digest, sizeof(context->trust_digest));
    const enum kl_status status = kl_revocation_load(path, SSL_CTX_get_cert_store(context->openssl),
                                                     &digests, setup->findings, setup->error);
    SHA256(digests.data, digests.size, context->trust_digest);
    kl_buf_fini(&digests);
    return status;
}

static enum kl_status use_principal_mapping(struct setup *setup)
{
    struct kl_tls_context *context = setup->context;
    context->checks_host = kl_listener_text(
        setup->config, KL_SET_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM, setup->listener);
    const enum kl_status status = kl_subject_rules_parse(
        kl_listener_text(setup->config, KL_SET_SSL_PRINCIPAL_MAPPING_RULES, setup->listener),
        &context->subject_rules, setup->error);
    if (status != KL_OK) {
        kl_error_prefix(setup->error, "ssl.principal.mapping.rules");
    }
    return status;
}

static enum kl_status allow_resumption(struct setup *setup)
{
    struct kl_tls_context *context = setup->context;
    SSL_CTX_set_session_cache_mode(context->openssl, SSL_SESS_CACHE_OFF);
    if (context->side == KL_TLS_SERVER) {
        const int64_t period_ms = kl_config_long(setup->config, KL_SET_SSL_TICKET_KEY_ROTATION_MS);
        context->tickets = setup->previous ? kl_ticket_ring_retain(setup->previous->tickets)
                                           : kl_ticket_ring_new(period_ms);
        kl_tickets_enable(context->openssl, context->tickets);
        SSL_CTX_set_session_id_context(context->openssl, context->trust_digest,
                                       sizeof(context->trust_digest));
    }
    return KL_OK;
}

static bool keeps_alternative_names(const X509 *before, const X509 *after)
{
    GENERAL_NAMES *needed = X509_get_ext_d2i(before, NID_subject_alt_name, NULL, NULL);
    GENERAL_NAMES *offered = X509_get_ext_d2i(after, NID_subject_alt_name, NULL, NULL);
    bool is_found = true;
    for (int i = 0; is_found && i < sk_GENERAL_NAME_num(needed); i++) {
        is_found = false;
        for (int j = 0; !is_found && j < sk_GENERAL_NAME_num(offered); j++) {
            is_found = GENERAL_NAME_cmp(sk_GENERAL_NAME_value(needed, i),
                                        sk_GENERAL_NAME_value(offered, j)) == 0;
        }
    }
    GENERAL_NAMES_free(needed);
    GENERAL_NAMES_free(offered);
    return is_found;
}

/* Returns why the new certificate would lock out peers that accept the current certificate, or NULL
 * if it would not. */
static const char *check_replacement(const struct setup *setup, const X509 *before,
                                     const X509 *after)
{
    if (X509_cmp(before, after) == 0) {
        return NULL;
    }
    if (setup->context->expiry_ms <= kl_wall_ms()) {
        return "the new certificate has expired";
    }
    if (X509_cmp_current_time(X509_get0_notBefore(after)) > 0) {
        return "the new certificate is not valid yet";
    }
    if (!kl_config_bool(setup->config, KL_SET_SSL_ALLOW_DN_CHANGES) &&
        X509_NAME_cmp(X509_get_subject_name(before), X509_get_subject_name(after)) != 0) {
        return "the new certificate has another subject; see ssl.allow.dn.changes";
    }
    if (!kl_config_bool(setup->config, KL_SET_SSL_ALLOW_SAN_CHANGES) &&
        !keeps_alternative_names(before, after)) {
        return "the new certificate lacks a name of the old one; see ssl.allow.san.changes";
    }
    return NULL;
}

static enum kl_status check_certificate(struct setup *setup)
{
    const X509 *after = SSL_CTX_get0_certificate(setup->context->openssl);
    const X509 *before =
        setup->previous ? SSL_CTX_get0_certificate(setup->previous->openssl) : NULL;
    const char *problem = before && after ? check_replacement(setup, before, after) : NULL;
    if (problem) {
        return kl_fail(setup->error, KL_INVALID, "%s", problem);
    }
    if (after && setup->context->expiry_ms <= kl_wall_ms()) {
        KL_LOG_LIMITED(SECURITY, WARN, "listener %s: a certificate in the key store has expired",
                       setup->listener);
    }
    return KL_OK;
}

/* Stops at the first step that fails, unless setup has findings. */
static enum kl_status run_steps(struct setup *setup)
{
    static enum kl_status (*const steps[])(struct setup *) = {
        choose_versions,      choose_ciphers,        use_identity,     use_trust,
        use_revocation_lists, use_principal_mapping, allow_resumption, check_certificate,
    };
    enum kl_status result = KL_OK;
    for (size_t i = 0; i < KL_COUNT_OF(steps) && (result == KL_OK || setup->findings); i++) {
        const enum kl_status status = steps[i](setup);
        if (status != KL_OK && setup->findings) {
            kl_findings_block(setup->findings, status, "listener %s: %s", setup->listener,
                              setup->error->message);
        }
        result = status != KL_OK ? status : result;
    }
    return result;
}

/* Sets setup->context, which the caller must release even after a failure. */
static enum kl_status build(struct setup *setup, enum kl_tls_side side)
{
    SSL_CTX *openssl =
        SSL_CTX_new(side == KL_TLS_SERVER ? TLS_server_method() : TLS_client_method());
    if (!openssl) {
        return kl_fail_openssl(setup->error, KL_IO, "cannot set up TLS");
    }
    SSL_CTX_set_options(openssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
    /* Free the buffers of idle connections, and send the configured chain instead of building one
     * at each handshake. */
    SSL_CTX_set_mode(openssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    /* OpenSSL's default level depends on how it was built. */
    SSL_CTX_set_security_level(openssl,
                               KL_MAX(SSL_CTX_get_security_level(openssl), KL_TLS_SECURITY_LEVEL));

    setup->context = KL_NEW(struct kl_tls_context);
    *setup->context = (struct kl_tls_context){ .side = side, .openssl = openssl, .expiry_ms = -1 };
    kl_ref_init(&setup->context->ref);
    const enum kl_status status = run_steps(setup);
    kl_keystore_fini(&setup->identity);
    kl_keystore_fini(&setup->trust);
    ERR_clear_error();
    return status;
}

enum kl_status kl_tls_context_new(const struct kl_config *config, const char *listener,
                                  enum kl_tls_side side, const struct kl_tls_context *previous,
                                  struct kl_tls_context **context, struct kl_error *error)
{
    struct setup setup = {
        .config = config,
        .listener = listener,
        .previous = previous,
        .error = error,
    };
    const enum kl_status status = build(&setup, side);
    if (status != KL_OK) {
        kl_tls_context_release(setup.context);
        return status;
    }
    *context = setup.context;
    return KL_OK;
}

bool kl_tls_context_check(const struct kl_config *config, const char *listener,
                          enum kl_tls_side side, struct kl_findings *findings)
{
    struct kl_error error;
    struct setup setup = {
        .config = config,
        .listener = listener,
        .error = &error,
        .findings = findings,
    };
    const enum kl_status status = build(&setup, side);
    if (!setup.context) {
        kl_findings_record(findings, status, &error);
    }
    kl_tls_context_release(setup.context);
    return status == KL_OK;
}

void kl_tls_context_retain(struct kl_tls_context *context)
{
    kl_ref_acquire(&context->ref);
}

void kl_tls_context_release(struct kl_tls_context *context)
{
    if (context && kl_ref_release(&context->ref)) {
        SSL_CTX_free(context->openssl);
        kl_name_rules_free(context->subject_rules);
        kl_ticket_ring_release(context->tickets);
        free(context);
    }
}

int64_t kl_tls_context_expiry_ms(const struct kl_tls_context *context)
{
    return context->expiry_ms;
}
