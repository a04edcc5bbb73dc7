/* Chooses leaders, which copies nothing.
 *
 * The controller returns a partition to its preferred replica from time to time, so a lasting
 * change of leader must also put the new leader first. The exception is a partition whose
 * preferred replica cannot lead at present, as on a drained broker. Its order is kept, so that the
 * leadership returns by itself. */
#include "goals.h"
#include "scope.h"

#define LEADER_GOALS (KL_BALANCE_LEADERS | KL_BALANCE_TRAFFIC)

static void hand_over(struct kl_scope *scope, const struct kl_step *step)
{
    struct kl_model_partition *partition = step->partition;
    if (partition->preferred == partition->now.leader) {
        partition->preferred = step->to;
    }
    kl_model_set_leader(scope->model, partition, step->to, kl_measure_goal(scope->measure));
    kl_scope_record(scope, step);
}

/* Whether the step to this replica is allowed, and one in which broker gives or takes the
 * leadership. If so, fills in *step. */
static bool find_step(const struct kl_scope *scope, struct kl_model_partition *partition,
                      const struct kl_model_replica *replica, int32_t broker, bool gives,
                      struct kl_step *step)
{
    const int32_t leader = partition->now.leader;
    if (!partition->leader_may_change || replica->broker == leader ||
        (gives ? leader : replica->broker) != broker || !scope->brokers[leader].takes_part ||
        kl_check_leader(scope->model, partition, replica)) {
        return false;
    }
    /* A partition that the plan changes anyway costs no further move. */
    const bool is_changed = !kl_assignment_equal(&partition->now, &partition->start);
    *step = (struct kl_step){ partition, leader, replica->broker, .cost = is_changed ? 0 : 1 };
    return true;
}

static bool evens_count(const struct kl_scope *scope, int32_t from_broker, int32_t to_broker)
{
    const struct kl_load_level *from = &scope->brokers[from_broker].level;
    const struct kl_load_level *to = &scope->brokers[to_broker].level;
    return kl_levels_differ(from, to) && kl_level_gain(from, to, 1) > 0;
}

/* For the count, the sample has only steps that would do. */
static void take_sample(const struct kl_scope *scope, int32_t broker, bool gives,
                        struct kl_sample *sample)
{
    const bool is_count = scope->measure == KL_MEASURE_LEADERS;
    sample->count = 0;
    for (struct kl_scope_scan scan =
             kl_scope_scan_begin(scope, broker, scope->brokers[broker].partitions.count, gives);
         sample->count < KL_SAMPLE_SIZE && kl_scope_scan_next(&scan);) {
        struct kl_model_partition *partition =
            scope->brokers[broker].partitions.items[scan.position];
        for (int32_t i = 0; i < partition->now.count && sample->count < KL_SAMPLE_SIZE; i++) {
            struct kl_step *step = &sample->items[sample->count];
            if (find_step(scope, partition, &partition->now.replicas[i], broker, gives, step) &&
                (!is_count || evens_count(scope, step->from, step->to))) {
                kl_step_weigh_topic(scope, step);
                sample->count += !is_count || step->topic_gain >= 0;
            }
        }
    }
}

/* The step between the brokers that are furthest apart, and among those the cheapest. */
static const struct kl_step *choose_for_count(const struct kl_scope *scope,
                                              const struct kl_sample *sample)
{
    const struct kl_step *best = NULL;
    double best_score = 0;
    KL_EACH(step, *sample) {
        const double gap = kl_scope_surplus(scope, step->from) - kl_scope_surplus(scope, step->to);
        const double score = gap - step->cost / 2;
        if (!best || score > best_score) {
            best = step;
            best_score = score;
        }
    }
    return best;
}

/* A breadth-first search for a chain of changes, for a broker that shares no partition with any
 * broker that could even it out. Each broker inside the chain gains one leader and loses another.
 */
struct chain_search {
    int32_t origin;
    bool gives;
    struct kl_step *reached_by; /* For each broker; its partition is NULL until it is reached. */
    int32_t *queue;
    int32_t queued;
};

/* Queues the brokers that are one step from broker. Returns one that can end the chain, or
 * KL_MODEL_NONE. */
static int32_t extend_chain(const struct kl_scope *scope, struct chain_search *search,
                            int32_t broker)
{
    KL_EACH(entry, scope->brokers[broker].partitions) {
        struct kl_model_partition *partition = *entry;
        for (int32_t i = 0; i < partition->now.count; i++) {
            const struct kl_model_replica *replica = &partition->now.replicas[i];
            const int32_t next = search->gives ? replica->broker : partition->now.leader;
            struct kl_step step;
            if (next == KL_MODEL_NONE || next == search->origin ||
                search->reached_by[next].partition ||
                !find_step(scope, partition, replica, broker, search->gives, &step)) {
                continue;
            }
            kl_step_weigh_topic(scope, &step);
            if (step.topic_gain < 0) {
                continue;
            }
            search->reached_by[next] = step;
            search->queue[search->queued++] = next;
            if (search->gives ? evens_count(scope, search->origin, next)
                              : evens_count(scope, next, search->origin)) {
                return next;
            }
        }
    }
    return KL_MODEL_NONE;
}

static bool improve_by_chain(struct kl_scope *scope, int32_t origin, bool gives)
{
    struct chain_search search = {
        .origin = origin,
        .gives = gives,
        .reached_by = KL_NEW_ARRAY(struct kl_step, scope->model->broker_count),
        .queue = KL_NEW_ARRAY(int32_t, scope->model->broker_count),
    };
    search.queue[search.queued++] = origin;
    int32_t end = KL_MODEL_NONE;
    for (int32_t i = 0; i < search.queued && end == KL_MODEL_NONE; i++) {
        end = extend_chain(scope, &search, search.queue[i]);
    }
    for (int32_t broker = end; broker != KL_MODEL_NONE && broker != origin;) {
        const struct kl_step *step = &search.reached_by[broker];
        hand_over(scope, step);
        broker = gives ? step->from : step->to;
    }
    /* The brokers that a failed search reached, if they are on the origin's side of their share,
     * are nearer to their bands and can reach no others, so their searches would fail too. */
    for (int32_t i = 0; end == KL_MODEL_NONE && i < search.queued; i++) {
        struct kl_scope_broker *reached = &scope->brokers[search.queue[i]];
        reached->is_stuck |= (kl_level_surplus(&reached->level) > 0) == gives;
    }
    free(search.queue);
    free(search.reached_by);
    return end != KL_MODEL_NONE;
}

static int64_t reads_of(const struct kl_step *step)
{
    return step->partition->amount[KL_MEASURE_READS];
}

/* Adds the step to the sample, in place of the one with the fewest reads if the sample is full. */
static void keep_busiest(struct kl_sample *sample, const struct kl_step *step)
{
    if (sample->count < KL_SAMPLE_SIZE) {
        sample->items[sample->count++] = *step;
        return;
    }
    struct kl_step *least = sample->items;
    KL_EACH(kept, *sample) {
        least = reads_of(kept) < reads_of(least) ? kept : least;
    }
    *least = reads_of(step) > reads_of(least) ? *step : *least;
}

/* A few partitions often have most of the reads, and a scattered sample would miss them. This one
 * has the busiest steps, and for each the idlest step in the other direction. */
static void take_busiest(const struct kl_scope *scope, int32_t broker, bool gives,
                         struct kl_sample *forth, struct kl_sample *back)
{
    const double typical = kl_typical_amount(scope->model, KL_MEASURE_READS);
    /* By the step's other broker. */
    struct kl_step *idlest = KL_NEW_ARRAY(struct kl_step, scope->model->broker_count);
    forth->count = back->count = 0;
    KL_EACH(entry, scope->brokers[broker].partitions) {
        struct kl_model_partition *partition = *entry;
        const bool leads = partition->now.leader == broker;
        const int64_t reads = partition->amount[KL_MEASURE_READS];
        const bool is_busy = (double)reads > typical;
        for (int32_t i = 0; is_busy == (leads == gives) && i < partition->now.count; i++) {
            struct kl_step step;
            if (!find_step(scope, partition, &partition->now.replicas[i], broker, leads, &step)) {
                continue;
            }
            struct kl_step *rival = &idlest[leads ? step.to : step.from];
            if (!is_busy && rival->partition && reads >= reads_of(rival)) {
                continue;
            }
            kl_step_weigh_topic(scope, &step);
            if (step.topic_gain >= 0 && is_busy) {
                keep_busiest(forth, &step);
            } else if (step.topic_gain >= 0) {
                *rival = step;
            }
        }
    }
    KL_EACH(step, *forth) {
        struct kl_step *other = &idlest[gives ? step->to : step->from];
        if (other->partition) {
            back->items[back->count++] = *other;
            other->partition = NULL;
        }
    }
    free(idlest);
}

static bool improve_reads(struct kl_scope *scope, int32_t broker, bool gives)
{
    struct kl_sample forth;
    struct kl_sample back;
    struct kl_step chosen[2];
    take_busiest(scope, broker, gives, &forth, &back);
    size_t count = kl_choose_exchange(scope, &forth, &back, chosen);
    if (count == 0) {
        take_sample(scope, broker, gives, &forth);
        take_sample(scope, broker, !gives, &back);
        count = kl_choose_exchange(scope, &forth, &back, chosen);
    }
    for (size_t i = 0; i < count; i++) {
        hand_over(scope, &chosen[i]);
    }
    return count > 0;
}

static bool improve(struct kl_scope *scope, int32_t broker)
{
    const bool gives = kl_level_surplus(&scope->brokers[broker].level) > 0;
    if (scope->measure == KL_MEASURE_READS) {
        return improve_reads(scope, broker, gives);
    }
    struct kl_sample sample;
    take_sample(scope, broker, gives, &sample);
    const struct kl_step *step = choose_for_count(scope, &sample);
    if (step) {
        hand_over(scope, step);
    }
    return step || improve_by_chain(scope, broker, gives);
}

/* What most often keeps the broker from giving or taking a leadership. */
static enum kl_move_refusal explain(struct kl_scope *scope, int32_t broker)
{
    const bool gives = kl_level_surplus(&scope->brokers[broker].level) > 0;
    int32_t counts[KL_REFUSAL_COUNT] = { 0 };
    KL_EACH(entry, scope->brokers[broker].partitions) {
        const struct kl_model_partition *partition = *entry;
        if ((partition->now.leader == broker) != gives) {
            continue;
        }
        counts[KL_REFUSED_NO_OTHER_LEADER] += partition->now.count == 1;
        for (int32_t i = 0; i < partition->now.count; i++) {
            const struct kl_model_replica *replica = &partition->now.replicas[i];
            if ((replica->broker == broker) != gives) {
                const enum kl_move_refusal refusal =
                    partition->pinned ? kl_check_partition(partition)
                                      : kl_check_leader(scope->model, partition, replica);
                counts[refusal]++;
            }
        }
    }
    return kl_commonest_refusal(counts);
}

/* The replica that may lead and whose broker has the fewest leaders, or KL_MODEL_NONE. */
static int32_t least_busy_leader(const struct kl_model *model,
                                 const struct kl_model_partition *partition)
{
    int32_t best = KL_MODEL_NONE;
    for (int32_t i = 0; i < partition->now.count; i++) {
        const struct kl_model_replica *replica = &partition->now.replicas[i];
        if (!kl_check_leader(model, partition, replica) &&
            (best == KL_MODEL_NONE || model->brokers[replica->broker].load[KL_MEASURE_LEADERS] <
                                          model->brokers[best].load[KL_MEASURE_LEADERS])) {
            best = replica->broker;
        }
    }
    return best;
}

/* The goal for which the partition's leader is to be chosen again, or zero. */
static enum kl_balance_goal reason_to_elect(const struct kl_model *model,
                                            const struct kl_model_partition *partition)
{
    const unsigned goals = model->options.goals;
    if ((goals & KL_BALANCE_DRAIN) && model->brokers[partition->now.leader].given.drained) {
        return KL_BALANCE_DRAIN;
    }
    if (partition->leader_may_change || (goals & KL_BALANCE_LEADERS)) {
        return KL_BALANCE_LEADERS;
    }
    return goals & KL_BALANCE_TRAFFIC;
}

/* Gives the partition its preferred leader or, if that cannot lead, any that can. */
static enum kl_move_refusal elect(struct kl_model *model, struct kl_model_partition *partition,
                                  enum kl_balance_goal goal)
{
    const struct kl_model_assignment *now = &partition->now;
    if (partition->pinned) {
        return kl_check_partition(partition);
    }
    if (!kl_check_leader(model, partition, kl_assignment_find(now, partition->preferred))) {
        kl_model_set_leader(model, partition, partition->preferred, goal);
        partition->leader_may_change |= (model->options.goals & LEADER_GOALS) != 0;
        return KL_ALLOWED;
    }
    if (goal == KL_BALANCE_UNDRAIN) {
        return KL_REFUSED_NOT_IN_SYNC;
    }
    partition->leader_may_change = true;
    if (kl_check_leader(model, partition, kl_assignment_find(now, now->leader))) {
        const int32_t leader = least_busy_leader(model, partition);
        if (leader == KL_MODEL_NONE) {
            return KL_REFUSED_NO_OTHER_LEADER;
        }
        kl_model_set_leader(model, partition, leader, goal);
    }
    return KL_ALLOWED;
}

static void elect_for_goals(struct kl_model *model, struct kl_model_partition *partition,
                            struct kl_failures *failures)
{
    partition->preferred = kl_preferred_replica(model, partition)->broker;
    const bool returns = model->brokers[partition->preferred].given.returning &&
                         partition->preferred != partition->now.leader;
    const enum kl_balance_goal goals[] = {
        returns ? model->options.goals & KL_BALANCE_UNDRAIN : 0,
        reason_to_elect(model, partition),
    };
    for (size_t i = 0; i < KL_COUNT_OF(goals); i++) {
        const enum kl_move_refusal refusal =
            goals[i] ? elect(model, partition, goals[i]) : KL_ALLOWED;
        /* Uneven leaders are reported for each broker instead. */
        if (refusal && !(goals[i] & LEADER_GOALS)) {
            kl_fail_partition(failures, model, partition, goals[i], refusal);
        }
    }
}

static void put_preferred_first(const struct kl_model *model, struct kl_model_partition *partition)
{
    if (kl_preferred_replica(model, partition)->broker != partition->preferred) {
        struct kl_model_replica *replicas = partition->now.replicas;
        struct kl_model_replica *found = kl_assignment_find(&partition->now, partition->preferred);
        const struct kl_model_replica first = *found;
        memmove(replicas + 1, replicas, (found - replicas) * sizeof(*replicas));
        replicas[0] = first;
    }
}

void kl_even_leaders(struct kl_model *model, struct kl_failures *failures)
{
    static const struct kl_strategy strategy = { KL_LOAD_ROLE_LEADER, improve, explain };
    bool any_may_change = false;
    for (int32_t i = 0; i < model->partition_count; i++) {
        if (model->partitions[i].now.leader != KL_MODEL_NONE) {
            elect_for_goals(model, &model->partitions[i], failures);
            any_may_change |= model->partitions[i].leader_may_change;
        }
    }
    if (model->options.goals & LEADER_GOALS) {
        kl_even_role(model, &strategy, model->options.goals, model->options.trigger_percent,
                     failures);
    } else if (any_may_change) {
        /* Even leaders were not asked for, but those that change anyway may as well be even. */
        struct kl_failures ignored = { 0 };
        kl_even_role(model, &strategy, KL_BALANCE_LEADERS, 0, &ignored);
        kl_failures_fini(&ignored);
    }
    for (int32_t i = 0; i < model->partition_count; i++) {
        if (model->partitions[i].leader_may_change) {
            put_preferred_first(model, &model->partitions[i]);
        }
    }
}
