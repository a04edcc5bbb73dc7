/* Handles FetchSnapshot, with which an observer downloads a snapshot file in chunks (KIP-630). */
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/quorum/serve.h"
#include "metadata_log/log_fetcher.h"
#include "observers/internal.h"

#define MAX_CHUNK_BYTES ((int64_t)(8 * KL_MIB))

struct snapshot_fetch {
    const struct kl_quorum_context *context;
    const struct kl_fetch_snapshot_request *request;
    kl_quorum_reply_fn *on_reply;
    void *arg;

    struct kl_job job;
    struct kl_task task;
    enum kl_wire_error request_error;
    enum kl_wire_error partition_error;
    struct kl_snapshot_file file;
    struct kl_buf chunk;
};

static const struct kl_fetch_snapshot_request_partition *
requested_partition(const struct snapshot_fetch *fetch)
{
    return &fetch->request->topics.items[0].partitions.items[0];
}

static enum kl_wire_error check_leadership(const struct snapshot_fetch *fetch)
{
    return kl_observers_check_leadership(fetch->context,
                                         fetch->request->replica_id == KL_ANY_CONTROLLER_REPLICA_ID,
                                         requested_partition(fetch)->current_leader_epoch);
}

static void build_response(const struct snapshot_fetch *fetch, struct kl_arena *arena,
                           struct kl_fetch_snapshot_response *response)
{
    const struct kl_quorum_context *context = fetch->context;
    struct kl_fetch_snapshot_response_topic *topic =
        kl_fetch_snapshot_response_topic_push(arena, &response->topics);
    topic->name = fetch->request->topics.items[0].name;
    struct kl_fetch_snapshot_response_partition *partition =
        kl_fetch_snapshot_response_partition_push(arena, &topic->partitions);
    partition->index = requested_partition(fetch)->partition;
    partition->error_code = (int16_t)fetch->partition_error;
    partition->current_leader.leader_id = kl_quorum_leader_id(context->quorum);
    partition->current_leader.leader_epoch = kl_quorum_epoch(context->quorum);
    if (fetch->partition_error == KL_WIRE_NONE) {
        partition->snapshot_id.end_offset = fetch->file.id.offset;
        partition->snapshot_id.epoch = fetch->file.id.epoch;
        partition->size = fetch->file.size_bytes;
        partition->position = requested_partition(fetch)->position;
        partition->unaligned_records.bytes = kl_buf_bytes(&fetch->chunk);
    }

    struct kl_voter_address leader;
    if (kl_quorum_leader_address(context->quorum, &leader)) {
        struct kl_fetch_snapshot_response_node_endpoint *endpoint =
            kl_fetch_snapshot_response_node_endpoint_push(arena, &response->node_endpoints);
        endpoint->node_id = kl_quorum_leader_id(context->quorum);
        endpoint->host = kl_arena_str(arena, kl_str_from(leader.host));
        endpoint->port = leader.port;
    }
}

static void finish(struct snapshot_fetch *fetch)
{
    const struct kl_quorum_context *context = fetch->context;
    struct kl_arena arena = { 0 };
    struct kl_fetch_snapshot_response response = kl_fetch_snapshot_response_defaults;
    response.error_code = (int16_t)fetch->request_error;
    if (fetch->request_error == KL_WIRE_NONE) {
        build_response(fetch, &arena, &response);
    }
    fetch->on_reply(fetch->arg, &response);
    kl_arena_fini(&arena);
    kl_buf_fini(&fetch->chunk);
    free(fetch);
    kl_quorum_end_work(context->quorum);
}

static void on_error_response_due(struct kl_task *task)
{
    finish(KL_CONTAINER_OF(task, struct snapshot_fetch, task));
}

static void on_chunk_read(struct kl_job *job)
{
    struct snapshot_fetch *fetch = KL_CONTAINER_OF(job, struct snapshot_fetch, job);
    const enum kl_wire_error error = check_leadership(fetch);
    if (error != KL_WIRE_NONE) {
        fetch->partition_error = error;
    }
    finish(fetch);
}

static void read_chunk(struct kl_job *job)
{
    struct snapshot_fetch *fetch = KL_CONTAINER_OF(job, struct snapshot_fetch, job);
    const int64_t position = requested_partition(fetch)->position;
    const int64_t allowed = KL_MIN(KL_MAX(fetch->request->max_bytes, 0), MAX_CHUNK_BYTES);
    const int64_t size = KL_MIN(allowed, fetch->file.size_bytes - position);
    struct kl_error error;
    const enum kl_status status =
        kl_snapshot_store_read(kl_metadata_log_snapshots(fetch->context->metadata_log),
                               fetch->file.id, position, (size_t)size, &fetch->chunk, &error);
    if (status == KL_NOT_FOUND) {
        fetch->partition_error = KL_WIRE_SNAPSHOT_NOT_FOUND;
    } else if (status != KL_OK) {
        KL_LOG_LIMITED(QUORUM, ERROR, "cannot serve a snapshot: %s", error.message);
        fetch->partition_error = KL_WIRE_KAFKA_STORAGE_ERROR;
    }
}

static enum kl_wire_error check_partition(struct snapshot_fetch *fetch)
{
    const struct kl_fetch_snapshot_request_partition *partition = requested_partition(fetch);
    if (!kl_str_equal(fetch->request->topics.items[0].name, KL_METADATA_TOPIC) ||
        partition->partition != 0) {
        return KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
    }
    const enum kl_wire_error error = check_leadership(fetch);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    /* A snapshot at offset 0 is the bootstrap snapshot that Kafka's storage tool writes. Its
     * records were never committed, so it is not served. */
    const struct kl_position id = { partition->snapshot_id.end_offset,
                                    partition->snapshot_id.epoch };
    if (id.offset == 0 ||
        !kl_snapshot_store_find(kl_metadata_log_snapshots(fetch->context->metadata_log), id,
                                &fetch->file)) {
        return KL_WIRE_SNAPSHOT_NOT_FOUND;
    }
    return partition->position >= 0 && partition->position < fetch->file.size_bytes
               ? KL_WIRE_NONE
               : KL_WIRE_POSITION_OUT_OF_RANGE;
}

void kl_quorum_fetch_snapshot(struct kl_quorum *quorum,
                              const struct kl_fetch_snapshot_request *request,
                              kl_quorum_reply_fn *on_reply, void *arg)
{
    const struct kl_quorum_context *context = kl_quorum_observers(quorum)->context;
    KL_ASSERT_OWNER(context->loop);
    struct snapshot_fetch *fetch = KL_NEW(struct snapshot_fetch);
    *fetch = (struct snapshot_fetch){
        .context = context,
        .request = request,
        .on_reply = on_reply,
        .arg = arg,
        .job = { .work = read_chunk, .done = on_chunk_read },
        .task = { .run = on_error_response_due },
        .request_error = kl_quorum_check_cluster(context->quorum, request->cluster_id),
    };
    kl_quorum_begin_work(context->quorum);

    if (fetch->request_error == KL_WIRE_NONE) {
        if (request->topics.count == 1 && request->topics.items[0].partitions.count == 1) {
            fetch->partition_error = check_partition(fetch);
        } else {
            fetch->request_error = KL_WIRE_INVALID_REQUEST;
        }
    }
    if (fetch->request_error == KL_WIRE_NONE && fetch->partition_error == KL_WIRE_NONE) {
        kl_executors_submit(context->executors, KL_WORK_METADATA, &fetch->job, context->loop);
    } else {
        kl_loop_post(context->loop, &fetch->task);
    }
}
