/* Sends one Fetch or FetchSnapshot request at a time, and stores each response. */
#include "metadata_log/log_fetcher.h"

#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/net/client.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/fetch_snapshot.h"
#include "metadata_log/snapshot_writer.h"

#define PIECE_BYTES ((int32_t)KL_MIB)
#define MAX_WAIT_MS 500
#define REQUEST_TIMEOUT_MS 15000 /* Enough for a batch of 8 MiB over a slow link. */
#define RETRY_DELAY_MS 100

enum phase {
    PHASE_LOG,          /* Fetching from the end of this node's log. */
    PHASE_REPLACED_LOG, /* Fetching from offset 0, because this node's log has diverged. */
    PHASE_SNAPSHOT,
};

struct kl_log_fetcher {
    const struct kl_quorum_context *context;
    struct kl_log_fetcher_options options;

    struct kl_voter source;
    struct kl_client *client; /* NULL while stopped. */
    bool may_replace_log;
    uint64_t generation; /* Changes with the source. */

    /* One step at a time is in progress: a request, a write, or the timer. */
    bool is_busy;
    uint64_t step_generation;
    struct kl_timer timer;
    enum phase phase;
    int32_t leader_id;
    int32_t epoch;
    int64_t source_end_offset; /* INT64_MAX until a response has confirmed this node's log. */

    struct kl_arena request_arena;
    struct kl_capture_request barrier;

    /* In PHASE_SNAPSHOT. */
    struct kl_position snapshot_id;
    int64_t snapshot_size;
    bool snapshot_replaces_log;
    struct kl_snapshot_writer writer;
    struct kl_reply *piece_reply; /* Keeps piece alive while it is written. */
    struct kl_bytes piece;
    struct kl_job job;
    enum kl_status status;
    struct kl_error error;
};

static void begin_step(struct kl_log_fetcher *fetcher)
{
    fetcher->is_busy = true;
    fetcher->step_generation = fetcher->generation;
    kl_quorum_begin_work(fetcher->context->quorum);
}

static bool is_current(const struct kl_log_fetcher *fetcher)
{
    return fetcher->step_generation == fetcher->generation &&
           !kl_metadata_log_is_stopped(fetcher->context->metadata_log);
}

static void end_step(struct kl_log_fetcher *fetcher, int64_t delay_ms)
{
    fetcher->is_busy = false;
    if (fetcher->client) {
        kl_timer_start(&fetcher->timer, is_current(fetcher) ? delay_ms : 0);
    }
    kl_quorum_end_work(fetcher->context->quorum);
}

static void start_over(struct kl_log_fetcher *fetcher, const char *cause)
{
    KL_LOG_LIMITED(QUORUM, INFO, "cannot copy the metadata from node %d yet: %s",
                   fetcher->source.id, cause);
    fetcher->phase = PHASE_LOG;
    fetcher->source_end_offset = INT64_MAX;
    end_step(fetcher, RETRY_DELAY_MS);
}

static void on_stored(struct kl_capture_request *request, struct kl_capture *capture)
{
    struct kl_log_fetcher *fetcher = KL_CONTAINER_OF(request, struct kl_log_fetcher, barrier);
    if (capture->image && is_current(fetcher)) {
        fetcher->options.on_progress(fetcher->options.arg, fetcher->leader_id, fetcher->epoch);
    }
    kl_capture_fini(capture);
    end_step(fetcher, 0);
}

/* Ends the step once the metadata log has run everything that the step queued. */
static void wait_until_stored(struct kl_log_fetcher *fetcher)
{
    if (kl_metadata_log_is_stopped(fetcher->context->metadata_log)) {
        end_step(fetcher, RETRY_DELAY_MS);
        return;
    }
    fetcher->barrier = (struct kl_capture_request){ .on_captured = on_stored };
    kl_metadata_log_capture(fetcher->context->metadata_log, &fetcher->barrier);
}

static void write_piece(struct kl_job *job)
{
    struct kl_log_fetcher *fetcher = KL_CONTAINER_OF(job, struct kl_log_fetcher, job);
    fetcher->status = kl_snapshot_writer_append(&fetcher->writer, fetcher->piece, &fetcher->error);
}

/* A snapshot of the old log that is still being written would outlive the log's replacement. */
static bool is_replacement_unsafe(const struct kl_log_fetcher *fetcher)
{
    return kl_quorum_is_writing_snapshot(fetcher->context->quorum);
}

static void install_snapshot(struct kl_log_fetcher *fetcher)
{
    struct kl_metadata_log *metadata_log = fetcher->context->metadata_log;
    if (fetcher->snapshot_replaces_log && is_replacement_unsafe(fetcher)) {
        end_step(fetcher, RETRY_DELAY_MS);
        return;
    }
    if (fetcher->snapshot_replaces_log) {
        kl_metadata_log_keep_copy(metadata_log);
    }
    if (fetcher->snapshot_replaces_log ||
        kl_position_precedes(kl_metadata_log_queued_end(metadata_log), fetcher->snapshot_id)) {
        kl_metadata_log_install_file(metadata_log, &fetcher->writer);
    }
    fetcher->phase = PHASE_LOG;
    wait_until_stored(fetcher);
}

static void on_piece_written(struct kl_job *job)
{
    struct kl_log_fetcher *fetcher = KL_CONTAINER_OF(job, struct kl_log_fetcher, job);
    kl_reply_release(fetcher->piece_reply);
    if (is_current(fetcher) && fetcher->status != KL_OK) {
        start_over(fetcher, fetcher->error.message);
    } else {
        end_step(fetcher, 0);
    }
}

static void on_snapshot_piece(struct kl_log_fetcher *fetcher, struct kl_reply *reply)
{
    const struct kl_fetch_snapshot_response *response = reply->body;
    if (response->topics.count != 1 || response->topics.items[0].partitions.count != 1) {
        start_over(fetcher, kl_wire_error_name(response->error_code));
        return;
    }
    const struct kl_fetch_snapshot_response_partition *result =
        response->topics.items[0].partitions.items;
    fetcher->piece = result->unaligned_records.bytes;
    if (result->error_code != KL_WIRE_NONE) {
        start_over(fetcher, kl_wire_error_name(result->error_code));
    } else if (result->position != fetcher->writer.size_bytes || fetcher->piece.size == 0 ||
               result->size < result->position + (int64_t)fetcher->piece.size) {
        start_over(fetcher, "it sent the wrong part of its snapshot");
    } else {
        fetcher->snapshot_size = result->size;
        fetcher->piece_reply = reply;
        kl_reply_retain(reply);
        fetcher->job = (struct kl_job){ .work = write_piece, .done = on_piece_written };
        kl_executors_submit(fetcher->context->executors, KL_WORK_METADATA, &fetcher->job,
                            fetcher->context->loop);
    }
}

static void begin_snapshot(struct kl_log_fetcher *fetcher, struct kl_position id)
{
    KL_INFO(QUORUM, "downloading the snapshot at offset %" PRId64 " from node %d", id.offset,
            fetcher->source.id);
    fetcher->snapshot_replaces_log = fetcher->phase == PHASE_REPLACED_LOG;
    fetcher->phase = PHASE_SNAPSHOT;
    fetcher->snapshot_id = id;
    fetcher->snapshot_size = INT64_MAX;
    fetcher->writer = kl_snapshot_writer_for_download(
        kl_metadata_log_snapshots(fetcher->context->metadata_log), id);
    end_step(fetcher, 0);
}

static void on_diverged(struct kl_log_fetcher *fetcher)
{
    if (!fetcher->may_replace_log || fetcher->phase == PHASE_REPLACED_LOG) {
        start_over(fetcher, "its log does not continue this node's");
        return;
    }
    fetcher->phase = PHASE_REPLACED_LOG;
    end_step(fetcher, 0);
}

static void on_records(struct kl_log_fetcher *fetcher,
                       const struct kl_fetch_response_partition *result)
{
    struct kl_metadata_log *metadata_log = fetcher->context->metadata_log;
    if (fetcher->phase == PHASE_REPLACED_LOG) {
        if (result->records.bytes.size == 0 || is_replacement_unsafe(fetcher)) {
            end_step(fetcher, RETRY_DELAY_MS);
            return;
        }
        kl_metadata_log_keep_copy(metadata_log);
        kl_metadata_log_clear(metadata_log);
        fetcher->phase = PHASE_LOG;
    }
    fetcher->source_end_offset = result->high_watermark;
    kl_metadata_log_append(metadata_log, result->records.bytes);
    wait_until_stored(fetcher);
}

static void on_fetched(struct kl_log_fetcher *fetcher, const struct kl_fetch_response *response)
{
    if (response->responses.count != 1 || response->responses.items[0].partitions.count != 1) {
        start_over(fetcher, kl_wire_error_name(response->error_code));
        return;
    }
    const struct kl_fetch_response_partition *result =
        response->responses.items[0].partitions.items;
    const struct kl_position snapshot_id = { result->snapshot_id.end_offset,
                                             result->snapshot_id.epoch };
    const struct kl_position own_end = kl_metadata_log_queued_end(fetcher->context->metadata_log);
    const bool has_snapshot = snapshot_id.offset > 0 && snapshot_id.epoch >= 0;
    fetcher->leader_id = result->current_leader.leader_id;
    fetcher->epoch = KL_MAX(result->current_leader.leader_epoch, 0);
    fetcher->source_end_offset = INT64_MAX;
    if (result->error_code == KL_WIRE_OFFSET_NOT_AVAILABLE) {
        start_over(fetcher, "its log is older than this node's");
    } else if (result->error_code != KL_WIRE_NONE) {
        start_over(fetcher, kl_wire_error_name(result->error_code));
    } else if (has_snapshot &&
               (fetcher->phase == PHASE_REPLACED_LOG ||
                (own_end.offset < snapshot_id.offset && own_end.epoch <= snapshot_id.epoch))) {
        begin_snapshot(fetcher, snapshot_id);
    } else if (has_snapshot || result->diverging_epoch.end_offset >= 0) {
        on_diverged(fetcher);
    } else {
        on_records(fetcher, result);
    }
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_log_fetcher *fetcher = arg;
    if (!is_current(fetcher)) {
        end_step(fetcher, 0);
    } else if (reply->outcome != KL_REPLY_OK) {
        start_over(fetcher, reply->cause);
    } else if (fetcher->phase == PHASE_SNAPSHOT) {
        on_snapshot_piece(fetcher, reply);
    } else {
        on_fetched(fetcher, reply->body);
    }
}

static const void *build_fetch(struct kl_log_fetcher *fetcher)
{
    const struct kl_quorum_context *context = fetcher->context;
    struct kl_arena *arena = &fetcher->request_arena;
    const struct kl_position end = fetcher->phase == PHASE_LOG
                                       ? kl_metadata_log_queued_end(context->metadata_log)
                                       : (struct kl_position){ 0 };
    struct kl_fetch_request *request = kl_message_new(&kl_fetch_schema.request, arena);
    request->cluster_id = kl_str_from(kl_quorum_cluster_id(context->quorum));
    request->replica_state.replica_id = KL_ANY_CONTROLLER_REPLICA_ID;
    request->max_wait_ms = fetcher->source_end_offset == INT64_MAX ? 0 : MAX_WAIT_MS;
    request->max_bytes = PIECE_BYTES;
    struct kl_fetch_request_topic *topic = kl_fetch_request_topic_push(arena, &request->topics);
    topic->topic_id = KL_METADATA_TOPIC_ID;
    struct kl_fetch_request_partition *partition =
        kl_fetch_request_partition_push(arena, &topic->partitions);
    partition->current_leader_epoch = KL_MAX(fetcher->epoch, end.epoch);
    partition->fetch_offset = end.offset;
    partition->last_fetched_epoch = end.epoch;
    return request;
}

static const void *build_fetch_snapshot(struct kl_log_fetcher *fetcher)
{
    struct kl_arena *arena = &fetcher->request_arena;
    struct kl_fetch_snapshot_request *request =
        kl_message_new(&kl_fetch_snapshot_schema.request, arena);
    request->cluster_id = kl_str_from(kl_quorum_cluster_id(fetcher->context->quorum));
    request->replica_id = KL_ANY_CONTROLLER_REPLICA_ID;
    request->max_bytes = PIECE_BYTES;
    struct kl_fetch_snapshot_request_topic *topic =
        kl_fetch_snapshot_request_topic_push(arena, &request->topics);
    topic->name = KL_METADATA_TOPIC;
    struct kl_fetch_snapshot_request_partition *partition =
        kl_fetch_snapshot_request_partition_push(arena, &topic->partitions);
    partition->current_leader_epoch = fetcher->epoch;
    partition->snapshot_id.end_offset = fetcher->snapshot_id.offset;
    partition->snapshot_id.epoch = fetcher->snapshot_id.epoch;
    partition->position = fetcher->writer.size_bytes;
    return request;
}

static void send_request(struct kl_log_fetcher *fetcher)
{
    kl_arena_fini(&fetcher->request_arena);
    struct kl_client_request request = {
        .timeout_ms = REQUEST_TIMEOUT_MS,
        .on_reply = on_reply,
        .arg = fetcher,
    };
    if (fetcher->phase == PHASE_SNAPSHOT) {
        request.api = &kl_fetch_snapshot_schema;
        request.versions = kl_fetch_snapshot_schema.versions;
        request.body = build_fetch_snapshot(fetcher);
    } else {
        request.api = &kl_fetch_schema;
        request.versions = (struct kl_versions){ 15, 18 };
        request.body = build_fetch(fetcher);
    }
    kl_client_send(fetcher->client, &request);
}

static void on_step_due(struct kl_timer *timer)
{
    struct kl_log_fetcher *fetcher = KL_CONTAINER_OF(timer, struct kl_log_fetcher, timer);
    if (kl_metadata_log_is_stopped(fetcher->context->metadata_log)) {
        return;
    }
    begin_step(fetcher);
    if (fetcher->phase == PHASE_SNAPSHOT && fetcher->writer.size_bytes == fetcher->snapshot_size) {
        install_snapshot(fetcher);
    } else {
        send_request(fetcher);
    }
}

struct kl_log_fetcher *kl_log_fetcher_new(const struct kl_quorum_context *context,
                                          const struct kl_log_fetcher_options *options)
{
    struct kl_log_fetcher *fetcher = KL_NEW(struct kl_log_fetcher);
    fetcher->context = context;
    fetcher->options = *options;
    fetcher->source_end_offset = INT64_MAX;
    kl_timer_init(&fetcher->timer, context->loop, on_step_due);
    return fetcher;
}

void kl_log_fetcher_free(struct kl_log_fetcher *fetcher)
{
    kl_arena_fini(&fetcher->request_arena);
    free(fetcher);
}

void kl_log_fetcher_follow(struct kl_log_fetcher *fetcher, const struct kl_voter *source,
                           bool may_replace_log)
{
    if (fetcher->client && fetcher->source.id == source->id &&
        kl_voter_address_equal(&fetcher->source.address, &source->address)) {
        return;
    }
    kl_log_fetcher_stop(fetcher);
    fetcher->source = *source;
    fetcher->may_replace_log = may_replace_log;
    fetcher->client =
        kl_quorum_connect(fetcher->context, fetcher->context->loop, source->id, &source->address);
    if (!fetcher->is_busy) {
        kl_timer_start(&fetcher->timer, 0);
    }
}

void kl_log_fetcher_stop(struct kl_log_fetcher *fetcher)
{
    if (fetcher->client) {
        kl_client_close(fetcher->client);
        fetcher->client = NULL;
    }
    kl_timer_stop(&fetcher->timer);
    fetcher->generation++;
    fetcher->phase = PHASE_LOG;
    fetcher->source_end_offset = INT64_MAX;
}

int32_t kl_log_fetcher_source_id(const struct kl_log_fetcher *fetcher)
{
    return fetcher->client ? fetcher->source.id : -1;
}

bool kl_log_fetcher_is_caught_up(const struct kl_log_fetcher *fetcher)
{
    return kl_metadata_log_committed(fetcher->context->metadata_log).offset >=
           fetcher->source_end_offset;
}
