/* What the two sides of OAUTHBEARER (RFC 7628) share. It is built on OpenSSL because cyrus-sasl
 * has no such mechanism.
 * Threads: as in mechanism.h. */
#pragma once

#include "sasl/internal.h"
#include "url.h"

#define KL_OAUTH_MECHANISM "OAUTHBEARER"

/* Fills in the URL that a setting names and, as in Kafka, the trust store that the login module's
 * ssl.truststore.location names. */
KL_MUST_USE enum kl_status kl_oauth_endpoint(struct kl_sasl_setup *setup, const char *url,
                                             struct kl_url_request *request,
                                             struct kl_error *error);

enum kl_status kl_oauth_prepare_client(struct kl_sasl_setup *setup, const struct kl_config *config,
                                       const char *listener, struct kl_error *error);
enum kl_status kl_oauth_step_client(struct kl_sasl *sasl, struct kl_bytes token,
                                    struct kl_buf *reply, struct kl_error *error);
