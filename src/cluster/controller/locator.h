/* Tracks which controller the broker sends its requests to, called the target. It learns the leader
 * from this node's own voter and from metadata Fetch responses, because no other response names the
 * leader. It does no I/O.
 * Threads: the control loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/config/node.h"
#include "klamm/metadata/voters.h"

struct kl_locator {
    const struct kl_node_config *node;
    struct kl_voter_set recorded; /* From the metadata's VotersRecord, if it has one. */
    bool is_record_authoritative;
    size_t cursor;       /* For round-robin retries over node->voters, and then recorded. */
    unsigned hint_count; /* The hints in this epoch since the target was last confirmed. */

    int32_t epoch; /* The highest epoch in which a leader was named. */
    /* The target's node id; -1 for a bootstrap server whose id is not known yet. */
    int32_t id;
    char *host; /* NULL for a sole voter without a listener. */
    uint16_t port;
    /* The target is this node's own controller, even if a response has since changed id. */
    bool is_local;
    /* Incremented when the target's address changes, so that clients reconnect. */
    uint64_t generation;

    bool is_confirmed;  /* The target's last response showed that it is the leader. */
    int64_t lost_at_ms; /* When is_confirmed last became false. */
};

/* Retains node. The first target is this node if it is a voter, else the first configured
 * controller. */
void kl_locator_init(struct kl_locator *locator, const struct kl_node_config *node, int64_t now_ms);
void kl_locator_fini(struct kl_locator *locator);

/* Takes the voters from the newest metadata. They may have changed since the file was written. */
void kl_locator_set_image(struct kl_locator *locator, const struct kl_image *image);

/* Records that the target responded as the leader. */
void kl_locator_confirm(struct kl_locator *locator, int32_t leader_id);

/* Makes the next known controller the target. Call it when the target fails or knows no
 * leader. */
void kl_locator_try_next(struct kl_locator *locator, int64_t now_ms);

/* The current leader according to a Fetch response. host is null if the response gave no
 * address. */
struct kl_controller_hint {
    int32_t id;
    int32_t epoch;
    struct kl_str host;
    int32_t port;
};

/* Makes the hinted leader the target. If the hint is stale or names no leader, tries the next
 * controller instead. Returns true if the hint names a leader in a new epoch, in which case the
 * caller need not back off. */
bool kl_locator_apply_hint(struct kl_locator *locator, const struct kl_controller_hint *hint,
                           int64_t now_ms);
