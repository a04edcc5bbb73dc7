/* What "even" means. Each broker or directory has a share of a load, and a band around that share
 * within which it counts as even. The imbalance is the sum of the squared distances to the bands,
 * and a step is taken only if it lowers that sum, which is why planning ends.
 * Threads: the model's owner. */
#pragma once

#include "model.h"

struct kl_band {
    double low;
    double high;
};

/* A load, with its share and bands. */
struct kl_load_level {
    double load;
    double share;
    struct kl_band even;    /* The imbalance is measured from this one. */
    struct kl_band trigger; /* A step is looked for only outside this one. Never the narrower. */
};

/* Sets the brokers' weights, and the totals that depend on them. */
void kl_shares_update(struct kl_model *model);

/* A band that reaches percent to each side of share. It is never narrower than the differences
 * that the options ignore or, for a count, than the whole numbers next to share. */
static inline struct kl_band kl_band_of(const struct kl_model *model, enum kl_measure measure,
                                        double share, int32_t percent)
{
    double margin = share * percent / 100;
    if (kl_measure_is_count(measure)) {
        const double rounding = 1e-6; /* A whole share may be computed a little off. */
        const int64_t low =
            KL_MIN((int64_t)(share + rounding), (int64_t)(share - margin + 1 - rounding));
        const int64_t high =
            KL_MAX((int64_t)(share + 1 - rounding), (int64_t)(share + margin + rounding));
        return (struct kl_band){ (double)low, (double)high };
    }
    const double ignored =
        (double)(measure == KL_MEASURE_BYTES ? model->options.ignored_bytes
                                             : model->options.ignored_bytes_per_s);
    margin = KL_MAX(margin, ignored);
    return (struct kl_band){ share - margin, share + margin };
}

/* A level whose two bands are the same. */
static inline struct kl_load_level kl_level_of(const struct kl_model *model,
                                               enum kl_measure measure, double load, double share)
{
    const struct kl_band band = kl_band_of(model, measure, share, model->options.tolerance_percent);
    return (struct kl_load_level){ load, share, band, band };
}

static inline void kl_level_set_trigger(const struct kl_model *model, enum kl_measure measure,
                                        struct kl_load_level *level, int32_t percent)
{
    if (percent > model->options.tolerance_percent) {
        const struct kl_band band = kl_band_of(model, measure, level->share, percent);
        level->trigger = (struct kl_band){ KL_MIN(band.low, level->even.low),
                                           KL_MAX(band.high, level->even.high) };
    }
}

static inline bool kl_level_is_triggered(const struct kl_load_level *level)
{
    return level->load < level->trigger.low || level->load > level->trigger.high;
}

static inline struct kl_load_level kl_broker_level(const struct kl_model *model,
                                                   enum kl_measure measure, int32_t index)
{
    const struct kl_model_broker *broker = &model->brokers[index];
    return kl_level_of(model, measure, (double)broker->load[measure],
                       (double)model->total[measure] * broker->weight[kl_measure_role(measure)]);
}

/* The level of the broker's replicas or leaders of one topic.
 *
 * Kafka's controller stripes a topic over neighbouring brokers, each of which gets as many replicas
 * as the replication factor. For a topic with too few replicas to reach every broker, that counts
 * as even, or the first plan would copy most of every small topic. */
static inline struct kl_load_level kl_topic_level(const struct kl_model *model, int32_t index,
                                                  enum kl_load_role role, int32_t broker)
{
    const struct kl_model_topic *topic = &model->topics[index];
    struct kl_load_level level =
        kl_level_of(model, kl_role_measure(role), kl_model_topic_count(model, index, broker, role),
                    (double)topic->total[role] * model->brokers[broker].weight[role]);
    if (role == KL_LOAD_ROLE_REPLICA && topic->total[role] < model->weighted_broker_count) {
        level.even.high = KL_MAX(level.even.high, topic->replication_factor);
        level.trigger = level.even;
    }
    return level;
}

/* Positive above the share, and negative below it. */
static inline double kl_level_surplus(const struct kl_load_level *level)
{
    return level->load - level->share;
}

/* How far outside its band the load would be after a change. */
static inline double kl_level_excess(const struct kl_load_level *level, double change)
{
    const double load = level->load + change;
    return load > level->even.high ? load - level->even.high : KL_MAX(level->even.low - load, 0);
}

/* How much the imbalance falls if amount goes from one level to the other. */
static inline double kl_level_gain(const struct kl_load_level *from, const struct kl_load_level *to,
                                   double amount)
{
    const double before[] = { kl_level_excess(from, 0), kl_level_excess(to, 0) };
    const double after[] = { kl_level_excess(from, -amount), kl_level_excess(to, amount) };
    return (before[0] * before[0] - after[0] * after[0]) +
           (before[1] * before[1] - after[1] * after[1]);
}

/* Whether from is far enough above to for a step between them. Where the rules keep both outside
 * their bands, this stops ever finer corrections between them. */
static inline bool kl_levels_differ(const struct kl_load_level *from,
                                    const struct kl_load_level *to)
{
    const double margin = KL_MIN(from->trigger.high - from->share, to->share - to->trigger.low);
    return (from->load > from->trigger.high || to->load < to->trigger.low) &&
           kl_level_surplus(from) - kl_level_surplus(to) > margin;
}

/* Whether it is worth a step to shift this many bytes, or bytes per second, between the levels.
 * It is not if that changes almost nothing, or mostly turns the imbalance around. typical is the
 * mean amount of a replica or leader. */
static inline bool kl_amount_is_useful(const struct kl_load_level *from,
                                       const struct kl_load_level *to, double amount,
                                       double typical)
{
    const double needed = KL_MAX(from->load - from->even.high, to->even.low - to->load);
    return amount >= 0.1 * KL_MIN(needed, typical) &&
           amount <= 0.75 * (kl_level_surplus(from) - kl_level_surplus(to));
}

/* The mean amount of a replica or leader, and at least 1. */
static inline double kl_typical_amount(const struct kl_model *model, enum kl_measure measure)
{
    const int64_t count = model->total[kl_role_measure(kl_measure_role(measure))];
    return model->total[measure] > count ? (double)model->total[measure] / (double)count : 1;
}
