/* Completes a Produce request once every partition has its result.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/protocol/messages/produce.h"

/* Sends response, after adapting its error codes to the request's version and adding the current
 * leader to each NOT_LEADER_OR_FOLLOWER error (KIP-951). With acks=0 it sends nothing, and closes
 * the connection if a partition failed. Consumes request. */
void kl_produce_respond(struct kl_request *request, struct kl_produce_response *response);
