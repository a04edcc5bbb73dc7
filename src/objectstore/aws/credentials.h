/* Finds AWS credentials in the places where AWS's SDKs look.
 * Threads: any that may block. */
#pragma once

#include <curl/curl.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/status.h"

struct kl_aws_credentials {
    const char *access_key_id;
    const char *secret_access_key;
    const char *session_token; /* May be NULL. */
    int64_t expires_ms;        /* By the wall clock; 0 if they do not expire. */
};

/* The sources, in the order in which they are tried. */
enum kl_aws_source {
    KL_AWS_ANY_SOURCE,
    KL_AWS_ENVIRONMENT,
    KL_AWS_WEB_IDENTITY,
    KL_AWS_PROFILE,
    KL_AWS_CONTAINER,
    KL_AWS_INSTANCE,
    KL_AWS_SOURCE_COUNT,
};

/* What the settings say about credentials. The first two fields have precedence if they are set. */
struct kl_aws_options {
    struct kl_aws_credentials fixed;
    const char *properties_file;
    enum kl_aws_source source;
    const char *region;
};

/* The credentials are allocated in arena. KL_DENIED means that there are none, or that they were
 * refused; any other failure may be temporary. No message holds a secret. */
KL_MUST_USE enum kl_status kl_aws_credentials_find(const struct kl_aws_options *options,
                                                   struct kl_arena *arena,
                                                   struct kl_aws_credentials *credentials,
                                                   struct kl_error *error);

/* Makes libcurl sign the request with SigV4. Its URL must already be in canonical form: encoded,
 * with the query sorted, and with "=" after every name. */
void kl_aws_sign(CURL *curl, struct curl_slist **headers,
                 const struct kl_aws_credentials *credentials, const char *region,
                 const char *service);

/* The URL of one of Amazon's own services in a region, in arena. */
const char *kl_aws_default_endpoint(const char *service, const char *region,
                                    struct kl_arena *arena);
