/* Serves the requests that read the metadata log: Fetch and FetchSnapshot from observers, which
 * are the brokers that replicate the log without voting, and DescribeQuorum. The handlers are
 * declared in klamm/quorum/serve.h; this header is the quorum's interface to their state.
 * Threads: the control loop, except kl_observers_new and kl_observers_free. */
#pragma once

#include "context.h"
#include "replica_progress.h"

struct kl_observers;

/* Retains context. */
struct kl_observers *kl_observers_new(const struct kl_quorum_context *context);

/* No fetch may be in progress. */
void kl_observers_free(struct kl_observers *observers);

/* Retries every delayed fetch. Call it when the high watermark or the leader may have changed. */
void kl_observers_wake_fetches(struct kl_observers *observers);

/* Forgets every observer's progress. Call it when leadership changes. */
void kl_observers_clear(struct kl_observers *observers);

/* Records, for DescribeQuorum, that a controller which is not a voter has the log up to offset. */
void kl_observers_record_controller(struct kl_observers *observers,
                                    const struct kl_voter *controller, int64_t offset);

/* The quorum implements the two functions below for the handlers. */

struct kl_observers *kl_quorum_observers(struct kl_quorum *quorum);

/* Fills in the progress of a voter, which may be this node. Returns false if that node is known to
 * have no vote at present. Only on the leader. */
bool kl_quorum_describe_voter(struct kl_quorum *quorum, int32_t node_id, int64_t wall_ms,
                              struct kl_replica_progress *progress);
