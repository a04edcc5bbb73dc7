/* The goals that name the replicas to change, and leave only their new places open: emptying a
 * broker, changing a replication factor, spreading over racks and relieving a full directory.
 * The largest partitions are placed first, so that the small ones can fill the gaps. */
#include "goals.h"

/* How good a choice is. Earlier members decide, and lower is better. */
struct rank {
    double members[5];
};

static bool is_better(const struct rank *a, const struct rank *b)
{
    for (size_t i = 0; i < KL_COUNT_OF(a->members); i++) {
        if (a->members[i] != b->members[i]) {
            return a->members[i] < b->members[i];
        }
    }
    return false;
}

/* How much a replica of the partition adds to the imbalance on that broker. A large or busy
 * partition cares most about bytes or writes, and a small one about the count. */
static double crowding(const struct kl_model *model, const struct kl_model_partition *partition,
                       int32_t index)
{
    const struct kl_model_broker *broker = &model->brokers[index];
    double sum = 0;
    for (enum kl_measure measure = KL_MEASURE_REPLICAS; measure <= KL_MEASURE_WRITES; measure++) {
        const double typical = kl_typical_amount(model, measure);
        const double surplus = (double)broker->load[measure] -
                               (double)model->total[measure] * broker->weight[KL_LOAD_ROLE_REPLICA];
        sum += surplus * (double)partition->amount[measure] / (typical * typical);
    }
    return sum;
}

/* How far the broker is above its share of the partition's topic, in whole replicas. */
static double topic_surplus(const struct kl_model *model,
                            const struct kl_model_partition *partition, int32_t broker)
{
    const struct kl_load_level level =
        kl_topic_level(model, partition->topic, KL_LOAD_ROLE_REPLICA, broker);
    return level.load - (double)(int64_t)level.share;
}

/* Moves the replica on broker from, or a new one for KL_MODEL_NONE, to the best broker. */
static enum kl_move_refusal place(struct kl_model *model, struct kl_model_partition *partition,
                                  int32_t from, enum kl_balance_goal goal)
{
    const int32_t from_rack = from == KL_MODEL_NONE ? KL_MODEL_NONE : model->brokers[from].rack;
    enum kl_move_refusal nearest_miss = KL_REFUSED_TOO_FEW_BROKERS;
    struct kl_model_replica best = { .broker = KL_MODEL_NONE };
    struct rank best_rank = { 0 };
    for (int32_t to = 0; to < model->broker_count; to++) {
        const int32_t rack = model->brokers[to].rack;
        const int32_t in_rack = kl_replicas_in_rack(model, partition, rack);
        const int32_t others_in_rack = in_rack - (rack == from_rack);
        if ((goal == KL_BALANCE_RACKS && in_rack > 0) ||
            (best.broker != KL_MODEL_NONE && others_in_rack > best_rank.members[0])) {
            continue;
        }
        int32_t dir;
        const enum kl_move_refusal refusal = kl_check_target(model, partition, from, to, &dir);
        if (refusal) {
            nearest_miss = KL_MAX(nearest_miss, refusal);
            continue;
        }
        const bool gains_preferred =
            others_in_rack == 0 && rack == model->topics[partition->topic].preferred_rack;
        const struct rank rank = { { others_in_rack, !gains_preferred,
                                     topic_surplus(model, partition, to),
                                     crowding(model, partition, to) } };
        if (best.broker == KL_MODEL_NONE || is_better(&rank, &best_rank)) {
            best = (struct kl_model_replica){ to, dir };
            best_rank = rank;
        }
    }
    if (best.broker == KL_MODEL_NONE) {
        return nearest_miss;
    }
    kl_model_move(model, partition, from, best.broker, best.dir, goal);
    return KL_ALLOWED;
}

static enum kl_move_refusal evacuate(struct kl_model *model, struct kl_model_partition *partition)
{
    const int32_t racks_before = kl_racks_spanned(model, partition);
    enum kl_move_refusal refusal = KL_ALLOWED;
    for (int32_t i = 0; i < partition->now.count; i++) {
        const int32_t from = partition->now.replicas[i].broker;
        if (model->brokers[from].given.leaving) {
            enum kl_move_refusal result = kl_check_partition(partition);
            result = result ? result : place(model, partition, from, KL_BALANCE_EVACUATE);
            refusal = refusal ? refusal : result;
        }
    }
    partition->has_lost_rack |= kl_racks_spanned(model, partition) < racks_before;
    return refusal;
}

/* Removes the replica that the partition needs least: one whose broker is down, or else one that is
 * out of sync or leaving. */
static enum kl_move_refusal remove_replica(struct kl_model *model,
                                           struct kl_model_partition *partition)
{
    const struct kl_model_topic *topic = &model->topics[partition->topic];
    const bool may_lose_rack = kl_racks_spanned(model, partition) > topic->given->min_racks;
    int32_t in_sync_count = 0;
    for (int32_t i = 0; i < partition->now.count; i++) {
        in_sync_count += partition->now.replicas[i].in_sync;
    }
    int32_t best = KL_MODEL_NONE;
    struct rank best_rank = { 0 };
    for (int32_t i = 0; i < partition->now.count; i++) {
        const struct kl_model_replica *replica = &partition->now.replicas[i];
        const struct kl_model_broker *broker = &model->brokers[replica->broker];
        const int32_t in_rack = kl_replicas_in_rack(model, partition, broker->rack);
        if ((in_rack == 1 && !may_lose_rack) || (replica->in_sync && in_sync_count == 1)) {
            continue;
        }
        const struct rank rank = { {
            broker->given.live + (replica->in_sync && !broker->given.leaving),
            -in_rack,
            in_rack == 1 && broker->rack == topic->preferred_rack,
            -topic_surplus(model, partition, replica->broker),
            -crowding(model, partition, replica->broker),
        } };
        if (best == KL_MODEL_NONE || is_better(&rank, &best_rank)) {
            best = replica->broker;
            best_rank = rank;
        }
    }
    if (best == KL_MODEL_NONE) {
        return KL_REFUSED_NOT_IN_SYNC;
    }
    kl_model_move(model, partition, best, KL_MODEL_NONE, KL_MODEL_NONE, KL_BALANCE_REPLICATE);
    return KL_ALLOWED;
}

/* Whether enough brokers exist for the partition to have this many replicas. */
static enum kl_move_refusal check_broker_count(const struct kl_model *model,
                                               const struct kl_model_partition *partition,
                                               int32_t wanted)
{
    int32_t staying = 0;
    int32_t available = 0;
    for (int32_t i = 0; i < model->broker_count; i++) {
        const bool has_replica = kl_assignment_find(&partition->now, i) != NULL;
        staying += has_replica || !model->brokers[i].given.leaving;
        available += has_replica || kl_broker_takes_replicas(&model->brokers[i]);
    }
    if (available >= wanted) {
        return KL_ALLOWED;
    }
    return staying < wanted ? KL_REFUSED_TOO_FEW_BROKERS : KL_REFUSED_UNAVAILABLE;
}

static enum kl_move_refusal replicate(struct kl_model *model, struct kl_model_partition *partition)
{
    const struct kl_balance_topic *topic = model->topics[partition->topic].given;
    const int32_t wanted = topic->replication_factor;
    if (wanted <= 0 || wanted == partition->now.count) {
        return KL_ALLOWED;
    }
    enum kl_move_refusal refusal = kl_check_partition(partition);
    if (!refusal && wanted > partition->now.count) {
        refusal = check_broker_count(model, partition, wanted);
    } else if (!refusal && wanted < topic->min_racks) {
        refusal = KL_REFUSED_MIN_RACKS;
    }
    while (!refusal && wanted != partition->now.count) {
        refusal = wanted > partition->now.count
                      ? place(model, partition, KL_MODEL_NONE, KL_BALANCE_REPLICATE)
                      : remove_replica(model, partition);
    }
    return refusal;
}

/* Of the replicas that share a rack, the one whose broker can best do without it. */
static int32_t spare_replica(const struct kl_model *model,
                             const struct kl_model_partition *partition)
{
    int32_t best = KL_MODEL_NONE;
    struct rank best_rank = { 0 };
    for (int32_t i = 0; i < partition->now.count; i++) {
        const struct kl_model_replica *replica = &partition->now.replicas[i];
        const int32_t in_rack =
            kl_replicas_in_rack(model, partition, model->brokers[replica->broker].rack);
        const struct rank rank = { { replica->in_sync, -in_rack,
                                     -topic_surplus(model, partition, replica->broker),
                                     -crowding(model, partition, replica->broker) } };
        if (in_rack > 1 && (best == KL_MODEL_NONE || is_better(&rank, &best_rank))) {
            best = replica->broker;
            best_rank = rank;
        }
    }
    return best;
}

static bool has_unused_rack(const struct kl_model *model,
                            const struct kl_model_partition *partition)
{
    for (int32_t rack = 0; rack < model->rack_count; rack++) {
        if (model->rack_stays[rack] && kl_replicas_in_rack(model, partition, rack) == 0) {
            return true;
        }
    }
    return false;
}

static enum kl_move_refusal spread(struct kl_model *model, struct kl_model_partition *partition)
{
    enum kl_move_refusal refusal = KL_ALLOWED;
    while (!refusal && kl_racks_spanned(model, partition) < partition->now.count &&
           has_unused_rack(model, partition)) {
        const int32_t from = spare_replica(model, partition);
        refusal = kl_check_source(partition, from);
        refusal = refusal ? refusal : place(model, partition, from, KL_BALANCE_RACKS);
    }
    return refusal;
}

/* Moves a replica out of its directory: within the broker if it can, since that copy is local. */
static enum kl_move_refusal move_out(struct kl_model *model, struct kl_model_partition *partition,
                                     int32_t broker)
{
    const int32_t dir = kl_emptiest_dir(model, partition, broker);
    if (dir != KL_MODEL_NONE && !kl_check_partition(partition) &&
        kl_broker_takes_replicas(&model->brokers[broker])) {
        kl_model_move(model, partition, broker, broker, dir, KL_BALANCE_RELIEVE);
        return KL_ALLOWED;
    }
    const enum kl_move_refusal refusal = kl_check_source(partition, broker);
    return refusal ? refusal : place(model, partition, broker, KL_BALANCE_RELIEVE);
}

static bool is_too_full(const struct kl_model *model, const struct kl_model_dir *dir)
{
    return dir->used_bytes > dir->limit_bytes &&
           (double)dir->used_bytes * 100 >
               (double)dir->capacity_bytes * model->options.relieve_percent;
}

struct full_dir {
    int32_t broker;
    KL_VEC(struct kl_model_partition *) partitions; /* Largest first. */
};

/* The first pass skips a replica that is larger than needed while the smaller ones would do. The
 * second takes the skipped ones, in case the smaller ones could not move. */
static enum kl_move_refusal relieve(struct kl_model *model, int32_t index,
                                    const struct full_dir *full)
{
    const struct kl_model_dir *dir = &model->dirs[index];
    const struct kl_model_replica replica = { full->broker, index };
    enum kl_move_refusal nearest_miss = KL_ALLOWED;
    for (int pass = 0; pass < 2; pass++) {
        int64_t smaller_bytes = dir->used_bytes;
        for (size_t i = 0; i < full->partitions.count && dir->used_bytes > dir->limit_bytes; i++) {
            struct kl_model_partition *partition = full->partitions.items[i];
            const int64_t size = partition->amount[KL_MEASURE_BYTES];
            const int64_t needed = dir->used_bytes - dir->limit_bytes;
            smaller_bytes -= size;
            const bool is_due =
                pass == 0 ? size <= needed || smaller_bytes < needed : size > needed;
            if (is_due && kl_assignment_has(&partition->now, &replica)) {
                const enum kl_move_refusal refusal = move_out(model, partition, full->broker);
                nearest_miss = KL_MAX(nearest_miss, refusal);
            }
        }
    }
    return is_too_full(model, dir) ? nearest_miss : KL_ALLOWED;
}

static void relieve_all(struct kl_model *model, struct kl_failures *failures)
{
    struct full_dir *dirs = KL_NEW_ARRAY(struct full_dir, model->dir_count);
    for (int32_t p = 0; p < model->partition_count; p++) {
        struct kl_model_partition *partition = model->largest_first[p];
        for (int32_t r = 0; partition->amount[KL_MEASURE_BYTES] > 0 && r < partition->now.count;
             r++) {
            const struct kl_model_replica *replica = &partition->now.replicas[r];
            if (replica->dir != KL_MODEL_NONE && is_too_full(model, &model->dirs[replica->dir]) &&
                model->brokers[replica->broker].given.live) {
                dirs[replica->dir].broker = replica->broker;
                KL_VEC_PUSH(&dirs[replica->dir].partitions, partition);
            }
        }
    }
    for (int32_t i = 0; i < model->dir_count; i++) {
        const enum kl_move_refusal refusal = relieve(model, i, &dirs[i]);
        if (refusal) {
            kl_fail_dir(failures, model, dirs[i].broker, i, KL_BALANCE_RELIEVE, refusal);
        }
        KL_VEC_FINI(&dirs[i].partitions);
    }
    free(dirs);
}

typedef enum kl_move_refusal repair_fn(struct kl_model *, struct kl_model_partition *);

static bool has_dead_replica(const struct kl_model *model,
                             const struct kl_model_partition *partition)
{
    for (int32_t i = 0; i < partition->now.count; i++) {
        if (!model->brokers[partition->now.replicas[i].broker].given.live) {
            return true;
        }
    }
    return false;
}

/* A reassignment completes only when all of its replicas are in sync, so a repair that leaves one
 * on a broker that is down is taken back. */
static enum kl_move_refusal try_repair(struct kl_model *model, struct kl_model_partition *partition,
                                       repair_fn *repair)
{
    if (!has_dead_replica(model, partition)) {
        return repair(model, partition);
    }
    const uint64_t change_count = model->change_count;
    const struct kl_model_partition before = *partition;
    struct kl_model_assignment earlier = {
        .replicas = KL_NEW_ARRAY(struct kl_model_replica, partition->now.count),
    };
    kl_assignment_copy(&earlier, &partition->now);
    enum kl_move_refusal refusal = repair(model, partition);
    if (model->change_count != change_count && has_dead_replica(model, partition)) {
        kl_model_restore(model, partition, &earlier);
        *partition = before;
        model->change_count = change_count;
        refusal = refusal ? refusal : KL_REFUSED_REPLICA_DOWN;
    }
    free(earlier.replicas);
    return refusal;
}

void kl_repair(struct kl_model *model, struct kl_failures *failures)
{
    /* A lower replication factor comes first, since it can drop a leaving broker's replica. */
    static const struct {
        enum kl_balance_goal goal;
        repair_fn *repair;
    } repairs[] = {
        { KL_BALANCE_REPLICATE, replicate },
        { KL_BALANCE_EVACUATE, evacuate },
        { KL_BALANCE_RACKS, spread },
    };
    for (size_t r = 0; r < KL_COUNT_OF(repairs); r++) {
        const enum kl_balance_goal goal = repairs[r].goal;
        for (int32_t i = 0; (model->options.goals & goal) && i < model->partition_count; i++) {
            const enum kl_move_refusal refusal =
                try_repair(model, model->largest_first[i], repairs[r].repair);
            if (refusal) {
                kl_fail_partition(failures, model, model->largest_first[i], goal, refusal);
            }
        }
    }
    for (int32_t i = 0; i < model->partition_count; i++) {
        if (model->partitions[i].has_lost_rack) {
            kl_fail_partition(failures, model, &model->partitions[i], KL_BALANCE_RACKS,
                              KL_REFUSED_RACK_LEAVES);
        }
    }
    if (model->options.goals & KL_BALANCE_RELIEVE) {
        relieve_all(model, failures);
    }
}
