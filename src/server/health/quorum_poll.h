/* Asks the active controller for the state of the quorum once a second, and keeps the answer, so
 * that a health check over HTTP never waits for another node. The same request reports this node's
 * full and failed log directories, and Klamm's controller answers with those of every node.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include "klamm/api/services.h"
#include "klamm/base/loop.h"
#include "klamm/config/node.h"
#include "klamm/server/health.h"

struct kl_quorum_poll;

/* Retains all three. Threads: any. */
struct kl_quorum_poll *kl_quorum_poll_new(const struct kl_services *services,
                                          const struct kl_node_config *node, struct kl_loop *loop);

/* The node's roles have started. */
void kl_quorum_poll_start(struct kl_quorum_poll *poll);

/* Before they stop. */
void kl_quorum_poll_stop(struct kl_quorum_poll *poll);

/* Threads: any, once the loops have stopped and settled. */
void kl_quorum_poll_free(struct kl_quorum_poll *poll);

/* Adds what the newest answer shows. Threads: any. */
void kl_quorum_poll_check(struct kl_quorum_poll *poll, struct kl_health *health);

/* Whether this node is no voter, or has been a sound one since it started and has not now been
 * unsound for longer than an election explains. Threads: any. */
bool kl_quorum_poll_is_own_voter_ready(struct kl_quorum_poll *poll);
