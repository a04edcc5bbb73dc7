/* The handlers of ShareFetch and ShareAcknowledge (KIP-932).
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/protocol/messages/share_fetch.h"

void kl_api_share_fetch(struct kl_request *request);
void kl_api_share_acknowledge(struct kl_request *request);

/* Serves either request, given in the form of a ShareFetch. respond must end the request. */
void kl_api_serve_share_request(struct kl_request *request, struct kl_share_fetch_request *body,
                                bool is_acknowledge,
                                void (*respond)(struct kl_request *request,
                                                struct kl_share_fetch_response *response));
