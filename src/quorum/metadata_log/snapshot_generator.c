#include "metadata_log/snapshot_generator.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/log/log.h"
#include "klamm/metadata/snapshot.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(snapshots_total, "klamm_quorum_snapshots_total", KL_COUNTER,
          .help = "Metadata snapshots that this node has written.");

/* The log is synced first, so that no crash leaves a snapshot ahead of it. */
static enum kl_status write_snapshot(struct kl_snapshotter *snapshotter, struct kl_error *error)
{
    struct kl_ledger *ledger = snapshotter->ledger;
    const struct kl_position id = snapshotter->capture.image_end;
    enum kl_status status = kl_log_sync(ledger->log, id.offset, error);
    if (status != KL_OK) {
        return status;
    }
    struct kl_buf contents = { 0 };
    kl_metadata_write_snapshot(&contents, &snapshotter->capture);
    status = kl_archive_add(ledger->archive, id, kl_buf_bytes(&contents), error);
    if (status == KL_OK) {
        KL_INFO(QUORUM, "wrote a metadata snapshot of %zu bytes at offset %" PRId64, contents.size,
                id.offset);
        kl_metric_add(&snapshots_total, 1);
    }
    kl_buf_fini(&contents);
    return status;
}

static void work(struct kl_job *job)
{
    struct kl_snapshotter *snapshotter = KL_CONTAINER_OF(job, struct kl_snapshotter, job);
    struct kl_archive *archive = snapshotter->ledger->archive;
    struct kl_snapshot_file existing;
    struct kl_error error;
    if (!kl_archive_find(archive, snapshotter->capture.image_end, &existing) &&
        write_snapshot(snapshotter, &error) != KL_OK) {
        KL_ERROR(QUORUM, "cannot write a metadata snapshot: %s", error.message);
    } else if (kl_archive_prune(archive, snapshotter->limits, kl_wall_ms(), &error) != KL_OK) {
        KL_ERROR(QUORUM, "cannot remove old metadata: %s", error.message);
    }
    kl_capture_fini(&snapshotter->capture);
}

static void on_work_done(struct kl_job *job)
{
    struct kl_snapshotter *snapshotter = KL_CONTAINER_OF(job, struct kl_snapshotter, job);
    const struct kl_ledger_options *options = &snapshotter->ledger->options;
    snapshotter->is_working = false;
    options->on_round(options->arg);
}

static void on_captured(struct kl_capture_order *order, struct kl_capture *capture)
{
    struct kl_snapshotter *snapshotter = KL_CONTAINER_OF(order, struct kl_snapshotter, order);
    const struct kl_ledger_options *options = &snapshotter->ledger->options;

    /* Kafka loads no snapshot that lacks a metadata.version. */
    if (!capture->image || capture->image->metadata_version == 0) {
        kl_capture_fini(capture);
        snapshotter->is_working = false;
        return;
    }
    snapshotter->capture = *capture;
    snapshotter->job = (struct kl_job){ .work = work, .done = on_work_done };
    kl_workers_submit(options->workers, &snapshotter->job, options->loop);
}

static void on_interval_over(struct kl_timer *timer)
{
    struct kl_snapshotter *snapshotter = KL_CONTAINER_OF(timer, struct kl_snapshotter, timer);
    snapshotter->is_overdue = true;
    kl_snapshotter_poll(snapshotter);
}

void kl_snapshotter_init(struct kl_snapshotter *snapshotter, struct kl_ledger *ledger,
                         const struct kl_config *config)
{
    *snapshotter = (struct kl_snapshotter){
        .ledger = ledger,
        .max_bytes = kl_config_long(config, KL_SET_METADATA_LOG_MAX_RECORD_BYTES_BETWEEN_SNAPSHOTS),
        .max_interval_ms = kl_config_long(config, KL_SET_METADATA_LOG_MAX_SNAPSHOT_INTERVAL_MS),
        .limits.retention_bytes = kl_config_long(config, KL_SET_METADATA_MAX_RETENTION_BYTES),
        .limits.retention_ms = kl_config_long(config, KL_SET_METADATA_MAX_RETENTION_MS),
        .order = { .starts_segment = true, .on_captured = on_captured },
    };
    kl_timer_init(&snapshotter->timer, ledger->options.loop, on_interval_over);
}

void kl_snapshotter_poll(struct kl_snapshotter *snapshotter)
{
    struct kl_ledger *ledger = snapshotter->ledger;
    const int64_t new_bytes = ledger->appended_bytes - snapshotter->covered_bytes;
    if (snapshotter->is_stopped || ledger->is_stopped || snapshotter->is_working ||
        new_bytes == 0) {
        return;
    }
    if (new_bytes >= snapshotter->max_bytes || snapshotter->is_overdue) {
        kl_timer_stop(&snapshotter->timer);
        snapshotter->covered_bytes = ledger->appended_bytes;
        snapshotter->is_overdue = false;
        snapshotter->is_working = true;
        kl_ledger_capture(ledger, &snapshotter->order);
    } else if (snapshotter->max_interval_ms > 0 && !kl_timer_is_active(&snapshotter->timer)) {
        kl_timer_start(&snapshotter->timer, snapshotter->max_interval_ms);
    }
}

void kl_snapshotter_stop(struct kl_snapshotter *snapshotter)
{
    snapshotter->is_stopped = true;
    kl_timer_stop(&snapshotter->timer);
}
