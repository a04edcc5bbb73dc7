/* What a client says on a new connection before it can carry requests: it asks for the peer's
 * versions. The greeting has one request outstanding at a time, and does no I/O.
 * Threads: owner only. */
#pragma once

#include "klamm/protocol/messages/api_versions.h"
#include "wire.h"

/* Zeroed is ready. */
struct kl_greeting {
    struct kl_response *versions; /* The peer's ApiVersions response, once it came. */
    int32_t correlation_id;
};

void kl_greeting_fini(struct kl_greeting *greeting);

/* Encodes the first request. */
void kl_greeting_begin(struct kl_greeting *greeting, struct kl_str client_id, struct kl_chain *out);

/* Consumes response. KL_OK when the greeting is over. */
KL_MUST_USE enum kl_status kl_greeting_continue(struct kl_greeting *greeting,
                                                struct kl_response *response,
                                                struct kl_error *error);

/* The highest of versions that both we and the peer speak, or -1. */
int16_t kl_greeting_version(const struct kl_greeting *greeting, const struct kl_api_schema *api,
                            struct kl_versions versions);
