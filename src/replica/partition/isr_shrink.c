/* Starts ISR shrinks on a leader. isr.c decides which followers to remove. */
#include "partition/isr_shrink.h"

#include "partition/internal.h"

void kl_partition_shrink_isr(struct kl_partition *partition, int64_t now_ms)
{
    if (partition->assignment.leader_id != partition->context->node_id ||
        partition->assignment.members.count < 2) {
        return;
    }
    kl_partition_lock(partition);
    if (partition->guarded->role == KL_ROLE_LEADER) {
        const int64_t end_offset = kl_log_offsets(partition->log).end;
        if (kl_isr_propose_shrink(&partition->guarded->isr, end_offset, now_ms)) {
            kl_partition_submit_proposal(partition);
        }
        /* A follower outside the ISR limits the high watermark only while it is caught up, and that
         * may have expired by now. */
        kl_partition_advance_high_watermark(partition, 0, now_ms);
    }
    kl_partition_unlock(partition);
}

void kl_partition_set_disk_full(struct kl_partition *partition, bool is_full)
{
    kl_partition_lock(partition);
    partition->is_disk_full = is_full;
    if (partition->guarded->role == KL_ROLE_LEADER &&
        kl_isr_propose_dropping_full(&partition->guarded->isr, is_full)) {
        kl_partition_submit_proposal(partition);
    }
    kl_partition_unlock(partition);
}
