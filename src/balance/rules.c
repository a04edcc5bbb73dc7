/* Checks a change to the model against the rules that every plan keeps. */
#include "rules.h"

static int32_t rack_of(const struct kl_model *model, const struct kl_model_replica *replica)
{
    return model->brokers[replica->broker].rack;
}

int32_t kl_replicas_in_rack(const struct kl_model *model,
                            const struct kl_model_partition *partition, int32_t rack)
{
    int32_t count = 0;
    for (int32_t i = 0; i < partition->now.count; i++) {
        count += rack_of(model, &partition->now.replicas[i]) == rack;
    }
    return count;
}

int32_t kl_racks_spanned(const struct kl_model *model, const struct kl_model_partition *partition)
{
    const struct kl_model_replica *replicas = partition->now.replicas;
    int32_t count = 0;
    for (int32_t i = 0; i < partition->now.count; i++) {
        int32_t first = 0;
        while (rack_of(model, &replicas[first]) != rack_of(model, &replicas[i])) {
            first++;
        }
        count += first == i;
    }
    return count;
}

enum kl_move_refusal kl_check_source(const struct kl_model_partition *partition, int32_t from)
{
    const enum kl_move_refusal refusal = kl_check_partition(partition);
    for (int32_t i = 0; !refusal && i < partition->now.count; i++) {
        if (!partition->now.replicas[i].in_sync && partition->now.replicas[i].broker != from) {
            return KL_REFUSED_NOT_IN_SYNC;
        }
    }
    return refusal;
}

/* Whether some rack could keep the partition's spread once its replica leaves from_rack. */
static bool has_spare_rack(const struct kl_model *model, const struct kl_model_partition *partition,
                           int32_t from_rack)
{
    for (int32_t rack = 0; rack < model->rack_count; rack++) {
        if (model->rack_stays[rack] &&
            (rack == from_rack || kl_replicas_in_rack(model, partition, rack) == 0)) {
            return true;
        }
    }
    return false;
}

enum kl_move_refusal kl_check_racks(const struct kl_model *model,
                                    const struct kl_model_partition *partition, int32_t from,
                                    int32_t to)
{
    const struct kl_model_broker *source = &model->brokers[from];
    const struct kl_model_broker *target = &model->brokers[to];
    if (source->rack == target->rack) {
        return KL_ALLOWED;
    }
    const struct kl_model_topic *topic = &model->topics[partition->topic];
    const int32_t in_source = kl_replicas_in_rack(model, partition, source->rack);
    const int32_t in_target = kl_replicas_in_rack(model, partition, target->rack);
    if (in_source == 1 && source->rack == topic->preferred_rack &&
        model->rack_stays[source->rack]) {
        return KL_REFUSED_RACK_SPREAD;
    }
    if (in_target < in_source) {
        return KL_ALLOWED;
    }
    if (!source->given.leaving ||
        (in_source == 1 && has_spare_rack(model, partition, source->rack))) {
        return KL_REFUSED_RACK_SPREAD;
    }
    const bool too_few =
        in_source == 1 && kl_racks_spanned(model, partition) <= topic->given->min_racks;
    return too_few ? KL_REFUSED_MIN_RACKS : KL_ALLOWED;
}

bool kl_dir_has_room(const struct kl_model *model, const struct kl_model_partition *partition,
                     int32_t broker, int32_t dir)
{
    const struct kl_model_dir *target = &model->dirs[dir];
    /* A replica that returns to where it was at the start of the round needs no copy. */
    const bool returns =
        kl_assignment_has(&partition->start, &(struct kl_model_replica){ broker, dir });
    const int64_t bytes = returns ? target->used_bytes : target->peak_bytes;
    return !target->cordoned && bytes + partition->amount[KL_MEASURE_BYTES] <= target->limit_bytes;
}

int32_t kl_emptiest_dir(const struct kl_model *model, const struct kl_model_partition *partition,
                        int32_t broker)
{
    const struct kl_model_broker *owner = &model->brokers[broker];
    int32_t best = KL_MODEL_NONE;
    double best_fill = 0;
    for (int32_t i = owner->first_dir; i < owner->first_dir + (int32_t)owner->given.dir_count;
         i++) {
        if (!kl_dir_has_room(model, partition, broker, i)) {
            continue;
        }
        const struct kl_model_dir *dir = &model->dirs[i];
        const double fill = (double)(dir->used_bytes + partition->amount[KL_MEASURE_BYTES]) /
                            (double)dir->capacity_bytes;
        if (best == KL_MODEL_NONE || fill < best_fill) {
            best = i;
            best_fill = fill;
        }
    }
    return best;
}

enum kl_move_refusal kl_check_target(const struct kl_model *model,
                                     const struct kl_model_partition *partition, int32_t from,
                                     int32_t to, int32_t *dir)
{
    const struct kl_model_broker *target = &model->brokers[to];
    if (target->given.leaving || kl_assignment_find(&partition->now, to)) {
        return KL_REFUSED_TOO_FEW_BROKERS;
    }
    if (from != KL_MODEL_NONE) {
        const enum kl_move_refusal refusal = kl_check_racks(model, partition, from, to);
        if (refusal) {
            return refusal;
        }
    }
    if (!kl_broker_takes_replicas(target)) {
        return KL_REFUSED_UNAVAILABLE;
    }
    const struct kl_model_replica *before = kl_assignment_find(&partition->start, to);
    if (before && !before->in_sync) {
        return KL_REFUSED_NOT_IN_SYNC;
    }
    const bool returns = before && before->dir != KL_MODEL_NONE &&
                         kl_dir_has_room(model, partition, to, before->dir);
    *dir = returns ? before->dir : kl_emptiest_dir(model, partition, to);
    return *dir == KL_MODEL_NONE ? KL_REFUSED_NO_ROOM : KL_ALLOWED;
}

static bool can_lead(const struct kl_model *model, const struct kl_model_replica *replica)
{
    return replica->in_sync && kl_broker_takes_leaders(&model->brokers[replica->broker]);
}

enum kl_move_refusal kl_check_leader(const struct kl_model *model,
                                     const struct kl_model_partition *partition,
                                     const struct kl_model_replica *replica)
{
    if (!can_lead(model, replica)) {
        return KL_REFUSED_NO_OTHER_LEADER;
    }
    const int32_t rack = model->topics[partition->topic].preferred_rack;
    if (rack == KL_MODEL_NONE || rack == rack_of(model, replica)) {
        return KL_ALLOWED;
    }
    for (int32_t i = 0; i < partition->now.count; i++) {
        const struct kl_model_replica *other = &partition->now.replicas[i];
        if (rack_of(model, other) == rack && can_lead(model, other)) {
            return KL_REFUSED_PREFERRED_RACK;
        }
    }
    return KL_ALLOWED;
}

struct kl_model_replica *kl_preferred_replica(const struct kl_model *model,
                                              const struct kl_model_partition *partition)
{
    for (int32_t i = 0; i < partition->now.count; i++) {
        struct kl_model_replica *replica = &partition->now.replicas[i];
        if (rack_of(model, replica) == model->topics[partition->topic].preferred_rack) {
            return replica;
        }
    }
    return partition->now.replicas;
}
