/* Evens out replica counts, bytes and writes by moving replicas between brokers. */
#include "goals.h"
#include "scope.h"

/* How many of a broker's replicas are looked at to fill one sample. */
#define MAX_SCANNED 512

/* How many partners a broker tries among those that allow some move. The ones that follow are
 * nearer to its own level, and so have less to offer. */
#define MAX_PARTNERS 8

/* The change in the number of copies: a replica that this round has already moved can go elsewhere
 * at no further cost, and taking it back saves its copy. */
static int added_copies(const struct kl_step *step)
{
    const struct kl_model_assignment *start = &step->partition->start;
    return !kl_assignment_find(start, step->to) - !kl_assignment_find(start, step->from);
}

static uint64_t rack_bit(const struct kl_scope *scope, int32_t broker)
{
    const int32_t rack = scope->model->brokers[broker].rack;
    return rack < 64 ? (uint64_t)1 << rack : 0;
}

/* Whether an earlier sample showed that no replica can go between the brokers. */
static bool is_closed(const struct kl_scope *scope, int32_t from, int32_t to)
{
    return scope->brokers[to].is_full || (scope->brokers[from].closed_racks & rack_bit(scope, to));
}

/* While many steps remain, the later ones can make up for a poorer choice. */
static size_t sample_size(const struct kl_scope *scope, int32_t from, int32_t to)
{
    const double excess = KL_MAX(kl_level_excess(&scope->brokers[from].level, 0),
                                 kl_level_excess(&scope->brokers[to].level, 0));
    const bool is_far = scope->measure == KL_MEASURE_REPLICAS && excess > KL_SAMPLE_SIZE;
    return is_far ? KL_SAMPLE_SIZE / 4 : KL_SAMPLE_SIZE;
}

/* Adds the step that moves the replica at this position, if it is allowed. */
static enum kl_move_refusal add_step(const struct kl_scope *scope, int32_t from, int32_t to,
                                     size_t position, struct kl_sample *sample)
{
    const struct kl_model *model = scope->model;
    struct kl_step step = { scope->brokers[from].partitions.items[position], from, to,
                            .position = position };
    if (kl_check_source(step.partition, from) || kl_check_racks(model, step.partition, from, to)) {
        return KL_REFUSED_RACK_SPREAD; /* No other broker of that rack could take it either. */
    }
    const enum kl_move_refusal refusal =
        kl_check_target(model, step.partition, from, to, &step.dir);
    if (refusal) {
        return refusal;
    }
    kl_step_weigh_topic(scope, &step);
    /* Each copy has a fixed cost as well, that of a replica of typical size. */
    step.cost = added_copies(&step) * (1 + (double)step.partition->amount[KL_MEASURE_BYTES] /
                                               kl_typical_amount(model, KL_MEASURE_BYTES));
    if (step.topic_gain >= 0 || scope->measure != KL_MEASURE_REPLICAS) {
        sample->items[sample->count++] = step;
    }
    return KL_ALLOWED;
}

/* Begins a sample with the heavy replicas, which a scattered one would miss among many others. */
static void sample_heavy(const struct kl_scope *scope, int32_t from, int32_t to,
                         struct kl_sample *sample)
{
    const struct kl_scope_broker *source = &scope->brokers[from];
    const size_t count = source->partitions.count > KL_SAMPLE_SIZE
                             ? KL_MIN(source->heavy_count, source->partitions.count)
                             : 0;
    for (struct kl_scope_scan scan = kl_scope_scan_begin(scope, from, count, to);
         sample->count < KL_SAMPLE_SIZE / 2 && kl_scope_scan_next(&scan);) {
        add_step(scope, from, to, scan.position, sample);
    }
}

/* Fills the rest of a sample. */
static void sample_any(struct kl_scope *scope, int32_t from, int32_t to, struct kl_sample *sample)
{
    if (is_closed(scope, from, to)) {
        return;
    }
    struct kl_scope_broker *source = &scope->brokers[from];
    const size_t wanted = sample_size(scope, from, to);
    bool is_rack_open = sample->count > 0;
    size_t too_large = 0;
    struct kl_scope_scan scan = kl_scope_scan_begin(scope, from, source->partitions.count, to);
    scan.left = KL_MIN(scan.left, MAX_SCANNED);
    while (sample->count < wanted && kl_scope_scan_next(&scan)) {
        const enum kl_move_refusal refusal = add_step(scope, from, to, scan.position, sample);
        is_rack_open |= refusal != KL_REFUSED_RACK_SPREAD;
        too_large += refusal == KL_REFUSED_NO_ROOM;
    }
    source->closed_racks |= is_rack_open ? 0 : rack_bit(scope, to);
    scope->brokers[to].is_full = sample->count == 0 && too_large > KL_SAMPLE_SIZE;
}

/* The level that the broker's bytes or writes would reach if typical replicas made its count even.
 * The band is half as wide as usual, to leave room for the steps that follow. */
static struct kl_load_level projected_level(const struct kl_model *model, enum kl_measure measure,
                                            int32_t broker)
{
    const struct kl_load_level count = kl_broker_level(model, KL_MEASURE_REPLICAS, broker);
    struct kl_load_level level = kl_broker_level(model, measure, broker);
    level.load -= kl_level_surplus(&count) * kl_typical_amount(model, measure);
    level.even.low = (level.even.low + level.share) / 2;
    level.even.high = (level.even.high + level.share) / 2;
    return level;
}

static int32_t new_replica_count(const struct kl_model_partition *partition)
{
    int32_t count = 0;
    for (int32_t i = 0; i < partition->now.count; i++) {
        count += !kl_assignment_find(&partition->start, partition->now.replicas[i].broker);
    }
    return count;
}

/* Any replica evens out the count, so choose the one that adds no copy, then the one that leaves
 * least to do for bytes and writes, and then a small one whose topic it spreads. Partitions that
 * have no new replica yet go first, or the old and the new brokers would share too few partitions
 * to even out their leaders. */
static struct kl_step choose_for_count(const struct kl_scope *scope, const struct kl_sample *sample)
{
    const struct kl_model *model = scope->model;
    double scores[KL_SAMPLE_SIZE];
    for (size_t i = 0; i < sample->count; i++) {
        const struct kl_step *step = &sample->items[i];
        scores[i] = step->cost - step->topic_gap + 4 * new_replica_count(step->partition);
    }
    for (enum kl_measure measure = KL_MEASURE_BYTES; measure <= KL_MEASURE_WRITES; measure++) {
        const double typical = kl_typical_amount(model, measure);
        const struct kl_load_level from = projected_level(model, measure, sample->items[0].from);
        const struct kl_load_level to = projected_level(model, measure, sample->items[0].to);
        for (size_t i = 0; i < sample->count; i++) {
            const double beyond_typical =
                (double)sample->items[i].partition->amount[measure] - typical;
            scores[i] -= kl_level_gain(&from, &to, beyond_typical) / (typical * typical);
        }
    }
    size_t best = 0;
    int best_copies = added_copies(&sample->items[0]);
    for (size_t i = 1; i < sample->count; i++) {
        const int copies = added_copies(&sample->items[i]);
        if (copies < best_copies || (copies == best_copies && scores[i] < scores[best])) {
            best = i;
            best_copies = copies;
        }
    }
    return sample->items[best];
}

/* Removing an entry moves only the list's last one. So the position of an exchange's second step,
 * which is in the list that the first step appends to, stays right. */
static void apply(struct kl_scope *scope, const struct kl_step *step)
{
    struct kl_scope_broker *from = &scope->brokers[step->from];
    from->partitions.items[step->position] = from->partitions.items[--from->partitions.count];
    KL_VEC_PUSH(&scope->brokers[step->to].partitions, step->partition);
    kl_model_move(scope->model, step->partition, step->from, step->to, step->dir,
                  kl_measure_goal(scope->measure));
    kl_scope_record(scope, step);
}

static bool is_above(const struct kl_scope *scope, int32_t broker)
{
    return kl_level_surplus(&scope->brokers[broker].level) > 0;
}

/* The step's brokers, from the one with more to the one with less. */
static struct kl_step between(const struct kl_scope *scope, int32_t broker, int32_t partner)
{
    return is_above(scope, broker) ? (struct kl_step){ .from = broker, .to = partner }
                                   : (struct kl_step){ .from = partner, .to = broker };
}

/* The broker furthest to the other side, among those not skipped. skipped may be NULL. */
static int32_t best_partner(const struct kl_scope *scope, int32_t broker, const bool *skipped)
{
    const double sign = is_above(scope, broker) ? 1 : -1;
    int32_t best = KL_MODEL_NONE;
    double best_key = 0;
    for (int32_t i = 0; i < scope->model->broker_count; i++) {
        if (i == broker || !scope->brokers[i].takes_part || (skipped && skipped[i])) {
            continue;
        }
        const double key = sign * kl_scope_surplus(scope, i);
        if (best == KL_MODEL_NONE || key < best_key) {
            best = i;
            best_key = key;
        }
    }
    return best;
}

static bool try_partners(struct kl_scope *scope, int32_t broker, bool *skipped)
{
    const bool is_count = scope->measure == KL_MEASURE_REPLICAS;
    for (int tried = 0; tried < MAX_PARTNERS;) {
        const int32_t partner = best_partner(scope, broker, skipped);
        if (partner == KL_MODEL_NONE) {
            break;
        }
        skipped[partner] = true;
        const struct kl_step pair = between(scope, broker, partner);
        const struct kl_load_level *from = &scope->brokers[pair.from].level;
        const struct kl_load_level *to = &scope->brokers[pair.to].level;
        if (!kl_levels_differ(from, to) || (is_count && kl_level_gain(from, to, 1) <= 0)) {
            tried++;
            continue;
        }
        struct kl_sample forth;
        forth.count = 0;
        sample_heavy(scope, pair.from, pair.to, &forth);
        sample_any(scope, pair.from, pair.to, &forth);
        if (forth.count == 0) {
            continue;
        }
        struct kl_step chosen[2];
        size_t count = 1;
        if (is_count) {
            chosen[0] = choose_for_count(scope, &forth);
        } else {
            struct kl_sample back;
            back.count = 0;
            sample_any(scope, pair.to, pair.from, &back);
            count = kl_choose_exchange(scope, &forth, &back, chosen);
        }
        for (size_t i = 0; i < count; i++) {
            apply(scope, &chosen[i]);
        }
        if (count > 0) {
            return true;
        }
        tried++;
    }
    return false;
}

static bool improve(struct kl_scope *scope, int32_t broker)
{
    bool *skipped = KL_NEW_ARRAY(bool, scope->model->broker_count);
    for (int32_t i = 0; i < scope->model->broker_count; i++) {
        const struct kl_step pair = between(scope, broker, i);
        skipped[i] = is_closed(scope, pair.from, pair.to);
    }
    const bool is_improved = try_partners(scope, broker, skipped);
    free(skipped);
    return is_improved;
}

/* The most common obstacle between the broker and its best partner. */
static enum kl_move_refusal explain(struct kl_scope *scope, int32_t broker)
{
    const int32_t partner = best_partner(scope, broker, NULL);
    if (partner == KL_MODEL_NONE) {
        return KL_REFUSED_TOO_FEW_BROKERS;
    }
    struct kl_step step = between(scope, broker, partner);
    if (scope->brokers[step.to].is_full) {
        return KL_REFUSED_NO_ROOM;
    }
    int32_t counts[KL_REFUSAL_COUNT] = { 0 };
    KL_EACH(partition, scope->brokers[step.from].partitions) {
        if (!kl_assignment_find(&(*partition)->now, step.to)) {
            const enum kl_move_refusal refusal = kl_check_source(*partition, step.from);
            counts[refusal ? refusal
                           : kl_check_target(scope->model, *partition, step.from, step.to,
                                             &step.dir)]++;
        }
    }
    return kl_commonest_refusal(counts);
}

void kl_even_replicas(struct kl_model *model, struct kl_failures *failures)
{
    static const struct kl_strategy strategy = { KL_LOAD_ROLE_REPLICA, improve, explain };
    kl_even_role(model, &strategy, model->options.goals, model->options.trigger_percent, failures);
}
