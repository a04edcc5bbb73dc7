/* Declarations shared by the server and client sides of OAUTHBEARER (RFC 7628). The mechanism is
 * built on OpenSSL because cyrus-sasl does not provide it.
 * Threads: as in klamm/security/sasl.h. */
#pragma once

#include "sasl/internal.h"
#include "url.h"

#define KL_OAUTH_MECHANISM "OAUTHBEARER"

/* Checks that url is allowed, and sets it in request. As in Kafka, the trusted certificates come
 * from the login module's ssl.truststore.* options. */
KL_MUST_USE enum kl_status kl_oauth_endpoint(struct kl_sasl_setup *setup, const char *url,
                                             struct kl_url_request *request,
                                             struct kl_error *error);

enum kl_status kl_oauth_prepare_client(struct kl_sasl_setup *setup, const struct kl_config *config,
                                       const char *listener, struct kl_error *error);
enum kl_status kl_oauth_step_client(struct kl_sasl *sasl, struct kl_bytes token,
                                    struct kl_buf *reply, struct kl_error *error);
