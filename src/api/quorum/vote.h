/* The handler of Vote, for the API table. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/protocol/messages/vote.h"

void kl_api_vote(struct kl_request *request);
