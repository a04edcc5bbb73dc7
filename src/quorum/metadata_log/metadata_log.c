/* Queues appends, snapshot installations and captures, runs them in groups on a worker, and then
 * advances the high watermark and the image. */
#include "metadata_log/metadata_log.h"

#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/append.h"
#include "klamm/metrics/metrics.h"
#include "klamm/record/batch.h"
#include "metadata_log/internal.h"

#define RETRY_DELAY_MS 500

#define REPLACED_DIR_NAME "replaced"

KL_METRIC(write_seconds, "klamm_quorum_write_seconds", KL_HISTOGRAM, .buckets = &kl_latency_buckets,
          .per_unit = KL_FROM_NS,
          .help = "Time taken to apply and store one group of metadata batches.");

enum operation_kind {
    OPERATION_APPEND,
    OPERATION_INSTALL,
    OPERATION_CLEAR,
    OPERATION_KEEP_COPY,
    OPERATION_SET_ONLY_COPY,
    OPERATION_CAPTURE,
};

struct operation {
    struct kl_list link;
    enum operation_kind kind;
    bool is_done; /* Lets a retry of the group skip this operation. */
    struct kl_bytes bytes;
    struct kl_snapshot_writer snapshot; /* To install. If bytes is set, it is not yet written. */
    bool is_snapshot_stored;
    bool is_only_copy;
    struct kl_capture_request *request;
    struct kl_capture capture;
};

/* The batch is applied to the loader before it is written, so that a record which cannot be applied
 * never reaches the disk. If the write fails and is retried, the loader skips the batch that it has
 * already applied. */
static enum kl_status append(struct kl_metadata_log *metadata_log,
                             const struct operation *operation)
{
    struct kl_bytes rest = operation->bytes;
    const enum kl_status status =
        kl_loader_apply(metadata_log->loader, &rest, INT64_MAX, &metadata_log->error);
    if (status != KL_OK) {
        return status;
    }
    const struct kl_follower_append copy = { .batches = operation->bytes,
                                             .leader_epoch = -1,
                                             .may_block = true };
    struct kl_appended appended;
    return kl_log_append_as_follower(metadata_log->log, &copy, &appended, &metadata_log->error);
}

/* The snapshot is loaded before it is stored, so that one which cannot be loaded never replaces the
 * log. */
static enum kl_status load_and_store(struct kl_metadata_log *metadata_log,
                                     struct operation *operation)
{
    struct kl_error *error = &metadata_log->error;
    struct kl_snapshot_writer snapshot = operation->snapshot;
    struct kl_loader *loader = NULL;
    enum kl_status status = operation->bytes.data
                                ? kl_snapshot_writer_append(&snapshot, operation->bytes, error)
                                : KL_OK;
    status = status == KL_OK ? kl_snapshot_writer_load(&snapshot, &loader, error) : status;
    if (status != KL_OK) {
        kl_error_prefix(error, "another voter's snapshot");
        return status;
    }
    kl_loader_free(metadata_log->loader);
    metadata_log->loader = loader;
    return kl_snapshot_writer_commit(&snapshot, error);
}

/* Replaces the log with a snapshot. If the process crashes after the snapshot is written,
 * kl_metadata_log_open completes the installation. */
static enum kl_status install(struct kl_metadata_log *metadata_log, struct operation *operation)
{
    struct kl_error *error = &metadata_log->error;
    const int64_t offset = operation->snapshot.id.offset;
    enum kl_status status =
        operation->is_snapshot_stored ? KL_OK : load_and_store(metadata_log, operation);
    operation->is_snapshot_stored = status == KL_OK;
    if (status == KL_OK) {
        status = kl_log_truncate_fully(metadata_log->log, offset, error);
    }
    if (status == KL_OK) {
        status = kl_snapshot_store_remove_above(metadata_log->snapshots, offset, error);
    }
    if (status == KL_OK) {
        status = kl_snapshot_store_prune(metadata_log->snapshots,
                                         (struct kl_snapshot_retention){ -1, -1 }, 0, error);
    }
    return status;
}

/* The log goes first, because a log that starts above offset 0 cannot be opened without a
 * snapshot. */
static enum kl_status clear(struct kl_metadata_log *metadata_log)
{
    kl_loader_free(metadata_log->loader);
    metadata_log->loader = kl_loader_new();
    const enum kl_status status = kl_log_truncate_fully(metadata_log->log, 0, &metadata_log->error);
    return status == KL_OK
               ? kl_snapshot_store_remove_above(metadata_log->snapshots, 0, &metadata_log->error)
               : status;
}

static enum kl_status keep_copy(struct kl_metadata_log *metadata_log)
{
    struct kl_error *error = &metadata_log->error;
    struct kl_arena arena = { 0 };
    const char *dir = kl_log_identity(metadata_log->log)->path;
    const char *copy = kl_arena_format(&arena, "%s/" REPLACED_DIR_NAME, dir).data;
    KL_WARN(
        QUORUM,
        "this node's metadata log has records that the quorum's log lacks, and is replaced. The "
        "old files are kept in %s",
        copy);

    struct kl_dir_listing listing = { 0 };
    enum kl_status status = kl_path_remove(copy, error);
    status = status == KL_OK ? kl_dir_create(copy, error) : status;
    status = status == KL_OK ? kl_dir_list(dir, &arena, &listing, error) : status;
    for (size_t i = 0; status == KL_OK && i < listing.count; i++) {
        const struct kl_str name = kl_str_from(listing.items[i].name);
        if (kl_str_ends_with(name, KL_STR(".log")) ||
            kl_str_ends_with(name, KL_STR(".checkpoint"))) {
            status = kl_path_link(kl_arena_format(&arena, "%s/%s", dir, name.data).data,
                                  kl_arena_format(&arena, "%s/%s", copy, name.data).data, error);
        }
    }
    status = status == KL_OK ? kl_dir_sync(copy, error) : status;
    kl_arena_fini(&arena);
    return status;
}

static enum kl_status set_only_copy(struct kl_metadata_log *metadata_log, bool is_only_copy)
{
    enum kl_status status = kl_log_sync(metadata_log->log, INT64_MAX, &metadata_log->error);
    kl_synced_offset_close(&metadata_log->synced_offset_file, status == KL_OK);
    if (status == KL_OK && is_only_copy) {
        status = kl_metadata_log_record_synced_offset(metadata_log, &metadata_log->error);
    }
    metadata_log->is_only_copy = is_only_copy;
    return status;
}

static enum kl_status capture(struct kl_metadata_log *metadata_log, struct operation *operation)
{
    enum kl_status status = operation->request->starts_segment
                                ? kl_log_roll(metadata_log->log, &metadata_log->error)
                                : KL_OK;
    if (status == KL_OK && operation->request->syncs_log) {
        status = kl_log_sync(metadata_log->log, INT64_MAX, &metadata_log->error);
    }
    if (status == KL_OK) {
        operation->capture = kl_loader_capture(metadata_log->loader);
    }
    return status;
}

static enum kl_status run_operation(struct kl_metadata_log *metadata_log,
                                    struct operation *operation)
{
    switch (operation->kind) {
    case OPERATION_APPEND:
        return append(metadata_log, operation);
    case OPERATION_INSTALL:
        return install(metadata_log, operation);
    case OPERATION_CLEAR:
        return clear(metadata_log);
    case OPERATION_KEEP_COPY:
        return keep_copy(metadata_log);
    case OPERATION_SET_ONLY_COPY:
        return set_only_copy(metadata_log, operation->is_only_copy);
    case OPERATION_CAPTURE:
        return capture(metadata_log, operation);
    }
    KL_UNREACHABLE();
}

static enum kl_status sync_group(struct kl_metadata_log *metadata_log)
{
    const enum kl_status status = kl_log_sync(metadata_log->log, INT64_MAX, &metadata_log->error);
    return status == KL_OK ? kl_synced_offset_write(&metadata_log->synced_offset_file,
                                                    kl_log_offsets(metadata_log->log).synced,
                                                    &metadata_log->error)
                           : status;
}

static void work(struct kl_job *job)
{
    struct kl_metadata_log *metadata_log = KL_CONTAINER_OF(job, struct kl_metadata_log, job);
    const int64_t started_ns = kl_monotonic_ns();
    metadata_log->status = KL_OK;
    KL_LIST_EACH(link, &metadata_log->group) {
        struct operation *operation = KL_CONTAINER_OF(link, struct operation, link);
        if (!operation->is_done) {
            metadata_log->status = run_operation(metadata_log, operation);
            if (metadata_log->status != KL_OK) {
                return;
            }
            operation->is_done = true;
        }
    }
    if (metadata_log->is_only_copy) {
        metadata_log->status = sync_group(metadata_log);
    }
    kl_series_observe(kl_metric_series(&write_seconds), kl_monotonic_ns() - started_ns);
}

static void complete_operations(struct kl_list *operations, bool is_cancelled)
{
    struct kl_list *link;
    while ((link = kl_list_pop_front(operations)) != NULL) {
        struct operation *operation = KL_CONTAINER_OF(link, struct operation, link);
        if (is_cancelled) {
            kl_capture_fini(&operation->capture);
        }
        if (operation->request) {
            operation->request->on_captured(operation->request, &operation->capture);
        }
        kl_bytes_free(operation->bytes);
        free(operation);
    }
}

static void fail(struct kl_metadata_log *metadata_log, const char *message)
{
    kl_metadata_log_stop(metadata_log);
    metadata_log->options.on_failed(metadata_log->options.arg, message);
}

static void publish(struct kl_metadata_log *metadata_log)
{
    metadata_log->committed = kl_loader_position(metadata_log->loader);
    kl_log_raise_high_watermark(metadata_log->log, metadata_log->committed.offset);
    kl_image_release(metadata_log->image);
    metadata_log->image = kl_image_retain(kl_loader_image(metadata_log->loader));
    complete_operations(&metadata_log->group, false);
}

static void start_group_write(struct kl_metadata_log *metadata_log);

static void on_retry_due(struct kl_timer *timer)
{
    start_group_write(KL_CONTAINER_OF(timer, struct kl_metadata_log, retry_timer));
}

static void on_work_done(struct kl_job *job)
{
    struct kl_metadata_log *metadata_log = KL_CONTAINER_OF(job, struct kl_metadata_log, job);
    const bool is_published = !metadata_log->is_stopped && metadata_log->status == KL_OK;
    if (is_published) {
        publish(metadata_log);
    }
    metadata_log->is_working = false;
    if (metadata_log->is_stopped) {
        kl_metadata_log_stop(metadata_log);
    } else if (is_published) {
        start_group_write(metadata_log);
    } else if (metadata_log->status == KL_NO_SPACE || metadata_log->status == KL_LIMIT) {
        KL_LOG_LIMITED(QUORUM, ERROR, "metadata changes wait until they can be stored: %s",
                       metadata_log->error.message);
        kl_timer_init(&metadata_log->retry_timer, metadata_log->options.loop, on_retry_due);
        kl_timer_start(&metadata_log->retry_timer, RETRY_DELAY_MS);
    } else {
        kl_error_prefix(&metadata_log->error, "cannot extend the metadata log");
        fail(metadata_log, metadata_log->error.message);
    }
    metadata_log->options.on_progress(metadata_log->options.arg);
}

static void start_group_write(struct kl_metadata_log *metadata_log)
{
    if (metadata_log->is_working || kl_timer_is_active(&metadata_log->retry_timer)) {
        return;
    }
    struct kl_list *link;
    while ((link = kl_list_pop_front(&metadata_log->queue)) != NULL) {
        kl_list_push_back(&metadata_log->group, link);
    }
    if (!kl_list_is_empty(&metadata_log->group)) {
        metadata_log->is_working = true;
        metadata_log->job = (struct kl_job){ .work = work, .done = on_work_done };
        kl_executors_submit(metadata_log->options.executors, KL_WORK_METADATA, &metadata_log->job,
                            metadata_log->options.loop);
    }
}

static void queue(struct kl_metadata_log *metadata_log, struct operation operation)
{
    struct operation *copy = kl_memdup(&operation, sizeof(operation));
    kl_list_push_back(&metadata_log->queue, &copy->link);
    start_group_write(metadata_log);
}

/* Whether a committed batch conflicts with this log. An offset and a leader epoch together identify
 * a batch, so for a batch that the log already has, comparing the epoch is enough. */
static bool conflicts_with_log(struct kl_metadata_log *metadata_log,
                               const struct kl_batch_header *header)
{
    const int64_t last_offset = kl_batch_last_offset(header);
    if (last_offset >= metadata_log->queued_end.offset) {
        return header->base_offset != metadata_log->queued_end.offset ||
               header->leader_epoch < metadata_log->queued_end.epoch;
    }
    const int32_t epoch = last_offset < metadata_log->committed.offset
                              ? kl_log_epoch_at(metadata_log->log, last_offset)
                              : -1;
    return epoch >= 0 && epoch != header->leader_epoch;
}

void kl_metadata_log_append(struct kl_metadata_log *metadata_log, struct kl_bytes batches)
{
    while (batches.size > 0 && !metadata_log->is_stopped) {
        struct kl_error error;
        struct kl_bytes batch;
        struct kl_batch_header header;
        if (kl_batch_next(&batches, &batch, &header, NULL) != KL_OK) {
            fail(metadata_log, "the quorum committed bytes that are not a metadata batch");
        } else if (conflicts_with_log(metadata_log, &header)) {
            kl_fail(&error, KL_CORRUPT,
                    "%s, which ends at offset %" PRId64 " in epoch %d, does not fit the quorum's "
                    "batch at offset %" PRId64 " of epoch %d; move that directory away, and the "
                    "other voters will fill a new one",
                    kl_log_identity(metadata_log->log)->path, metadata_log->queued_end.offset,
                    metadata_log->queued_end.epoch, header.base_offset, header.leader_epoch);
            fail(metadata_log, error.message);
        } else if (header.base_offset == metadata_log->queued_end.offset) {
            metadata_log->queued_end.offset = kl_batch_last_offset(&header) + 1;
            metadata_log->queued_end.epoch = header.leader_epoch;
            metadata_log->appended_bytes += (int64_t)batch.size;
            queue(metadata_log,
                  (struct operation){ .kind = OPERATION_APPEND, .bytes = kl_bytes_dup(batch) });
        }
    }
}

static void queue_install(struct kl_metadata_log *metadata_log,
                          const struct kl_snapshot_writer *snapshot, struct kl_bytes contents)
{
    if (metadata_log->is_stopped) {
        return;
    }
    KL_INFO(QUORUM, "taking another voter's snapshot at offset %" PRId64, snapshot->id.offset);
    metadata_log->queued_end = snapshot->id;
    queue(metadata_log, (struct operation){ .kind = OPERATION_INSTALL,
                                            .bytes = kl_bytes_dup(contents),
                                            .snapshot = *snapshot });
}

void kl_metadata_log_install(struct kl_metadata_log *metadata_log, struct kl_position id,
                             struct kl_bytes snapshot)
{
    const struct kl_snapshot_writer writer = { .store = metadata_log->snapshots, .id = id };
    queue_install(metadata_log, &writer, snapshot);
}

void kl_metadata_log_install_file(struct kl_metadata_log *metadata_log,
                                  const struct kl_snapshot_writer *writer)
{
    queue_install(metadata_log, writer, KL_BYTES_NULL);
}

void kl_metadata_log_clear(struct kl_metadata_log *metadata_log)
{
    if (!metadata_log->is_stopped) {
        metadata_log->queued_end = (struct kl_position){ 0 };
        queue(metadata_log, (struct operation){ .kind = OPERATION_CLEAR });
    }
}

void kl_metadata_log_keep_copy(struct kl_metadata_log *metadata_log)
{
    if (!metadata_log->is_stopped) {
        queue(metadata_log, (struct operation){ .kind = OPERATION_KEEP_COPY });
    }
}

void kl_metadata_log_set_only_copy(struct kl_metadata_log *metadata_log, bool is_only_copy)
{
    if (!metadata_log->is_stopped) {
        queue(metadata_log,
              (struct operation){ .kind = OPERATION_SET_ONLY_COPY, .is_only_copy = is_only_copy });
    }
}

void kl_metadata_log_capture(struct kl_metadata_log *metadata_log,
                             struct kl_capture_request *request)
{
    KL_ASSERT(!metadata_log->is_stopped);
    queue(metadata_log, (struct operation){ .kind = OPERATION_CAPTURE, .request = request });
}

void kl_metadata_log_stop(struct kl_metadata_log *metadata_log)
{
    metadata_log->is_stopped = true;
    kl_timer_stop(&metadata_log->retry_timer);
    if (!metadata_log->is_working) {
        complete_operations(&metadata_log->group, true);
        complete_operations(&metadata_log->queue, true);
    }
}

void kl_metadata_log_free(struct kl_metadata_log *metadata_log)
{
    if (!metadata_log) {
        return;
    }
    KL_ASSERT(!metadata_log->is_working);
    kl_image_release(metadata_log->image);
    kl_loader_free(metadata_log->loader);
    kl_snapshot_store_free(metadata_log->snapshots);
    if (metadata_log->log) {
        const struct kl_log_offsets offsets = kl_log_offsets(metadata_log->log);
        kl_synced_offset_close(&metadata_log->synced_offset_file, offsets.synced == offsets.end);
        kl_log_release(metadata_log->log);
    }
    free(metadata_log);
}

struct kl_log *kl_metadata_log_partition(const struct kl_metadata_log *metadata_log)
{
    return metadata_log->log;
}

struct kl_snapshot_store *kl_metadata_log_snapshots(const struct kl_metadata_log *metadata_log)
{
    return metadata_log->snapshots;
}

struct kl_position kl_metadata_log_committed(const struct kl_metadata_log *metadata_log)
{
    return metadata_log->committed;
}

struct kl_position kl_metadata_log_queued_end(const struct kl_metadata_log *metadata_log)
{
    return metadata_log->queued_end;
}

const struct kl_image *kl_metadata_log_image(const struct kl_metadata_log *metadata_log)
{
    return metadata_log->image;
}

struct kl_broker_ids kl_metadata_log_voters(const struct kl_metadata_log *metadata_log)
{
    return kl_loader_voters(metadata_log->loader);
}

bool kl_metadata_log_is_writing(const struct kl_metadata_log *metadata_log)
{
    return metadata_log->is_working;
}

bool kl_metadata_log_is_stalled(const struct kl_metadata_log *metadata_log)
{
    return kl_timer_is_active(&metadata_log->retry_timer);
}

bool kl_metadata_log_is_stopped(const struct kl_metadata_log *metadata_log)
{
    return metadata_log->is_stopped;
}
