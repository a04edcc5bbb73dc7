/* Controller discovery: polls all known controllers in parallel for the quorum's leader,
 * while a metadata request is overdue. A frozen controller never responds, and a broker that
 * waited for a request timeout on each of two frozen controllers would be fenced.
 * Threads: the control loop; any for new and free. */
#pragma once

#include "context.h"
#include "controller/log_fetch.h"

struct kl_discovery;

/* Retains locator, for the voters that it knows. fill_fetch builds the Fetch request that a poll
 * sends. on_hint receives the leader that each response names. */
struct kl_discovery *
kl_discovery_new(struct kl_cluster_context *context, const struct kl_locator *locator,
                 void (*fill_fetch)(void *arg, struct kl_log_fetch *fetch),
                 void (*on_hint)(void *arg, const struct kl_controller_hint *hint), void *arg);
void kl_discovery_free(struct kl_discovery *discovery);

/* Starts polling after delay_ms. */
void kl_discovery_schedule(struct kl_discovery *discovery, int64_t delay_ms);
/* Stops polling and closes the connections. */
void kl_discovery_cancel(struct kl_discovery *discovery);
/* Starts polling, and makes the two functions above do nothing from now on. */
void kl_discovery_poll_until_stopped(struct kl_discovery *discovery);
/* Stops polling unconditionally. */
void kl_discovery_stop(struct kl_discovery *discovery);

/* Whether so many controllers refuse connections that the quorum cannot have a leader. */
bool kl_discovery_is_quorum_down(const struct kl_discovery *discovery);
