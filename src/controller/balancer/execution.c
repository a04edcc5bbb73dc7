/* Starts, advances and ends the running plan. */
#include "balancer/execution.h"

#include <inttypes.h>

#include "balancer/metrics.h"
#include "balancer/move.h"
#include "balancer/records.h"
#include "core/soft_state.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"

/* These bound the work of one step, and keep its records within one batch, which commits
 * atomically. */
#define MAX_RUNNING_MOVES 1000
#define MAX_STARTS_PER_STEP 100

#define MAX_STORED_FAILURES 20
#define MAX_FAILURE_CHARS 500

struct step {
    struct kl_operation *op;
    struct kl_plan_record *plan;
    KL_VEC(struct kl_move_record) running;
};

struct kl_plan_record *kl_running_plan(struct kl_operation *op)
{
    struct kl_plan_record *plan = kl_image_plan(op->image, op->arena);
    return plan && plan->state == KL_PLAN_RUNNING ? plan : NULL;
}

void kl_execution_start(struct kl_operation *op, struct kl_plan_record *plan, struct kl_moves moves)
{
    const struct kl_config *config = kl_effective_config(op);
    if (plan->throttle_bytes_per_s < 0) {
        plan->throttle_bytes_per_s = kl_config_long(config, KL_SET_KLAMM_BALANCER_THROTTLE);
    }
    if (plan->max_moves_per_broker < 0) {
        plan->max_moves_per_broker = kl_config_int(config, KL_SET_KLAMM_BALANCER_MAX_MOVES);
    }
    plan->state = KL_PLAN_RUNNING;
    plan->total_moves = (int32_t)moves.count;
    KL_EACH(move, moves) {
        plan->total_bytes += move->copy_bytes;
    }
    /* A large queue spans batches. The plan comes last, so a failover in between leaves only queue
     * records, which are removed here the next time. */
    kl_emit_queue_removal(op);
    kl_emit_queue(op, moves);
    kl_emit_plan(op, plan);
    if (kl_operation_takes_effect(op)) {
        KL_INFO(CONTROLLER, "started a plan to %s: %d moves that copy %" PRId64 " bytes",
                kl_plan_kind_name(plan->kind), plan->total_moves, plan->total_bytes);
        kl_balancer_count_plan(plan->kind);
    }
}

static void note_failure(struct kl_operation *op, struct kl_plan_record *plan,
                         const struct kl_move_record *move, struct kl_str why)
{
    const struct kl_str failure = kl_arena_format(
        op->arena, "%s: %.*s", kl_move_name(op, move).data, MAX_FAILURE_CHARS, why.data);
    KL_LOG_LIMITED(CONTROLLER, WARN, "could not move %s", failure.data);
    if (plan->failures.count < MAX_STORED_FAILURES) {
        *kl_str_push(op->arena, &plan->failures) = failure;
    }
}

static void end_move(struct step *step, const struct kl_move_record *move,
                     struct kl_move_status status)
{
    struct kl_operation *op = step->op;
    if (status.state == KL_MOVE_DONE) {
        step->plan->done_moves++;
        step->plan->ended_bytes += move->copy_bytes;
    } else {
        const char *rest =
            kl_move_revert(op, move) ? "" : "; its reassignment goes on, to keep the new replica";
        note_failure(op, step->plan, move,
                     kl_arena_format(op->arena, "%s%s", status.why.data, rest));
        step->plan->failed_moves++;
        step->plan->total_bytes -= move->copy_bytes;
    }
    kl_balancer_count_move(status.state == KL_MOVE_DONE, move->copy_bytes);
    kl_progress_forget(&op->soft->balancer.progress, move);
}

/* Turns the status of an unfinished move into a failure if there is no point in waiting for it. A
 * broker that has been down for the whole timeout fails its later moves at once, so that each does
 * not take another timeout. */
static struct kl_move_status check_progress(struct kl_operation *op,
                                            const struct kl_move_record *move,
                                            struct kl_move_status status)
{
    struct kl_balancer *balancer = &op->soft->balancer;
    const struct kl_move_progress *progress = kl_progress_of(&balancer->progress, move, op->now_ms);
    const int64_t timeout_ms =
        kl_config_long(kl_effective_config(op), KL_SET_KLAMM_BALANCER_MOVE_TIMEOUT_MS);
    const bool is_waiting = status.state == KL_MOVE_WAITING;
    const int32_t full_broker_id = kl_progress_broker_without_room(progress, move);
    if (full_broker_id >= 0) {
        status.state = KL_MOVE_FAILED;
        status.why = kl_arena_format(op->arena, "broker %d has no room for it", full_broker_id);
    } else if (op->now_ms - progress->advanced_ms >= timeout_ms ||
               (is_waiting && status.blocking_broker_id >= 0 &&
                kl_absence_ms(&balancer->absences, op->image, status.blocking_broker_id,
                              op->now_ms) >= timeout_ms)) {
        status.state = KL_MOVE_FAILED;
        status.why = is_waiting
                         ? kl_arena_format(op->arena, "gave up waiting for %s", status.why.data)
                         : KL_STR("the copy did not catch up for klamm.balancer.move.timeout."
                                  "ms; the throttle may be below the partition's write rate");
    }
    return status;
}

/* Advances a move, and either ends it or keeps it among the running moves. */
static void run_move(struct step *step, struct kl_move_record *move, bool is_stored)
{
    const bool was_started = move->is_started;
    struct kl_move_status status = kl_move_advance(step->op, move);
    if (status.state == KL_MOVE_COPYING || status.state == KL_MOVE_WAITING) {
        status = check_progress(step->op, move, status);
    }
    if (status.state == KL_MOVE_DONE || status.state == KL_MOVE_FAILED) {
        end_move(step, move, status);
        if (is_stored) {
            kl_emit_running_move_removal(step->op, move);
        }
        return;
    }
    if (!is_stored || move->is_started != was_started) {
        kl_emit_running_move(step->op, move);
    }
    KL_VEC_PUSH(&step->running, *move);
}

/* The copies from one leader share its throttle, so too many of them would all time out. */
static bool is_source_busy(const struct step *step, const struct kl_move_record *move)
{
    const int32_t source_id = kl_move_source(step->op->image, move);
    if (source_id < 0) {
        return false;
    }
    int32_t copies = 0;
    KL_EACH(other, step->running) {
        copies += kl_move_source(step->op->image, other) == source_id;
    }
    return copies >= step->plan->max_moves_per_broker;
}

static bool may_start(const struct step *step, const struct kl_move_record *move)
{
    if (step->running.count >= MAX_RUNNING_MOVES ||
        (step->running.count > 0 && step->running.items[0].stage != move->stage)) {
        return false;
    }
    KL_EACH(id, move->new_replicas) {
        if (!kl_move_copies_to(move, *id)) {
            continue;
        }
        int32_t copies = 0;
        KL_EACH(other, step->running) {
            copies += kl_move_copies_to(other, *id);
        }
        if (copies >= step->plan->max_moves_per_broker) {
            return false;
        }
    }
    return !is_source_busy(step, move);
}

/* Returns true if it stopped only to bound the work of this step. */
static bool start_moves(struct step *step)
{
    struct kl_plan_record *plan = step->plan;
    const struct kl_moves queued = kl_queue_advance(step->op, plan->started_moves);
    if (queued.count == 0) {
        /* This changes nothing unless a record of the queue could not be decoded. */
        plan->failed_moves += plan->total_moves - plan->started_moves;
        plan->started_moves = plan->total_moves;
        return false;
    }
    for (size_t i = 0; i < queued.count && i < MAX_STARTS_PER_STEP; i++) {
        struct kl_move_record *move = &queued.items[i];
        if (!may_start(step, move)) {
            return false;
        }
        plan->started_moves++;
        if (move->stage > 0 && plan->failed_moves > 0) {
            const struct kl_str why = KL_STR("it needs the space that a failed move was to free");
            end_move(step, move, (struct kl_move_status){ KL_MOVE_FAILED, why, -1 });
        } else {
            run_move(step, move, false);
        }
    }
    return true;
}

static void end_plan(struct kl_operation *op, struct kl_plan_record *plan, enum kl_plan_state state)
{
    kl_operation_refresh(op);
    kl_emit_queue_removal(op);
    plan->state = (int8_t)state;
    plan->end_timestamp = op->wall_ms;
    kl_progress_fini(&op->soft->balancer.progress);
    KL_INFO(CONTROLLER, "the plan to %s has ended (%s): %d of %d moves done, %d failed",
            kl_plan_kind_name(plan->kind), kl_plan_state_name(state), plan->done_moves,
            plan->total_moves, plan->failed_moves);
}

bool kl_execution_step(struct kl_operation *op, struct kl_plan_record *plan)
{
    const struct kl_plan_record before = *plan;
    struct step step = { .op = op, .plan = plan };
    const struct kl_moves running = kl_image_running_moves(op->image, op->arena);
    KL_EACH(move, running) {
        run_move(&step, move, true);
    }
    const bool has_more = start_moves(&step);
    if (step.running.count == 0 && plan->started_moves == plan->total_moves) {
        end_plan(op, plan, plan->failed_moves > 0 ? KL_PLAN_FAILED : KL_PLAN_DONE);
    }
    if (plan->state != before.state || plan->started_moves != before.started_moves ||
        plan->done_moves != before.done_moves || plan->failed_moves != before.failed_moves) {
        kl_emit_plan(op, plan);
    }
    KL_VEC_FINI(&step.running);
    kl_operation_refresh(op);
    return has_more && plan->state == KL_PLAN_RUNNING;
}

void kl_execution_cancel(struct kl_operation *op, struct kl_plan_record *plan)
{
    const struct kl_moves running = kl_image_running_moves(op->image, op->arena);
    KL_EACH(move, running) {
        if (!kl_move_revert(op, move)) {
            note_failure(op, plan, move,
                         KL_STR("its reassignment goes on, to keep the new replica"));
        }
        kl_emit_running_move_removal(op, move);
    }
    end_plan(op, plan, KL_PLAN_CANCELLED);
    kl_emit_plan(op, plan);
}

int64_t kl_execution_copied_bytes(struct kl_operation *op, const struct kl_plan_record *plan)
{
    int64_t copied_bytes = plan->ended_bytes;
    const struct kl_moves running = kl_image_running_moves(op->image, op->arena);
    KL_EACH(move, running) {
        copied_bytes += kl_progress_copied_bytes(&op->soft->balancer.progress, move);
    }
    return copied_bytes;
}
