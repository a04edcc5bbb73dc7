/* Plans in rounds, and turns the result into moves.
 *
 * A round runs every goal once, and depends only on the cluster that the rounds before it leave.
 * Planning ends with a round that changes nothing. Planning again after the moves would repeat
 * exactly that round, so it would propose nothing.
 *
 * Rounds are merged into one stage for as long as all of their copies fit on the disks at once. */
#include "goals.h"
#include "klamm/base/assert.h"

/* Every step lowers an imbalance, so the rounds do end. This bounds their time all the same. */
#define MAX_ROUNDS 100

struct planning {
    struct kl_model model;
    struct kl_arena *arena; /* The caller's. */
    KL_VEC(struct kl_balance_move) moves;
    int32_t stage;
    /* The cluster when the stage began. */
    struct kl_model_assignment *stage_assignments;
    int64_t *stage_used_bytes;
};

struct kl_balance_options kl_balance_default_options(unsigned goals)
{
    return (struct kl_balance_options){
        .goals = goals,
        .tolerance_percent = 3,
        .trigger_percent = 3,
        .ignored_bytes = KL_MIB,
        .ignored_bytes_per_s = KL_MIB,
        .fill_limit_percent = 85,
        .relieve_percent = 90,
    };
}

static void run_round(struct kl_model *model, struct kl_failures *failures)
{
    kl_shares_update(model);
    kl_repair(model, failures);
    kl_shares_update(model);
    kl_even_replicas(model, failures);
    kl_even_dirs(model, failures);
    kl_shares_update(model);
    kl_even_leaders(model, failures);
}

/* Whether every directory could take all of the stage's copies before any replica leaves it. */
static bool stage_fits(const struct planning *planning)
{
    const struct kl_model *model = &planning->model;
    int64_t *incoming = KL_NEW_ARRAY(int64_t, model->dir_count);
    bool fits = true;
    for (int32_t p = 0; p < model->partition_count; p++) {
        const struct kl_model_partition *partition = &model->partitions[p];
        for (int32_t r = 0; r < partition->now.count; r++) {
            const struct kl_model_replica *replica = &partition->now.replicas[r];
            if (!kl_assignment_has(&planning->stage_assignments[p], replica)) {
                incoming[replica->dir] += partition->amount[KL_MEASURE_BYTES];
                fits &= planning->stage_used_bytes[replica->dir] + incoming[replica->dir] <=
                        model->dirs[replica->dir].limit_bytes;
            }
        }
    }
    free(incoming);
    return fits;
}

static struct kl_balance_move describe_move(const struct planning *planning, int32_t index)
{
    const struct kl_model *model = &planning->model;
    const struct kl_model_partition *partition = &model->partitions[index];
    const struct kl_model_assignment *after = &partition->start;
    struct kl_balance_replica *replicas =
        KL_ARENA_ARRAY(planning->arena, struct kl_balance_replica, after->count);
    struct kl_balance_move move = {
        .topic = partition->topic,
        .partition = index - model->topics[partition->topic].first_partition,
        .stage = planning->stage,
        .replicas = replicas,
        .replica_count = after->count,
        .leader_id = model->brokers[after->leader].given.id,
        .reason = partition->reason,
    };
    for (int32_t i = 0; i < after->count; i++) {
        const struct kl_model_replica *replica = &after->replicas[i];
        const struct kl_model_broker *broker = &model->brokers[replica->broker];
        const struct kl_model_replica *before =
            kl_assignment_find(&planning->stage_assignments[index], replica->broker);
        replicas[i] = (struct kl_balance_replica){
            .broker_id = broker->given.id,
            .dir = replica->dir == KL_MODEL_NONE ? KL_BALANCE_NO_DIR
                                                 : replica->dir - broker->first_dir,
            .in_sync = replica->in_sync,
        };
        if (!before) {
            move.copy_bytes += partition->amount[KL_MEASURE_BYTES];
        } else if (before->dir != replica->dir) {
            move.dir_copy_bytes += partition->amount[KL_MEASURE_BYTES];
        }
    }
    return move;
}

/* Begins a stage at the start of the current round. */
static void begin_stage(struct planning *planning)
{
    const struct kl_model *model = &planning->model;
    memset(planning->stage_used_bytes, 0, model->dir_count * sizeof(int64_t));
    for (int32_t p = 0; p < model->partition_count; p++) {
        const struct kl_model_partition *partition = &model->partitions[p];
        kl_assignment_copy(&planning->stage_assignments[p], &partition->start);
        for (int32_t r = 0; r < partition->start.count; r++) {
            const int32_t dir = partition->start.replicas[r].dir;
            if (dir != KL_MODEL_NONE) {
                planning->stage_used_bytes[dir] += partition->amount[KL_MEASURE_BYTES];
            }
        }
    }
}

/* Ends the stage at the start of the current round. */
static void end_stage(struct planning *planning)
{
    const struct kl_model *model = &planning->model;
    for (int32_t p = 0; p < model->partition_count; p++) {
        if (!kl_assignment_equal(&planning->stage_assignments[p], &model->partitions[p].start)) {
            KL_VEC_PUSH(&planning->moves, describe_move(planning, p));
        }
    }
    planning->stage++;
}

static void run_rounds(struct planning *planning, struct kl_failures *failures)
{
    struct kl_model *model = &planning->model;
    kl_model_begin_round(model);
    begin_stage(planning);
    for (int round = 0; round < MAX_ROUNDS; round++) {
        KL_DEBUG_ASSERT(round < MAX_ROUNDS - 1);
        const uint64_t before = model->change_count;
        kl_failures_fini(failures);
        run_round(model, failures);
        if (model->change_count == before) {
            break;
        }
        if (!stage_fits(planning)) {
            end_stage(planning);
            begin_stage(planning);
        }
        kl_model_begin_round(model);
    }
    end_stage(planning);
}

static struct kl_balance_load load_of(const struct kl_model_broker *broker)
{
    return (struct kl_balance_load){
        .replicas = broker->load[KL_MEASURE_REPLICAS],
        .leaders = broker->load[KL_MEASURE_LEADERS],
        .bytes = broker->load[KL_MEASURE_BYTES],
        .write_bytes_per_s = broker->load[KL_MEASURE_WRITES],
        .read_bytes_per_s = broker->load[KL_MEASURE_READS],
    };
}

struct kl_balance_plan kl_balance_plan(const struct kl_balance_cluster *cluster,
                                       const struct kl_balance_options *options,
                                       struct kl_arena *arena)
{
    struct planning planning = { .arena = arena };
    struct kl_model *model = &planning.model;
    kl_model_init(model, cluster, options);
    planning.stage_used_bytes = KL_ARENA_ARRAY(&model->arena, int64_t, model->dir_count);
    planning.stage_assignments =
        KL_ARENA_ARRAY(&model->arena, struct kl_model_assignment, model->partition_count);
    for (int32_t i = 0; i < model->partition_count; i++) {
        planning.stage_assignments[i] = kl_model_new_assignment(model, &model->partitions[i]);
    }

    struct kl_balance_plan plan = {
        .brokers = KL_ARENA_ARRAY(arena, struct kl_balance_figures, cluster->broker_count),
    };
    for (size_t b = 0; b < cluster->broker_count; b++) {
        const struct kl_model_broker *broker = &model->brokers[b];
        plan.brokers[b].before = load_of(broker);
        for (size_t d = 0; d < broker->given.dir_count; d++) {
            plan.brokers[b].capacity_bytes += model->dirs[broker->first_dir + d].capacity_bytes;
        }
    }

    struct kl_failures failures = { 0 };
    run_rounds(&planning, &failures);

    for (size_t b = 0; b < cluster->broker_count; b++) {
        plan.brokers[b].after = load_of(&model->brokers[b]);
    }
    plan.moves.items = KL_ARENA_ARRAY(arena, struct kl_balance_move, planning.moves.count);
    KL_EACH(move, planning.moves) {
        plan.moves.items[plan.moves.count++] = *move;
        plan.copy_bytes += move->copy_bytes;
        plan.dir_copy_bytes += move->dir_copy_bytes;
    }
    kl_failures_report(&failures, &plan, arena);
    kl_failures_fini(&failures);
    KL_VEC_FINI(&planning.moves);
    kl_model_fini(model);
    return plan;
}
