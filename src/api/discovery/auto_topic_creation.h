/* Creates the topics that a Metadata request found missing. Kafka answers at once that they are
 * unknown; waiting a moment for them spares the client its back-off.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/protocol/messages/metadata.h"

/* Orders each of topics whose error is UNKNOWN_TOPIC_OR_PARTITION, and returns false if there is
 * none. Otherwise on_done runs later, once: when all exist or were refused, which replaces their
 * errors, or when the client should be kept waiting no longer. */
bool kl_api_auto_create_topics(struct kl_request *request,
                               struct kl_metadata_response_topic_array topics,
                               void (*on_done)(void *arg), void *arg);
