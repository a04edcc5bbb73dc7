/* Holds a Fetch request for the metadata log, and extracts the result from its response.
 * Threads: any. */
#pragma once

#include "controller/locator.h"
#include "klamm/protocol/messages/fetch.h"

#define KL_LOG_FETCH_VERSIONS ((struct kl_versions){ 13, 18 })

/* A Fetch request, together with the one topic and partition that it points to. */
struct kl_log_fetch {
    struct kl_fetch_request request;
    struct kl_fetch_request_topic topic;
    struct kl_fetch_request_partition partition;
};

/* The response's only partition. NULL if it has a top-level error, or not exactly one partition. */
const struct kl_fetch_response_partition *
kl_log_fetch_result(const struct kl_fetch_response *response);

/* The leader that response names. The hint points into response, for which kl_log_fetch_result must
 * not be NULL. */
struct kl_controller_hint kl_log_fetch_hint(const struct kl_fetch_response *response);
