/* Handles the Fetch requests with which observers replicate the metadata log (KIP-595). */
#include "klamm/base/alloc.h"
#include "klamm/log/read.h"
#include "klamm/quorum/serve.h"
#include "metadata_log/log_fetcher.h"
#include "observers/internal.h"

/* The limit on the records in one response. A single larger batch is still returned. */
#define MAX_RESPONSE_BYTES (8 * KL_MIB)

/* At any time a fetch is in exactly one place: the loop's task queue, the list of delayed fetches,
 * or a worker. */
struct kl_quorum_fetch {
    const struct kl_quorum_context *context;
    const struct kl_fetch_request *request;
    kl_quorum_reply_fn *on_reply;
    void *arg;

    int64_t deadline_ms;
    struct kl_task task;
    struct kl_list link;
    struct kl_timer timer;

    struct kl_job job;
    struct kl_buf records;
    enum kl_status read_status;
};

static const struct kl_fetch_request_partition *
requested_partition(const struct kl_quorum_fetch *fetch)
{
    return &fetch->request->topics.items[0].partitions.items[0];
}

static bool is_from_controller(const struct kl_quorum_fetch *fetch)
{
    return fetch->request->replica_state.replica_id == KL_ANY_CONTROLLER_REPLICA_ID;
}

static enum kl_wire_error check_leadership(const struct kl_quorum_fetch *fetch)
{
    return kl_observers_check_leadership(fetch->context, is_from_controller(fetch),
                                         requested_partition(fetch)->current_leader_epoch);
}

static void finish(struct kl_quorum_fetch *fetch, struct kl_fetch_response *response)
{
    const struct kl_quorum_context *context = fetch->context;
    fetch->on_reply(fetch->arg, response);
    kl_buf_fini(&fetch->records);
    free(fetch);
    kl_quorum_end_work(context->quorum);
}

/* Every response includes the current leader, because that is how observers discover it. */
static void respond(struct kl_quorum_fetch *fetch, struct kl_fetch_response_partition *partition)
{
    const struct kl_quorum_context *context = fetch->context;
    const int32_t leader_id = kl_quorum_leader_id(context->quorum);
    partition->current_leader.leader_id = leader_id;
    partition->current_leader.leader_epoch = kl_quorum_epoch(context->quorum);
    if (partition->error_code == KL_WIRE_NONE) {
        partition->high_watermark = kl_metadata_log_committed(context->metadata_log).offset;
        partition->log_start_offset =
            kl_log_offsets(kl_metadata_log_partition(context->metadata_log)).start;
    }

    struct kl_fetch_response_topic topic = kl_fetch_response_topic_defaults;
    topic.topic_id = KL_METADATA_TOPIC_ID;
    topic.partitions = (struct kl_fetch_response_partition_array){ partition, 1 };
    struct kl_fetch_response response = kl_fetch_response_defaults;
    response.responses = (struct kl_fetch_response_topic_array){ &topic, 1 };

    struct kl_fetch_response_node_endpoint endpoint = kl_fetch_response_node_endpoint_defaults;
    struct kl_voter_address leader;
    if (kl_quorum_leader_address(context->quorum, &leader)) {
        endpoint.node_id = leader_id;
        endpoint.host = kl_str_from(leader.host);
        endpoint.port = leader.port;
        response.node_endpoints = (struct kl_fetch_response_node_endpoint_array){ &endpoint, 1 };
    }
    finish(fetch, &response);
}

static void respond_with_error(struct kl_quorum_fetch *fetch, enum kl_wire_error error)
{
    struct kl_fetch_response_partition partition = kl_fetch_response_partition_defaults;
    partition.error_code = (int16_t)error;
    respond(fetch, &partition);
}

static void read_records(struct kl_quorum_fetch *fetch, bool may_block)
{
    const struct kl_read_request read = {
        .offset = requested_partition(fetch)->fetch_offset,
        .max_bytes = KL_MIN((size_t)KL_MAX(fetch->request->max_bytes, 0), MAX_RESPONSE_BYTES),
        .bound = KL_READ_TO_HIGH_WATERMARK,
        .at_least_one = true,
        .may_block = may_block,
    };
    struct kl_read_result result = { 0 };
    fetch->records.size = 0;
    fetch->read_status = kl_log_read_into(kl_metadata_log_partition(fetch->context->metadata_log),
                                          &read, &fetch->records, &result, NULL);
    kl_read_result_fini(&result);
}

static void read_on_worker(struct kl_job *job)
{
    read_records(KL_CONTAINER_OF(job, struct kl_quorum_fetch, job), true);
}

/* If the records were deleted by retention after the offset was validated, or no file descriptor
 * was free to read them, the response is empty, and the observer's next fetch is validated
 * again. */
static void respond_with_records(struct kl_job *job)
{
    struct kl_quorum_fetch *fetch = KL_CONTAINER_OF(job, struct kl_quorum_fetch, job);
    struct kl_fetch_response_partition partition = kl_fetch_response_partition_defaults;
    partition.error_code = (int16_t)check_leadership(fetch);
    if (partition.error_code != KL_WIRE_NONE) {
        respond(fetch, &partition);
        return;
    }
    if (fetch->read_status == KL_OK) {
        partition.records.bytes = kl_buf_bytes(&fetch->records);
    } else if (fetch->read_status != KL_NOT_FOUND && fetch->read_status != KL_LIMIT) {
        partition.error_code = KL_WIRE_KAFKA_STORAGE_ERROR;
    }
    respond(fetch, &partition);
}

/* Whether the observer's log, which ends at `at`, is a prefix of the leader's committed log, and
 * the leader should send the records that follow it. */
static bool is_valid_position(const struct kl_metadata_log *metadata_log, struct kl_position at)
{
    const int64_t start = kl_log_offsets(kl_metadata_log_partition(metadata_log)).start;
    struct kl_snapshot_file file;
    if (at.offset < start || at.offset > kl_metadata_log_committed(metadata_log).offset) {
        return false;
    }
    if (at.offset == 0) {
        /* An observer with an empty log should fetch a snapshot if there is one, which is faster
         * than replaying the log. */
        return !kl_snapshot_store_newest(kl_metadata_log_snapshots(metadata_log), INT64_MAX,
                                         &file) ||
               file.id.offset == 0;
    }
    return at.offset == start
               ? kl_snapshot_store_find(kl_metadata_log_snapshots(metadata_log), at, &file)
               : kl_log_epoch_at(kl_metadata_log_partition(metadata_log), at.offset - 1) ==
                     at.epoch;
}

/* Responds to a fetch from an invalid position. The response has the diverging epoch if the
 * leader's log still reaches back to the divergence, and otherwise the id of the snapshot to
 * fetch. */
static void respond_with_divergence_or_snapshot(struct kl_quorum_fetch *fetch,
                                                struct kl_position at)
{
    const struct kl_metadata_log *metadata_log = fetch->context->metadata_log;
    const int64_t start = kl_log_offsets(kl_metadata_log_partition(metadata_log)).start;
    const struct kl_epoch_offset end =
        kl_log_epoch_end(kl_metadata_log_partition(metadata_log), at.epoch);
    struct kl_fetch_response_partition partition = kl_fetch_response_partition_defaults;
    struct kl_snapshot_file file;
    if ((at.offset <= start || end.offset <= start) &&
        kl_snapshot_store_newest(kl_metadata_log_snapshots(metadata_log), INT64_MAX, &file) &&
        file.id.offset > 0) {
        partition.snapshot_id.end_offset = file.id.offset;
        partition.snapshot_id.epoch = file.id.epoch;
    } else {
        partition.diverging_epoch.epoch = KL_MAX(end.epoch, 0);
        partition.diverging_epoch.end_offset =
            KL_MIN(KL_MAX(end.offset, 0), kl_metadata_log_committed(metadata_log).offset);
    }
    respond(fetch, &partition);
}

/* Delays the fetch until it is woken or its max_wait_ms expires. Returns false, and does nothing,
 * if that time has already expired or the quorum is stopping. */
static bool delay(struct kl_quorum_fetch *fetch)
{
    const struct kl_quorum_context *context = fetch->context;
    if (kl_quorum_is_stopping(context->quorum) ||
        kl_loop_now_ms(context->loop) >= fetch->deadline_ms) {
        return false;
    }
    kl_list_push_back(&kl_quorum_observers(context->quorum)->delayed_fetches, &fetch->link);
    kl_timer_start_at(&fetch->timer, fetch->deadline_ms);
    return true;
}

static void serve_log(struct kl_quorum_fetch *fetch)
{
    const struct kl_quorum_context *context = fetch->context;
    const struct kl_fetch_request_partition *partition = requested_partition(fetch);
    const struct kl_position at = { partition->fetch_offset, partition->last_fetched_epoch };
    /* A controller whose log is newer than this one must not take it for divergence. */
    if (is_from_controller(fetch) &&
        kl_position_precedes(kl_metadata_log_committed(context->metadata_log), at)) {
        respond_with_error(fetch, KL_WIRE_OFFSET_NOT_AVAILABLE);
        return;
    }
    if (!is_valid_position(context->metadata_log, at)) {
        respond_with_divergence_or_snapshot(fetch, at);
        return;
    }
    /* The replica id is in replica_id before Fetch v15 and in replica_state from v15 (KIP-903). The
     * other field is -1. */
    const int32_t node_id =
        KL_MAX(fetch->request->replica_id, fetch->request->replica_state.replica_id);
    kl_observers_record_fetch(kl_quorum_observers(context->quorum), node_id,
                              partition->replica_directory_id, at.offset);

    const int64_t committed = kl_metadata_log_committed(context->metadata_log).offset;
    if (at.offset == committed && partition->high_watermark >= committed && delay(fetch)) {
        return;
    }
    read_records(fetch, false);
    if (fetch->read_status == KL_AGAIN) {
        fetch->job = (struct kl_job){ .work = read_on_worker, .done = respond_with_records };
        kl_executors_submit(context->executors, KL_WORK_METADATA, &fetch->job, context->loop);
    } else {
        respond_with_records(&fetch->job);
    }
}

static bool is_for_metadata_log(const struct kl_fetch_request *request)
{
    const struct kl_fetch_request_topic *topic = request->topics.items;
    return request->topics.count == 1 && kl_uuid_equal(topic->topic_id, KL_METADATA_TOPIC_ID) &&
           topic->partitions.count == 1 && topic->partitions.items[0].partition == 0;
}

static void serve(struct kl_task *task)
{
    struct kl_quorum_fetch *fetch = KL_CONTAINER_OF(task, struct kl_quorum_fetch, task);
    const struct kl_quorum_context *context = fetch->context;

    struct kl_fetch_response error_response = kl_fetch_response_defaults;
    error_response.error_code =
        (int16_t)kl_quorum_check_cluster(context->quorum, fetch->request->cluster_id);
    if (error_response.error_code == KL_WIRE_NONE && !is_for_metadata_log(fetch->request)) {
        error_response.error_code = KL_WIRE_INVALID_REQUEST;
    }
    if (error_response.error_code != KL_WIRE_NONE) {
        finish(fetch, &error_response);
        return;
    }
    const struct kl_fetch_request_partition *partition = requested_partition(fetch);
    if (fetch->request->max_wait_ms < 0 || partition->fetch_offset < 0 ||
        partition->last_fetched_epoch < 0 ||
        partition->last_fetched_epoch > partition->current_leader_epoch) {
        respond_with_error(fetch, KL_WIRE_INVALID_REQUEST);
        return;
    }
    /* While there is no leader, the fetch is delayed until one is elected, so that the observer
     * need not poll. */
    if (kl_quorum_leader_id(context->quorum) < 0 && !is_from_controller(fetch) && delay(fetch)) {
        return;
    }
    const enum kl_wire_error error = check_leadership(fetch);
    if (error == KL_WIRE_NONE) {
        serve_log(fetch);
    } else {
        respond_with_error(fetch, error);
    }
}

static void resume(struct kl_quorum_fetch *fetch)
{
    kl_list_remove(&fetch->link);
    kl_timer_stop(&fetch->timer);
    kl_loop_post(fetch->context->loop, &fetch->task);
}

static void on_max_wait_expired(struct kl_timer *timer)
{
    kl_quorum_fetch_stop_waiting(KL_CONTAINER_OF(timer, struct kl_quorum_fetch, timer));
}

struct kl_quorum_fetch *kl_quorum_fetch(struct kl_quorum *quorum,
                                        const struct kl_fetch_request *request,
                                        kl_quorum_reply_fn *on_reply, void *arg)
{
    const struct kl_quorum_context *context = kl_quorum_observers(quorum)->context;
    struct kl_loop *loop = context->loop;
    KL_ASSERT_OWNER(loop);
    struct kl_quorum_fetch *fetch = KL_NEW(struct kl_quorum_fetch);
    fetch->context = context;
    fetch->request = request;
    fetch->on_reply = on_reply;
    fetch->arg = arg;
    fetch->deadline_ms = kl_loop_now_ms(loop) + request->max_wait_ms;
    fetch->task.run = serve;
    kl_list_init(&fetch->link);
    kl_timer_init(&fetch->timer, loop, on_max_wait_expired);
    kl_quorum_begin_work(context->quorum);
    kl_loop_post(loop, &fetch->task);
    return fetch;
}

void kl_quorum_fetch_stop_waiting(struct kl_quorum_fetch *fetch)
{
    fetch->deadline_ms = INT64_MIN;
    if (kl_list_is_linked(&fetch->link)) {
        resume(fetch);
    }
}

void kl_observers_wake_fetches(struct kl_observers *observers)
{
    KL_LIST_EACH(link, &observers->delayed_fetches) {
        resume(KL_CONTAINER_OF(link, struct kl_quorum_fetch, link));
    }
}
