/* Decides whether a replica is isolated from the controller and from its other replicas. */
#include "partition/connectivity.h"

#include "partition/internal.h"

static enum kl_connectivity connectivity_of(const struct kl_connectivity_check *check,
                                            const struct kl_partition *partition)
{
    if (!check->is_controller_silent) {
        return KL_CONNECTIVITY_FULL;
    }
    if (partition->guarded->role == KL_ROLE_FOLLOWER) {
        /* A leader that responds with errors has been replaced, and only the controller can name
         * the new one. */
        const bool has_leader =
            !atomic_load(&partition->guarded->has_fetch_failed) &&
            !check->is_silent(check->arg, partition->assignment.leader_id, true);
        return has_leader ? KL_CONNECTIVITY_FULL : KL_CONNECTIVITY_NONE;
    }
    size_t silent = 0;
    KL_EACH(follower, partition->guarded->isr.followers) {
        silent +=
            follower->member.in_isr && check->is_silent(check->arg, follower->member.id, false);
    }
    if (silent == 0) {
        return KL_CONNECTIVITY_FULL;
    }
    return silent + 1 < kl_isr_size(&partition->guarded->isr) ? KL_CONNECTIVITY_PARTIAL
                                                              : KL_CONNECTIVITY_NONE;
}

bool kl_partition_update_connectivity(struct kl_partition *partition,
                                      const struct kl_connectivity_check *check)
{
    kl_partition_lock(partition);
    const enum kl_connectivity connectivity = connectivity_of(check, partition);
    if (connectivity != partition->guarded->connectivity) {
        partition->guarded->connectivity = connectivity;
        kl_partition_notify(partition, KL_CHANGE_REPLICAS);
        kl_appends_recheck(partition);
    }
    kl_partition_unlock(partition);
    return connectivity != KL_CONNECTIVITY_FULL;
}
