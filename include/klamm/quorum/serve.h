/* The quorum's answers on the controller listener. Callers have checked authorisation.
 * Threads: the control loop. */
#pragma once

#include "klamm/protocol/messages/describe_quorum.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/fetch_snapshot.h"
#include "klamm/protocol/messages/quorum_greeting.h"
#include "klamm/protocol/messages/quorum_message.h"
#include "klamm/quorum/quorum.h"

/* Runs exactly once. response, a struct of the request's API, is borrowed. */
typedef void kl_quorum_reply_fn(void *arg, void *response);

struct kl_quorum_fetch;

/* Gives an observer committed records, or tells it to truncate, to fetch a snapshot or to ask
 * another node. Retains request until on_reply, which never runs inside this call, and ends the
 * life of the result. */
struct kl_quorum_fetch *kl_quorum_fetch(struct kl_quorum *quorum,
                                        const struct kl_fetch_request *request,
                                        kl_quorum_reply_fn *on_reply, void *arg);

/* Ends the fetch's wait for records. */
void kl_quorum_fetch_hurry(struct kl_quorum_fetch *fetch);

/* Retains request until on_reply. */
void kl_quorum_fetch_snapshot(struct kl_quorum *quorum,
                              const struct kl_fetch_snapshot_request *request,
                              kl_quorum_reply_fn *on_reply, void *arg);

/* Notes the log directories that a node's request reports, for later responses to list. */
void kl_quorum_report_log_dirs(struct kl_quorum *quorum,
                               const struct kl_describe_quorum_request *request);

/* The response lives in arena, and points into request. */
struct kl_describe_quorum_response
kl_quorum_describe(struct kl_quorum *quorum, const struct kl_describe_quorum_request *request,
                   struct kl_arena *arena);

/* The two requests of Klamm's own that voters send each other. */
void kl_quorum_greet(struct kl_quorum *quorum, const struct kl_quorum_greeting_request *request,
                     kl_quorum_reply_fn *on_reply, void *arg);
struct kl_quorum_message_response
kl_quorum_receive(struct kl_quorum *quorum, const struct kl_quorum_message_request *request);
