/* Auto topic creation for Metadata requests (auto.create.topics.enable). Kafka responds immediately
 * that the topics are unknown. Klamm waits briefly for their creation, which saves the client a
 * retry back-off.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/protocol/messages/metadata.h"

/* Starts creating each of topics whose error is UNKNOWN_TOPIC_OR_PARTITION. Returns false if it
 * started none. Otherwise on_done runs once, later: when every creation has ended, when the wait
 * times out, or when the client disconnects. A topic that the controller rejects gets the
 * controller's error. */
bool kl_api_auto_create_topics(struct kl_request *request,
                               struct kl_metadata_response_topic_array topics,
                               void (*on_done)(void *arg), void *arg);
