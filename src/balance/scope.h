/* Evens out one measure between the brokers, for one topic or for the whole cluster. It repeatedly
 * takes the broker that is furthest outside its band, and asks a role's strategy for a step.
 * Threads: the model's owner. */
#pragma once

#include "unmet.h"

/* The most candidates that are compared for one step. */
#define KL_SAMPLE_SIZE 48

/* One replica, or one partition's leadership, going from one broker to another. */
struct kl_step {
    struct kl_model_partition *partition;
    int32_t from;
    int32_t to;
    int32_t dir;       /* For a replica: its new directory. */
    size_t position;   /* For a replica: its place among from's partitions in the scope. */
    double cost;       /* Zero or less if the step only revises an earlier one. */
    double topic_gain; /* How much more even it makes the partition's topic. */
    double topic_gap;  /* How many more of the topic from has than to, beyond their shares. */
};

struct kl_sample {
    struct kl_step items[KL_SAMPLE_SIZE];
    size_t count;
};

struct kl_scope_broker {
    KL_VEC(struct kl_model_partition *) partitions; /* Those of which it has a replica. */
    size_t heavy_count; /* The list began with this many, each over 1% of its share. */
    struct kl_load_level level;
    uint64_t closed_racks; /* A bit for each rack to which none of its replicas could go. */
    bool is_full;          /* It had room for none of the replicas that were offered to it. */
    bool takes_part;
    bool is_stuck; /* No step was found for it. */
};

struct kl_scope;

struct kl_strategy {
    enum kl_load_role role;
    /* Brings the broker nearer to its band, and returns whether it could. */
    bool (*improve)(struct kl_scope *scope, int32_t broker);
    /* Why improve could not. */
    enum kl_move_refusal (*explain)(struct kl_scope *scope, int32_t broker);
};

struct kl_scope {
    struct kl_model *model;
    const struct kl_strategy *strategy;
    enum kl_measure measure;
    int32_t topic; /* KL_MODEL_NONE for the whole cluster. */
    struct kl_scope_broker *brokers;
};

/* Evens out the role's measures that goals asks for, each topic's count first. A measure that
 * no step improves at trigger_percent is left alone. */
void kl_even_role(struct kl_model *model, const struct kl_strategy *strategy, unsigned goals,
                  int32_t trigger_percent, struct kl_failures *failures);

/* The broker's surplus. Within a topic, ties go to the broker with the greater total. */
double kl_scope_surplus(const struct kl_scope *scope, int32_t broker);

/* Visits the first count of a broker's partitions in a scattered order that depends only on the
 * scope's state, so that a sample covers many topics and differs from one step to the next. */
struct kl_scope_scan {
    size_t position;
    size_t stride;
    size_t count;
    size_t left;
};

struct kl_scope_scan kl_scope_scan_begin(const struct kl_scope *scope, int32_t broker, size_t count,
                                         int32_t salt);

static inline bool kl_scope_scan_next(struct kl_scope_scan *scan)
{
    if (scan->left == 0) {
        return false;
    }
    scan->left--;
    scan->position += scan->stride;
    scan->position -= scan->position >= scan->count ? scan->count : 0;
    return true;
}

/* Sets step->topic_gain and step->topic_gap. */
void kl_step_weigh_topic(const struct kl_scope *scope, struct kl_step *step);

/* For a measure that is not a count: finds the step among forth, alone or in exchange for one among
 * back, that gains most for its cost and worsens no measure that comes before. Returns how many
 * steps it put in chosen. */
size_t kl_choose_exchange(const struct kl_scope *scope, const struct kl_sample *forth,
                          const struct kl_sample *back, struct kl_step chosen[2]);

/* Updates the scope's levels for a step that has been applied to the model. */
void kl_scope_record(struct kl_scope *scope, const struct kl_step *step);

/* Given how often each outcome was seen among a broker's possible steps, why it is stuck. */
enum kl_move_refusal kl_commonest_refusal(const int32_t counts[KL_REFUSAL_COUNT]);
