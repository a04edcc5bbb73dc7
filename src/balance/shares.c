/* Divides the cluster's load between its brokers.
 *
 * While disks are mostly empty, their sizes do not matter, and equal shares give every broker equal
 * work. A disk that an equal share would fill beyond half, and beyond the cluster's mean, gets only
 * what fills it that far, and the other brokers divide the rest. So in a cluster that is over half
 * full, all disks are filled to the same percentage. Replicas, leaders and traffic are divided in
 * the same proportions as the bytes. */
#include "shares.h"

#include "rules.h"

#define EQUAL_SHARES_UP_TO_FILL 0.5

/* The bytes of a broker whose disk does not limit its share, when no disk is fuller than fill. */
static double unlimited_share(const struct kl_model *model, double total_bytes, double fill)
{
    for (double share = 0;;) {
        double rest = total_bytes;
        int32_t unlimited = 0;
        for (int32_t i = 0; i < model->broker_count; i++) {
            const double most = fill * (double)model->brokers[i].usable_bytes;
            if (kl_broker_takes_replicas(&model->brokers[i])) {
                rest -= most <= share ? most : 0;
                unlimited += most > share;
            }
        }
        if (unlimited == 0 || rest / unlimited <= share) {
            return share;
        }
        share = rest / unlimited;
    }
}

static void set_weights(struct kl_model *model)
{
    double total_bytes = 1; /* Not zero, so that an empty cluster has equal shares. */
    double usable_bytes = 0;
    model->weighted_broker_count = 0;
    for (int32_t i = 0; i < model->broker_count; i++) {
        if (kl_broker_takes_replicas(&model->brokers[i])) {
            total_bytes += (double)model->brokers[i].load[KL_MEASURE_BYTES];
            usable_bytes += (double)model->brokers[i].usable_bytes;
            model->weighted_broker_count++;
        }
    }
    const double fill = KL_MAX(total_bytes / KL_MAX(usable_bytes, 1), EQUAL_SHARES_UP_TO_FILL);
    const double share = usable_bytes > 0 ? unlimited_share(model, total_bytes, fill) : 1;
    double sums[KL_LOAD_ROLE_COUNT] = { 0 };
    for (int32_t i = 0; i < model->broker_count; i++) {
        struct kl_model_broker *broker = &model->brokers[i];
        double *weight = broker->weight;
        weight[KL_LOAD_ROLE_REPLICA] = weight[KL_LOAD_ROLE_LEADER] = 0;
        if (kl_broker_takes_replicas(broker)) {
            weight[KL_LOAD_ROLE_REPLICA] = KL_MIN(fill * (double)broker->usable_bytes / share, 1);
            weight[KL_LOAD_ROLE_LEADER] = weight[KL_LOAD_ROLE_REPLICA];
        } else if (kl_broker_takes_leaders(broker) && broker->load[KL_MEASURE_REPLICAS] > 0) {
            weight[KL_LOAD_ROLE_LEADER] = 1; /* It is cordoned, and still leads what it has. */
        }
        sums[KL_LOAD_ROLE_REPLICA] += weight[KL_LOAD_ROLE_REPLICA];
        sums[KL_LOAD_ROLE_LEADER] += weight[KL_LOAD_ROLE_LEADER];
    }
    for (int32_t i = 0; i < model->broker_count; i++) {
        for (enum kl_load_role role = 0; role < KL_LOAD_ROLE_COUNT; role++) {
            model->brokers[i].weight[role] /= sums[role] > 0 ? sums[role] : 1;
        }
    }
}

static int takes_part(const struct kl_model *model, int32_t broker, enum kl_load_role role)
{
    return broker != KL_MODEL_NONE && model->brokers[broker].weight[role] > 0;
}

void kl_shares_update(struct kl_model *model)
{
    set_weights(model);
    for (enum kl_measure measure = 0; measure < KL_MEASURE_COUNT; measure++) {
        model->total[measure] = 0;
        for (int32_t i = 0; i < model->broker_count; i++) {
            model->total[measure] +=
                takes_part(model, i, kl_measure_role(measure)) * model->brokers[i].load[measure];
        }
    }
    for (int32_t t = 0; t < model->topic_count; t++) {
        struct kl_model_topic *topic = &model->topics[t];
        topic->total[KL_LOAD_ROLE_REPLICA] = topic->total[KL_LOAD_ROLE_LEADER] = 0;
        topic->replication_factor = 0;
        for (int32_t p = 0; p < topic->partition_count; p++) {
            const struct kl_model_assignment *now =
                &model->partitions[topic->first_partition + p].now;
            topic->replication_factor = KL_MAX(topic->replication_factor, now->count);
            topic->total[KL_LOAD_ROLE_LEADER] +=
                takes_part(model, now->leader, KL_LOAD_ROLE_LEADER);
            for (int32_t r = 0; r < now->count; r++) {
                topic->total[KL_LOAD_ROLE_REPLICA] +=
                    takes_part(model, now->replicas[r].broker, KL_LOAD_ROLE_REPLICA);
            }
        }
    }
}
