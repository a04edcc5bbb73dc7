/* Decides when a metadata snapshot is due, and writes it on a worker. */
#include "metadata_log/snapshot_generator.h"

#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/log/log.h"
#include "klamm/metadata/snapshot.h"
#include "klamm/metrics/metrics.h"
#include "metadata_log/internal.h"
#include "metadata_log/snapshot_writer.h"

struct kl_snapshot_generator {
    struct kl_metadata_log *metadata_log;
    int64_t max_bytes;
    int64_t max_interval_ms;
    struct kl_snapshot_retention retention;

    int64_t snapshotted_bytes; /* The metadata log's appended_bytes when the last snapshot began. */
    struct kl_timer timer;     /* Started by the first record that is in no snapshot. */
    bool is_overdue;           /* The timer has expired. */
    bool is_working;
    bool is_stopped;

    struct kl_capture_request request;
    struct kl_capture capture;
    struct kl_job job;
};

KL_METRIC(snapshots_total, "klamm_quorum_snapshots_total", KL_COUNTER,
          .help = "Metadata snapshots that this node has written.");

struct output {
    struct kl_snapshot_writer writer;
    struct kl_error *error;
};

static enum kl_status write_piece(void *arg, struct kl_bytes piece)
{
    struct output *output = arg;
    return kl_snapshot_writer_append(&output->writer, piece, output->error);
}

/* The log is synced first, so that a crash cannot leave a snapshot that is ahead of the log. */
static enum kl_status write_snapshot(struct kl_snapshot_generator *generator,
                                     struct kl_error *error)
{
    struct kl_metadata_log *metadata_log = generator->metadata_log;
    const struct kl_position id = generator->capture.image_end;
    enum kl_status status = kl_log_sync(metadata_log->log, id.offset, error);
    if (status != KL_OK) {
        return status;
    }
    struct output output = { { .store = metadata_log->snapshots, .id = id }, error };
    status = kl_metadata_stream_snapshot(&generator->capture, write_piece, &output);
    status = status == KL_OK ? kl_snapshot_writer_commit(&output.writer, error) : status;
    if (status != KL_OK) {
        kl_snapshot_writer_discard(&output.writer);
        return status;
    }
    KL_INFO(QUORUM, "wrote a metadata snapshot of %" PRId64 " bytes at offset %" PRId64,
            output.writer.size_bytes, id.offset);
    kl_metric_add(&snapshots_total, 1);
    return KL_OK;
}

static void work(struct kl_job *job)
{
    struct kl_snapshot_generator *generator =
        KL_CONTAINER_OF(job, struct kl_snapshot_generator, job);
    struct kl_snapshot_store *snapshots = generator->metadata_log->snapshots;
    struct kl_snapshot_file existing;
    struct kl_error error;
    if (!kl_snapshot_store_find(snapshots, generator->capture.image_end, &existing) &&
        write_snapshot(generator, &error) != KL_OK) {
        KL_ERROR(QUORUM, "cannot write a metadata snapshot: %s", error.message);
    } else if (kl_snapshot_store_prune(snapshots, generator->retention, kl_wall_ms(), &error) !=
               KL_OK) {
        KL_ERROR(QUORUM, "cannot remove old metadata: %s", error.message);
    }
    kl_capture_fini(&generator->capture);
}

static void on_work_done(struct kl_job *job)
{
    struct kl_snapshot_generator *generator =
        KL_CONTAINER_OF(job, struct kl_snapshot_generator, job);
    const struct kl_metadata_log_options *options = &generator->metadata_log->options;
    generator->is_working = false;
    options->on_progress(options->arg);
}

static void on_captured(struct kl_capture_request *request, struct kl_capture *capture)
{
    struct kl_snapshot_generator *generator =
        KL_CONTAINER_OF(request, struct kl_snapshot_generator, request);
    const struct kl_metadata_log_options *options = &generator->metadata_log->options;

    /* Kafka cannot load a snapshot that has no metadata.version. */
    if (!capture->image || capture->image->metadata_version == 0) {
        kl_capture_fini(capture);
        generator->is_working = false;
        return;
    }
    generator->capture = *capture;
    generator->job = (struct kl_job){ .work = work, .done = on_work_done };
    kl_executors_submit(options->executors, KL_WORK_METADATA, &generator->job, options->loop);
}

static void on_interval_over(struct kl_timer *timer)
{
    struct kl_snapshot_generator *generator =
        KL_CONTAINER_OF(timer, struct kl_snapshot_generator, timer);
    generator->is_overdue = true;
    kl_snapshot_generator_poll(generator);
}

struct kl_snapshot_generator *kl_snapshot_generator_new(struct kl_metadata_log *metadata_log,
                                                        const struct kl_config *config)
{
    struct kl_snapshot_generator *generator = KL_NEW(struct kl_snapshot_generator);
    *generator = (struct kl_snapshot_generator){
        .metadata_log = metadata_log,
        .max_bytes = kl_config_long(config, KL_SET_METADATA_LOG_MAX_RECORD_BYTES_BETWEEN_SNAPSHOTS),
        .max_interval_ms = kl_config_long(config, KL_SET_METADATA_LOG_MAX_SNAPSHOT_INTERVAL_MS),
        .retention.retention_bytes = kl_config_long(config, KL_SET_METADATA_MAX_RETENTION_BYTES),
        .retention.retention_ms = kl_config_long(config, KL_SET_METADATA_MAX_RETENTION_MS),
        .request = { .starts_segment = true, .on_captured = on_captured },
    };
    kl_timer_init(&generator->timer, metadata_log->options.loop, on_interval_over);
    return generator;
}

void kl_snapshot_generator_free(struct kl_snapshot_generator *generator)
{
    free(generator);
}

bool kl_snapshot_generator_is_writing(const struct kl_snapshot_generator *generator)
{
    return generator->is_working;
}

void kl_snapshot_generator_poll(struct kl_snapshot_generator *generator)
{
    struct kl_metadata_log *metadata_log = generator->metadata_log;
    const int64_t new_bytes = metadata_log->appended_bytes - generator->snapshotted_bytes;
    if (generator->is_stopped || metadata_log->is_stopped || generator->is_working ||
        new_bytes == 0) {
        return;
    }
    if (new_bytes >= generator->max_bytes || generator->is_overdue) {
        kl_timer_stop(&generator->timer);
        generator->snapshotted_bytes = metadata_log->appended_bytes;
        generator->is_overdue = false;
        generator->is_working = true;
        kl_metadata_log_capture(metadata_log, &generator->request);
    } else if (generator->max_interval_ms > 0 && !kl_timer_is_active(&generator->timer)) {
        kl_timer_start(&generator->timer, generator->max_interval_ms);
    }
}

void kl_snapshot_generator_stop(struct kl_snapshot_generator *generator)
{
    generator->is_stopped = true;
    kl_timer_stop(&generator->timer);
}
