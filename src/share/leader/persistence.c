/* Reads and writes a share-partition's state through the persister, and chooses its first start
 * offset. */
#include "leader/persistence.h"

#include <inttypes.h>

#include "klamm/base/backoff.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/read.h"
#include "klamm/metrics/metrics.h"

/* Long enough for a coordinator to fail over, and short enough that a client learns of a failed
 * acknowledgement before its request times out, which is after 30 seconds by default. */
#define CALL_TIMEOUT_MS 15000

#define FIRST_BACKOFF_MS 100
#define MAX_BACKOFF_MS 5000

KL_METRIC(writes, "klamm_share_partition_writes_total", KL_COUNTER,
          .help = "Writes of share state that this broker sent as a partition leader.");
KL_METRIC(failed_writes, "klamm_share_partition_write_failures_total", KL_COUNTER,
          .help = "Writes of share state that failed, and whose acknowledgements were refused.");

static void submit(struct kl_leader_partition *partition, enum kl_share_operation operation,
                   struct kl_share_state state, void (*done)(struct kl_persister_call *))
{
    state.leader_epoch = partition->leader_epoch;
    state.state_epoch = partition->state_epoch;
    partition->call = (struct kl_persister_call){
        .request = { .operation = operation,
                     .key = { partition->group->id, partition->id.topic_id, partition->id.index },
                     .state = state },
        .arena = &partition->call_arena,
        .done = done,
        .timeout_ms = CALL_TIMEOUT_MS,
    };
    partition->call_started_ns = kl_monotonic_ns();
    kl_timer_stop(&partition->retry_timer);
    kl_leader_partition_retain(partition);
    kl_persister_submit(partition->group->manager->options.persister, &partition->call);
}

/* Returns true, and says what fetches are told, if the error means that this share-partition can
 * never be stored again. */
static bool is_fenced(enum kl_wire_error error, struct kl_share_failure *failure)
{
    switch (error) {
    case KL_WIRE_FENCED_LEADER_EPOCH:
        *failure = (struct kl_share_failure){ KL_WIRE_NOT_LEADER_OR_FOLLOWER,
                                              "A newer leader has loaded the share-partition." };
        return true;
    case KL_WIRE_FENCED_STATE_EPOCH:
        *failure = (struct kl_share_failure){ KL_WIRE_NOT_LEADER_OR_FOLLOWER,
                                              "The group's offsets have been reset." };
        return true;
    case KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION:
        *failure = (struct kl_share_failure){ error, NULL };
        return true;
    case KL_WIRE_GROUP_ID_NOT_FOUND:
    case KL_WIRE_INVALID_REQUEST:
        *failure = (struct kl_share_failure){
            KL_WIRE_UNKNOWN_SERVER_ERROR,
            "The share group has no state for this partition. A member must subscribe to its topic."
        };
        return true;
    default:
        return false;
    }
}

/* Closes the share-partition if it is fenced, and otherwise retries the call later. */
static void handle_failure(struct kl_leader_partition *partition, const char *verb)
{
    const struct kl_share_request *request = &partition->call.request;
    struct kl_share_failure failure;
    if (is_fenced(request->error, &failure)) {
        kl_leader_partition_close(partition, failure);
    } else if (partition->stage != KL_LEADER_PARTITION_CLOSED) {
        KL_LOG_LIMITED(SHARE, WARN, "cannot %s the state of share group %.*s for %.*s-%d: %s %.*s",
                       verb, KL_STR_ARG(partition->group->id),
                       KL_STR_ARG(kl_partition_topic(partition->replica)), partition->id.index,
                       kl_wire_error_name(request->error), KL_STR_ARG(request->message));
        kl_timer_start(
            &partition->retry_timer,
            kl_backoff_next_ms(&partition->backoff_ms, FIRST_BACKOFF_MS, MAX_BACKOFF_MS));
    }
}

static void activate(struct kl_leader_partition *partition, int64_t reset_offset)
{
    const struct kl_share_config config = kl_leader_group_config(partition->group);
    const struct kl_share_state *stored = &partition->call.request.state;
    kl_leader_partition_configure(partition, &config);
    if (!kl_share_partition_init(&partition->state, partition->state.limits, stored,
                                 reset_offset)) {
        kl_leader_partition_close(
            partition, (struct kl_share_failure){ KL_WIRE_UNKNOWN_SERVER_ERROR,
                                                  "The stored share state is malformed." });
        return;
    }
    partition->stage = KL_LEADER_PARTITION_ACTIVE;
    partition->state_epoch = stored->state_epoch;
    partition->has_stored_start = stored->start_offset >= 0;
    partition->confirmed_ns = partition->call_started_ns;
    partition->backoff_ms = 0;
    kl_arena_fini(&partition->call_arena);
    kl_leader_partition_schedule_update(partition);
}

/* The search for the start offset of share.auto.offset.reset=by_duration. */
struct time_search {
    struct kl_job job;
    struct kl_leader_partition *partition;
    int64_t timestamp;
    int64_t offset; /* The high watermark before the search, and then the result. */
    bool has_failed;
};

static void search_by_time(struct kl_job *job)
{
    struct time_search *search = KL_CONTAINER_OF(job, struct time_search, job);
    const struct kl_partition_access access = { search->partition->leader_epoch, true };
    enum kl_wire_error refusal;
    struct kl_log *log = kl_partition_log(search->partition->replica, access, &refusal);
    struct kl_timed_offset found = { .offset = -1 };
    search->has_failed = !log || kl_log_find_time(log, search->timestamp, KL_READ_TO_HIGH_WATERMARK,
                                                  &found, NULL) != KL_OK;
    if (found.offset >= 0) {
        search->offset = found.offset;
    }
}

static void on_searched(struct kl_job *job)
{
    struct time_search *search = KL_CONTAINER_OF(job, struct time_search, job);
    struct kl_leader_partition *partition = search->partition;
    if (search->has_failed) {
        kl_leader_partition_close(partition,
                                  (struct kl_share_failure){ KL_WIRE_KAFKA_STORAGE_ERROR, NULL });
    } else if (partition->stage == KL_LEADER_PARTITION_LOADING) {
        activate(partition, search->offset);
    }
    kl_leader_partition_release(partition);
    free(search);
}

static void choose_start_offset(struct kl_leader_partition *partition)
{
    const struct kl_offset_reset reset = kl_leader_group_config(partition->group).offset_reset;
    const struct kl_partition_state replica = kl_partition_state(partition->replica);
    if (replica.role != KL_ROLE_LEADER || replica.leader_epoch != partition->leader_epoch) {
        kl_leader_partition_close(partition, (struct kl_share_failure){ 0 });
    } else if (reset.strategy == KL_RESET_BY_DURATION) {
        struct time_search *search = KL_NEW(struct time_search);
        *search = (struct time_search){
            .job = { .work = search_by_time, .done = on_searched },
            .partition = partition,
            .timestamp = KL_MAX(kl_wall_ms() - reset.duration_ms, 0),
            .offset = replica.high_watermark,
        };
        kl_leader_partition_retain(partition);
        kl_executor_submit(kl_partition_executor(partition->replica, KL_DISK_READS), &search->job,
                           partition->group->loop);
    } else {
        activate(partition, reset.strategy == KL_RESET_EARLIEST ? replica.log_start_offset
                                                                : replica.high_watermark);
    }
}

/* Returns the offset at which the log has lost records that the stored state covers, or -1 if it
 * has not. That happens after an unclean election, or a power cut on a partition's only replica.
 * New records then reuse the offsets, and would be skipped as already finished. */
static int64_t truncation_offset(const struct kl_leader_partition *partition,
                                 const struct kl_share_state *stored)
{
    const struct kl_partition_state replica = kl_partition_state(partition->replica);
    if (replica.role != KL_ROLE_LEADER || replica.leader_epoch != partition->leader_epoch) {
        return -1;
    }
    const struct kl_state_batches *batches = &stored->batches;
    const int64_t end_offset =
        batches->count > 0
            ? KL_MIN(batches->items[batches->count - 1].last_offset, INT64_MAX - 1) + 1
            : stored->start_offset;
    const struct kl_share_state *summary = &partition->summary;
    const bool is_from_earlier_epoch = summary->state_epoch == stored->state_epoch &&
                                       summary->leader_epoch < partition->leader_epoch;
    if (end_offset > replica.log_end_offset) {
        return is_from_earlier_epoch ? replica.epoch_start_offset : replica.log_end_offset;
    }
    /* The log may have grown back. An earlier leader cannot have delivered an offset of this leader
     * epoch. But an offset reset may name one, and it stores leader epoch 0 with no batches. */
    const bool may_be_reset = summary->leader_epoch <= 0 && batches->count == 0;
    return is_from_earlier_epoch && !may_be_reset && end_offset > replica.epoch_start_offset
               ? replica.epoch_start_offset
               : -1;
}

/* Returns whether the call has succeeded and the share-partition is still loading. */
static bool may_continue_loading(struct kl_leader_partition *partition)
{
    if (partition->call.request.error != KL_WIRE_NONE) {
        handle_failure(partition, "load");
        return false;
    }
    return partition->stage == KL_LEADER_PARTITION_LOADING;
}

static void on_rewound(struct kl_persister_call *call)
{
    struct kl_leader_partition *partition = KL_CONTAINER_OF(call, struct kl_leader_partition, call);
    if (may_continue_loading(partition)) {
        kl_leader_partition_load(partition);
    }
    kl_leader_partition_release(partition);
}

/* A write can neither lower the start offset nor remove a batch, so the state is initialized again,
 * in the same state epoch. */
static void rewind_state(struct kl_leader_partition *partition, const struct kl_share_state *stored,
                         int64_t truncated_to)
{
    const struct kl_share_state rewound = { .start_offset =
                                                KL_MIN(stored->start_offset, truncated_to) };
    KL_LOG_LIMITED(SHARE, WARN,
                   "%.*s-%d has lost its records from offset %" PRId64
                   ", so share group %.*s starts again at offset %" PRId64,
                   KL_STR_ARG(kl_partition_topic(partition->replica)), partition->id.index,
                   truncated_to, KL_STR_ARG(partition->group->id), rewound.start_offset);
    partition->state_epoch = stored->state_epoch;
    submit(partition, KL_SHARE_INITIALIZE, rewound, on_rewound);
}

static void on_read(struct kl_persister_call *call)
{
    struct kl_leader_partition *partition = KL_CONTAINER_OF(call, struct kl_leader_partition, call);
    const struct kl_share_state *stored = &call->request.state;
    if (may_continue_loading(partition)) {
        const int64_t truncated_to = truncation_offset(partition, stored);
        if (stored->start_offset < 0) {
            choose_start_offset(partition);
        } else if (truncated_to >= 0) {
            rewind_state(partition, stored, truncated_to);
        } else {
            activate(partition, -1);
        }
    }
    kl_leader_partition_release(partition);
}

static void on_summary_read(struct kl_persister_call *call)
{
    struct kl_leader_partition *partition = KL_CONTAINER_OF(call, struct kl_leader_partition, call);
    if (may_continue_loading(partition)) {
        partition->summary = call->request.state;
        partition->has_summary = true;
        kl_leader_partition_load(partition);
    }
    kl_leader_partition_release(partition);
}

void kl_leader_partition_load(struct kl_leader_partition *partition)
{
    kl_arena_fini(&partition->call_arena);
    if (partition->has_summary) {
        submit(partition, KL_SHARE_READ, (struct kl_share_state){ 0 }, on_read);
    } else {
        submit(partition, KL_SHARE_READ_SUMMARY, (struct kl_share_state){ 0 }, on_summary_read);
    }
}

static void on_written(struct kl_persister_call *call)
{
    struct kl_leader_partition *partition = KL_CONTAINER_OF(call, struct kl_leader_partition, call);
    const bool is_stored = call->request.error == KL_WIRE_NONE;
    struct kl_share_failure failure = { 0 };
    kl_share_partition_end_write(&partition->state, is_stored);
    if (is_stored) {
        partition->has_stored_start = true;
        partition->confirmed_ns = partition->call_started_ns;
        partition->backoff_ms = 0;
    } else {
        kl_metric_add(&failed_writes, 1);
        if (!is_fenced(call->request.error, &failure)) {
            failure = (struct kl_share_failure){
                KL_WIRE_COORDINATOR_NOT_AVAILABLE,
                "The share coordinator did not store the acknowledgement in time."
            };
        }
        handle_failure(partition, "write");
    }
    kl_arena_fini(&partition->call_arena);
    /* The fetches that were already waiting get the first chance at released records. */
    kl_leader_partition_serve_waiters(partition);
    kl_pending_acknowledgements_finish(&partition->writing, failure);
    kl_leader_partition_schedule_update(partition);
    kl_leader_partition_release(partition);
}

void kl_leader_partition_write(struct kl_leader_partition *partition)
{
    const bool is_backing_off =
        kl_timer_is_active(&partition->retry_timer) && kl_list_is_empty(&partition->unwritten);
    if (!partition->state.needs_write || partition->state.is_writing || is_backing_off) {
        return;
    }
    for (struct kl_list *link; (link = kl_list_pop_front(&partition->unwritten)) != NULL;) {
        kl_list_push_back(&partition->writing, link);
    }
    kl_metric_add(&writes, 1);
    submit(partition, KL_SHARE_WRITE,
           kl_share_partition_begin_write(&partition->state, &partition->call_arena), on_written);
}

static void on_retry_timer(struct kl_timer *timer)
{
    struct kl_leader_partition *partition =
        KL_CONTAINER_OF(timer, struct kl_leader_partition, retry_timer);
    if (partition->stage == KL_LEADER_PARTITION_LOADING) {
        kl_leader_partition_load(partition);
    } else {
        kl_leader_partition_schedule_update(partition);
    }
}

void kl_leader_partition_init_persistence(struct kl_leader_partition *partition)
{
    kl_timer_init(&partition->retry_timer, partition->group->loop, on_retry_timer);
}
