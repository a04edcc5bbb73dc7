/* Checks a plan against the planner's promises. */
#include "checks.h"

/* Like ck_assert, without the write to Check's pipe that each passing assertion costs. */
#define REQUIRE(condition)                          \
    do {                                            \
        if (!(condition)) {                         \
            ck_abort_msg("broken: %s", #condition); \
        }                                           \
    } while (0)

const struct kl_balance_replica *replica_on(const struct kl_balance_partition *partition,
                                            int32_t broker_id)
{
    for (size_t i = 0; i < partition->replica_count; i++) {
        if (partition->replicas[i].broker_id == broker_id) {
            return &partition->replicas[i];
        }
    }
    return NULL;
}

static int count_in_rack(const struct sample_cluster *cluster,
                         const struct kl_balance_partition *partition, size_t first_few,
                         struct kl_str rack)
{
    int count = 0;
    for (size_t i = 0; i < first_few; i++) {
        count += kl_str_equal(cluster->brokers.items[partition->replicas[i].broker_id].rack, rack);
    }
    return count;
}

int racks_spanned(const struct sample_cluster *cluster,
                  const struct kl_balance_partition *partition)
{
    int count = 0;
    for (size_t i = 0; i < partition->replica_count; i++) {
        const struct kl_str rack = cluster->brokers.items[partition->replicas[i].broker_id].rack;
        count += count_in_rack(cluster, partition, i, rack) == 0;
    }
    return count;
}

static bool rack_stays(const struct sample_cluster *cluster, struct kl_str rack)
{
    KL_EACH(broker, cluster->brokers) {
        if (!broker->leaving && kl_str_equal(broker->rack, rack)) {
            return true;
        }
    }
    return false;
}

static bool is_available(const struct kl_balance_broker *broker)
{
    return broker->live && !broker->leaving && !broker->drained;
}

static void check_racks(const struct sample_cluster *cluster, const struct kl_balance_topic *topic,
                        const struct kl_balance_partition *before,
                        const struct kl_balance_partition *after)
{
    const int spanned = racks_spanned(cluster, before);
    REQUIRE(racks_spanned(cluster, after) >= KL_MIN(spanned, topic->min_racks));
    if (after->replica_count < before->replica_count) {
        return;
    }
    int vanishing = 0;
    for (size_t i = 0; i < before->replica_count; i++) {
        vanishing +=
            !rack_stays(cluster, cluster->brokers.items[before->replicas[i].broker_id].rack);
    }
    REQUIRE(racks_spanned(cluster, after) >= spanned - vanishing);
    const struct kl_str preferred = topic->preferred_rack;
    if (preferred.size > 0 && rack_stays(cluster, preferred) &&
        count_in_rack(cluster, before, before->replica_count, preferred) > 0) {
        REQUIRE(count_in_rack(cluster, after, after->replica_count, preferred) > 0);
    }
}

static void check_leader(const struct sample_cluster *cluster, const struct kl_balance_topic *topic,
                         const struct kl_balance_partition *before,
                         const struct kl_balance_partition *after)
{
    const struct kl_balance_replica *leader = replica_on(after, after->leader_id);
    REQUIRE(leader && leader->in_sync);
    if (after->leader_id == before->leader_id) {
        return;
    }
    const struct kl_balance_broker *chosen = &cluster->brokers.items[after->leader_id];
    REQUIRE(chosen->live);
    REQUIRE(is_available(chosen) || !replica_on(after, before->leader_id));
    for (size_t i = 0; i < after->replica_count; i++) {
        const struct kl_balance_broker *other =
            &cluster->brokers.items[after->replicas[i].broker_id];
        if (after->replicas[i].in_sync && is_available(other)) {
            REQUIRE(is_available(chosen));
            REQUIRE(topic->preferred_rack.size == 0 ||
                    !kl_str_equal(other->rack, topic->preferred_rack) ||
                    kl_str_equal(chosen->rack, topic->preferred_rack));
        }
    }
}

/* Adds the move's copies to their directories, and takes nothing away. */
static void check_copies(struct sample_cluster *cluster, const struct kl_balance_options *options,
                         const struct kl_balance_move *move, struct outcome *outcome)
{
    const struct kl_balance_partition *before =
        sample_partition(cluster, move->topic, move->partition);
    int64_t copy_bytes = 0;
    int64_t dir_copy_bytes = 0;
    for (size_t i = 0; i < move->replica_count; i++) {
        const struct kl_balance_replica *replica = &move->replicas[i];
        const struct kl_balance_replica *old = replica_on(before, replica->broker_id);
        if (old && old->dir == replica->dir) {
            continue;
        }
        const struct kl_balance_broker *broker = &cluster->brokers.items[replica->broker_id];
        struct sample_disks *disks = &cluster->disks.items[replica->broker_id];
        REQUIRE(is_available(broker));
        REQUIRE(replica->dir >= 0 && (size_t)replica->dir < broker->dir_count);
        REQUIRE(!disks->dirs[replica->dir].cordoned);
        disks->used_bytes[replica->dir] += before->size_bytes;
        REQUIRE(disks->used_bytes[replica->dir] * 100 <=
                disks->capacity_bytes[replica->dir] * options->fill_limit_percent);
        *(old ? &dir_copy_bytes : &copy_bytes) += before->size_bytes;
        outcome->copies += !old;
    }
    REQUIRE(move->copy_bytes == copy_bytes && move->dir_copy_bytes == dir_copy_bytes);
}

static void check_move(struct sample_cluster *cluster, const struct kl_balance_options *options,
                       const struct kl_balance_move *move)
{
    const struct kl_balance_topic *topic = &cluster->topics.items[move->topic];
    const struct kl_balance_partition *before = &topic->partitions[move->partition];
    const struct kl_balance_partition after = {
        .leader_id = move->leader_id,
        .replicas = move->replicas,
        .replica_count = move->replica_count,
    };
    REQUIRE(!before->pinned && before->leader_id >= 0);
    REQUIRE(move->reason & options->goals);
    if (after.replica_count != before->replica_count) {
        const size_t wanted = (size_t)topic->replication_factor;
        REQUIRE(options->goals & KL_BALANCE_REPLICATE);
        REQUIRE(wanted > 0 && after.replica_count >= KL_MIN(wanted, before->replica_count) &&
                after.replica_count <= KL_MAX(wanted, before->replica_count));
    }
    bool is_reassigned = after.replica_count != before->replica_count;
    bool is_all_live = true;
    for (size_t i = 0; i < after.replica_count; i++) {
        const int32_t id = after.replicas[i].broker_id;
        REQUIRE(replica_on(&after, id) == &after.replicas[i]);
        is_reassigned |= !replica_on(before, id);
        is_all_live &= cluster->brokers.items[id].live;
    }
    REQUIRE(is_all_live || !is_reassigned);
    check_racks(cluster, topic, before, &after);
    check_leader(cluster, topic, before, &after);
}

static struct kl_balance_load load_of(const struct sample_cluster *cluster, int32_t broker_id)
{
    struct kl_balance_load load = { 0 };
    KL_EACH(topic, cluster->topics) {
        for (size_t i = 0; i < topic->partition_count; i++) {
            const struct kl_balance_partition *partition = &topic->partitions[i];
            if (replica_on(partition, broker_id)) {
                load.replicas++;
                load.bytes += partition->size_bytes;
                load.write_bytes_per_s += partition->write_bytes_per_s;
            }
            if (partition->leader_id == broker_id) {
                load.leaders++;
                load.read_bytes_per_s += partition->read_bytes_per_s;
            }
        }
    }
    return load;
}

static void check_figures(const struct sample_cluster *cluster, const struct kl_balance_plan *plan,
                          bool is_after)
{
    KL_EACH(broker, cluster->brokers) {
        const struct kl_balance_figures *figures = &plan->brokers[broker->id];
        const struct kl_balance_load load = load_of(cluster, broker->id);
        REQUIRE(memcmp(&load, is_after ? &figures->after : &figures->before, sizeof(load)) == 0);
    }
}

struct outcome plan_with(struct sample_cluster *cluster, const struct kl_balance_options *options)
{
    struct kl_balance_cluster input = sample_describe(cluster);
    struct outcome outcome = { .plan = kl_balance_plan(&input, options, &cluster->arena) };
    check_figures(cluster, &outcome.plan, false);
    int64_t bytes = 0;
    KL_EACH(move, outcome.plan.moves) {
        if (move->stage != outcome.stages - 1) {
            REQUIRE(move->stage == outcome.stages);
            outcome.stages++;
            sample_describe(cluster);
        }
        check_move(cluster, options, move);
        check_copies(cluster, options, move, &outcome);
        sample_apply(cluster, move);
        bytes += move->copy_bytes;
    }
    REQUIRE(outcome.plan.copy_bytes == bytes);
    check_figures(cluster, &outcome.plan, true);

    input = sample_describe(cluster);
    const struct kl_balance_plan again = kl_balance_plan(&input, options, &cluster->arena);
    ck_assert_uint_eq(again.moves.count, 0);
    return outcome;
}

struct outcome plan_for(struct sample_cluster *cluster, unsigned goals)
{
    const struct kl_balance_options options = kl_balance_default_options(goals);
    return plan_with(cluster, &options);
}

const char *why_unmet(const struct outcome *outcome, enum kl_balance_goal goal)
{
    KL_EACH(unmet, outcome->plan.unmet) {
        if (unmet->goal == goal) {
            return unmet->why.data;
        }
    }
    return "";
}
