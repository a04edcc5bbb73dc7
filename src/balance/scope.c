/* The search that evening out replicas and evening out leaders have in common. */
#include "scope.h"

#include "klamm/base/random.h"

/* An exchange must shift at least this part of what its larger step carries. */
#define MIN_NET_FRACTION 0.1

static bool takes_part(const struct kl_scope *scope, int32_t broker)
{
    return scope->model->brokers[broker].weight[scope->strategy->role] > 0;
}

static void list_partition(const struct kl_scope *scope, struct kl_scope_broker *broker,
                           struct kl_model_partition *partition)
{
    KL_VEC_PUSH(&broker->partitions, partition);
    if (!kl_measure_is_count(scope->measure) &&
        (double)partition->amount[scope->measure] > broker->level.share / 100) {
        struct kl_model_partition **items = broker->partitions.items;
        items[broker->partitions.count - 1] = items[broker->heavy_count];
        items[broker->heavy_count++] = partition;
    }
}

static void list_partitions(struct kl_scope *scope)
{
    struct kl_model *model = scope->model;
    int32_t first = 0;
    int32_t count = model->partition_count;
    if (scope->topic != KL_MODEL_NONE) {
        first = model->topics[scope->topic].first_partition;
        count = model->topics[scope->topic].partition_count;
    }
    for (int32_t i = 0; i < model->broker_count; i++) {
        scope->brokers[i].partitions.count = scope->brokers[i].heavy_count = 0;
    }
    for (int32_t p = first; p < first + count; p++) {
        struct kl_model_partition *partition = &model->partitions[p];
        for (int32_t r = 0; r < partition->now.count; r++) {
            list_partition(scope, &scope->brokers[partition->now.replicas[r].broker], partition);
        }
    }
}

/* Returns whether some broker is outside its trigger band. */
static bool set_levels(struct kl_scope *scope, int32_t trigger_percent)
{
    const struct kl_model *model = scope->model;
    bool is_uneven = false;
    for (int32_t i = 0; i < model->broker_count; i++) {
        struct kl_scope_broker *broker = &scope->brokers[i];
        broker->level = scope->topic == KL_MODEL_NONE
                            ? kl_broker_level(model, scope->measure, i)
                            : kl_topic_level(model, scope->topic, scope->strategy->role, i);
        kl_level_set_trigger(model, scope->measure, &broker->level, trigger_percent);
        broker->takes_part = takes_part(scope, i);
        broker->is_stuck = false;
        broker->closed_racks = 0;
        broker->is_full = false;
        is_uneven |= broker->takes_part && kl_level_is_triggered(&broker->level);
    }
    return is_uneven;
}

void kl_scope_record(struct kl_scope *scope, const struct kl_step *step)
{
    const double amount = (double)step->partition->amount[scope->measure];
    scope->brokers[step->from].level.load -= amount;
    scope->brokers[step->to].level.load += amount;
}

double kl_scope_surplus(const struct kl_scope *scope, int32_t broker)
{
    const double surplus = kl_level_surplus(&scope->brokers[broker].level);
    if (scope->topic == KL_MODEL_NONE) {
        return surplus;
    }
    const struct kl_model_broker *whole = &scope->model->brokers[broker];
    const double total = (double)scope->model->total[scope->measure];
    return surplus +
           ((double)whole->load[scope->measure] / total - whole->weight[scope->strategy->role]) / 2;
}

struct kl_scope_scan kl_scope_scan_begin(const struct kl_scope *scope, int32_t broker, size_t count,
                                         int32_t salt)
{
    /* A stride that is a prime above the count reaches every position once. */
    const size_t prime = 2654435761;
    const struct kl_scope_broker *entry = &scope->brokers[broker];

    if (count == 0) {
        return (struct kl_scope_scan){ 0 };
    }
    struct kl_rng rng = { (uint64_t)entry->level.load * prime + (uint64_t)salt };
    return (struct kl_scope_scan){ kl_rng_below(&rng, count), prime % count, count, .left = count };
}

void kl_step_weigh_topic(const struct kl_scope *scope, struct kl_step *step)
{
    const struct kl_model *model = scope->model;
    const int32_t topic = step->partition->topic;
    step->topic_gain = 0;
    step->topic_gap = 1;
    if (scope->topic == KL_MODEL_NONE && model->topics[topic].partition_count > 1) {
        const enum kl_load_role role = scope->strategy->role;
        const struct kl_load_level from = kl_topic_level(model, topic, role, step->from);
        const struct kl_load_level to = kl_topic_level(model, topic, role, step->to);
        step->topic_gain = kl_level_gain(&from, &to, 1);
        step->topic_gap = kl_level_surplus(&from) - kl_level_surplus(&to);
    }
}

static double net_amount(const struct kl_step *forth, const struct kl_step *back,
                         enum kl_measure measure)
{
    return (double)(forth->partition->amount[measure] -
                    (back ? back->partition->amount[measure] : 0));
}

static bool worsens_earlier_measure(const struct kl_scope *scope, const struct kl_step *forth,
                                    const struct kl_step *back)
{
    const struct kl_model *model = scope->model;
    const bool is_one_topic = back && back->partition->topic == forth->partition->topic;
    if (!is_one_topic && (forth->topic_gain < 0 || (back && back->topic_gain < 0))) {
        return true;
    }
    for (enum kl_measure earlier = kl_role_measure(scope->strategy->role); earlier < scope->measure;
         earlier++) {
        const double amount = net_amount(forth, back, earlier);
        if (amount != 0) {
            const struct kl_load_level from = kl_broker_level(model, earlier, forth->from);
            const struct kl_load_level to = kl_broker_level(model, earlier, forth->to);
            if (kl_level_gain(&from, &to, amount) < 0) {
                return true;
            }
        }
    }
    return false;
}

size_t kl_choose_exchange(const struct kl_scope *scope, const struct kl_sample *forth,
                          const struct kl_sample *back, struct kl_step chosen[2])
{
    const double typical = kl_typical_amount(scope->model, scope->measure);
    const double least_cost = 0.1; /* Keeps the ratio finite for a step that costs nothing. */
    double best_ratio = 0;
    size_t count = 0;
    KL_EACH(step, *forth) {
        const struct kl_load_level *from = &scope->brokers[step->from].level;
        const struct kl_load_level *to = &scope->brokers[step->to].level;
        const double carried = net_amount(step, NULL, scope->measure);
        if (!kl_levels_differ(from, to) || carried == 0) {
            continue;
        }
        for (size_t i = 0; i <= back->count; i++) {
            const struct kl_step *other = i > 0 ? &back->items[i - 1] : NULL;
            if (other && (other->from != step->to || other->to != step->from)) {
                continue;
            }
            const double amount = net_amount(step, other, scope->measure);
            if (amount < MIN_NET_FRACTION * carried ||
                !kl_amount_is_useful(from, to, amount, typical)) {
                continue;
            }
            const double cost = KL_MAX(step->cost + (other ? other->cost : 0), least_cost);
            const double gain = kl_level_gain(from, to, amount);
            if (gain > best_ratio * cost && !worsens_earlier_measure(scope, step, other)) {
                best_ratio = gain / cost;
                count = other ? 2 : 1;
                chosen[0] = *step;
                chosen[1] = other ? *other : *step;
            }
        }
    }
    return count;
}

enum kl_move_refusal kl_commonest_refusal(const int32_t counts[KL_REFUSAL_COUNT])
{
    enum kl_move_refusal commonest = KL_ALLOWED;
    for (enum kl_move_refusal refusal = 0; refusal < KL_REFUSAL_COUNT; refusal++) {
        commonest = counts[refusal] > counts[commonest] ? refusal : commonest;
    }
    return commonest == KL_ALLOWED ? KL_REFUSED_TOO_COARSE : commonest;
}

static int32_t furthest_outside(const struct kl_scope *scope)
{
    int32_t worst = KL_MODEL_NONE;
    double worst_excess = 0;
    for (int32_t i = 0; i < scope->model->broker_count; i++) {
        const struct kl_scope_broker *broker = &scope->brokers[i];
        const double excess = kl_level_excess(&broker->level, 0);
        if (excess > worst_excess && broker->takes_part && !broker->is_stuck &&
            kl_level_is_triggered(&broker->level)) {
            worst = i;
            worst_excess = excess;
        }
    }
    return worst;
}

/* Takes one step, and returns whether there was one. */
static bool improve(struct kl_scope *scope)
{
    for (int32_t broker; (broker = furthest_outside(scope)) != KL_MODEL_NONE;) {
        if (scope->strategy->improve(scope, broker)) {
            return true;
        }
        scope->brokers[broker].is_stuck = true;
    }
    return false;
}

static void even_out(struct kl_scope *scope, int32_t trigger_percent, struct kl_failures *failures)
{

    if (!set_levels(scope, trigger_percent)) {
        return;
    }
    const int32_t worst = furthest_outside(scope);
    list_partitions(scope);
    if (improve(scope)) {
        set_levels(scope, 0);
        while (improve(scope)) {
        }
    } else {
        kl_fail_broker(failures, scope->model, worst, scope->topic, scope->measure,
                       &scope->brokers[worst].level, scope->strategy->explain(scope, worst));
    }
}

void kl_even_role(struct kl_model *model, const struct kl_strategy *strategy, unsigned goals,
                  int32_t trigger_percent, struct kl_failures *failures)
{
    struct kl_scope scope = {
        .model = model,
        .strategy = strategy,
        .brokers = KL_NEW_ARRAY(struct kl_scope_broker, model->broker_count),
    };
    for (scope.measure = 0; scope.measure < KL_MEASURE_COUNT; scope.measure++) {
        if (kl_measure_role(scope.measure) != strategy->role ||
            !(goals & kl_measure_goal(scope.measure))) {
            continue;
        }
        const int32_t topic_count = kl_measure_is_count(scope.measure) ? model->topic_count : 0;
        for (scope.topic = 0; scope.topic < topic_count; scope.topic++) {
            if (model->topics[scope.topic].partition_count > 1) {
                even_out(&scope, trigger_percent, failures);
            }
        }
        scope.topic = KL_MODEL_NONE;
        even_out(&scope, trigger_percent, failures);
    }
    for (int32_t i = 0; i < model->broker_count; i++) {
        KL_VEC_FINI(&scope.brokers[i].partitions);
    }
    free(scope.brokers);
}
