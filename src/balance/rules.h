/* The rules that every change to the model must keep: which brokers and directories may take a
 * replica, which racks a partition must stay in, and which replicas may lead.
 * Threads: the model's owner. */
#pragma once

#include "model.h"

/* Why a change may not be made. The checks on a new replica's broker come last and in the order in
 * which they are made, so among several brokers the highest value names the nearest miss. */
enum kl_move_refusal {
    KL_ALLOWED,
    KL_REFUSED_PINNED,
    KL_REFUSED_REPLICA_DOWN,
    KL_REFUSED_NO_LEADER,
    KL_REFUSED_NOT_IN_SYNC,
    KL_REFUSED_NO_OTHER_LEADER,
    KL_REFUSED_PREFERRED_RACK,
    KL_REFUSED_RACK_LEAVES,
    KL_REFUSED_TOO_COARSE, /* Changes are allowed, but none makes the load more even. */
    KL_REFUSED_TOO_FEW_BROKERS,
    KL_REFUSED_RACK_SPREAD,
    KL_REFUSED_MIN_RACKS,
    KL_REFUSED_UNAVAILABLE,
    KL_REFUSED_NO_ROOM,
    KL_REFUSAL_COUNT,
};

static inline bool kl_broker_takes_leaders(const struct kl_model_broker *broker)
{
    return broker->given.live && !broker->given.leaving && !broker->given.drained;
}

static inline bool kl_broker_takes_replicas(const struct kl_model_broker *broker)
{
    return kl_broker_takes_leaders(broker) && broker->usable_bytes > 0;
}

/* Whether the partition may be changed at all. */
static inline enum kl_move_refusal kl_check_partition(const struct kl_model_partition *partition)
{
    if (partition->pinned) {
        return partition->keeps_dead_replica ? KL_REFUSED_REPLICA_DOWN : KL_REFUSED_PINNED;
    }
    return partition->now.leader == KL_MODEL_NONE ? KL_REFUSED_NO_LEADER : KL_ALLOWED;
}

/* Like kl_check_partition, for a move that can wait. A reassignment completes only when all of its
 * replicas are in sync, so the replicas that stay must be. */
enum kl_move_refusal kl_check_source(const struct kl_model_partition *partition, int32_t from);

/* Whether the replica on broker from may go to the rack of broker to. */
enum kl_move_refusal kl_check_racks(const struct kl_model *model,
                                    const struct kl_model_partition *partition, int32_t from,
                                    int32_t to);

/* Whether broker to may take the replica on broker from, or a new replica if from is
 * KL_MODEL_NONE. If so, sets *dir to its emptiest directory. */
enum kl_move_refusal kl_check_target(const struct kl_model *model,
                                     const struct kl_model_partition *partition, int32_t from,
                                     int32_t to, int32_t *dir);

/* Whether the directory, which belongs to broker, may take a replica of the partition. */
bool kl_dir_has_room(const struct kl_model *model, const struct kl_model_partition *partition,
                     int32_t broker, int32_t dir);

/* The broker's emptiest directory that may take a replica of the partition, or KL_MODEL_NONE. */
int32_t kl_emptiest_dir(const struct kl_model *model, const struct kl_model_partition *partition,
                        int32_t broker);

int32_t kl_replicas_in_rack(const struct kl_model *model,
                            const struct kl_model_partition *partition, int32_t rack);
int32_t kl_racks_spanned(const struct kl_model *model, const struct kl_model_partition *partition);

/* Whether the replica may become the partition's leader. */
enum kl_move_refusal kl_check_leader(const struct kl_model *model,
                                     const struct kl_model_partition *partition,
                                     const struct kl_model_replica *replica);

/* The replica that the controller prefers as leader: the first in the preferred rack, or else the
 * first of all. */
struct kl_model_replica *kl_preferred_replica(const struct kl_model *model,
                                              const struct kl_model_partition *partition);
