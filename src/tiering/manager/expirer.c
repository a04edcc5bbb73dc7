/* Applies retention and DeleteRecords to a leader's remote segments: raises the log start, and then
 * records that the deletions have started. It uses the store only to restore lost leader epochs,
 * and does that last, so an outage does not hold back DeleteRecords. */
#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/replica/remote_tier.h"
#include "klamm/tiering/reader.h"
#include "klamm/tiering/retention.h"
#include "manager/segment_copy.h"
#include "manager/writer.h"

struct step {
    struct kl_tiered_partition *partition;
    const char *action; /* Completes "cannot ...". */
    struct kl_segment_list list;

    int32_t leader_epoch;
    struct kl_log *log;
    int64_t start_offset;

    struct kl_job job;
    enum kl_status status;
    struct kl_error error;
};

static void end_step(void *arg, const char *cause)
{
    struct step *step = arg;
    struct kl_tiered_partition *partition = step->partition;
    if (cause && partition->leader_epoch == step->leader_epoch) {
        kl_deletion_failures_add(partition, &partition->expiry_failures, step->action, cause);
    }
    kl_segment_list_fini(&step->list);
    free(step);
    partition->is_expiring = false;
    partition->next_expiry_ms = 0;
    kl_tiered_partition_update_in(partition, 0);
    kl_tiered_partition_release(partition);
}

static void raise_start(struct kl_job *job)
{
    struct step *step = KL_CONTAINER_OF(job, struct step, job);
    struct kl_partition *replica = step->partition->replica;
    step->status =
        kl_partition_raise_start(replica, step->leader_epoch, step->start_offset, &step->error);
    if (step->status == KL_OK) {
        kl_partition_allow_remote_deletion(replica, step->start_offset);
    }
}

static void restore_epochs(struct kl_job *job)
{
    struct step *step = KL_CONTAINER_OF(job, struct step, job);
    struct kl_tiering *tiering = step->partition->tiering;
    step->status = kl_tiered_restore_epochs(tiering, tiering->options.storage,
                                            step->partition->replica, step->log, &step->error);
}

static void on_log_changed(struct kl_job *job)
{
    struct step *step = KL_CONTAINER_OF(job, struct step, job);
    end_step(step, step->status == KL_OK ? NULL : step->error.message);
}

static void submit(struct step *step, struct kl_executor *executor, void (*work)(struct kl_job *))
{
    step->job = (struct kl_job){ .work = work, .done = on_log_changed };
    kl_executor_submit(executor, &step->job, step->partition->tiering->options.loop);
}

static int64_t local_only_bytes(const struct kl_tiered_log *tiered)
{
    const struct kl_segment_info *first = &tiered->backlog.first;
    if (first->size_bytes == 0 || tiered->uncopied_offset <= first->base_offset) {
        return tiered->backlog.size_bytes;
    }
    return tiered->backlog.size_bytes -
           kl_retention_share_bytes(first->size_bytes, first->base_offset,
                                    tiered->backlog.is_first_active ? tiered->offsets.end
                                                                    : first->end_offset,
                                    first->base_offset, tiered->uncopied_offset);
}

static struct kl_retention_input input_of(const struct kl_tiered_partition *partition,
                                          const struct kl_tiered_log *tiered)
{
    const bool deletes = tiered->config.cleanup_delete;
    struct kl_retention_input input = {
        .index = partition->index,
        .history = tiered->history,
        .leader_epoch = partition->leader_epoch,
        .is_new_leader = !kl_tiering_has_settled(partition->tiering, partition->leader_since_ms),
        .start_offset = tiered->offsets.start,
        .local_start_offset = tiered->offsets.local_start,
        .local_only_bytes = local_only_bytes(tiered),
        .retention_ms = deletes ? tiered->config.retention_ms : -1,
        .retention_bytes = deletes ? tiered->config.retention_bytes : -1,
        .now_ms = kl_wall_ms(),
    };
    input.deletable_end_offset =
        KL_MAX(partition->deletable_end, kl_retention_expired_end_offset(&input));
    return input;
}

static void list_deletable(struct step *step, const struct kl_retention_input *input)
{
    const struct kl_tiered_partition *partition = step->partition;
    const struct kl_segment_index_stats stats = kl_segment_index_stats(partition->index);
    size_t unseen_count = stats.unfinished_count;
    size_t kept_count = 0;
    for (size_t i = 0; i < stats.count && step->list.segments.count < MAX_RECORDED_SEGMENTS; i++) {
        const struct kl_segment_summary segment = kl_segment_index_summary(partition->index, i);
        /* Above the log start, only unfinished copies can be deleted. */
        if (segment.start_offset >= input->start_offset && unseen_count == 0) {
            break;
        }
        unseen_count -= segment.state != KL_SEGMENT_COPY_FINISHED;
        if (kl_retention_may_delete(input, i) && !kl_copier_owns(partition, segment.id)) {
            kl_segment_list_add(&step->list, partition->index, i);
        }
        kept_count += segment.state == KL_SEGMENT_COPY_FINISHED &&
                      segment.end_offset < input->start_offset &&
                      segment.end_offset >= input->deletable_end_offset;
    }
    /* A new leader may not yet have replayed the deletions that the previous one recorded. */
    if (kept_count > 0 && !input->is_new_leader) {
        KL_LOG_LIMITED(TIERING, WARN,
                       "keeping %zu remote segments of %.*s-%d below its log start offset, %" PRId64
                       ": they have not expired, and no request to delete them is on record",
                       kept_count, KL_STR_ARG(partition->topic), partition->key.index,
                       input->start_offset);
    }
}

/* Returns false if there is nothing to do. */
static bool start_step(struct step *step, const struct kl_tiered_log *tiered)
{
    struct kl_tiered_partition *partition = step->partition;
    const struct kl_retention_input input = input_of(partition, tiered);
    step->start_offset = KL_MIN(kl_retention_start_offset(&input), tiered->offsets.high_watermark);
    if (step->start_offset > input.start_offset) {
        step->action = "raise its log start offset";
        submit(step, kl_partition_executor(partition->replica, KL_DISK_SYNCS), raise_start);
        return true;
    }
    list_deletable(step, &input);
    if (step->list.segments.count > 0) {
        step->action = "record a deletion in " KL_REMOTE_METADATA_TOPIC;
        kl_metadata_write(partition, KL_SEGMENT_DELETE_STARTED, step->list.segments.items,
                          step->list.segments.count, end_step, step);
        return true;
    }
    kl_partition_on_remote_deletion_recorded(partition->replica, partition->deletable_end);
    if (kl_retention_has_lost_epochs(&input)) {
        step->action = "restore its leader epochs from the store";
        step->log = tiered->log;
        submit(step, partition->tiering->expiration_executor, restore_epochs);
        return true;
    }
    return false;
}

void kl_expirer_update_unloaded(struct kl_tiered_partition *partition)
{
    const struct kl_image *image =
        kl_rcu_read(kl_cluster_images(partition->tiering->options.cluster));
    if (partition->leader_epoch >= 0 && !kl_image_topic(image, KL_STR(KL_REMOTE_METADATA_TOPIC))) {
        kl_partition_on_remote_deletion_recorded(
            partition->replica, kl_partition_remote_deletable_end(partition->replica));
    }
}

void kl_expirer_update(struct kl_tiered_partition *partition, const struct kl_tiered_log *tiered)
{
    const struct kl_tiering *tiering = partition->tiering;
    const int64_t now_ms = kl_tiering_now_ms(tiering);
    const int64_t deletable_end =
        KL_MIN(kl_partition_remote_deletable_end(partition->replica), tiered->offsets.start);
    if (deletable_end != partition->deletable_end) {
        partition->deletable_end = deletable_end;
        partition->next_expiry_ms = partition->expiry_failures.retry_at_ms = 0;
    }
    /* That copy's deletion must be recorded too, before DeleteRecords succeeds. */
    if (partition->copy && kl_segment_copy_is_finishing_below(partition->copy, deletable_end)) {
        return;
    }
    if (partition->is_expiring || !kl_task_is_due(partition, &partition->expiry_failures)) {
        return;
    }
    if (partition->next_expiry_ms > now_ms) {
        kl_tiered_partition_update_in(partition, partition->next_expiry_ms - now_ms);
        return;
    }
    struct step *step = KL_NEW(struct step);
    step->partition = partition;
    step->leader_epoch = partition->leader_epoch;
    step->error = (struct kl_error){ "the log has changed" };
    if (start_step(step, tiered)) {
        partition->is_expiring = true;
        kl_tiered_partition_retain(partition);
        return;
    }
    free(step);
    kl_task_failures_clear(partition, &partition->expiry_failures);
    partition->next_expiry_ms =
        kl_deadline_ms(now_ms, kl_config_long(kl_tiering_config(tiering),
                                              KL_SET_REMOTE_LOG_MANAGER_TASK_INTERVAL_MS));
}
