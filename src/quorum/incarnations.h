/* Tracks which process is the real instance of each voter. A process started from a copy of a
 * voter's directory has the same node id, directory id and raft id, so none of those ids identifies
 * the process. The real voter is the process that responds at the voter's address. Each process
 * picks a random incarnation id at startup, and includes it in its requests and responses. A
 * request is accepted only if its incarnation id equals the id in the responses from that address.
 *
 * Releases that predate incarnation ids send zero in both places, and so pass the same check.
 * Threads: any. */
#pragma once

#include <pthread.h>

#include "klamm/base/uuid.h"
#include "membership/voter_registry.h"

enum kl_incarnation_status {
    KL_INCARNATION_CURRENT,
    KL_INCARNATION_UNVERIFIED, /* Usually a voter that has just restarted. */
    /* A different process responded at the address after this one had sent a request. */
    KL_INCARNATION_DUPLICATE,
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
    int32_t own_node_id;
    pthread_mutex_t mutex;
    struct kl_voter_incarnation voters[2 * KL_MAX_PEERS]; /* The oldest entry is overwritten. */
    size_t added_total;
};

void kl_incarnations_init(struct kl_incarnations *incarnations, int32_t own_node_id);
void kl_incarnations_fini(struct kl_incarnations *incarnations);

/* Record the id of the process at a voter's address, and the id of a process that was found not to
 * be at it. */
void kl_incarnations_set_current(struct kl_incarnations *incarnations, int32_t node_id,
                                 struct kl_uuid id);
void kl_incarnations_set_duplicate(struct kl_incarnations *incarnations, int32_t node_id,
                                   struct kl_uuid id);

enum kl_incarnation_status kl_incarnations_check(struct kl_incarnations *incarnations,
                                                 int32_t node_id, struct kl_uuid id);

/* Whether a controller registration with this incarnation id may replace a voter's current
 * registration. True if the id is that of the process at the voter's address, or if that process
 * sends no incarnation id. */
bool kl_incarnations_may_register(struct kl_incarnations *incarnations, int32_t node_id,
                                  struct kl_uuid id);
