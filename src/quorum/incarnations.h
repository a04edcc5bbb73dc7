/* Tracks which process is each voter. A copy of a voter's directory has the same node id,
 * directory id and raft id, so none of those identifies the process. The voter is the process
 * that answers at its address in controller.quorum.voters. Each process draws an incarnation id
 * when it starts, and puts it in its requests and in its responses; a request counts only if its
 * id is the one that the responses from that address carry.
 *
 * A release without incarnation ids sends zero in both, which matches in the same way.
 * Threads: any. */
#pragma once

#include <pthread.h>

#include "klamm/base/uuid.h"
#include "klamm/base/vec.h"
#include "klamm/config/node.h"

enum kl_incarnation_status {
    KL_INCARNATION_CURRENT,
    KL_INCARNATION_UNVERIFIED, /* Usually a voter that has just restarted. */
    KL_INCARNATION_DUPLICATE,  /* Another process answered after this one had been heard. */
};

struct kl_voter_incarnation {
    int32_t node_id;
    bool has_current;
    struct kl_uuid current;
    bool has_duplicate;
    struct kl_uuid duplicate;
};

struct kl_incarnations {
    struct kl_uuid own; /* Immutable. */

    /* Private. */
    pthread_mutex_t mutex;
    KL_VEC(struct kl_voter_incarnation) voters;
};

void kl_incarnations_init(struct kl_incarnations *incarnations, const struct kl_node_config *node);
void kl_incarnations_fini(struct kl_incarnations *incarnations);

/* Both take the node id of a voter. */
void kl_incarnations_set_current(struct kl_incarnations *incarnations, int32_t node_id,
                                 struct kl_uuid id);
void kl_incarnations_set_duplicate(struct kl_incarnations *incarnations, int32_t node_id,
                                   struct kl_uuid id);

enum kl_incarnation_status kl_incarnations_check(struct kl_incarnations *incarnations,
                                                 int32_t node_id, struct kl_uuid id);

/* Whether a controller registration under this incarnation id may replace the node's present one.
 * It may if the node is not a voter, or if the process at its address sends no incarnation id. */
bool kl_incarnations_may_register(struct kl_incarnations *incarnations, int32_t node_id,
                                  struct kl_uuid id);
