/* Restarts a follower's log after the records in the remote tier, like Kafka's TierStateMachine.
 *
 *  1. ListOffsets gives the offset to start at: the leader's local start offset or, for an empty
 *     follower with follower.fetch.last.tiered.offset.enable, its first offset that is not copied.
 *  2. OffsetForLeaderEpoch gives the leader epoch of the record just below it.
 *  3. The remote segment with that record gives the epochs and the producer state at its own end.
 *  4. If that end is later, OffsetForLeaderEpoch confirms that the leader has the rest of the
 *     segment. After an unclean election it may not, and step 3 is repeated for the exact offset.
 *  5. The log is emptied, and restarted with that state. */
#include "fetcher/step.h"
#include "klamm/base/alloc.h"
#include "klamm/replica/remote_tier.h"

/* How long an empty follower tries to skip copied records that the leader still has. After that it
 * fetches them, so that it does not depend on the store. */
#define MAX_SKIP_WAIT_MS 10000

struct kl_remote_start {
    bool is_required; /* The leader does not have the follower's next record. */
    struct kl_remote_state_query query;
    struct kl_remote_log_state state;
};

static void free_start(struct kl_fetcher_step *step)
{
    kl_remote_log_state_fini(&step->remote_start->state);
    free(step->remote_start);
}

static void end(struct kl_fetcher_step *step)
{
    free_start(step);
    kl_fetcher_step_end(step);
}

static void install_state(struct kl_job *job)
{
    struct kl_fetcher_step *step = kl_fetcher_step_of(job);
    step->status = kl_follower_log_start_after_remote(step->partition, &step->from,
                                                      &step->remote_start->state, &step->error);
    free_start(step);
}

static int32_t last_epoch_of(const struct kl_remote_log_state *state)
{
    int32_t epoch = -1;
    KL_EACH(start, state->epochs.starts) {
        epoch = start->offset < state->offset ? start->epoch : epoch;
    }
    return epoch;
}

static void start_loading(struct kl_fetcher_step *step);

static void on_segment_end_compared(struct kl_fetcher_step *step, struct kl_epoch_offset epoch_end)
{
    struct kl_remote_start *start = step->remote_start;
    if (step->status != KL_OK) {
        end(step);
    } else if (epoch_end.epoch == last_epoch_of(&start->state) &&
               epoch_end.offset >= start->state.offset) {
        kl_fetcher_step_finish_with(step, install_state);
    } else {
        kl_remote_log_state_fini(&start->state);
        start->state = (struct kl_remote_log_state){ 0 };
        start->query.is_exact = true;
        start_loading(step);
    }
}

static void load_state(struct kl_job *job)
{
    struct kl_fetcher_step *step = kl_fetcher_step_of(job);
    const struct kl_remote_tier *tier = kl_partition_remote_tier(step->partition);
    step->status = tier->load_state(tier->arg, step->partition->log, &step->remote_start->query,
                                    &step->remote_start->state, &step->error);
}

static void on_state_loaded(struct kl_job *job)
{
    struct kl_fetcher_step *step = kl_fetcher_step_of(job);
    const struct kl_remote_start *start = step->remote_start;
    if (step->status != KL_OK) {
        /* KL_CANCELLED would have the partition fetched again without a back-off. */
        step->status = KL_IO;
        end(step);
    } else if (start->state.offset > start->query.offset) {
        kl_fetcher_step_find_epoch_end(step, last_epoch_of(&start->state), on_segment_end_compared);
    } else {
        kl_fetcher_step_finish_with(step, install_state);
    }
}

static void start_loading(struct kl_fetcher_step *step)
{
    step->job = (struct kl_job){ .work = load_state, .done = on_state_loaded };
    kl_executor_submit(kl_partition_remote_tier(step->partition)->follower_executor, &step->job,
                       step->fetcher->loop);
}

static void on_previous_epoch_end(struct kl_fetcher_step *step, struct kl_epoch_offset epoch_end)
{
    struct kl_remote_state_query *query = &step->remote_start->query;
    if (step->status != KL_OK) {
        end(step);
        return;
    }
    if (epoch_end.offset >= query->offset) {
        query->last_epoch = epoch_end.epoch;
    }
    start_loading(step);
}

static void start_at(struct kl_fetcher_step *step, struct kl_epoch_offset target)
{
    struct kl_remote_state_query *query = &step->remote_start->query;
    query->offset = target.offset;
    query->last_epoch = target.epoch;
    if (target.epoch < 0) {
        step->status = kl_fail(&step->error, KL_INVALID, "it has no leader epoch for offset %lld",
                               (long long)target.offset);
        end(step);
    } else if (target.epoch == 0) {
        start_loading(step);
    } else {
        kl_fetcher_step_find_epoch_end(step, target.epoch - 1, on_previous_epoch_end);
    }
}

static void on_local_start(struct kl_fetcher_step *step, struct kl_epoch_offset local_start)
{
    if (step->status == KL_OK && local_start.offset > step->from.end_offset) {
        start_at(step, local_start);
    } else {
        end(step);
    }
}

static void on_first_not_copied(struct kl_fetcher_step *step, struct kl_epoch_offset first)
{
    if (step->status == KL_OK && first.offset > step->from.end_offset) {
        start_at(step, first);
    } else if (step->status == KL_BUSY) {
        end(step);
    } else if (step->remote_start->is_required) {
        kl_fetcher_step_list_offsets(step, KL_OFFSET_EARLIEST_LOCAL, on_local_start);
    } else {
        /* There is nothing to skip, or the leader cannot say. */
        struct kl_fetcher_partition *followed = kl_fetcher_partition_find(
            step->fetcher, step->partition->topic_id, step->partition->index);
        if (followed) {
            followed->skip_deadline_ms = INT64_MIN;
        }
        step->status = KL_OK;
        end(step);
    }
}

static bool wants_to_skip(const struct kl_fetcher *fetcher,
                          const struct kl_fetcher_partition *followed)
{
    return followed->sent.start_offset == followed->sent.end_offset && !followed->sent.is_in_isr &&
           kl_config_bool(kl_rcu_read(fetcher->replicas->options.config),
                          KL_SET_FOLLOWER_FETCH_LAST_TIERED_OFFSET_ENABLE) &&
           kl_log_is_tiered(followed->partition->log);
}

static bool may_still_skip(const struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed)
{
    const int64_t now_ms = kl_loop_now_ms(fetcher->loop);
    if (followed->skip_deadline_ms == 0) {
        followed->skip_deadline_ms = now_ms + MAX_SKIP_WAIT_MS;
    }
    return now_ms < followed->skip_deadline_ms;
}

bool kl_fetcher_try_remote_start(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                                 const struct kl_fetch_response_partition *answer)
{
    const bool is_required = answer->error_code == KL_WIRE_OFFSET_MOVED_TO_TIERED_STORAGE;
    const bool has_tier = kl_partition_remote_tier(followed->partition) != NULL;
    if (is_required && !has_tier) {
        struct kl_error error;
        kl_fail_without_remote_tier(&error);
        kl_fetcher_partition_back_off(fetcher, followed, error.message);
        return true;
    }
    const bool skips = has_tier && (is_required || answer->records.bytes.size > 0) &&
                       wants_to_skip(fetcher, followed) && may_still_skip(fetcher, followed);
    if (!is_required && !skips) {
        return false;
    }
    struct kl_fetcher_step *step = kl_fetcher_step_begin(fetcher, followed, false);
    step->remote_start = KL_NEW(struct kl_remote_start);
    step->remote_start->is_required = is_required;
    step->remote_start->query.partition = step->partition;
    step->remote_start->query.start_offset = answer->log_start_offset;
    if (skips) {
        kl_fetcher_step_list_offsets(step, KL_OFFSET_EARLIEST_PENDING_UPLOAD, on_first_not_copied);
    } else {
        kl_fetcher_step_list_offsets(step, KL_OFFSET_EARLIEST_LOCAL, on_local_start);
    }
    return true;
}
