/* The listing of delegation tokens.
 * Threads: the request's loop. */
#pragma once

#include "klamm/api/request.h"

/* Answers a DescribeDelegationToken request from a client that may use the token APIs. Consumes
 * request. */
void kl_api_describe_tokens(struct kl_request *request);
