/* Emits the records that store the balancer's state, which klamm/metadata/balancer.h reads. None of
 * these functions refreshes op->image.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"
#include "klamm/metadata/balancer.h"

void kl_emit_plan(struct kl_operation *op, const struct kl_plan_record *plan);

/* Stores a plan's moves, several to a record. The queue must be empty. */
void kl_emit_queue(struct kl_operation *op, struct kl_moves moves);

/* Returns the queued moves from position first on, as many as are in the same record, and deletes
 * the records before that one. */
struct kl_moves kl_queue_advance(struct kl_operation *op, int32_t first);

void kl_emit_queue_removal(struct kl_operation *op);

void kl_emit_running_move(struct kl_operation *op, struct kl_move_record *move);
void kl_emit_running_move_removal(struct kl_operation *op, const struct kl_move_record *move);

/* Does nothing if the broker already has that mark. */
void kl_emit_broker_mark(struct kl_operation *op, int32_t broker_id, enum kl_broker_mark mark);

/* The brokers that have a mark, which need not be registered. */
struct kl_broker_ids kl_marked_brokers(const struct kl_image *image, struct kl_arena *arena);
