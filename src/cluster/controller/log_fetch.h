/* A Fetch of the metadata log, and what its response says. Threads: any. */
#pragma once

#include "controller/locator.h"
#include "klamm/protocol/messages/fetch.h"

#define KL_LOG_FETCH_VERSIONS ((struct kl_versions){ 13, 18 })

/* The request, with the memory that it points to. */
struct kl_log_fetch {
    struct kl_fetch_request request;
    struct kl_fetch_request_topic topic;
    struct kl_fetch_request_partition partition;
};

/* NULL if the response has an error of its own, or is not about one partition. */
const struct kl_fetch_response_partition *
kl_log_fetch_result(const struct kl_fetch_response *response);

/* Points into response, which must have a result. */
struct kl_controller_hint kl_log_fetch_hint(const struct kl_fetch_response *response);
