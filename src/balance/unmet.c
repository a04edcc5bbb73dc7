/* Words the goals that a plan does not meet. */
#include "unmet.h"

static const char *const causes[KL_REFUSAL_COUNT] = {
    [KL_REFUSED_PINNED] = "a reassignment is in progress",
    [KL_REFUSED_REPLICA_DOWN] = "another broker with a replica is down",
    [KL_REFUSED_NO_LEADER] = "there is no leader to copy from",
    [KL_REFUSED_NOT_IN_SYNC] = "a replica is out of sync",
    [KL_REFUSED_NO_OTHER_LEADER] = "no other in-sync replica can take over as leader",
    [KL_REFUSED_PREFERRED_RACK] = "leaders stay in klamm.preferred.leader.rack",
    [KL_REFUSED_RACK_LEAVES] = "the last broker of a rack is leaving",
    [KL_REFUSED_TOO_COARSE] = "the partitions are too few or too unequal to divide more evenly",
    [KL_REFUSED_TOO_FEW_BROKERS] = "there are too few brokers for the replication factor",
    [KL_REFUSED_RACK_SPREAD] = "partitions keep their rack spread and their preferred rack",
    [KL_REFUSED_MIN_RACKS] = "the replicas would span fewer racks than klamm.min.insync.racks",
    [KL_REFUSED_UNAVAILABLE] =
        "the brokers that could take a replica are down, drained or cordoned",
    [KL_REFUSED_NO_ROOM] = "the disks that could take a replica would pass the fill limit",
};

static const struct {
    enum kl_balance_goal goal;
    const char *unit;
    bool is_in_mib;
} measures[KL_MEASURE_COUNT] = {
    [KL_MEASURE_REPLICAS] = { KL_BALANCE_REPLICAS, "replicas" },
    [KL_MEASURE_BYTES] = { KL_BALANCE_BYTES, "MiB", .is_in_mib = true },
    [KL_MEASURE_WRITES] = { KL_BALANCE_TRAFFIC, "MiB/s of writes", .is_in_mib = true },
    [KL_MEASURE_LEADERS] = { KL_BALANCE_LEADERS, "leaders" },
    [KL_MEASURE_READS] = { KL_BALANCE_TRAFFIC, "MiB/s of reads", .is_in_mib = true },
};

enum kl_balance_goal kl_measure_goal(enum kl_measure measure)
{
    return measures[measure].goal;
}

const char *kl_balance_goal_name(enum kl_balance_goal goal)
{
    static const char *const names[] = {
        "evacuate", "replicate", "drain",   "undrain", "relieve", "racks",
        "replicas", "bytes",     "traffic", "leaders", "dirs",
    };
    for (size_t i = 0; i < KL_COUNT_OF(names); i++) {
        if (goal == 1U << i) {
            return names[i];
        }
    }
    return "unknown";
}

/* Counts a case. Returns its kind if it is the first, for the caller to describe, or else NULL. */
static struct kl_failure *count_case(struct kl_failures *failures, enum kl_balance_goal goal,
                                     enum kl_move_refusal refusal, const char *noun)
{
    KL_EACH(failure, failures->list) {
        if (failure->goal == goal && failure->refusal == refusal &&
            strcmp(failure->noun, noun) == 0) {
            failure->count++;
            return NULL;
        }
    }
    KL_VEC_PUSH(&failures->list, (struct kl_failure){ goal, refusal, noun, .count = 1 });
    return &failures->list.items[failures->list.count - 1];
}

static const char *failed_action(enum kl_balance_goal goal)
{
    switch (goal) {
    case KL_BALANCE_EVACUATE:
        return "cannot move off the leaving broker";
    case KL_BALANCE_REPLICATE:
        return "cannot get the new replication factor";
    case KL_BALANCE_DRAIN:
        return "keeps its leader on the drained broker";
    case KL_BALANCE_UNDRAIN:
        return "cannot return to its preferred leader yet";
    default:
        return "spans fewer racks than it has replicas";
    }
}

void kl_fail_partition(struct kl_failures *failures, const struct kl_model *model,
                       const struct kl_model_partition *partition, enum kl_balance_goal goal,
                       enum kl_move_refusal refusal)
{
    struct kl_failure *failure = count_case(failures, goal, refusal, "partitions");
    if (failure) {
        const struct kl_model_topic *topic = &model->topics[partition->topic];
        const struct kl_balance_partition *given =
            &topic->given->partitions[partition - model->partitions - topic->first_partition];
        failure->first_case = kl_format("Partition %.*s:%d %s", KL_STR_ARG(topic->given->name),
                                        given->index, failed_action(goal));
    }
}

void kl_fail_broker(struct kl_failures *failures, const struct kl_model *model, int32_t broker,
                    int32_t topic, enum kl_measure measure, const struct kl_load_level *level,
                    enum kl_move_refusal refusal)
{
    const bool is_total = topic == KL_MODEL_NONE;
    struct kl_failure *failure =
        count_case(failures, measures[measure].goal, refusal, is_total ? "cases" : "topics");
    if (failure) {
        const bool is_in_mib = measures[measure].is_in_mib;
        const double scale = is_in_mib ? KL_MIB : 1;
        const struct kl_str name = is_total ? KL_STR("") : model->topics[topic].given->name;
        failure->first_case = kl_format(
            "Broker %d has %.*f %s%s%.*s against a share of %.1f", model->brokers[broker].given.id,
            is_in_mib ? 1 : 0, level->load / scale, measures[measure].unit, is_total ? "" : " of ",
            KL_STR_ARG(name), level->share / scale);
    }
}

void kl_fail_dir(struct kl_failures *failures, const struct kl_model *model, int32_t broker,
                 int32_t dir, enum kl_balance_goal goal, enum kl_move_refusal refusal)
{
    struct kl_failure *failure = count_case(failures, goal, refusal, "directories");
    if (failure) {
        const struct kl_model_dir *entry = &model->dirs[dir];
        failure->first_case =
            kl_format("A directory of broker %d stays %s, with %.1f of %.1f MiB used",
                      model->brokers[broker].given.id,
                      goal == KL_BALANCE_DIRS ? "fuller than its others" : "nearly full",
                      (double)entry->used_bytes / KL_MIB, (double)entry->capacity_bytes / KL_MIB);
    }
}

void kl_failures_report(const struct kl_failures *failures, struct kl_balance_plan *plan,
                        struct kl_arena *arena)
{
    plan->unmet.items = KL_ARENA_ARRAY(arena, struct kl_balance_unmet, failures->list.count);
    KL_EACH(failure, failures->list) {
        const char *cause = causes[failure->refusal];
        plan->unmet.items[plan->unmet.count++] = (struct kl_balance_unmet){
            failure->goal,
            failure->count == 1
                ? kl_arena_format(arena, "%s, because %s.", failure->first_case, cause)
                : kl_arena_format(arena, "%s, because %s (%d such %s).", failure->first_case, cause,
                                  failure->count, failure->noun),
        };
    }
}

void kl_failures_fini(struct kl_failures *failures)
{
    KL_EACH(failure, failures->list) {
        free(failure->first_case);
    }
    KL_VEC_FINI(&failures->list);
}
