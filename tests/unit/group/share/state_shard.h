/* Runs the share coordinator's state machine on a log that the test controls. It takes its topics,
 * settings and clock from the group fixture. */
#pragma once

#include "../fixture.h"
#include "klamm/share/state_machine.h"

struct state_replica {
    void *state;
    struct kl_share_memory memory;
};

struct state_shard {
    KL_VEC(struct kl_coordinator_record) log; /* Indexed by offset. */
    int64_t log_start_offset;
    struct state_replica *leader;
};

extern struct state_shard shard;

/* These two also start and stop the group fixture. */
void shard_start(void);
void shard_stop(void);

/* Loads a new state from the log's start offset on. */
struct state_replica *state_replica_load(void);
void state_replica_free(struct state_replica *replica);

/* Replaces the leader with a state loaded from the log, and activates it. */
void shard_fail_over(void);

/* Runs the request, gives it its outcome, and returns its error. */
enum kl_wire_error serve(struct kl_share_request *request);

/* Runs prune calls until one is finished, and raises the log start offset. */
void shard_prune(void);

/* Returns every share-partition of the replica as text, in the order of their keys. */
const char *state_text(const struct state_replica *replica);
