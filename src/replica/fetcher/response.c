/* Handles one partition of a leader's Fetch response: appends its records, truncates the log, or
 * backs off. */
#include "fetcher/step.h"
#include "klamm/log/append.h"

static void append_and_sync(struct kl_job *job)
{
    struct kl_fetcher_step *step = kl_fetcher_step_of(job);
    step->status =
        kl_follower_log_append(step->partition, &step->from, &step->update, &step->error);
}

static void write_reserved(struct kl_job *job)
{
    kl_log_write_reserved(kl_fetcher_step_of(job)->partition->log);
}

static void on_written(struct kl_job *job)
{
    struct kl_fetcher_step *step = kl_fetcher_step_of(job);
    step->status =
        kl_follower_log_publish(step->partition, &step->from, &step->update, &step->error);
    kl_fetcher_step_end(step);
}

static void truncate_log(struct kl_job *job)
{
    struct kl_fetcher_step *step = kl_fetcher_step_of(job);
    step->status =
        kl_follower_log_truncate(step->partition, &step->from, step->target, &step->error);
}

static void truncate_log_fully(struct kl_job *job)
{
    struct kl_fetcher_step *step = kl_fetcher_step_of(job);
    step->status = kl_follower_log_truncate_fully(step->partition, &step->from, step->target.offset,
                                                  &step->error);
}

static void on_latest_offset(struct kl_fetcher_step *step, struct kl_epoch_offset latest)
{
    if (step->status == KL_OK && latest.offset >= step->from.end_offset) {
        step->status = kl_fail(&step->error, KL_INVALID, "it refuses offset %lld",
                               (long long)step->from.end_offset);
    }
    step->target = (struct kl_epoch_offset){ -1, latest.offset };
    if (step->status == KL_OK) {
        kl_fetcher_step_finish_with(step, truncate_log);
    } else {
        kl_fetcher_step_end(step);
    }
}

/* After OFFSET_OUT_OF_RANGE, this log's end is either below the leader's log start offset, or above
 * the leader's log end without a diverging epoch. The first case is far more common, so the
 * earliest offset is requested first. */
static void on_earliest_offset(struct kl_fetcher_step *step, struct kl_epoch_offset earliest)
{
    step->target = (struct kl_epoch_offset){ -1, earliest.offset };
    if (step->status != KL_OK) {
        kl_fetcher_step_end(step);
    } else if (earliest.offset > step->from.end_offset) {
        kl_fetcher_step_finish_with(step, truncate_log_fully);
    } else {
        kl_fetcher_step_list_offsets(step, KL_OFFSET_LATEST, on_latest_offset);
    }
}

static void append_records(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                           struct kl_reply *reply, const struct kl_fetch_response_partition *answer)
{
    const struct kl_follower_log_update update = {
        .batches = answer->records.bytes,
        .high_watermark = answer->high_watermark,
        .start_offset = answer->log_start_offset,
    };
    if (followed->sent.is_move_throttled) {
        kl_throttle_record(&fetcher->replicas->move_in_throttle, update.batches.size,
                           kl_loop_now_ms(fetcher->loop));
    }
    if (followed->sent.is_throttled) {
        kl_throttle_record(&fetcher->replicas->follower_throttle, update.batches.size,
                           kl_loop_now_ms(fetcher->loop));
    }
    struct kl_error error;
    bool is_reserved;
    const enum kl_status status = kl_follower_log_reserve(followed->partition, &followed->sent,
                                                          &update, &is_reserved, &error);
    if (is_reserved || status == KL_AGAIN) {
        struct kl_fetcher_step *step = kl_fetcher_step_begin(fetcher, followed, true);
        step->update = update;
        step->reply = reply;
        kl_reply_retain(reply);
        if (is_reserved) {
            step->job = (struct kl_job){ .work = write_reserved, .done = on_written };
            kl_executor_run_inline(kl_partition_executor(step->partition, KL_DISK_WRITES),
                                   &step->job);
        } else {
            kl_fetcher_step_finish_with(step, append_and_sync);
        }
    } else if (status != KL_OK || update.batches.size > 0 ||
               update.start_offset > followed->sent.start_offset) {
        kl_fetcher_partition_complete(fetcher, followed, status, &error);
    } else {
        followed->backoff_ms = 0;
    }
}

void kl_fetcher_partition_on_response(struct kl_fetcher *fetcher,
                                      struct kl_fetcher_partition *followed, struct kl_reply *reply,
                                      const struct kl_fetch_response_partition *answer)
{
    kl_follower_log_set_fetch_failed(followed->partition, answer->error_code != KL_WIRE_NONE);
    if (kl_fetcher_try_remote_start(fetcher, followed, answer)) {
        return;
    }
    if (answer->error_code == KL_WIRE_OFFSET_OUT_OF_RANGE) {
        kl_fetcher_step_list_offsets(kl_fetcher_step_begin(fetcher, followed, true),
                                     KL_OFFSET_EARLIEST, on_earliest_offset);
    } else if (answer->error_code != KL_WIRE_NONE) {
        kl_fetcher_partition_back_off(fetcher, followed, kl_wire_error_name(answer->error_code));
    } else if (fetcher->kind == KL_FETCHER_OF_WATERMARKS) {
        followed->backoff_ms = 0;
        kl_follower_log_set_high_watermark(followed->partition, followed->leader_epoch,
                                           answer->high_watermark);
    } else if (answer->diverging_epoch.epoch >= 0 && answer->diverging_epoch.end_offset >= 0) {
        struct kl_fetcher_step *step = kl_fetcher_step_begin(fetcher, followed, true);
        step->target = (struct kl_epoch_offset){ answer->diverging_epoch.epoch,
                                                 answer->diverging_epoch.end_offset };
        kl_fetcher_step_finish_with(step, truncate_log);
    } else {
        append_records(fetcher, followed, reply, answer);
    }
}
