/* Declares how a successful StreamsGroupHeartbeat is answered. */
#pragma once

#include "modern/heartbeat.h"
#include "streams/streams_group_internal.h"

/* Fills in the call's results for a member that has been reconciled. */
void kl_streams_respond(const struct kl_heartbeat *heartbeat,
                        struct kl_streams_heartbeat_call *call);
