/* The DescribeAcls handler.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"

void kl_api_describe_acls(struct kl_request *request);
