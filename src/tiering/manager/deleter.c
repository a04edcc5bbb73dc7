/* Deletes the objects of the segments whose deletion is recorded as started, and then records it as
 * finished. It needs only the index, so any leader can continue after a crash. */
#include "klamm/metrics/metrics.h"
#include "klamm/remote/storage.h"
#include "manager/writer.h"

#define MAX_SEGMENTS_PER_JOB 32

KL_METRIC(deleted_segments, "klamm_tiered_deleted_segments_total", KL_COUNTER,
          .help = "Segments that were deleted from the store.");
KL_METRIC(delete_errors, "klamm_tiered_delete_errors_total", KL_COUNTER,
          .help = "Failed steps in deleting segments from the store. Each is retried.");

struct deletion {
    struct kl_tiered_partition *partition;
    int32_t leader_epoch;
    struct kl_segment_list list;

    struct kl_job job;
    size_t deleted_count;
    struct kl_error error;
};

void kl_segment_list_add(struct kl_segment_list *list, const struct kl_segment_index *index,
                         size_t position)
{
    const struct kl_remote_segment segment = kl_segment_index_get(index, position, &list->arena);
    KL_VEC_PUSH(&list->segments, segment);
}

void kl_segment_list_fini(struct kl_segment_list *list)
{
    KL_VEC_FINI(&list->segments);
    kl_arena_fini(&list->arena);
}

void kl_deletion_failures_add(struct kl_tiered_partition *partition,
                              struct kl_task_failures *failures, const char *action,
                              const char *cause)
{
    kl_metric_add(&delete_errors, !partition->is_dropped);
    kl_task_failures_add(partition, failures, action, cause);
}

static void end(struct deletion *deletion, const char *action, const char *cause)
{
    struct kl_tiered_partition *partition = deletion->partition;
    if (!cause) {
        kl_metric_add(&deleted_segments, (int64_t)deletion->deleted_count);
        kl_task_failures_clear(partition, &partition->delete_failures);
    } else if (!partition->is_hosted || partition->leader_epoch == deletion->leader_epoch) {
        kl_deletion_failures_add(partition, &partition->delete_failures, action, cause);
    }
    kl_segment_list_fini(&deletion->list);
    free(deletion);
    partition->is_deleting = false;
    kl_tiered_partition_update_in(partition, 0);
    kl_tiered_partition_release(partition);
}

static void delete_objects(struct kl_job *job)
{
    struct deletion *deletion = KL_CONTAINER_OF(job, struct deletion, job);
    KL_EACH(segment, deletion->list.segments) {
        if (kl_remote_delete_segment(deletion->partition->tiering->options.storage, segment,
                                     &deletion->error) != KL_OK) {
            break;
        }
        deletion->deleted_count++;
    }
}

static void on_recorded(void *deletion, const char *cause)
{
    end(deletion, "record a deletion in " KL_REMOTE_METADATA_TOPIC, cause);
}

static void on_objects_deleted(struct kl_job *job)
{
    struct deletion *deletion = KL_CONTAINER_OF(job, struct deletion, job);
    if (deletion->deleted_count == 0 || deletion->partition->is_dropped) {
        end(deletion, "delete a segment from the store", deletion->error.message);
    } else {
        kl_metadata_write(deletion->partition, KL_SEGMENT_DELETE_FINISHED,
                          deletion->list.segments.items, deletion->deleted_count, on_recorded,
                          deletion);
    }
}

void kl_deleter_update(struct kl_tiered_partition *partition)
{
    const struct kl_tiering *tiering = partition->tiering;
    const size_t count =
        KL_MIN(kl_segment_index_stats(partition->index).deleting_count, MAX_SEGMENTS_PER_JOB);
    if (count == 0) {
        kl_task_failures_clear(partition, &partition->delete_failures);
        return;
    }
    if (partition->is_deleting || !kl_task_is_due(partition, &partition->delete_failures)) {
        return;
    }
    struct deletion *deletion = KL_NEW(struct deletion);
    deletion->partition = partition;
    deletion->leader_epoch = partition->leader_epoch;
    deletion->job = (struct kl_job){ .work = delete_objects, .done = on_objects_deleted };
    for (size_t i = 0; deletion->list.segments.count < count; i++) {
        if (kl_segment_index_summary(partition->index, i).state == KL_SEGMENT_DELETE_STARTED) {
            kl_segment_list_add(&deletion->list, partition->index, i);
        }
    }
    partition->is_deleting = true;
    kl_tiered_partition_retain(partition);
    kl_executor_resize(
        tiering->expiration_executor,
        (size_t)kl_config_int(kl_tiering_config(tiering),
                              KL_SET_REMOTE_LOG_MANAGER_EXPIRATION_THREAD_POOL_SIZE));
    kl_executor_submit(tiering->expiration_executor, &deletion->job, tiering->options.loop);
}
