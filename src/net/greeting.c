#include "greeting.h"

#include "klamm/protocol/frame.h"

/* The first that names the software; every release that we can talk to has it. */
#define API_VERSIONS_VERSION 3

void kl_greeting_fini(struct kl_greeting *greeting)
{
    if (greeting->versions) {
        kl_reply_release(&greeting->versions->reply);
    }
    *greeting = (struct kl_greeting){ 0 };
}

void kl_greeting_begin(struct kl_greeting *greeting, struct kl_str client_id, struct kl_chain *out)
{
    struct kl_api_versions_request request = kl_api_versions_request_defaults;
    request.client_software_name = KL_STR("klamm");
    request.client_software_version = KL_STR(KL_SOFTWARE_VERSION);
    kl_encode_request(out, &kl_api_versions_schema, API_VERSIONS_VERSION,
                      ++greeting->correlation_id, client_id, &request);
}

enum kl_status kl_greeting_continue(struct kl_greeting *greeting, struct kl_response *response,
                                    struct kl_error *error)
{
    greeting->versions = response;
    const enum kl_status status = kl_response_decode(
        response, &kl_api_versions_schema, API_VERSIONS_VERSION, greeting->correlation_id, error);
    const struct kl_api_versions_response *body = response->reply.body;
    if (status == KL_OK && body->error_code != KL_WIRE_NONE) {
        return kl_fail(error, KL_INVALID, "it answered ApiVersions with %s",
                       kl_wire_error_name(body->error_code));
    }
    return status;
}

int16_t kl_greeting_version(const struct kl_greeting *greeting, const struct kl_api_schema *api,
                            struct kl_versions versions)
{
    const struct kl_api_versions_response *body = greeting->versions->reply.body;
    KL_EACH(theirs, body->api_keys) {
        if (theirs->api_key == api->key) {
            const int lowest = KL_MAX(KL_MAX(versions.min, api->versions.min), theirs->min_version);
            const int highest =
                KL_MIN(KL_MIN(versions.max, api->versions.max), theirs->max_version);
            return (int16_t)(highest >= lowest ? highest : -1);
        }
    }
    return -1;
}
