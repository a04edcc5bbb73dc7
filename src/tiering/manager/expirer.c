/* Applies retention to a partition's remote segments, and deletes those that are no longer needed.
 * Each step is chosen from the index and the log alone, so any leader can continue after a crash:
 * raise the log start, record that deletions have started, delete the objects, record the end. */
#include "klamm/base/clock.h"
#include "klamm/metrics/metrics.h"
#include "klamm/remote/storage.h"
#include "klamm/replica/remote_tier.h"
#include "klamm/tiering/reader.h"
#include "klamm/tiering/retention.h"
#include "manager/writer.h"

/* The most segments in one batch of records, and in one job that deletes objects. */
#define MAX_RECORDED 500
#define MAX_DELETED 32

KL_METRIC(deleted_segments, "klamm_tiered_deleted_segments_total", KL_COUNTER,
          .help = "Segments that were deleted from the store.");
KL_METRIC(delete_errors, "klamm_tiered_delete_errors_total", KL_COUNTER,
          .help = "Failed steps in deleting segments from the store. Each is retried.");

struct step {
    struct kl_tiered_partition *partition;
    const char *action; /* Completes "cannot ...". */
    KL_VEC(struct kl_remote_segment) segments;
    struct kl_arena arena;

    int32_t leader_epoch;
    struct kl_log *log;
    int64_t start_offset;

    struct kl_job job;
    size_t deleted_count;
    enum kl_status status;
    struct kl_error error;
};

static int64_t task_interval_ms(const struct kl_tiering *tiering)
{
    return kl_config_long(kl_tiering_config(tiering), KL_SET_REMOTE_LOG_MANAGER_TASK_INTERVAL_MS);
}

static void free_step(struct step *step)
{
    KL_VEC_FINI(&step->segments);
    kl_arena_fini(&step->arena);
    free(step);
}

static void end_step(void *arg, const char *cause)
{
    struct step *step = arg;
    struct kl_tiered_partition *partition = step->partition;
    if (cause && (!partition->is_hosted || partition->leader_epoch == step->leader_epoch)) {
        kl_metric_add(&delete_errors, !partition->is_dropped);
        kl_task_failures_add(partition, &partition->expiry_failures, step->action, cause);
    }
    free_step(step);
    partition->is_expiring = false;
    partition->next_expiry_ms = 0;
    kl_tiered_partition_update_in(partition, 0);
    kl_tiered_partition_release(partition);
}

static void raise_start(struct kl_job *job)
{
    struct step *step = KL_CONTAINER_OF(job, struct step, job);
    step->status = kl_partition_raise_start(step->partition->replica, step->leader_epoch,
                                            step->start_offset, &step->error);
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

static void record(struct step *step, enum kl_segment_state state, size_t count,
                   kl_metadata_written_fn *on_written)
{
    step->action = "record a deletion in " KL_REMOTE_METADATA_TOPIC;
    kl_metadata_write(step->partition, state, step->segments.items, count, on_written, step);
}

static void delete_objects(struct kl_job *job)
{
    struct step *step = KL_CONTAINER_OF(job, struct step, job);
    while (step->status == KL_OK && step->deleted_count < step->segments.count) {
        step->status =
            kl_remote_delete_segment(step->partition->tiering->options.storage,
                                     &step->segments.items[step->deleted_count], &step->error);
        step->deleted_count += step->status == KL_OK;
    }
}

static void on_deletion_recorded(void *arg, const char *cause)
{
    struct step *step = arg;
    if (!cause) {
        kl_metric_add(&deleted_segments, (int64_t)step->deleted_count);
        kl_task_failures_clear(step->partition, &step->partition->expiry_failures);
    }
    end_step(step, cause);
}

static void on_objects_deleted(struct kl_job *job)
{
    struct step *step = KL_CONTAINER_OF(job, struct step, job);
    if (step->deleted_count == 0 || step->partition->is_dropped) {
        end_step(step, step->error.message);
    } else {
        record(step, KL_SEGMENT_DELETE_FINISHED, step->deleted_count, on_deletion_recorded);
    }
}

static void submit(struct step *step, void (*work)(struct kl_job *), void (*done)(struct kl_job *))
{
    const struct kl_tiering *tiering = step->partition->tiering;
    kl_executor_resize(
        tiering->expiration_executor,
        (size_t)kl_config_int(kl_tiering_config(tiering),
                              KL_SET_REMOTE_LOG_MANAGER_EXPIRATION_THREAD_POOL_SIZE));
    step->job = (struct kl_job){ .work = work, .done = done };
    /* Raising the start must not queue behind deletions that wait for a store that is down. */
    kl_executor_submit(work == raise_start
                           ? kl_partition_executor(step->partition->replica, KL_DISK_SYNCS)
                           : tiering->expiration_executor,
                       &step->job, tiering->options.loop);
}

/* Whether every finished copy lies below one whose deletion has started. Retention deletes the
 * oldest first, so this shows that the purge of a deleted topic has begun. */
static bool has_purge_begun(const struct kl_segment_index *index)
{
    const struct kl_segment_index_stats stats = kl_segment_index_stats(index);
    for (size_t i = stats.count; i-- > 0;) {
        const struct kl_segment_summary segment = kl_segment_index_summary(index, i);
        if (segment.state == KL_SEGMENT_COPY_FINISHED &&
            segment.end_offset >= stats.deleted_end_offset) {
            return false;
        }
    }
    return true;
}

/* A topic is also missing if the controllers lost their latest records, as in a recovery of the
 * quorum. Its segments may then be the only copy of records that nobody deleted. Seeing the topic
 * go proves nothing, because a running broker may load the recovered quorum's snapshot. */
static bool is_merely_missing(const struct kl_tiered_partition *partition,
                              const struct kl_image *image)
{
    return !kl_image_topic_by_id(image, partition->key.topic_id) &&
           !kl_image_recalls_deletion(image, partition->key.topic_id) &&
           !has_purge_begun(partition->index);
}

/* This broker's metadata may be so old that it lacks a topic that other brokers are tiering. The
 * segments were listed before the controller was asked, so if the topic is still retired now, no
 * reader needs them. */
static void on_image_synced(void *arg, bool is_synced)
{
    struct step *step = arg;
    struct kl_tiered_partition *partition = step->partition;
    const struct kl_image *image =
        kl_rcu_read(kl_cluster_images(partition->tiering->options.cluster));
    step->action = "delete its remote segments";
    if (!is_synced || partition->is_dropped) {
        end_step(step, "the controller does not answer");
    } else if (!kl_tiering_is_retired(image, partition->key.topic_id)) {
        kl_tiered_partition_drop(partition);
        end_step(step, NULL);
    } else if (is_merely_missing(partition, image)) {
        KL_LOG_LIMITED(TIERING, WARN,
                       "keeping the remote segments of %.*s-%d, with topic id %s: the topic does "
                       "not exist, but its deletion is not on record",
                       KL_STR_ARG(partition->topic), partition->key.index,
                       kl_uuid_format(partition->key.topic_id).text);
        kl_tiered_partition_drop(partition);
        end_step(step, NULL);
    } else {
        record(step, KL_SEGMENT_DELETE_STARTED, step->segments.count, end_step);
    }
}

static void add_segment(struct step *step, size_t position)
{
    const struct kl_remote_segment segment =
        kl_segment_index_get(step->partition->index, position, &step->arena);
    KL_VEC_PUSH(&step->segments, segment);
}

/* Lists the newest segments first. If the topic is tiered again soon, those are the ones that its
 * replicas would count as copies of their local segments. */
static bool start_purge(struct step *step)
{
    const struct kl_tiered_partition *partition = step->partition;
    for (size_t i = kl_segment_index_stats(partition->index).count;
         i-- > 0 && step->segments.count < MAX_RECORDED;) {
        const struct kl_segment_summary segment = kl_segment_index_summary(partition->index, i);
        if (segment.state != KL_SEGMENT_DELETE_STARTED && !kl_copier_owns(partition, segment.id)) {
            add_segment(step, i);
        }
    }
    if (step->segments.count > 0) {
        kl_cluster_sync_image(partition->tiering->options.cluster, on_image_synced, step);
    }
    return step->segments.count > 0;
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

static bool start_retention(struct step *step, const struct kl_tiered_log *tiered)
{
    const struct kl_tiered_partition *partition = step->partition;
    const bool deletes = tiered->config.cleanup_delete;
    const struct kl_retention_input input = {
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
    if (kl_retention_has_lost_epochs(&input)) {
        step->action = "restore its leader epochs from the store";
        step->log = tiered->log;
        submit(step, restore_epochs, on_log_changed);
        return true;
    }
    step->start_offset = KL_MIN(kl_retention_start_offset(&input), tiered->offsets.high_watermark);
    if (step->start_offset > input.start_offset) {
        step->action = "raise its log start offset";
        submit(step, raise_start, on_log_changed);
        return true;
    }
    /* Above the log start, only unfinished copies can be deleted. */
    const struct kl_segment_index_stats stats = kl_segment_index_stats(partition->index);
    size_t unseen_count = stats.unfinished_count;
    for (size_t i = 0; i < stats.count && step->segments.count < MAX_RECORDED; i++) {
        const struct kl_segment_summary segment = kl_segment_index_summary(partition->index, i);
        if (segment.start_offset >= input.start_offset && unseen_count == 0) {
            break;
        }
        unseen_count -= segment.state != KL_SEGMENT_COPY_FINISHED;
        if (kl_retention_may_delete(&input, i) && !kl_copier_owns(partition, segment.id)) {
            add_segment(step, i);
        }
    }
    if (step->segments.count > 0) {
        record(step, KL_SEGMENT_DELETE_STARTED, step->segments.count, end_step);
    }
    return step->segments.count > 0;
}

static bool start_deletion(struct step *step)
{
    const struct kl_segment_index *index = step->partition->index;
    size_t unseen_count = kl_segment_index_stats(index).unfinished_count;
    for (size_t i = 0; unseen_count > 0 && step->segments.count < MAX_DELETED; i++) {
        const enum kl_segment_state state = kl_segment_index_summary(index, i).state;
        unseen_count -= state != KL_SEGMENT_COPY_FINISHED;
        if (state == KL_SEGMENT_DELETE_STARTED) {
            add_segment(step, i);
        }
    }
    if (step->segments.count > 0) {
        step->action = "delete a segment from the store";
        submit(step, delete_objects, on_objects_deleted);
    }
    return step->segments.count > 0;
}

void kl_expirer_update(struct kl_tiered_partition *partition, const struct kl_tiered_log *tiered)
{
    const struct kl_tiering *tiering = partition->tiering;
    const int64_t now_ms = kl_tiering_now_ms(tiering);
    const int64_t due_ms =
        KL_MAX(tiered ? partition->next_expiry_ms : 0, partition->expiry_failures.retry_at_ms);
    if (partition->is_expiring) {
        return;
    }
    if (due_ms > now_ms) {
        kl_tiered_partition_update_in(partition, due_ms - now_ms);
        return;
    }
    if (!tiered && kl_segment_index_stats(partition->index).count == 0) {
        kl_tiered_partition_drop(partition);
        return;
    }
    struct step *step = KL_NEW(struct step);
    step->partition = partition;
    step->leader_epoch = partition->leader_epoch;
    step->error = (struct kl_error){ "the log has changed" };
    if ((tiered ? start_retention(step, tiered) : start_purge(step)) || start_deletion(step)) {
        partition->is_expiring = true;
        kl_tiered_partition_retain(partition);
        return;
    }
    free_step(step);
    kl_task_failures_clear(partition, &partition->expiry_failures);
    partition->next_expiry_ms = kl_deadline_ms(now_ms, task_interval_ms(tiering));
}
