/* Compares the log of a replica that is about to lead with the remote segments, if it may have lost
 * committed records. If the store has later ones, the log restarts after them. Otherwise new
 * records would take their offsets, and hide them for good. */
#include <inttypes.h>

#include "klamm/replica/remote_tier.h"
#include "replayer.h"

/* How long requests wait for the check. They are refused from then on, unless nothing suggests a
 * loss and only __remote_log_metadata is unavailable, in which case the replica leads. */
#define MAX_WAIT_MS 10000

struct continuation {
    struct kl_tiered_partition *partition;
    struct kl_remote_check check;
    struct kl_remote_state_query query;
    struct kl_segment_run run;
    int64_t uncopied_offset;

    struct kl_job job;
    enum kl_status status;
    struct kl_error error;
};

static void continue_after_remote(struct kl_job *job)
{
    struct continuation *continuation = KL_CONTAINER_OF(job, struct continuation, job);
    const struct kl_remote_state_query *query = &continuation->query;
    const struct kl_remote_tier *tier = kl_partition_remote_tier(query->partition);
    struct kl_remote_log_state state = { 0 };
    continuation->status =
        tier->load_state(tier->arg, continuation->check.log, query, &state, &continuation->error);
    if (continuation->status == KL_OK) {
        /* The stored epochs begin at the log start as it was then, which keeps deleted records
         * deleted. If they begin beyond the first segment, they may only be incomplete. */
        if (state.epochs.starts.count > 0 &&
            state.epochs.starts.items[0].offset < continuation->run.first_end_offset) {
            state.start_offset = KL_MAX(state.start_offset, state.epochs.starts.items[0].offset);
        }
        continuation->status = kl_partition_continue_after_remote(
            query->partition, continuation->check.leader_epoch, continuation->uncopied_offset,
            &state, &continuation->error);
    }
    kl_remote_log_state_fini(&state);
}

static void on_continued(struct kl_job *job)
{
    struct continuation *continuation = KL_CONTAINER_OF(job, struct continuation, job);
    struct kl_tiered_partition *partition = continuation->partition;
    if (continuation->status != KL_OK && continuation->status != KL_CANCELLED &&
        continuation->check.leader_epoch == partition->checked_epoch) {
        kl_task_failures_add(partition, &partition->expiry_failures,
                             "lead, because it lacks records that are in the store",
                             continuation->error.message);
    }
    free(continuation);
    partition->is_continuing = false;
    kl_tiered_partition_update_in(partition, 0);
    kl_tiered_partition_release(partition);
}

/* Returns false if the log needs nothing from the store. */
static bool start_continuation(struct kl_tiered_partition *partition, struct kl_remote_check check)
{
    const struct kl_tiering *tiering = partition->tiering;
    struct kl_epoch_history epochs = { 0 };
    const struct kl_log_offsets offsets = kl_log_epoch_history(check.log, &epochs);
    const struct kl_epoch_view history = { epochs.starts.items, epochs.starts.count, offsets.end };
    struct kl_segment_run run;
    /* If the log has records of a later epoch, it is the copies that belong to a lost branch. */
    const bool is_behind =
        kl_segment_index_latest_run(partition->index, check.leader_epoch, &run) &&
        run.end_offset > offsets.end &&
        run.last_epoch >= kl_epoch_view_at(history, offsets.end - 1).epoch;
    if (is_behind) {
        struct continuation *continuation = KL_NEW(struct continuation);
        *continuation = (struct continuation){
            .partition = partition,
            .check = check,
            .query = { .partition = partition->replica,
                       .start_offset = KL_MAX(offsets.start, run.start_offset),
                       .offset = run.end_offset,
                       .last_epoch = run.last_epoch,
                       .is_exact = true },
            .run = run,
            .uncopied_offset =
                kl_segment_index_copied_end(partition->index, history, offsets.local_start),
            .job = { .work = continue_after_remote, .done = on_continued },
        };
        KL_LOG_LIMITED(TIERING, WARN,
                       "%.*s-%d ends at offset %" PRId64 ", but the store has its records up to "
                       "%" PRId64 "; it goes on from there",
                       KL_STR_ARG(partition->topic), partition->key.index, offsets.end,
                       run.end_offset);
        partition->is_continuing = true;
        kl_tiered_partition_retain(partition);
        kl_executor_submit(tiering->expiration_executor, &continuation->job, tiering->options.loop);
    }
    kl_epoch_history_fini(&epochs);
    return is_behind;
}

void kl_leader_check_update(struct kl_tiered_partition *partition)
{
    struct kl_remote_check check;
    const bool awaits =
        partition->is_hosted && kl_partition_awaits_remote_check(partition->replica, &check);
    if (partition->checked_epoch >= 0 &&
        (!awaits || check.leader_epoch != partition->checked_epoch)) {
        partition->checked_epoch = -1;
        kl_task_failures_clear(partition, &partition->expiry_failures);
    }
    if (!awaits) {
        return;
    }
    const int64_t now_ms = kl_tiering_now_ms(partition->tiering);
    if (check.leader_epoch != partition->checked_epoch) {
        partition->checked_epoch = check.leader_epoch;
        partition->check_deadline_ms = now_ms + MAX_WAIT_MS;
        /* The index may lack the last copies of the previous leader. */
        kl_replayer_catch_up(partition);
    }
    const bool is_overdue = now_ms >= partition->check_deadline_ms;
    const bool may_start =
        kl_task_is_due(partition, &partition->expiry_failures) && !partition->is_continuing;
    bool may_lead = false;
    if (may_start && kl_replayer_is_caught_up(partition)) {
        may_lead = !start_continuation(partition, check);
    } else if (may_start && is_overdue) {
        may_lead = !check.suggests_loss && !partition->expiry_failures.cause;
        if (!may_lead) {
            kl_task_failures_add(partition, &partition->expiry_failures,
                                 "lead, because it may lack records that are in the store",
                                 KL_REMOTE_METADATA_TOPIC " cannot be read");
        }
    }
    if (may_lead) {
        kl_partition_pass_remote_check(partition->replica, check.leader_epoch);
    } else if (is_overdue) {
        kl_partition_refuse_during_remote_check(partition->replica, check.leader_epoch);
    } else {
        kl_tiered_partition_update_in(partition, partition->check_deadline_ms - now_ms);
    }
}
