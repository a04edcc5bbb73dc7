/* The quorum's request handlers, for the controller listener. The caller has already authorized
 * each request.
 * Threads: the control loop. */
#pragma once

#include "klamm/protocol/messages/add_raft_voter.h"
#include "klamm/protocol/messages/describe_quorum.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/fetch_snapshot.h"
#include "klamm/protocol/messages/quorum_greeting.h"
#include "klamm/protocol/messages/quorum_message.h"
#include "klamm/protocol/messages/remove_raft_voter.h"
#include "klamm/quorum/quorum.h"

/* Delivers a response, exactly once. response points to the response struct of the request's API,
 * and is borrowed. */
typedef void kl_quorum_reply_fn(void *arg, void *response);

struct kl_quorum_fetch;

/* Handles an observer's Fetch. The response has committed records, or tells the observer to
 * truncate, to fetch a snapshot or to ask another node. Retains request until on_reply, which never
 * runs inside this call. The returned handle is valid until on_reply. */
struct kl_quorum_fetch *kl_quorum_fetch(struct kl_quorum *quorum,
                                        const struct kl_fetch_request *request,
                                        kl_quorum_reply_fn *on_reply, void *arg);

/* Makes a delayed fetch respond without waiting any longer for records. */
void kl_quorum_fetch_stop_waiting(struct kl_quorum_fetch *fetch);

/* Handles FetchSnapshot. Retains request until on_reply. */
void kl_quorum_fetch_snapshot(struct kl_quorum *quorum,
                              const struct kl_fetch_snapshot_request *request,
                              kl_quorum_reply_fn *on_reply, void *arg);

/* Stores the full and failed log directories that a node reports in its DescribeQuorum request, so
 * that later responses list them. */
void kl_quorum_report_log_dirs(struct kl_quorum *quorum,
                               const struct kl_describe_quorum_request *request);

/* Handles DescribeQuorum. The response is allocated in arena, and also points into request. */
struct kl_describe_quorum_response
kl_quorum_describe(struct kl_quorum *quorum, const struct kl_describe_quorum_request *request,
                   struct kl_arena *arena);

/* Handle AddRaftVoter and RemoveRaftVoter. Both retain request until on_reply, which may run inside
 * the call. */
void kl_quorum_add_voter(struct kl_quorum *quorum, const struct kl_add_raft_voter_request *request,
                         kl_quorum_reply_fn *on_reply, void *arg);
void kl_quorum_remove_voter(struct kl_quorum *quorum,
                            const struct kl_remove_raft_voter_request *request,
                            kl_quorum_reply_fn *on_reply, void *arg);

/* Handle QuorumGreeting and QuorumMessage, the Klamm-specific requests that voters send each other
 * for bootstrap and for Raft. */
void kl_quorum_handle_greeting(struct kl_quorum *quorum,
                               const struct kl_quorum_greeting_request *request,
                               kl_quorum_reply_fn *on_reply, void *arg);
struct kl_quorum_message_response
kl_quorum_handle_message(struct kl_quorum *quorum, const struct kl_quorum_message_request *request);
