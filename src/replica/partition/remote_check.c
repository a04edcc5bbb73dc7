/* Keeps a replica of a tiered partition from leading while it may lack records that are in the
 * remote tier, and restarts its log after them. */
#include "klamm/replica/remote_tier.h"
#include "partition/internal.h"

bool kl_partition_needs_remote_check(const struct kl_partition *partition)
{
    /* Nothing can have been copied before a partition's first leader takes over. */
    return partition->guarded->may_lack_committed && partition->context->remote_tier &&
           partition->assignment.leader_id == partition->context->node_id &&
           partition->assignment.leader_epoch > 0 && partition->log && !partition->is_removed &&
           !partition->is_offline && kl_log_is_tiered(partition->log);
}

static bool awaits_check_in(const struct kl_partition *partition, int32_t leader_epoch)
{
    return kl_partition_needs_remote_check(partition) && !partition->guarded->is_writing &&
           partition->assignment.leader_epoch == leader_epoch;
}

bool kl_partition_awaits_remote_check(struct kl_partition *partition, struct kl_remote_check *check)
{
    kl_partition_lock(partition);
    const bool awaits = kl_partition_needs_remote_check(partition);
    if (awaits) {
        const struct kl_log_offsets offsets = kl_log_offsets(partition->log);
        *check = (struct kl_remote_check){
            .log = partition->log,
            .leader_epoch = partition->assignment.leader_epoch,
            .suggests_loss = partition->assignment.is_recovering || offsets.start == offsets.end ||
                             kl_log_identity(partition->log)->was_damaged,
        };
    }
    kl_partition_unlock(partition);
    return awaits;
}

void kl_partition_pass_remote_check(struct kl_partition *partition, int32_t leader_epoch)
{
    kl_partition_lock(partition);
    if (awaits_check_in(partition, leader_epoch)) {
        partition->guarded->may_lack_committed = false;
        kl_partition_update_role(partition);
    }
    kl_partition_unlock(partition);
}

void kl_partition_refuse_during_remote_check(struct kl_partition *partition, int32_t leader_epoch)
{
    kl_partition_lock(partition);
    if (partition->guarded->refused_epoch != leader_epoch) {
        partition->guarded->refused_epoch = leader_epoch;
        kl_partition_update_role(partition);
    }
    kl_partition_unlock(partition);
}

enum kl_status kl_partition_continue_after_remote(struct kl_partition *partition,
                                                  int32_t leader_epoch, int64_t uncopied_offset,
                                                  const struct kl_remote_log_state *state,
                                                  struct kl_error *error)
{
    kl_partition_lock(partition);
    const bool may_work = awaits_check_in(partition, leader_epoch) &&
                          !partition->guarded->is_preparing &&
                          kl_log_offsets(partition->log).end < state->offset;
    if (may_work) {
        kl_partition_begin_write(partition);
    }
    kl_partition_unlock(partition);
    if (!may_work) {
        return kl_fail(error, KL_CANCELLED, "the partition has changed");
    }
    enum kl_status status = kl_log_truncate_and_keep(partition->log, uncopied_offset, error);
    if (status == KL_OK) {
        status = kl_log_start_after_remote(partition->log, state, error);
    }
    kl_partition_lock(partition);
    kl_partition_notify_truncated(partition, 0);
    kl_partition_end_write(partition);
    kl_partition_unlock(partition);
    return status;
}
