/* Reads and writes a share-partition's state through the persister, and chooses its first start
 * offset. */
#include "leader/persistence.h"

#include <inttypes.h>

#include "klamm/base/backoff.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metrics/metrics.h"
#include "klamm/replica/time_search.h"
#include "leader/truncation.h"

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
    state.leader_epoch = partition->load_step == KL_LOAD_PREVIEW ? partition->summary.leader_epoch
                                                                 : partition->leader_epoch;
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
    const bool is_rewound = partition->rewound.batches.count > 0 && stored->batches.count == 0 &&
                            partition->rewound.state_epoch == stored->state_epoch;
    const struct kl_share_state state = kl_share_state_below(
        is_rewound ? &partition->rewound : stored, INT64_MAX, &partition->call_arena);
    kl_leader_partition_configure(partition, &config);
    if (!kl_share_partition_init(&partition->state, partition->state.limits, &state,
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
    if (is_rewound) {
        kl_share_partition_mark_unstored(&partition->state);
    }
    kl_arena_fini(&partition->rewound_arena);
    kl_arena_fini(&partition->call_arena);
    kl_leader_partition_schedule_update(partition);
}

/* The search for the start offset of share.auto.offset.reset=by_duration. */
struct time_search {
    struct kl_leader_partition *partition;
    int64_t high_watermark; /* From before the search. */
};

static void on_searched(void *arg, enum kl_wire_error error, struct kl_timed_offset found)
{
    struct time_search *search = arg;
    struct kl_leader_partition *partition = search->partition;
    if (error != KL_WIRE_NONE) {
        kl_leader_partition_close(partition,
                                  (struct kl_share_failure){ KL_WIRE_KAFKA_STORAGE_ERROR, NULL });
    } else if (partition->stage == KL_LEADER_PARTITION_LOADING) {
        activate(partition, found.offset >= 0 ? found.offset : search->high_watermark);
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
        *search = (struct time_search){ partition, replica.high_watermark };
        const struct kl_time_search query = {
            .partition = partition->replica,
            .timestamp = KL_MAX(kl_wall_ms() - reset.duration_ms, 0),
            .bound = KL_READ_TO_HIGH_WATERMARK,
            .remote_deadline_ms = kl_loop_now_ms(partition->group->loop) +
                                  kl_config_long(kl_leader_group_broker_config(partition->group),
                                                 KL_SET_REMOTE_LIST_OFFSETS_REQUEST_TIMEOUT_MS),
        };
        kl_leader_partition_retain(partition);
        kl_partition_find_time(&query, on_searched, search);
    } else {
        activate(partition, reset.strategy == KL_RESET_EARLIEST ? replica.log_start_offset
                                                                : replica.high_watermark);
    }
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
        partition->load_step = KL_LOAD_READ;
        kl_leader_partition_load(partition);
    }
    kl_leader_partition_release(partition);
}

/* A write can neither lower the start offset nor remove a batch, so the state is initialized again,
 * in the same state epoch. The batches below the loss are written again once it is active. */
static void rewind_state(struct kl_leader_partition *partition, const struct kl_share_state *stored,
                         int64_t truncated_to)
{
    kl_arena_fini(&partition->rewound_arena);
    partition->rewound = kl_share_state_below(stored, truncated_to, &partition->rewound_arena);
    KL_LOG_LIMITED(SHARE, WARN,
                   "%.*s-%d has lost its records from offset %" PRId64
                   ", so share group %.*s gets the new records from there on",
                   KL_STR_ARG(kl_partition_topic(partition->replica)), partition->id.index,
                   truncated_to, KL_STR_ARG(partition->group->id));
    partition->state_epoch = stored->state_epoch;
    partition->may_have_stale_epoch |= partition->load_step == KL_LOAD_READ;
    submit(partition, KL_SHARE_INITIALIZE,
           (struct kl_share_state){ .start_offset = partition->rewound.start_offset }, on_rewound);
}

static void use_stored_state(struct kl_leader_partition *partition)
{
    struct kl_share_state stored = partition->call.request.state;
    stored.leader_epoch = partition->summary.leader_epoch;
    if (partition->summary.state_epoch != stored.state_epoch) {
        stored.leader_epoch = partition->leader_epoch;
    } else if (partition->load_step == KL_LOAD_READ && stored.batches.count > 0) {
        /* Any earlier leader may have written since the summary. */
        stored.leader_epoch = KL_MAX(stored.leader_epoch, partition->leader_epoch - 1);
    }
    const int64_t truncated_to =
        kl_share_truncation_offset(partition->replica, partition->leader_epoch, &stored);
    if (truncated_to >= 0) {
        rewind_state(partition, &stored, truncated_to);
    } else if (partition->load_step == KL_LOAD_PREVIEW) {
        partition->load_step = KL_LOAD_READ;
        kl_leader_partition_load(partition);
    } else if (stored.start_offset < 0) {
        choose_start_offset(partition);
    } else {
        activate(partition, -1);
    }
}

static void on_read(struct kl_persister_call *call)
{
    struct kl_leader_partition *partition = KL_CONTAINER_OF(call, struct kl_leader_partition, call);
    /* Another leader has read the state since the summary, or the coordinator runs Kafka and still
     * enforces the leader epoch from before an offset reset. */
    if (call->request.error == KL_WIRE_FENCED_LEADER_EPOCH &&
        partition->load_step == KL_LOAD_PREVIEW &&
        partition->stage == KL_LEADER_PARTITION_LOADING) {
        partition->may_have_stale_epoch = true;
        partition->load_step = KL_LOAD_READ;
        kl_leader_partition_load(partition);
    } else if (may_continue_loading(partition)) {
        use_stored_state(partition);
    }
    kl_leader_partition_release(partition);
}

static void on_summary_read(struct kl_persister_call *call)
{
    struct kl_leader_partition *partition = KL_CONTAINER_OF(call, struct kl_leader_partition, call);
    const struct kl_share_state *summary = &call->request.state;
    if (may_continue_loading(partition)) {
        partition->summary = *summary;
        partition->load_step =
            summary->leader_epoch >= 0 && summary->leader_epoch < partition->leader_epoch
                ? KL_LOAD_PREVIEW
                : KL_LOAD_READ;
        kl_leader_partition_load(partition);
    }
    kl_leader_partition_release(partition);
}

void kl_leader_partition_load(struct kl_leader_partition *partition)
{
    kl_arena_fini(&partition->call_arena);
    if (partition->load_step == KL_LOAD_SUMMARY) {
        submit(partition, KL_SHARE_READ_SUMMARY, (struct kl_share_state){ 0 }, on_summary_read);
    } else {
        submit(partition, KL_SHARE_READ, (struct kl_share_state){ 0 }, on_read);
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
    struct kl_share_state state =
        kl_share_partition_begin_write(&partition->state, &partition->call_arena);
    if (!partition->may_have_stale_epoch) {
        kl_share_state_add_end_marker(&state, partition->state.end_offset, &partition->call_arena);
    }
    submit(partition, KL_SHARE_WRITE, state, on_written);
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
