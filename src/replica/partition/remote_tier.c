/* Passes a partition's reads to the remote tier, and makes the changes that the tier asks for. */
#include "klamm/replica/remote_tier.h"

#include "partition/internal.h"

const struct kl_remote_tier *kl_partition_remote_tier(const struct kl_partition *partition)
{
    return partition->context->remote_tier;
}

enum kl_status kl_fail_without_remote_tier(struct kl_error *error)
{
    return kl_fail(error, KL_UNSUPPORTED,
                   "its older records are in tiered storage, and this broker has no store; set "
                   "klamm.tiered.url");
}

enum kl_status kl_partition_read_remote(struct kl_partition *partition,
                                        const struct kl_read_request *request,
                                        size_t max_load_bytes, struct kl_read_result *result,
                                        struct kl_error *error)
{
    const struct kl_remote_tier *tier = partition->context->remote_tier;
    *result = (struct kl_read_result){
        .next_offset = request->offset,
        .offsets = kl_log_offsets(partition->log),
    };
    if (request->offset >= kl_read_bound_offset(result->offsets, request->bound)) {
        return KL_OK;
    }
    return tier ? tier->read(tier->arg, partition, partition->log, request, max_load_bytes, result,
                             error)
                : kl_fail_without_remote_tier(error);
}

void kl_partition_on_remote_read(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    kl_partition_notify(partition, KL_CHANGE_REMOTE_READ);
    kl_partition_unlock(partition);
}

/* Hold the mutex. */
static enum kl_status check_leads(const struct kl_partition *partition, int32_t leader_epoch,
                                  struct kl_error *error)
{
    if (partition->guarded->role == KL_ROLE_LEADER &&
        partition->guarded->role_epoch == leader_epoch) {
        return KL_OK;
    }
    return kl_fail(error, KL_CANCELLED, "this broker no longer leads %s-%d", partition->topic.data,
                   partition->index);
}

enum kl_status kl_partition_raise_start(struct kl_partition *partition, int32_t leader_epoch,
                                        int64_t offset, struct kl_error *error)
{
    /* The mutex keeps a truncation from changing what the offset refers to. */
    kl_partition_lock(partition);
    const enum kl_status status = check_leads(partition, leader_epoch, error);
    if (status == KL_OK && kl_log_raise_start(partition->log, offset)) {
        kl_partition_notify(partition, KL_CHANGE_COMMITTED | KL_CHANGE_LOW_WATERMARK);
    }
    kl_partition_unlock(partition);
    KL_TRY(status);
    /* This raises nothing more, and makes the current log start offset durable. */
    return kl_log_delete_before(partition->log, 0, error);
}

static void raise_deletion_offset(struct kl_partition *partition, int64_t *field, int64_t offset)
{
    kl_partition_lock(partition);
    if (offset > *field) {
        *field = offset;
        kl_partition_notify(partition, KL_CHANGE_LOW_WATERMARK);
    }
    kl_partition_unlock(partition);
}

void kl_partition_allow_remote_deletion(struct kl_partition *partition, int64_t offset)
{
    raise_deletion_offset(partition, &partition->guarded->remote_deletable_end, offset);
}

int64_t kl_partition_remote_deletable_end(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    const int64_t offset = partition->guarded->remote_deletable_end;
    kl_partition_unlock(partition);
    return offset;
}

void kl_partition_on_remote_deletion_recorded(struct kl_partition *partition, int64_t offset)
{
    raise_deletion_offset(partition, &partition->guarded->remote_deleted_end, offset);
}

enum kl_status kl_partition_roll(struct kl_partition *partition, int32_t leader_epoch,
                                 struct kl_error *error)
{
    kl_partition_lock(partition);
    const enum kl_status status = check_leads(partition, leader_epoch, error);
    kl_partition_unlock(partition);
    KL_TRY(status);
    KL_TRY(kl_log_roll(partition->log, error));
    kl_partition_lock(partition);
    kl_partition_notify(partition, KL_CHANGE_SEGMENTS);
    kl_partition_unlock(partition);
    return KL_OK;
}
