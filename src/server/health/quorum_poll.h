/* Sends DescribeQuorum to the active controller once a second and caches the response, so that an
 * HTTP health check never waits for another node. The request also reports this node's full and
 * failed log directories, and a Klamm controller responds with those of every node.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include "klamm/api/services.h"
#include "klamm/base/loop.h"
#include "klamm/config/node.h"
#include "klamm/server/health.h"

struct kl_quorum_poll;

/* Retains services, node and loop.
 * Threads: any. */
struct kl_quorum_poll *kl_quorum_poll_new(const struct kl_services *services,
                                          const struct kl_node_config *node, struct kl_loop *loop);

/* Call this after the broker and controller roles have started. */
void kl_quorum_poll_start(struct kl_quorum_poll *poll);

/* Call this before the broker and controller roles stop. */
void kl_quorum_poll_stop(struct kl_quorum_poll *poll);

/* Threads: any, once the loops have stopped and their pending completions have run. */
void kl_quorum_poll_free(struct kl_quorum_poll *poll);

/* Adds the quorum's problems to health, based on the latest response.
 * Threads: any. */
void kl_quorum_poll_check(struct kl_quorum_poll *poll, struct kl_health *health);

/* Returns a copy of the latest response, however old, or NULL if there has been none.
 * Threads: any. */
const struct kl_describe_quorum_response *kl_quorum_poll_last_response(struct kl_quorum_poll *poll,
                                                                       struct kl_arena *arena);

/* Returns true if this node is not a voter. A voter is ready if it has been healthy at some point
 * since it started, and has not now been unhealthy for longer than an election could explain.
 * Threads: any. */
bool kl_quorum_poll_is_own_voter_ready(struct kl_quorum_poll *poll);
