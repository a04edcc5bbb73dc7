/* Takes one segment through the steps of a copy. Each step is safe to interrupt: until the copy is
 * recorded as finished, no replica deletes the local segment, and every object is uploaded under an
 * id that has been recorded, so that a later leader can delete it. */
#include "manager/segment_copy.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/metrics/metrics.h"
#include "klamm/remote/storage.h"
#include "klamm/replica/remote_tier.h"
#include "manager/writer.h"

KL_METRIC(copied_bytes, "klamm_tiered_copied_bytes_total", KL_COUNTER,
          .help = "Bytes of segments that were copied to the store, before any compression.");
KL_METRIC(copied_segments, "klamm_tiered_copied_segments_total", KL_COUNTER,
          .help = "Segments that were copied to the store.");
KL_METRIC(copy_errors, "klamm_tiered_copy_errors_total", KL_COUNTER,
          .help = "Failed steps in copying a segment to the store. Each is retried.");

enum step {
    ROLL,
    EXPORT,
    RECORD_START,
    UPLOAD,
    RECORD_FINISH, /* Repeated until it succeeds. */
    /* After a failed upload. It is repeated until it succeeds, and only then does the next attempt
     * start, so an outage of the store adds one record for each partition, however long it lasts.
     */
    DISCARD,
    RECORD_DISCARD,
};

static const char *const actions[] = {
    [ROLL] = "close its active segment",
    [EXPORT] = "read a segment to copy it",
    [RECORD_START] = "record a copy in " KL_REMOTE_METADATA_TOPIC,
    [UPLOAD] = "copy a segment to the store",
    [RECORD_FINISH] = "record a copy in " KL_REMOTE_METADATA_TOPIC,
    [DISCARD] = "copy a segment to the store",
    [RECORD_DISCARD] = "record a failed copy in " KL_REMOTE_METADATA_TOPIC,
};

struct kl_segment_copy {
    struct kl_tiered_partition *partition;
    int32_t leader_epoch;
    enum step step;
    bool awaits_retry;
    atomic_bool is_cancelled;

    struct kl_log *log;
    int64_t offset; /* The first that is to be copied. */
    size_t max_custom_bytes;
    bool is_counted; /* In tiering->copy_count. */
    bool is_exported;
    struct kl_segment_export exported;
    struct kl_remote_segment segment;
    struct kl_buf custom_metadata;
    struct kl_arena arena;

    struct kl_job job;
    enum kl_status status;
    struct kl_error error;
};

static void run(struct kl_segment_copy *copy, enum step step);

static void close_segment(struct kl_segment_copy *copy)
{
    struct kl_tiering *tiering = copy->partition->tiering;
    if (copy->is_exported) {
        copy->is_exported = false;
        kl_segment_export_fini(&copy->exported);
    }
    if (copy->is_counted) {
        copy->is_counted = false;
        tiering->copy_count--;
        kl_copier_resume(tiering);
    }
}

static void end(struct kl_segment_copy *copy)
{
    struct kl_tiered_partition *partition = copy->partition;
    close_segment(copy);
    kl_buf_fini(&copy->custom_metadata);
    kl_arena_fini(&copy->arena);
    free(copy);
    partition->copy = NULL;
    kl_tiered_partition_update_in(partition, 0);
    kl_tiered_partition_release(partition);
}

static enum kl_status export_segment(struct kl_segment_copy *copy)
{
    const enum kl_status status =
        kl_log_export_segment(copy->log, copy->offset, &copy->exported, &copy->error);
    copy->is_exported = status == KL_OK;
    const struct kl_epoch_history *epochs = &copy->exported.epochs;
    /* No look-up could find such a copy, so it would be repeated for ever. */
    if (status == KL_OK &&
        (epochs->starts.count == 0 || epochs->starts.items[0].offset > copy->offset)) {
        return kl_fail(&copy->error, KL_CORRUPT,
                       "the leader epoch of offset %" PRId64 " is unknown", copy->offset);
    }
    return status;
}

static enum kl_status upload(struct kl_segment_copy *copy)
{
    const struct kl_segment_export *exported = &copy->exported;
    const struct kl_remote_copy files = {
        .log = &exported->file,
        .indexes = {
            [KL_REMOTE_OFFSET_INDEX] = kl_buf_bytes(&exported->offset_index),
            [KL_REMOTE_TIME_INDEX] = kl_buf_bytes(&exported->time_index),
            [KL_REMOTE_PRODUCER_SNAPSHOT] = kl_buf_bytes(&exported->producer_snapshot),
            [KL_REMOTE_LEADER_EPOCHS] = kl_buf_bytes(&exported->epoch_checkpoint),
            [KL_REMOTE_TXN_INDEX] = kl_buf_bytes(&exported->txn_index),
        },
        .is_cancelled = &copy->is_cancelled,
    };
    const enum kl_status status =
        kl_remote_copy_segment(copy->partition->tiering->options.storage, &copy->segment, &files,
                               &copy->custom_metadata, &copy->error);
    if (status == KL_CORRUPT) {
        kl_log_request_scrub(copy->log, copy->offset);
    }
    if (status != KL_OK) {
        return status;
    }
    if (!kl_log_export_is_intact(copy->log, exported)) {
        return kl_fail(&copy->error, KL_CANCELLED, "the log was truncated meanwhile");
    }
    if (copy->custom_metadata.size > copy->max_custom_bytes) {
        return kl_fail(&copy->error, KL_LIMIT,
                       "its custom metadata has %zu bytes, which is more than "
                       "remote.log.metadata.custom.metadata.max.bytes",
                       copy->custom_metadata.size);
    }
    return KL_OK;
}

static void work(struct kl_job *job)
{
    struct kl_segment_copy *copy = KL_CONTAINER_OF(job, struct kl_segment_copy, job);
    const struct kl_tiered_partition *partition = copy->partition;
    switch (copy->step) {
    case ROLL:
        copy->status = kl_partition_roll(partition->replica, copy->leader_epoch, &copy->error);
        break;
    case EXPORT:
        copy->status = export_segment(copy);
        break;
    case UPLOAD:
        copy->status = upload(copy);
        break;
    default:
        copy->status = kl_remote_delete_segment(partition->tiering->options.storage, &copy->segment,
                                                &copy->error);
    }
}

static void describe_segment(struct kl_segment_copy *copy)
{
    const struct kl_tiered_partition *partition = copy->partition;
    const struct kl_segment_export *exported = &copy->exported;
    const struct kl_remote_segment segment = {
        .topic = partition->topic,
        .topic_id = partition->key.topic_id,
        .partition = partition->key.index,
        .start_offset = exported->info.base_offset,
        .id = kl_uuid_random(),
        .end_offset = exported->info.end_offset - 1,
        .max_timestamp = exported->info.max_timestamp,
        .size_bytes = (int32_t)exported->info.size_bytes,
        .broker_id = partition->tiering->node_id,
        .event_timestamp_ms = kl_wall_ms(),
        .epochs = { exported->epochs.starts.items, exported->epochs.starts.count },
        .is_txn_index_empty = exported->txn_index.size == 0,
    };
    copy->segment = kl_remote_segment_copy(&segment, &copy->arena);
}

static enum kl_segment_state recorded_state(const struct kl_segment_copy *copy)
{
    return kl_segment_index_state(copy->partition->index, copy->segment.id);
}

static void on_step_failed(struct kl_segment_copy *copy, const char *cause)
{
    if (!copy->is_cancelled) {
        kl_metric_add(&copy_errors, 1);
        kl_task_failures_add(copy->partition, &copy->partition->copy_failures, actions[copy->step],
                             cause);
    }
    if (copy->step == UPLOAD) {
        run(copy, DISCARD);
    } else if ((copy->step == RECORD_FINISH || copy->step == DISCARD) && !copy->is_cancelled) {
        copy->awaits_retry = true;
    } else {
        end(copy);
    }
}

static void on_finish_recorded(struct kl_segment_copy *copy)
{
    struct kl_tiered_partition *partition = copy->partition;
    if (recorded_state(copy) != KL_SEGMENT_COPY_FINISHED) {
        /* Another broker gave the copy up first, and may have deleted before the upload ended. */
        kl_task_failures_add(partition, &partition->copy_failures, actions[UPLOAD],
                             "the copy was recorded as abandoned");
        run(copy, DISCARD);
        return;
    }
    KL_DEBUG(TIERING, "%.*s-%d: copied offsets %" PRId64 " to %" PRId64,
             KL_STR_ARG(partition->topic), partition->key.index, copy->segment.start_offset,
             copy->segment.end_offset);
    kl_metric_add(&copied_bytes, copy->segment.size_bytes);
    kl_metric_add(&copied_segments, 1);
    kl_task_failures_clear(partition, &partition->copy_failures);
    end(copy);
}

static void on_step_done(void *arg, const char *cause)
{
    struct kl_segment_copy *copy = arg;
    if (copy->step == UPLOAD) {
        close_segment(copy);
    }
    if (cause) {
        on_step_failed(copy, cause);
    } else if (copy->step == EXPORT && !copy->is_cancelled) {
        describe_segment(copy);
        run(copy, RECORD_START);
    } else if (copy->step == RECORD_START) {
        run(copy, copy->is_cancelled ? RECORD_DISCARD : UPLOAD);
    } else if (copy->step == UPLOAD) {
        copy->segment.custom_metadata = kl_buf_bytes(&copy->custom_metadata);
        /* DeleteRecords may have succeeded meanwhile. A later leader would not know that, and
         * would keep a finished copy, whereas it deletes an unfinished one. */
        const bool is_deleted = copy->segment.end_offset < copy->partition->deletable_end;
        run(copy, copy->is_cancelled || is_deleted ? DISCARD : RECORD_FINISH);
    } else if (copy->step == RECORD_FINISH) {
        on_finish_recorded(copy);
    } else if (copy->step == DISCARD && recorded_state(copy) == KL_SEGMENT_COPY_STARTED) {
        run(copy, RECORD_DISCARD);
    } else {
        /* After RECORD_DISCARD, the leader's deleter finishes the deletion. */
        end(copy);
    }
}

static void on_job_done(struct kl_job *job)
{
    struct kl_segment_copy *copy = KL_CONTAINER_OF(job, struct kl_segment_copy, job);
    on_step_done(copy, copy->status == KL_OK ? NULL : copy->error.message);
}

static void run(struct kl_segment_copy *copy, enum step step)
{
    static const enum kl_segment_state recorded[] = {
        [RECORD_START] = KL_SEGMENT_COPY_STARTED,
        [RECORD_FINISH] = KL_SEGMENT_COPY_FINISHED,
        [RECORD_DISCARD] = KL_SEGMENT_DELETE_STARTED,
    };
    const struct kl_tiering *tiering = copy->partition->tiering;
    copy->step = step;
    copy->awaits_retry = false;
    if (tiering->is_stopped) {
        end(copy);
    } else if (step == RECORD_START || step == RECORD_FINISH || step == RECORD_DISCARD) {
        kl_metadata_write(copy->partition, recorded[step], &copy->segment, 1, on_step_done, copy);
    } else {
        copy->job = (struct kl_job){ .work = work, .done = on_job_done };
        copy->error = (struct kl_error){ "the log has changed" };
        kl_executor_submit(step == DISCARD ? tiering->expiration_executor : tiering->copy_executor,
                           &copy->job, tiering->options.loop);
    }
}

static struct kl_segment_copy *new_copy(struct kl_tiered_partition *partition)
{
    partition->copy = KL_NEW(struct kl_segment_copy);
    partition->copy->partition = partition;
    partition->copy->leader_epoch = partition->leader_epoch;
    kl_tiered_partition_retain(partition);
    return partition->copy;
}

void kl_segment_copy_start(struct kl_tiered_partition *partition,
                           const struct kl_tiered_log *tiered)
{
    struct kl_segment_copy *copy = new_copy(partition);
    copy->log = tiered->log;
    copy->offset = tiered->uncopied_offset;
    copy->max_custom_bytes =
        (size_t)kl_config_int(kl_tiering_config(partition->tiering),
                              KL_SET_REMOTE_LOG_METADATA_CUSTOM_METADATA_MAX_BYTES);
    copy->is_counted = true;
    partition->tiering->copy_count++;
    run(copy, EXPORT);
}

void kl_segment_copy_roll(struct kl_tiered_partition *partition)
{
    run(new_copy(partition), ROLL);
}

void kl_segment_copy_retry(struct kl_segment_copy *copy)
{
    if (copy->awaits_retry) {
        run(copy, copy->step);
    }
}

void kl_segment_copy_cancel(struct kl_segment_copy *copy)
{
    copy->is_cancelled = true;
    if (copy->awaits_retry) {
        end(copy);
    }
}

bool kl_segment_copy_is_finishing_below(const struct kl_segment_copy *copy, int64_t offset)
{
    return copy->step == RECORD_FINISH && copy->segment.end_offset < offset;
}

struct kl_uuid kl_segment_copy_id(const struct kl_segment_copy *copy)
{
    return copy->segment.id;
}
