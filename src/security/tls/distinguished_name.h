/* Threads: any. */
#pragma once

#include <openssl/x509.h>

/* A distinguished name as a heap string, spelled exactly as Java spells it in RFC 2253 form,
 * since existing ACLs and mapping rules were written against that. */
char *kl_subject_format(const X509_NAME *name);
