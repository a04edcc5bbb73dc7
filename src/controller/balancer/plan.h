/* One plan in the controller's memory, from the request for it until it expires: the brokers'
 * reports, the planner's result, and the moves in the form in which they are stored.
 * Threads: the control loop, except that a worker owns the arena, the inputs and the results during
 * KL_PLAN_COMPUTING. */
#pragma once

#include "klamm/base/executor.h"
#include "klamm/base/ref.h"
#include "klamm/base/vec.h"
#include "klamm/controller/balancer_policy.h"
#include "klamm/controller/operation.h"
#include "klamm/protocol/messages/balancer.h"
#include "klamm/protocol/messages/report_load.h"

/* Bounds a plan's response and its records in the metadata log. */
#define KL_MAX_PLAN_MOVES 50000

enum kl_plan_stage {
    KL_PLAN_QUEUED,
    KL_PLAN_COLLECTING, /* The brokers are asked for their reports. */
    KL_PLAN_COMPUTING,
    KL_PLAN_READY,
};

struct kl_load_report {
    int32_t broker_id;
    bool is_complete;
    KL_VEC(struct kl_report_load_request_directory) directories;
    KL_VEC(struct kl_report_load_request_replica) replicas;
};

struct kl_plan {
    struct kl_ref ref;
    _Atomic(enum kl_plan_stage) stage;
    int64_t id;
    int64_t stage_since_ms;
    int64_t previous_plan_id; /* The last plan that had ended when this one was computed, or 0. */
    struct kl_arena arena;
    struct kl_job job;

    /* The inputs. */
    struct kl_plan_moves_request request;
    /* For a periodic check, in which the policy chooses request.kind. */
    bool is_check;
    struct kl_balancer_history history;
    struct kl_i32_array gone_brokers;
    /* These three are released when the plan has been computed. */
    const struct kl_image *image;
    struct kl_config *config;
    KL_VEC(struct kl_load_report) reports;

    /* The results. */
    struct kl_api_error outcome;
    struct kl_plan_moves_response response;
    struct kl_moves moves;     /* Parallel to response.moves. */
    bool may_start;            /* For a check: see struct kl_balancer_attempt. */
    const char *waits_because; /* For a check: see struct kl_balancer_choice. */
};

/* Copies request. The caller owns one reference. */
struct kl_plan *kl_plan_new(int64_t id, const struct kl_plan_moves_request *request);

/* Threads: any. */
void kl_plan_release(void *plan);

/* Returns NULL if the broker has sent nothing. */
struct kl_load_report *kl_plan_report(const struct kl_plan *plan, int32_t broker_id);

/* The work of plan->job. Computes the results, sets KL_PLAN_READY and releases one reference. */
void kl_plan_compute(struct kl_job *job);
