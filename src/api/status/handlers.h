/* The handlers of the requests with which nodes measure lag and gather the status page.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"

void kl_api_describe_backlog(struct kl_request *request);
