/* Writes the markers of prepared transactions and then completes them, like Kafka's
 * TransactionMarkerChannelManager. A "completion" does this for one transactional id:
 *
 *     describe the transaction -> write its markers, retrying in rounds -> complete it
 *
 * The describe operation returns only once the prepared state is committed. Each transactional id
 * has at most one completion, on its shard's loop, because a second one could deliver a marker
 * late, into the producer's next transaction.
 *
 * A completion is abandoned only when the shard returns NOT_COORDINATOR. The next shard to serve
 * the id, which may be the same shard in a new leader epoch, calls on_prepared again. */
#include "coordinator_internal.h"
#include "klamm/base/backoff.h"
#include "klamm/base/logging.h"
#include "klamm/protocol/messages/write_txn_markers.h"

#define FIRST_BACKOFF_MS 10
#define MAX_BACKOFF_MS 200

/* The error of a partition whose marker has not been acknowledged yet. */
#define UNWRITTEN KL_WIRE_OPERATION_NOT_ATTEMPTED

struct completion {
    struct kl_txn_loop *per_loop;
    struct kl_txn_describe_call call;
    struct kl_arena arena;
    bool needs_restart; /* on_prepared was called again after the describe was submitted. */
    /* The number of local writes and remote requests unfinished in this round. */
    size_t outstanding;
    int64_t backoff_ms;
    struct kl_timer timer;
    void (*resume)(struct completion *completion);
};

/* A WriteTxnMarkers request, with one round's markers for one other broker. */
struct marker_request {
    struct completion *completion;
    int32_t broker_id;
    struct kl_arena arena;
    struct kl_write_txn_markers_request request;
    struct kl_write_txn_markers_request_marker marker;
};

static void describe(struct completion *completion);
static void start_round(struct completion *completion);

static void end(struct completion *completion)
{
    if (completion->needs_restart && !completion->per_loop->is_stopped) {
        describe(completion);
        return;
    }
    kl_map_remove(&completion->per_loop->completions, kl_str_bytes(completion->call.id));
    kl_timer_stop(&completion->timer);
    kl_arena_fini(&completion->arena);
    kl_str_free(completion->call.id);
    free(completion);
}

static void on_backoff_over(struct kl_timer *timer)
{
    struct completion *completion = KL_CONTAINER_OF(timer, struct completion, timer);
    completion->resume(completion);
}

static void retry(struct completion *completion, void (*step)(struct completion *))
{
    if (completion->per_loop->is_stopped) {
        end(completion);
        return;
    }
    completion->resume = step;
    kl_timer_start(&completion->timer,
                   kl_backoff_next_ms(&completion->backoff_ms, FIRST_BACKOFF_MS, MAX_BACKOFF_MS));
}

static void submit(struct completion *completion,
                   void (*run)(struct kl_coordinator_op *, struct kl_coordinator_context *),
                   void (*done)(struct kl_coordinator_op *))
{
    completion->call.op = (struct kl_coordinator_op){
        .run = run,
        .done = done,
        .arena = &completion->arena,
        .may_write = run == kl_txn_complete,
    };
    kl_txn_coordinator_submit(completion->per_loop->txns, completion->call.id,
                              &completion->call.op);
}

static void on_completed(struct kl_coordinator_op *op)
{
    struct completion *completion = KL_CONTAINER_OF(op, struct completion, call.op);
    if (op->error == KL_WIRE_NONE) {
        completion->backoff_ms = 0;
        end(completion);
    } else {
        /* The operation may or may not have taken effect, so describe the transaction again. */
        retry(completion, describe);
    }
}

/* Whether the marker needs no retry. INVALID_PRODUCER_EPOCH means that the partition has a higher
 * producer epoch, so the transaction has already ended there. */
static bool is_marker_done(enum kl_wire_error error)
{
    return error == KL_WIRE_NONE || error == KL_WIRE_INVALID_PRODUCER_EPOCH;
}

static void end_round(struct completion *completion)
{
    struct kl_txn_partitions *partitions = &completion->call.status.partitions;
    size_t left = 0;
    KL_EACH(partition, *partitions) {
        if (!is_marker_done(partition->error)) {
            partitions->items[left++] = *partition;
        }
    }
    partitions->count = left;
    if (left == 0) {
        submit(completion, kl_txn_complete, on_completed);
        return;
    }
    if (completion->backoff_ms == MAX_BACKOFF_MS) {
        const struct kl_txn_partition *first = partitions->items;
        KL_LOG_LIMITED(TXN, WARN, "the transaction of %s waits for its marker in %.*s-%d: %s",
                       completion->call.id.data, KL_STR_ARG(first->topic), first->index,
                       first->error == UNWRITTEN ? "no leader answers"
                                                 : kl_wire_error_name(first->error));
    }
    /* The metadata image may be older or newer than the shard. If its leader epoch differs, ask the
     * shard again instead of assuming that this broker is no longer the coordinator. */
    const struct kl_partition_image *state_partition =
        kl_txn_state_partition(completion->per_loop->txns, completion->call.id);
    const bool is_current =
        state_partition && state_partition->leader_epoch == completion->call.coordinator_epoch;
    retry(completion, is_current ? start_round : describe);
}

static void on_write_done(void *arg)
{
    struct completion *completion = arg;
    if (--completion->outstanding == 0) {
        end_round(completion);
    }
}

static void take_results(const struct kl_txn_partitions *partitions,
                         const struct kl_write_txn_markers_response_marker *results)
{
    KL_EACH(topic, results->topics) {
        KL_EACH(result, topic->partitions) {
            const struct kl_txn_partition key = { topic->name, result->partition_index };
            struct kl_txn_partition *partition = kl_txn_partition_find(*partitions, &key);
            if (partition) {
                partition->error = result->error_code;
            }
        }
    }
}

static void on_marker_response(void *arg, struct kl_reply *reply)
{
    struct marker_request *marker_request = arg;
    struct completion *completion = marker_request->completion;
    const struct kl_write_txn_markers_response *response = reply ? reply->body : NULL;
    if (reply && reply->outcome == KL_REPLY_OK && response->markers.count == 1) {
        take_results(&completion->call.status.partitions, response->markers.items);
    }
    kl_arena_fini(&marker_request->arena);
    free(marker_request);
    on_write_done(completion);
}

static void send_marker_request(struct marker_request *marker_request)
{
    const struct kl_client_request request = {
        .api = &kl_write_txn_markers_schema,
        .versions = { 1, 2 },
        .body = &marker_request->request,
        .timeout_ms = KL_TXN_PEER_TIMEOUT_MS,
        .on_reply = on_marker_response,
        .arg = marker_request,
    };
    struct kl_client *client = kl_broker_clients_get(
        marker_request->completion->per_loop->txns->marker_clients, marker_request->broker_id);
    marker_request->completion->outstanding++;
    if (client) {
        kl_client_send(client, &request);
    } else {
        on_marker_response(marker_request, NULL);
    }
}

static struct kl_marker_write marker_of(struct completion *completion)
{
    const struct kl_txn_status *status = &completion->call.status;
    return (struct kl_marker_write){
        .marker = { .producer_id = status->producer.id,
                    .producer_epoch = status->producer.epoch,
                    .coordinator_epoch = completion->call.coordinator_epoch,
                    .is_commit = status->state == KL_TXN_PREPARE_COMMIT },
        .version = (int8_t)status->version,
        .on_done = on_write_done,
        .arg = completion,
    };
}

static struct marker_request *new_marker_request(struct completion *completion, int32_t broker_id)
{
    const struct kl_marker_write write = marker_of(completion);
    struct marker_request *marker_request = KL_NEW(struct marker_request);
    *marker_request = (struct marker_request){
        .completion = completion,
        .broker_id = broker_id,
        .request.markers = { .items = &marker_request->marker, .count = 1 },
        .marker = { .producer_id = write.marker.producer_id,
                    .producer_epoch = write.marker.producer_epoch,
                    .transaction_result = write.marker.is_commit,
                    .coordinator_epoch = write.marker.coordinator_epoch,
                    .transaction_version = write.version },
    };
    return marker_request;
}

static void add_to_marker_request(struct completion *completion, struct kl_map *marker_requests,
                                  int32_t broker_id, const struct kl_txn_partition *partition)
{
    struct marker_request *marker_request = kl_map_get(marker_requests, KL_BYTES_OF(broker_id));
    if (!marker_request) {
        marker_request = new_marker_request(completion, broker_id);
        kl_map_put(marker_requests, KL_BYTES_OF(marker_request->broker_id), marker_request);
    }
    struct kl_write_txn_markers_request_topic_array *topics = &marker_request->marker.topics;
    if (topics->count == 0 ||
        !kl_str_equal(topics->items[topics->count - 1].name, partition->topic)) {
        kl_write_txn_markers_request_topic_push(&marker_request->arena, topics)->name =
            partition->topic;
    }
    *kl_i32_push(&marker_request->arena, &topics->items[topics->count - 1].partition_indexes) =
        partition->index;
}

static void start_round(struct completion *completion)
{
    struct kl_txn_coordinator *txns = completion->per_loop->txns;
    const struct kl_image *image = kl_txn_image(txns);
    struct kl_marker_write write = marker_of(completion);
    struct kl_map marker_requests = { 0 };
    completion->outstanding = 1;

    KL_EACH(partition, completion->call.status.partitions) {
        const struct kl_topic_image *topic = kl_image_topic(image, partition->topic);
        const struct kl_partition_image *partition_image =
            topic ? kl_topic_image_partition(topic, partition->index) : NULL;
        /* A deleted partition needs no marker. */
        partition->error = partition_image ? UNWRITTEN : KL_WIRE_NONE;
        if (partition_image && partition_image->leader == txns->node_id) {
            completion->outstanding++;
            write.partition = partition;
            kl_txn_coordinator_write_marker(txns, &write);
        } else if (partition_image) {
            add_to_marker_request(completion, &marker_requests, partition_image->leader, partition);
        }
    }
    KL_MAP_EACH(struct marker_request, marker_request, &marker_requests) {
        send_marker_request(marker_request);
    }
    kl_map_fini(&marker_requests);
    on_write_done(completion);
}

static void on_described(struct kl_coordinator_op *op)
{
    struct completion *completion = KL_CONTAINER_OF(op, struct completion, call.op);
    const enum kl_txn_state state = completion->call.status.state;
    if (op->error == KL_WIRE_NONE && completion->call.is_found &&
        (state == KL_TXN_PREPARE_COMMIT || state == KL_TXN_PREPARE_ABORT)) {
        start_round(completion);
    } else if (op->error == KL_WIRE_NONE || op->error == KL_WIRE_NOT_COORDINATOR) {
        end(completion);
    } else {
        retry(completion, describe);
    }
}

static void describe(struct completion *completion)
{
    completion->needs_restart = false;
    kl_arena_fini(&completion->arena);
    submit(completion, kl_txn_describe, on_described);
}

static void describe_first(void *completion)
{
    describe(completion);
}

void kl_txn_start_completion(struct kl_txn_host *host, struct kl_str id)
{
    struct kl_txn_loop *per_loop =
        kl_txn_loop(KL_CONTAINER_OF(host, struct kl_txn_coordinator, host));
    struct completion *completion = kl_map_get(&per_loop->completions, kl_str_bytes(id));
    if (completion) {
        completion->needs_restart = true;
        return;
    }
    completion = KL_NEW(struct completion);
    completion->per_loop = per_loop;
    completion->call.id = kl_str_dup(id);
    kl_timer_init(&completion->timer, per_loop->loop, on_backoff_over);
    kl_map_put(&per_loop->completions, kl_str_bytes(completion->call.id), completion);
    /* Deferred, because the shard is in the middle of an event. */
    kl_loop_call(per_loop->loop, describe_first, completion);
}

/* Ends the completions that are backing off. The others end when their pending request returns. */
void kl_txn_stop_completions(struct kl_txn_loop *per_loop)
{
    KL_MAP_EACH(struct completion, completion, &per_loop->completions) {
        if (kl_timer_is_active(&completion->timer)) {
            end(completion);
        }
    }
}
