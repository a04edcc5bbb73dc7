/* Which controller to talk to. It goes by this node's own voter, and by the metadata fetches,
 * since no other answers name the leader. It does no I/O.
 * Threads: the control loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/config/node.h"

struct kl_locator {
    const struct kl_node_config *node;
    size_t cursor; /* Into the configured controllers. */

    int32_t epoch; /* The highest heard of. */
    int32_t id;    /* The target's; -1 while a bootstrap server has not said. */
    char *host;    /* NULL for a sole voter without a listener. */
    uint16_t port;
    bool is_local;       /* The target is this node, whatever id an answer has named since. */
    uint64_t generation; /* Changes with the way to the target. */

    bool is_confirmed;  /* The target's last answer was the leader's. */
    int64_t lost_at_ms; /* Since when it has not been. */
};

/* Retains node. A voter starts with itself. */
void kl_locator_init(struct kl_locator *locator, const struct kl_node_config *node, int64_t now_ms);
void kl_locator_fini(struct kl_locator *locator);

/* The target answered as the leader. */
void kl_locator_confirm(struct kl_locator *locator, int32_t leader_id);

/* The target failed, or knows of no leader: turns to the next configured controller. */
void kl_locator_try_next(struct kl_locator *locator, int64_t now_ms);

/* What a refusal says about the leader. The host is null if it gave no address. */
struct kl_controller_hint {
    int32_t id;
    int32_t epoch;
    struct kl_str host;
    int32_t port;
};

/* Turns to the leader that the hint names, if it is neither stale nor unknown, and otherwise
 * moves on. True if the hint had a new epoch with a leader, so that there is no need to pause. */
bool kl_locator_apply_hint(struct kl_locator *locator, const struct kl_controller_hint *hint,
                           int64_t now_ms);
