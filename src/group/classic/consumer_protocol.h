/* Decodes the consumer protocol: the subscriptions and assignments that consumers embed as bytes
 * in JoinGroup and SyncGroup. */
#pragma once

#include "klamm/protocol/messages/consumer_protocol.h"

#define KL_CONSUMER_PROTOCOL_TYPE KL_STR("consumer")

/* Decodes a version and a kl_consumer_subscription or kl_consumer_assignment, which then points
 * into bytes and arena. Versions above max_version are read as that one, since each only adds
 * fields at the end. Returns the version as it was read, or -1 if the bytes are malformed. */
int16_t kl_consumer_protocol_decode(const struct kl_schema *schema, int16_t max_version,
                                    struct kl_bytes bytes, struct kl_arena *arena, void *message);
