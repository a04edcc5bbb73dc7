#include "metadata_log/metadata_log.h"

#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/append.h"
#include "klamm/metrics/metrics.h"
#include "klamm/record/batch.h"

#define RETRY_DELAY_MS 500

KL_METRIC(write_seconds, "klamm_quorum_write_seconds", KL_HISTOGRAM, .buckets = &kl_latency_buckets,
          .per_unit = KL_FROM_NS,
          .help = "Time taken to apply and store one group of metadata batches.");

enum step_kind {
    STEP_APPEND,
    STEP_INSTALL,
    STEP_CAPTURE,
};

struct step {
    struct kl_list link;
    enum step_kind kind;
    bool is_done; /* A round that is tried again passes over it. */
    struct kl_bytes bytes;
    struct kl_position id;
    struct kl_capture_order *order;
    struct kl_capture capture;
};

/* The loader goes first, so that a record which cannot be applied never reaches the disk. When
 * the step is repeated, it skips the batch. */
static enum kl_status append(struct kl_ledger *ledger, const struct step *step)
{
    struct kl_bytes rest = step->bytes;
    const enum kl_status status = kl_loader_apply(ledger->loader, &rest, INT64_MAX, &ledger->error);
    if (status != KL_OK) {
        return status;
    }
    const struct kl_copy copy = { .batches = step->bytes, .leader_epoch = -1, .may_block = true };
    struct kl_appended appended;
    return kl_log_append_copy(ledger->log, &copy, &appended, &ledger->error);
}

/* kl_ledger_open finishes an installation that a crash cut short after the snapshot's write. */
static enum kl_status install(struct kl_ledger *ledger, const struct step *step)
{
    struct kl_error *error = &ledger->error;
    struct kl_loader *loader = NULL;
    enum kl_status status = kl_loader_from_snapshot(step->bytes, step->id, &loader, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "another voter's snapshot");
        return status;
    }
    kl_loader_free(ledger->loader);
    ledger->loader = loader;

    status = kl_archive_add(ledger->archive, step->id, step->bytes, error);
    if (status == KL_OK) {
        status = kl_log_truncate_fully(ledger->log, step->id.offset, error);
    }
    if (status == KL_OK) {
        status = kl_archive_remove_above(ledger->archive, step->id.offset, error);
    }
    if (status == KL_OK) {
        status = kl_archive_prune(ledger->archive, (struct kl_archive_limits){ -1, -1 }, 0, error);
    }
    return status;
}

static enum kl_status capture(struct kl_ledger *ledger, struct step *step)
{
    const enum kl_status status =
        step->order->starts_segment ? kl_log_roll(ledger->log, &ledger->error) : KL_OK;
    if (status == KL_OK) {
        step->capture = kl_loader_capture(ledger->loader);
    }
    return status;
}

static enum kl_status take_step(struct kl_ledger *ledger, struct step *step)
{
    switch (step->kind) {
    case STEP_APPEND:
        return append(ledger, step);
    case STEP_INSTALL:
        return install(ledger, step);
    case STEP_CAPTURE:
        return capture(ledger, step);
    }
    KL_UNREACHABLE();
}

static enum kl_status sync_round(struct kl_ledger *ledger)
{
    const enum kl_status status = kl_log_sync(ledger->log, INT64_MAX, &ledger->error);
    return status == KL_OK ? kl_sync_mark_write(&ledger->sync_mark,
                                                kl_log_offsets(ledger->log).synced, &ledger->error)
                           : status;
}

static void work(struct kl_job *job)
{
    struct kl_ledger *ledger = KL_CONTAINER_OF(job, struct kl_ledger, job);
    const int64_t started_ns = kl_monotonic_ns();
    ledger->status = KL_OK;
    KL_LIST_EACH(link, &ledger->round) {
        struct step *step = KL_CONTAINER_OF(link, struct step, link);
        if (!step->is_done) {
            ledger->status = take_step(ledger, step);
            if (ledger->status != KL_OK) {
                return;
            }
            step->is_done = true;
        }
    }
    if (ledger->options.is_only_copy) {
        ledger->status = sync_round(ledger);
    }
    kl_series_observe(kl_metric_series(&write_seconds), kl_monotonic_ns() - started_ns);
}

static void end_steps(struct kl_list *steps, bool is_cancelled)
{
    struct kl_list *link;
    while ((link = kl_list_pop_front(steps)) != NULL) {
        struct step *step = KL_CONTAINER_OF(link, struct step, link);
        if (is_cancelled) {
            kl_capture_fini(&step->capture);
        }
        if (step->order) {
            step->order->on_captured(step->order, &step->capture);
        }
        kl_bytes_free(step->bytes);
        free(step);
    }
}

static void fail(struct kl_ledger *ledger, const char *message)
{
    kl_ledger_stop(ledger);
    ledger->options.on_failed(ledger->options.arg, message);
}

static void publish(struct kl_ledger *ledger)
{
    ledger->committed = kl_loader_position(ledger->loader);
    kl_log_raise_high_watermark(ledger->log, ledger->committed.offset);
    kl_image_release(ledger->image);
    ledger->image = kl_image_retain(kl_loader_image(ledger->loader));
    end_steps(&ledger->round, false);
}

static void start_round(struct kl_ledger *ledger);

static void on_retry_due(struct kl_timer *timer)
{
    start_round(KL_CONTAINER_OF(timer, struct kl_ledger, retry_timer));
}

static void on_work_done(struct kl_job *job)
{
    struct kl_ledger *ledger = KL_CONTAINER_OF(job, struct kl_ledger, job);
    const bool is_published = !ledger->is_stopped && ledger->status == KL_OK;
    if (is_published) {
        publish(ledger);
    }
    ledger->is_working = false;
    if (ledger->is_stopped) {
        kl_ledger_stop(ledger);
    } else if (is_published) {
        start_round(ledger);
    } else if (ledger->status == KL_NO_SPACE || ledger->status == KL_LIMIT) {
        KL_LOG_LIMITED(QUORUM, ERROR, "metadata changes wait until they can be stored: %s",
                       ledger->error.message);
        kl_timer_init(&ledger->retry_timer, ledger->options.loop, on_retry_due);
        kl_timer_start(&ledger->retry_timer, RETRY_DELAY_MS);
    } else {
        kl_error_prefix(&ledger->error, "cannot extend the metadata log");
        fail(ledger, ledger->error.message);
    }
    ledger->options.on_round(ledger->options.arg);
}

static void start_round(struct kl_ledger *ledger)
{
    if (ledger->is_working || kl_timer_is_active(&ledger->retry_timer)) {
        return;
    }
    struct kl_list *link;
    while ((link = kl_list_pop_front(&ledger->queue)) != NULL) {
        kl_list_push_back(&ledger->round, link);
    }
    if (!kl_list_is_empty(&ledger->round)) {
        ledger->is_working = true;
        ledger->job = (struct kl_job){ .work = work, .done = on_work_done };
        kl_workers_submit(ledger->options.workers, &ledger->job, ledger->options.loop);
    }
}

static void queue(struct kl_ledger *ledger, struct step step)
{
    struct step *copy = kl_memdup(&step, sizeof(step));
    kl_list_push_back(&ledger->queue, &copy->link);
    start_round(ledger);
}

/* Offsets and epochs together name a batch, so equal epochs mean equal contents. */
static bool contradicts_log(struct kl_ledger *ledger, const struct kl_batch_header *header)
{
    const int64_t last_offset = kl_batch_last_offset(header);
    if (last_offset >= ledger->accepted.offset) {
        return header->base_offset != ledger->accepted.offset ||
               header->leader_epoch < ledger->accepted.epoch;
    }
    const int32_t epoch =
        last_offset < ledger->committed.offset ? kl_log_epoch_at(ledger->log, last_offset) : -1;
    return epoch >= 0 && epoch != header->leader_epoch;
}

void kl_ledger_append(struct kl_ledger *ledger, struct kl_bytes batches)
{
    while (batches.size > 0 && !ledger->is_stopped) {
        struct kl_error error;
        struct kl_bytes batch;
        struct kl_batch_header header;
        if (kl_batch_next(&batches, &batch, &header, NULL) != KL_OK) {
            fail(ledger, "the quorum committed bytes that are not a metadata batch");
        } else if (contradicts_log(ledger, &header)) {
            kl_fail(&error, KL_CORRUPT,
                    "%s, which ends at offset %" PRId64 " in epoch %d, does not fit the quorum's "
                    "batch at offset %" PRId64 " of epoch %d; move that directory away, and the "
                    "other voters will fill a new one",
                    kl_log_identity(ledger->log)->path, ledger->accepted.offset,
                    ledger->accepted.epoch, header.base_offset, header.leader_epoch);
            fail(ledger, error.message);
        } else if (header.base_offset == ledger->accepted.offset) {
            ledger->accepted.offset = kl_batch_last_offset(&header) + 1;
            ledger->accepted.epoch = header.leader_epoch;
            ledger->appended_bytes += (int64_t)batch.size;
            queue(ledger, (struct step){ .kind = STEP_APPEND, .bytes = kl_bytes_dup(batch) });
        }
    }
}

void kl_ledger_install(struct kl_ledger *ledger, struct kl_position id, struct kl_bytes snapshot)
{
    if (ledger->is_stopped) {
        return;
    }
    KL_INFO(QUORUM, "taking another voter's snapshot at offset %" PRId64, id.offset);
    ledger->accepted = id;
    queue(ledger, (struct step){ .kind = STEP_INSTALL, .bytes = kl_bytes_dup(snapshot), .id = id });
}

void kl_ledger_capture(struct kl_ledger *ledger, struct kl_capture_order *order)
{
    KL_ASSERT(!ledger->is_stopped);
    queue(ledger, (struct step){ .kind = STEP_CAPTURE, .order = order });
}

void kl_ledger_stop(struct kl_ledger *ledger)
{
    ledger->is_stopped = true;
    kl_timer_stop(&ledger->retry_timer);
    if (!ledger->is_working) {
        end_steps(&ledger->round, true);
        end_steps(&ledger->queue, true);
    }
}

void kl_ledger_fini(struct kl_ledger *ledger)
{
    KL_ASSERT(!ledger->is_working);
    kl_image_release(ledger->image);
    kl_loader_free(ledger->loader);
    kl_archive_free(ledger->archive);
    if (ledger->log) {
        const struct kl_log_offsets offsets = kl_log_offsets(ledger->log);
        kl_sync_mark_close(&ledger->sync_mark, offsets.synced == offsets.end);
        kl_log_release(ledger->log);
    }
}
