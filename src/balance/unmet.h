/* Collects what a round of planning could not do, and words it for an operator.
 * Threads: the model's owner. */
#pragma once

#include "klamm/base/vec.h"
#include "rules.h"
#include "shares.h"

/* One kind of failure. Only its first case is named, and the others are counted. */
struct kl_failure {
    enum kl_balance_goal goal;
    enum kl_move_refusal refusal;
    const char *noun; /* What the cases are, in the plural. */
    char *first_case;
    int32_t count;
};

/* A zeroed list is empty. */
struct kl_failures {
    KL_VEC(struct kl_failure) list;
};

/* Empties the list. */
void kl_failures_fini(struct kl_failures *failures);

/* The goal could not change this partition. */
void kl_fail_partition(struct kl_failures *failures, const struct kl_model *model,
                       const struct kl_model_partition *partition, enum kl_balance_goal goal,
                       enum kl_move_refusal refusal);

/* The broker stays outside its band, for one topic or, with KL_MODEL_NONE, in total. */
void kl_fail_broker(struct kl_failures *failures, const struct kl_model *model, int32_t broker,
                    int32_t topic, enum kl_measure measure, const struct kl_load_level *level,
                    enum kl_move_refusal refusal);

/* The broker's directory stays too full, or outside its band. */
void kl_fail_dir(struct kl_failures *failures, const struct kl_model *model, int32_t broker,
                 int32_t dir, enum kl_balance_goal goal, enum kl_move_refusal refusal);

/* The goal that evens out a measure. */
enum kl_balance_goal kl_measure_goal(enum kl_measure measure);

void kl_failures_report(const struct kl_failures *failures, struct kl_balance_plan *plan,
                        struct kl_arena *arena);
