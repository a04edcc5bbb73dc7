/* Deletes the objects of abandoned copies again. An upload that timed out, or whose broker was cut
 * off, may reach the store at any time after its objects were deleted. Its segment id is recorded
 * as deleted and is never used again, so repeating the deletion is safe. The delay doubles each
 * time, so a leader repeats it about twenty times in ten years. */
#include "klamm/base/clock.h"
#include "klamm/remote/storage.h"
#include "manager/internal.h"

struct redeletion {
    struct kl_tiered_partition *partition;
    struct kl_remote_segment segments[KL_MAX_ABANDONED_COPIES];
    size_t count;
    struct kl_job job;
    enum kl_status status;
    struct kl_error error;
};

static void delete_objects(struct kl_job *job)
{
    struct redeletion *redeletion = KL_CONTAINER_OF(job, struct redeletion, job);
    for (size_t i = 0; redeletion->status == KL_OK && i < redeletion->count; i++) {
        redeletion->status =
            kl_remote_delete_segment(redeletion->partition->tiering->options.storage,
                                     &redeletion->segments[i], &redeletion->error);
    }
}

/* After a failure, the next attempt is the next one that is due anyway. */
static void on_deleted(struct kl_job *job)
{
    struct redeletion *redeletion = KL_CONTAINER_OF(job, struct redeletion, job);
    struct kl_tiered_partition *partition = redeletion->partition;
    if (redeletion->status != KL_OK) {
        KL_DEBUG(TIERING, "%.*s-%d: cannot delete an abandoned copy again: %s",
                 KL_STR_ARG(partition->topic), partition->key.index, redeletion->error.message);
    }
    free(redeletion);
    partition->is_redeleting = false;
    kl_tiered_partition_release(partition);
}

static void schedule(struct kl_tiered_partition *partition, int64_t delay_ms)
{
    partition->redeletion_delay_ms = delay_ms;
    partition->next_redeletion_ms = kl_deadline_ms(kl_tiering_now_ms(partition->tiering), delay_ms);
}

void kl_late_uploads_update(struct kl_tiered_partition *partition)
{
    const struct kl_tiering *tiering = partition->tiering;
    const size_t count = kl_segment_index_stats(partition->index).abandoned_count;
    if (count != partition->abandoned_count) {
        const int64_t interval_ms =
            kl_config_long(kl_tiering_config(tiering), KL_SET_REMOTE_LOG_MANAGER_TASK_INTERVAL_MS);
        partition->abandoned_count = count;
        schedule(partition, KL_MIN(interval_ms, INT32_MAX) * SETTLING_INTERVALS);
    }
    if (count == 0 || partition->is_redeleting ||
        kl_tiering_now_ms(tiering) < partition->next_redeletion_ms) {
        return;
    }
    schedule(partition, 2 * partition->redeletion_delay_ms);
    struct redeletion *redeletion = KL_NEW(struct redeletion);
    redeletion->partition = partition;
    redeletion->count = KL_MIN(count, KL_MAX_ABANDONED_COPIES);
    redeletion->job = (struct kl_job){ .work = delete_objects, .done = on_deleted };
    for (size_t i = 0; i < redeletion->count; i++) {
        redeletion->segments[i] = kl_segment_index_abandoned(partition->index, i);
    }
    partition->is_redeleting = true;
    kl_tiered_partition_retain(partition);
    kl_executor_submit(tiering->expiration_executor, &redeletion->job, tiering->options.loop);
}
