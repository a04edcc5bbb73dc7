/* Evens out the directories of each broker, so that they are filled to the same percentage.
 * Cordoned directories take no part. */
#include "goals.h"

struct broker_dirs {
    struct kl_model *model;
    int32_t broker;
    int32_t first_dir;
    int32_t end_dir;
    double fill;                                    /* Of all the directories together. */
    KL_VEC(struct kl_model_partition *) partitions; /* Largest first. */
};

enum pass {
    PASS_NEW_REPLICAS, /* Those that the plan copies anyway, so that any directory costs the same.
                        */
    PASS_WITHIN_BANDS, /* Those that take neither directory past the far edge of its band. */
    PASS_ANY,
    PASS_COUNT,
};

static struct kl_load_level level_of(const struct broker_dirs *dirs, int32_t index,
                                     int32_t trigger_percent)
{
    const struct kl_model_dir *dir = &dirs->model->dirs[index];
    struct kl_load_level level = kl_level_of(dirs->model, KL_MEASURE_BYTES, (double)dir->used_bytes,
                                             dirs->fill * (double)dir->capacity_bytes);
    kl_level_set_trigger(dirs->model, KL_MEASURE_BYTES, &level, trigger_percent);
    return level;
}

static void try_move(struct broker_dirs *dirs, struct kl_model_partition *partition, enum pass pass,
                     int32_t trigger_percent)
{
    struct kl_model *model = dirs->model;
    const struct kl_model_replica *replica = kl_assignment_find(&partition->now, dirs->broker);
    if (pass == PASS_NEW_REPLICAS && kl_assignment_has(&partition->start, replica)) {
        return;
    }
    const double size = (double)partition->amount[KL_MEASURE_BYTES];
    const double typical = kl_typical_amount(model, KL_MEASURE_BYTES);
    const struct kl_load_level from = level_of(dirs, replica->dir, trigger_percent);
    int32_t best = KL_MODEL_NONE;
    double best_gain = 0;
    for (int32_t dir = dirs->first_dir; dir < dirs->end_dir; dir++) {
        const struct kl_load_level to = level_of(dirs, dir, trigger_percent);
        const double gain = kl_level_gain(&from, &to, size);
        const bool overshoots = from.load - size < from.even.low || to.load + size > to.even.high;
        if (gain > best_gain && kl_levels_differ(&from, &to) &&
            kl_amount_is_useful(&from, &to, size, typical) &&
            kl_dir_has_room(model, partition, dirs->broker, dir) &&
            (pass == PASS_ANY || !overshoots)) {
            best = dir;
            best_gain = gain;
        }
    }
    if (best != KL_MODEL_NONE) {
        kl_model_move(model, partition, dirs->broker, dirs->broker, best, KL_BALANCE_DIRS);
    }
}

static bool is_uneven(const struct broker_dirs *dirs, int32_t trigger_percent)
{
    for (int32_t dir = dirs->first_dir; dir < dirs->end_dir; dir++) {
        const struct kl_load_level level = level_of(dirs, dir, trigger_percent);
        if (!dirs->model->dirs[dir].cordoned && kl_level_is_triggered(&level)) {
            return true;
        }
    }
    return false;
}

/* Returns whether it moved anything. */
static bool run_passes(struct broker_dirs *dirs, int32_t trigger_percent)
{
    const uint64_t before = dirs->model->change_count;
    const size_t count = dirs->partitions.count;
    for (enum pass pass = 0; pass < PASS_COUNT && is_uneven(dirs, trigger_percent); pass++) {
        for (size_t i = 0; i < count; i++) {
            /* What is left for the last pass is too large, so it tries the smallest first. */
            try_move(dirs, dirs->partitions.items[pass == PASS_ANY ? count - 1 - i : i], pass,
                     trigger_percent);
        }
    }
    return dirs->model->change_count != before;
}

static void even_broker(struct broker_dirs *dirs, struct kl_failures *failures)
{
    struct kl_model *model = dirs->model;
    const int32_t trigger_percent = model->options.trigger_percent;
    int64_t used_bytes = 0;
    for (int32_t dir = dirs->first_dir; dir < dirs->end_dir; dir++) {
        used_bytes += model->dirs[dir].cordoned ? 0 : model->dirs[dir].used_bytes;
    }
    dirs->fill = (double)used_bytes / (double)model->brokers[dirs->broker].usable_bytes;
    if (run_passes(dirs, trigger_percent)) {
        while (run_passes(dirs, 0)) {
        }
    }
    for (int32_t dir = dirs->first_dir; dir < dirs->end_dir; dir++) {
        const struct kl_load_level level = level_of(dirs, dir, trigger_percent);
        if (!model->dirs[dir].cordoned && level.load > level.trigger.high) {
            kl_fail_dir(failures, model, dirs->broker, dir, KL_BALANCE_DIRS, KL_REFUSED_TOO_COARSE);
        }
    }
}

static bool takes_part(const struct kl_model_broker *broker)
{
    return broker->given.dir_count > 1 && kl_broker_takes_replicas(broker);
}

void kl_even_dirs(struct kl_model *model, struct kl_failures *failures)
{
    if (!(model->options.goals & KL_BALANCE_DIRS)) {
        return;
    }
    struct broker_dirs *all = KL_NEW_ARRAY(struct broker_dirs, model->broker_count);
    for (int32_t p = 0; p < model->partition_count; p++) {
        struct kl_model_partition *partition = model->largest_first[p];
        for (int32_t r = 0; !kl_check_partition(partition) && r < partition->now.count; r++) {
            const struct kl_model_replica *replica = &partition->now.replicas[r];
            if (takes_part(&model->brokers[replica->broker]) && replica->dir != KL_MODEL_NONE &&
                !model->dirs[replica->dir].cordoned) {
                KL_VEC_PUSH(&all[replica->broker].partitions, partition);
            }
        }
    }
    for (int32_t i = 0; i < model->broker_count; i++) {
        const struct kl_model_broker *broker = &model->brokers[i];
        all[i].model = model;
        all[i].broker = i;
        all[i].first_dir = broker->first_dir;
        all[i].end_dir = broker->first_dir + (int32_t)broker->given.dir_count;
        if (takes_part(broker)) {
            even_broker(&all[i], failures);
        }
        KL_VEC_FINI(&all[i].partitions);
    }
    free(all);
}
