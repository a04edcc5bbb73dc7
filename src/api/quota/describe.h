/* The DescribeClientQuotas handler.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"

void kl_api_describe_client_quotas(struct kl_request *request);
