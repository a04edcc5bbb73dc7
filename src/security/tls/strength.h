/* Finds the certificates that Java's defaults accept and Klamm does not: those with a key or a
 * signature of under 112 bits of security, such as RSA-1024 and SHA-1, and expired trust anchors.
 * Threads: any. */
#pragma once

#include <openssl/x509.h>

#include "klamm/config/findings.h"

/* The OpenSSL security level that refuses them in a handshake. */
#define KL_TLS_SECURITY_LEVEL 2

/* Fails if a certificate in this node's own chain is weak. */
KL_MUST_USE enum kl_status kl_strength_check_chain(const STACK_OF(X509) *chain,
                                                   struct kl_error *error);

/* Warns of each anchor whose peers may be refused. anchors may be NULL. */
void kl_strength_check_anchors(const STACK_OF(X509) *anchors, const char *listener,
                               struct kl_findings *findings);
