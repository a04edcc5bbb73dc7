/* Carries out one move of a plan: its reassignment, its moves between directories, and then its
 * leader change. What is left to do follows from the metadata alone, so any controller can go on.
 *
 * A reassignment drops its old replicas only when all the new ones are in sync, so a move never
 * drops the only copy of a record.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"
#include "klamm/metadata/balancer.h"

enum kl_move_state {
    KL_MOVE_COPYING,
    KL_MOVE_WAITING, /* For a broker, which is blocking_broker_id. */
    KL_MOVE_DONE,
    KL_MOVE_FAILED,
};

struct kl_move_status {
    enum kl_move_state state;
    struct kl_str why; /* What the move waits for, or why it has failed. */
    int32_t blocking_broker_id;
};

/* Returns the state that the metadata shows, and changes nothing. */
struct kl_move_status kl_move_examine(struct kl_operation *op, const struct kl_move_record *move);

/* Does whatever the move can do now, which may set move->is_started. Refreshes op->image. */
struct kl_move_status kl_move_advance(struct kl_operation *op, struct kl_move_record *move);

/* Gives the partition its old replicas back. Returns false, and lets the reassignment go on, if the
 * partition already depends on a new replica. Refreshes op->image. */
bool kl_move_revert(struct kl_operation *op, const struct kl_move_record *move);

/* Elects move->leader, if it is in sync and not drained. Refreshes op->image. */
void kl_move_elect_leader(struct kl_operation *op, const struct kl_move_record *move);

/* Returns "topic-partition", for messages. */
struct kl_str kl_move_name(struct kl_operation *op, const struct kl_move_record *move);

/* Whether the move copies a replica to that broker, or between its directories. */
bool kl_move_copies_to(const struct kl_move_record *move, int32_t broker_id);

/* The leader that the move's new replicas copy from, or -1 if there is no leader or no new replica.
 */
int32_t kl_move_source(const struct kl_image *image, const struct kl_move_record *move);
