/* Formats a certificate's distinguished name as Java does.
 * Threads: any. */
#pragma once

#include <openssl/x509.h>

/* Formats name exactly as Java's X500Principal does in RFC 2253 form, because existing ACLs and
 * mapping rules were written for that form. The caller frees the result. */
char *kl_subject_format(const X509_NAME *name);
