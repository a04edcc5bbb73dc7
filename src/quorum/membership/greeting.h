/* QuorumGreeting, with which one controller asks another about its log and its quorum.
 * Threads: the control loop. */
#pragma once

#include "context.h"
#include "klamm/net/client.h"
#include "klamm/protocol/messages/quorum_greeting.h"

/* The protocol_level in the requests between controllers. A release at level 0 needs all the
 * metadata in one message, and takes its voters from its file. At level 1 a controller fetches the
 * metadata in pieces, and follows the VotersRecord. */
#define KL_QUORUM_PROTOCOL_LEVEL 1

/* Describes this node to greeter_id, except for the fields that only a backend knows. The response
 * is allocated in arena. */
struct kl_quorum_greeting_response
kl_greeting_describe_self(const struct kl_quorum_context *context, int32_t greeter_id,
                          struct kl_arena *arena);

/* Greets the client's peer, and calls kl_quorum_begin_work, which on_reply must end. */
void kl_greeting_send(const struct kl_quorum_context *context, struct kl_client *client,
                      int64_t timeout_ms, void (*on_reply)(void *arg, struct kl_reply *reply),
                      void *arg);
