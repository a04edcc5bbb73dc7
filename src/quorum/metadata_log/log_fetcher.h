/* Copies the committed metadata from another controller into this node's metadata log, with the
 * requests that brokers use: Fetch for the log, and FetchSnapshot for a snapshot (KIP-630). Each
 * piece is on its way to disk before the next is requested, so memory use does not depend on the
 * size of the metadata.
 * Threads: the control loop. */
#pragma once

#include "context.h"

/* The replica id in these requests. As with Kafka's debugging replica id, a node that is not the
 * leader serves them too. A voter needs that to join a quorum that has no leader without it. */
#define KL_ANY_CONTROLLER_REPLICA_ID (-2)

struct kl_log_fetcher_options {
    /* A response has been stored. leader_id and epoch are the source's view. */
    void (*on_progress)(void *arg, int32_t leader_id, int32_t epoch);
    void *arg;
};

struct kl_log_fetcher;

/* Retains context. Threads: any. */
struct kl_log_fetcher *kl_log_fetcher_new(const struct kl_quorum_context *context,
                                          const struct kl_log_fetcher_options *options);

/* The fetcher must be stopped and idle. Threads: any, once no loop runs. */
void kl_log_fetcher_free(struct kl_log_fetcher *fetcher);

/* Keeps copying from source, until stopped or given another source. With may_replace_log, a log
 * that has diverged from the source's newer log is set aside and replaced. */
void kl_log_fetcher_follow(struct kl_log_fetcher *fetcher, const struct kl_voter *source,
                           bool may_replace_log);

/* Queues nothing more in the metadata log, and makes no more callbacks. */
void kl_log_fetcher_stop(struct kl_log_fetcher *fetcher);

/* The source's node id, or -1 while stopped. */
int32_t kl_log_fetcher_source_id(const struct kl_log_fetcher *fetcher);

/* Whether this log has reached the end that the source reported in its last response. */
bool kl_log_fetcher_is_caught_up(const struct kl_log_fetcher *fetcher);
