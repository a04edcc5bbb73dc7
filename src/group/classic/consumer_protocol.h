/* Decodes the consumer protocol: the subscriptions and assignments that consumers embed as bytes
 * in JoinGroup and SyncGroup. */
#pragma once

#include "klamm/protocol/messages/consumer_protocol.h"

#define KL_CONSUMER_PROTOCOL_TYPE KL_STR("consumer")

/* Decodes a version number followed by a kl_consumer_subscription or kl_consumer_assignment. The
 * message points into bytes and arena. A version above max_version is decoded as max_version, which
 * works because new versions only append fields. Returns the version used for decoding, or -1 if
 * the bytes are malformed. */
int16_t kl_consumer_protocol_decode(const struct kl_schema *schema, int16_t max_version,
                                    struct kl_bytes bytes, struct kl_arena *arena, void *message);
