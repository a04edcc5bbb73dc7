/* Keeps a replica from relying on copies that a purge is about to delete, after tiering was turned
 * off and on again. The purge's notice was committed before tiering was turned on, so the replica
 * writes a barrier, and has replayed the notice once it has replayed that.
 *
 * A Kafka broker purges without a notice, and no record can stop it. For its sake the replica also
 * waits for a number of task intervals. */
#include "manager/writer.h"

void kl_purge_fence_raise(struct kl_tiered_partition *partition)
{
    partition->purge_possible_ms = kl_tiering_now_ms(partition->tiering);
    partition->needs_barrier = true;
}

/* A failed write is repeated at the partition's next update, within one task interval. */
static void on_barrier_written(void *arg, const char *cause)
{
    struct kl_tiered_partition *partition = arg;
    partition->is_writing_barrier = false;
    if (!cause) {
        kl_tiered_partition_update_in(partition, 0);
    } else if (!partition->is_dropped) {
        partition->needs_barrier = true;
        KL_LOG_LIMITED(
            TIERING, WARN,
            "%.*s-%d keeps its local segments, because it cannot write to " KL_REMOTE_METADATA_TOPIC
            ": %s",
            KL_STR_ARG(partition->topic), partition->key.index, cause);
    }
    kl_tiered_partition_release(partition);
}

bool kl_purge_fence_pass(struct kl_tiered_partition *partition)
{
    if (partition->purge_possible_ms == 0) {
        return true;
    }
    if (partition->is_writing_barrier ||
        !kl_tiering_has_settled(partition->tiering, partition->purge_possible_ms)) {
        return false;
    }
    if (partition->needs_barrier) {
        partition->needs_barrier = false;
        partition->is_writing_barrier = true;
        kl_tiered_partition_retain(partition);
        kl_metadata_write_marker(partition, KL_BARRIER_ID, on_barrier_written, partition);
        return false;
    }
    partition->purge_possible_ms = 0;
    return true;
}
