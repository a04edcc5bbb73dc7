/* Finds weak keys, weak signatures and expired anchors in key stores and trust stores. */
#include "tls/strength.h"

#include <openssl/x509v3.h>

#include "tls/distinguished_name.h"

#define MIN_SECURITY_BITS 112

/* A store of public roots has dozens of old anchors. */
#define MAX_NAMED_ANCHORS 5

static bool has_weak_key(const X509 *certificate, struct kl_error *error)
{
    const EVP_PKEY *key = X509_get0_pubkey(certificate);
    if (!key || EVP_PKEY_get_security_bits(key) >= MIN_SECURITY_BITS) {
        return false;
    }
    kl_fail(error, KL_INVALID, "has a weak key (%s-%d)", EVP_PKEY_get0_type_name(key),
            EVP_PKEY_get_bits(key));
    return true;
}

static bool has_weak_signature(X509 *certificate, struct kl_error *error)
{
    int digest = NID_undef;
    int bits = 0;
    if (!X509_get_signature_info(certificate, &digest, NULL, &bits, NULL) ||
        bits >= MIN_SECURITY_BITS) {
        return false;
    }
    kl_fail(error, KL_INVALID, "has a weak signature (%s)", OBJ_nid2sn(digest));
    return true;
}

enum kl_status kl_strength_check_chain(const STACK_OF(X509) *chain, struct kl_error *error)
{
    for (int i = 0; i < sk_X509_num(chain); i++) {
        X509 *certificate = sk_X509_value(chain, i);
        /* Nobody relies on the signature that a certificate has made on itself. */
        const bool is_self_signed = X509_get_extension_flags(certificate) & EXFLAG_SS;
        struct kl_error weakness;
        if (has_weak_key(certificate, &weakness) ||
            (!is_self_signed && has_weak_signature(certificate, &weakness))) {
            char *subject = kl_subject_format(X509_get_subject_name(certificate));
            kl_fail(error, KL_INVALID,
                    "the key store's certificate %s %s; have it issued again, with SHA-256 and "
                    "RSA-2048 or stronger",
                    subject, weakness.message);
            free(subject);
            return KL_INVALID;
        }
    }
    return KL_OK;
}

/* Describes what is wrong with an anchor, and returns what follows from it, or NULL. */
static const char *check_anchor(X509 *anchor, struct kl_error *weakness)
{
    if (X509_cmp_current_time(X509_get0_notAfter(anchor)) < 0) {
        kl_fail(weakness, KL_INVALID, "has expired");
    } else if (!has_weak_key(anchor, weakness)) {
        return has_weak_signature(anchor, weakness) ? "it is still trusted, but a peer whose "
                                                      "certificate it signed that way is refused"
                                                    : NULL;
    }
    return "every peer that relies on it is refused";
}

void kl_strength_check_anchors(const STACK_OF(X509) *anchors, const char *listener,
                               struct kl_findings *findings)
{
    int count = 0;
    for (int i = 0; i < sk_X509_num(anchors); i++) {
        X509 *anchor = sk_X509_value(anchors, i);
        struct kl_error weakness;
        const char *consequence = check_anchor(anchor, &weakness);
        if (consequence && ++count <= MAX_NAMED_ANCHORS) {
            char *subject = kl_subject_format(X509_get_subject_name(anchor));
            kl_findings_warn(findings, "listener %s: the trust store's certificate %s %s: %s",
                             listener, subject, weakness.message, consequence);
            free(subject);
        }
    }
    if (count > MAX_NAMED_ANCHORS) {
        kl_findings_warn(findings, "listener %s: %d more trusted certificates are weak or expired",
                         listener, count - MAX_NAMED_ANCHORS);
    }
}
