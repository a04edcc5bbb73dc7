/* Certificate revocation lists (RFC 5280), from the file that klamm.ssl.crl.location names.
 * Threads: any that may block, except kl_revocation_verify. */
#pragma once

#include <openssl/x509.h>

#include "klamm/base/buf.h"
#include "klamm/config/findings.h"

/* Adds the file's lists to store, and makes it check each certificate below the trust anchor
 * against them. Appends each list's digest to digests. warnings may be NULL. */
KL_MUST_USE enum kl_status kl_revocation_load(const char *path, X509_STORE *store,
                                              struct kl_buf *digests, struct kl_findings *warnings,
                                              struct kl_error *error);

/* An OpenSSL verify callback that needs no list for the trust anchor itself, whose issuer may be
 * unknown, but refuses an anchor that a list revokes. Threads: any. */
int kl_revocation_verify(int is_valid, X509_STORE_CTX *check);
