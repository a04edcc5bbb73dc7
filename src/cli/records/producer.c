/* Sends the queued batches to their leaders, and handles the responses.
 *
 * A partition has up to five batches in flight, all to one broker, which answers in order. So a
 * response is always for the partition's oldest batch. If that batch fails, the responses for the
 * later ones are ignored, and all are sent again. The broker remembers a producer's last five
 * batches, and acknowledges a duplicate without writing it. */
#include "records/producer.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/random.h"
#include "klamm/net/client.h"
#include "klamm/protocol/messages/init_producer_id.h"
#include "klamm/protocol/messages/produce.h"
#include "output.h"
#include "records/batch_queue.h"
#include "records/leaders.h"
#include "records/partitioner.h"

#define MAX_IN_FLIGHT 5
#define MAX_BATCH_BYTES (512 * KL_KIB)
#define MAX_REQUEST_BYTES (2 * KL_MIB)
#define FLUSH_BYTES (16 * KL_MIB)
#define MAX_QUEUED_BYTES (32 * KL_MIB)

/* A broker that has no state for a producer accepts any sequence number, so a second batch could
 * overtake a first one that failed. Batches are therefore pipelined only for this long after an
 * acknowledgement, which proves that the state exists. */
#define PIPELINE_AFTER_ACK_MS 10000

/* Later versions name a topic by its id, which older brokers do not have. */
static const struct kl_versions produce_versions = { 3, 12 };

struct partition {
    struct kl_tracked_partition *tracked;
    struct kl_batch_queue queue;
    size_t in_flight;
    int32_t in_flight_to;
    bool is_draining; /* The oldest batch failed, and later ones are still in flight. */
    int64_t pipeline_until_ms;
    int64_t acknowledged_count;
    int64_t last_offset;
};

struct kl_cli_producer {
    struct kl_cli *cli;
    struct kl_leaders leaders;
    const struct kl_tracked_topic *topic;
    int64_t id;
    int16_t epoch;
    enum kl_compression compression;
    KL_VEC(struct partition *) partitions;
    size_t sticky_index; /* The partition for records without a key. */
    size_t first_to_send;
    size_t max_batch_bytes;
    size_t queued_bytes;
    size_t request_count;
    bool has_failed;
};

struct request {
    struct kl_cli_producer *producer;
    int32_t broker_id;
    struct kl_arena arena;
    struct kl_produce_request body;
    size_t size_bytes;
};

struct requests {
    KL_VEC(struct request *) list;
};

static void add_new_partitions(struct kl_cli_producer *producer)
{
    for (size_t i = producer->partitions.count; i < producer->topic->partitions.count; i++) {
        struct partition *partition = KL_NEW(struct partition);
        partition->tracked = producer->topic->partitions.items[i];
        partition->last_offset = -1;
        kl_batch_queue_init(&partition->queue, producer->id, producer->epoch,
                            producer->compression);
        KL_VEC_PUSH(&producer->partitions, partition);
    }
}

static void get_producer_id(struct kl_cli_producer *producer)
{
    struct kl_cli *cli = producer->cli;
    struct kl_init_producer_id_request request = kl_init_producer_id_request_defaults;
    request.transactional_id = KL_STR_NULL;
    struct kl_retry retry = { 0 };
    while (!retry.is_exhausted) {
        const struct kl_admin_answer answer =
            kl_admin_attempt(cli->admin, KL_ANY_BROKER, &kl_init_producer_id_schema, &request, 0);
        const struct kl_init_producer_id_response *response = answer.body;
        if (response && !kl_wire_error_is_retriable(response->error_code)) {
            if (!kl_cli_succeeded(cli, response->error_code, KL_STR_NULL,
                                  "cannot get a producer id, which needs Write on a topic")) {
                kl_cli_exit(cli);
            }
            producer->id = response->producer_id;
            producer->epoch = response->producer_epoch;
            return;
        }
        kl_retry_fail(&retry, cli,
                      response ? kl_wire_error_message(response->error_code) : answer.cause);
        kl_admin_pause(cli->admin, retry.backoff_ms);
    }
    kl_cli_die(cli, KL_EXIT_UNREACHABLE, "cannot get a producer id: %s", retry.cause);
}

/* Prefers a partition that is not failing. */
static void advance_sticky_partition(struct kl_cli_producer *producer)
{
    for (size_t i = 0; i < producer->partitions.count; i++) {
        producer->sticky_index = (producer->sticky_index + 1) % producer->partitions.count;
        const struct kl_tracked_partition *tracked =
            producer->partitions.items[producer->sticky_index]->tracked;
        if (tracked->leader_id >= 0 && tracked->retry.backoff_ms == 0) {
            return;
        }
    }
}

struct kl_cli_producer *kl_cli_producer_new(struct kl_cli *cli, const struct kl_str *topic,
                                            enum kl_compression compression)
{
    struct kl_cli_producer *producer = KL_NEW(struct kl_cli_producer);
    producer->cli = cli;
    producer->compression = compression;
    producer->max_batch_bytes = MAX_BATCH_BYTES;
    struct kl_str_array names = { 0 };
    *kl_str_push(cli->arena, &names) = *topic;
    kl_leaders_init(&producer->leaders, cli, names);
    producer->topic = producer->leaders.topics.items;
    get_producer_id(producer);
    add_new_partitions(producer);
    producer->sticky_index = kl_random_u64() % producer->topic->partitions.count;
    advance_sticky_partition(producer);
    return producer;
}

void kl_cli_producer_free(struct kl_cli_producer *producer)
{
    KL_ASSERT(producer->request_count == 0);
    KL_EACH(partition, producer->partitions) {
        kl_batch_queue_fini(&(*partition)->queue);
        free(*partition);
    }
    KL_VEC_FINI(&producer->partitions);
    kl_leaders_fini(&producer->leaders);
    free(producer);
}

size_t kl_cli_producer_partition_count(const struct kl_cli_producer *producer)
{
    return producer->partitions.count;
}

static void seal(struct kl_cli_producer *producer, struct partition *partition)
{
    kl_batch_queue_seal(&partition->queue);
    if (partition == producer->partitions.items[producer->sticky_index]) {
        advance_sticky_partition(producer);
    }
}

void kl_cli_producer_add(struct kl_cli_producer *producer, const struct kl_record *record,
                         int32_t partition, int64_t number)
{
    size_t index = (size_t)partition;
    if (partition == KL_ANY_PARTITION) {
        index = record->key.data ? kl_partition_of_key(record->key, producer->partitions.count)
                                 : producer->sticky_index;
    }
    struct partition *chosen = producer->partitions.items[index];
    const size_t size = record->key.size + record->value.size + record->headers.size;
    if (chosen->queue.open && chosen->queue.open->data.size + size > producer->max_batch_bytes) {
        seal(producer, chosen);
        if (partition == KL_ANY_PARTITION && !record->key.data) {
            chosen = producer->partitions.items[producer->sticky_index];
        }
    }
    producer->queued_bytes += kl_batch_queue_add(&chosen->queue, record, number);
}

static void acknowledge(struct kl_cli_producer *producer, struct partition *partition,
                        int64_t base_offset, bool is_throttled)
{
    const struct kl_queued_batch *batch = partition->queue.sealed.items[0];
    producer->queued_bytes -= batch->charged_bytes;
    partition->acknowledged_count += batch->header.record_count;
    partition->last_offset = base_offset < 0 ? -1 : base_offset + batch->header.last_offset_delta;
    /* A throttled connection is not read, so pipelined requests would time out. */
    partition->pipeline_until_ms = is_throttled ? 0 : kl_monotonic_ms() + PIPELINE_AFTER_ACK_MS;
    kl_retry_succeed(&partition->tracked->retry);
    kl_batch_queue_pop(&partition->queue);
}

static void report_refusal(struct kl_cli_producer *producer, const struct partition *partition,
                           const struct kl_produce_response_partition *result)
{
    const struct kl_queued_batch *batch = partition->queue.sealed.items[0];
    size_t culprit = 0;
    struct kl_str message = result->error_message;
    if (result->record_errors.count > 0 &&
        (size_t)result->record_errors.items[0].batch_index < batch->numbers.count) {
        culprit = (size_t)result->record_errors.items[0].batch_index;
        message = result->record_errors.items[0].batch_index_error_message;
    }
    if (!producer->has_failed) {
        kl_cli_succeeded(producer->cli, result->error_code, message,
                         "cannot write line %" PRId64 " to %s:%d", batch->numbers.items[culprit],
                         producer->topic->name.data, partition->tracked->name.index);
    }
    producer->has_failed = true;
}

/* result is NULL if there was no response, and cause then says why. */
static void complete_batch(struct kl_cli_producer *producer, struct partition *partition,
                           const struct kl_produce_response_partition *result, const char *cause,
                           bool is_throttled)
{
    partition->in_flight--;
    if (partition->is_draining) {
        partition->is_draining = partition->in_flight > 0;
        return;
    }
    const int16_t code = result ? result->error_code : KL_WIRE_NETWORK_EXCEPTION;
    if (result && (code == KL_WIRE_NONE || code == KL_WIRE_DUPLICATE_SEQUENCE_NUMBER)) {
        acknowledge(producer, partition, result->base_offset, is_throttled);
        return;
    }
    partition->is_draining = partition->in_flight > 0;
    partition->pipeline_until_ms = 0;
    const struct kl_queued_batch *batch = partition->queue.sealed.items[0];
    const bool is_too_large =
        code == KL_WIRE_MESSAGE_TOO_LARGE || code == KL_WIRE_RECORD_LIST_TOO_LARGE;
    if (is_too_large && batch->header.record_count > 1) {
        producer->max_batch_bytes = KL_MIN(producer->max_batch_bytes, batch->charged_bytes / 2);
        kl_batch_queue_split(&partition->queue);
    } else if (!result || (kl_wire_error_is_retriable(code) && result->record_errors.count == 0)) {
        kl_leaders_fail(&producer->leaders, partition->tracked,
                        result ? kl_wire_error_message(code) : cause);
    } else {
        report_refusal(producer, partition, result);
    }
}

static const struct kl_produce_response_partition *
find_result(const struct kl_produce_response *response, int32_t index)
{
    for (size_t i = 0; response && i < response->responses.count; i++) {
        KL_EACH(result, response->responses.items[i].partition_responses) {
            if (result->index == index) {
                return result;
            }
        }
    }
    return NULL;
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct request *request = arg;
    struct kl_cli_producer *producer = request->producer;
    const struct kl_produce_response *response = reply->outcome == KL_REPLY_OK ? reply->body : NULL;
    const int32_t throttle_ms = response ? response->throttle_time_ms : 0;
    kl_leaders_throttle(&producer->leaders, request->broker_id, throttle_ms);
    KL_EACH(sent, request->body.topic_data.items[0].partition_data) {
        complete_batch(
            producer, producer->partitions.items[sent->index], find_result(response, sent->index),
            response ? "the response lacks the partition" : reply->cause, throttle_ms > 0);
    }
    producer->request_count--;
    kl_arena_fini(&request->arena);
    free(request);
}

static struct request *request_for(struct kl_cli_producer *producer, struct requests *requests,
                                   int32_t broker_id)
{
    KL_EACH(request, requests->list) {
        if ((*request)->broker_id == broker_id) {
            return *request;
        }
    }
    struct request *request = KL_NEW(struct request);
    request->producer = producer;
    request->broker_id = broker_id;
    request->body = kl_produce_request_defaults;
    request->body.acks = -1;
    request->body.timeout_ms = kl_admin_timeout_ms(producer->cli->admin);
    kl_produce_request_topic_push(&request->arena, &request->body.topic_data)->name =
        producer->topic->name;
    KL_VEC_PUSH(&requests->list, request);
    return request;
}

static bool may_send(struct kl_cli_producer *producer, struct partition *partition)
{
    if (partition->in_flight > 0 &&
        (partition->is_draining || partition->in_flight_to != partition->tracked->leader_id ||
         kl_monotonic_ms() >= partition->pipeline_until_ms)) {
        return false;
    }
    return partition->in_flight < MAX_IN_FLIGHT &&
           kl_leaders_is_ready(&producer->leaders, partition->tracked);
}

/* Adds the partition's next batch, if it may be sent, to the request for its leader. */
static void add_next_batch(struct kl_cli_producer *producer, struct partition *partition,
                           struct requests *requests, bool should_flush)
{
    struct kl_batch_queue *queue = &partition->queue;
    const bool has_sealed = queue->sealed.count > partition->in_flight;
    if (!(has_sealed || (should_flush && queue->open)) || !may_send(producer, partition)) {
        return;
    }
    const int32_t leader_id = partition->tracked->leader_id;
    const struct kl_client *connection = kl_admin_data_connection(producer->cli->admin, leader_id);
    if (!connection) {
        kl_leaders_fail(&producer->leaders, partition->tracked, "its leader is not running");
        return;
    }
    /* A batch that is not full waits for an idle connection, and grows in the meantime. */
    if (kl_client_outstanding(connection) >= (has_sealed ? MAX_IN_FLIGHT : 1)) {
        return;
    }
    struct request *request = request_for(producer, requests, leader_id);
    if (request->size_bytes >= MAX_REQUEST_BYTES) {
        return;
    }
    if (!has_sealed) {
        seal(producer, partition);
    }
    const struct kl_queued_batch *batch = queue->sealed.items[partition->in_flight++];
    partition->in_flight_to = leader_id;
    request->size_bytes += batch->data.size;
    struct kl_produce_request_partition *entry = kl_produce_request_partition_push(
        &request->arena, &request->body.topic_data.items[0].partition_data);
    entry->index = partition->tracked->name.index;
    entry->records.bytes = kl_buf_bytes(&batch->data);
}

/* Sends at most one request to each broker, and returns whether it sent any. */
static bool send_requests(struct kl_cli_producer *producer, bool should_flush)
{
    struct kl_admin *admin = producer->cli->admin;
    struct requests requests = { 0 };
    const size_t count = producer->partitions.count;
    const size_t first = producer->first_to_send++;
    for (size_t i = 0; i < count; i++) {
        add_next_batch(producer, producer->partitions.items[(first + i) % count], &requests,
                       should_flush);
    }
    KL_EACH(request, requests.list) {
        producer->request_count++;
        kl_client_send(kl_admin_data_connection(admin, (*request)->broker_id),
                       &(struct kl_client_request){
                           .api = &kl_produce_schema,
                           .versions = produce_versions,
                           .body = &(*request)->body,
                           .timeout_ms = kl_admin_response_timeout_ms(admin),
                           .on_reply = on_reply,
                           .arg = *request,
                       });
    }
    const bool has_sent = requests.list.count > 0;
    KL_VEC_FINI(&requests.list);
    return has_sent;
}

static void give_up_on_failing_partitions(struct kl_cli_producer *producer)
{
    KL_EACH(partition, producer->partitions) {
        const struct kl_tracked_partition *tracked = (*partition)->tracked;
        if (tracked->retry.is_exhausted && !producer->has_failed) {
            producer->has_failed = true;
            kl_cli_problem(producer->cli,
                           tracked->is_missing ? KL_EXIT_NOT_FOUND : KL_EXIT_UNREACHABLE,
                           "gave up writing to %s:%d: %s", tracked->name.topic.data,
                           tracked->name.index, tracked->retry.cause);
        }
    }
}

void kl_cli_producer_send(struct kl_cli_producer *producer, bool should_flush)
{
    give_up_on_failing_partitions(producer);
    if (!producer->has_failed) {
        kl_leaders_refresh_if_due(&producer->leaders);
        add_new_partitions(producer);
    }
    should_flush |= producer->queued_bytes >= FLUSH_BYTES;
    while (!producer->has_failed && send_requests(producer, should_flush)) {
    }
}

bool kl_cli_producer_is_full(const struct kl_cli_producer *producer)
{
    return producer->queued_bytes >= MAX_QUEUED_BYTES;
}

bool kl_cli_producer_has_failed(const struct kl_cli_producer *producer)
{
    return producer->has_failed;
}

bool kl_cli_producer_is_idle(const struct kl_cli_producer *producer)
{
    return producer->request_count == 0 && (producer->has_failed || producer->queued_bytes == 0);
}

int64_t kl_cli_producer_first_unacknowledged(const struct kl_cli_producer *producer)
{
    int64_t first = -1;
    KL_EACH(partition, producer->partitions) {
        const struct kl_batch_queue *queue = &(*partition)->queue;
        const struct kl_queued_batch *oldest =
            queue->sealed.count > 0 ? queue->sealed.items[0] : queue->open;
        if (oldest && (first < 0 || oldest->numbers.items[0] < first)) {
            first = oldest->numbers.items[0];
        }
    }
    return first;
}

void kl_cli_producer_print_summary(const struct kl_cli_producer *producer)
{
    struct kl_cli *cli = producer->cli;
    json_t *rows = json_array();
    int64_t total = 0;
    KL_EACH(entry, producer->partitions) {
        const struct partition *partition = *entry;
        total += partition->acknowledged_count;
        if (partition->acknowledged_count > 0) {
            KL_JSON_PUSH(rows, { "partition", json_integer(partition->tracked->name.index) },
                         { "records", json_integer(partition->acknowledged_count) },
                         { "last_offset", kl_json_integer_or_null(partition->last_offset) });
        }
    }
    kl_output_note(cli, "Wrote %" PRId64 " record%s to %s.", total, total == 1 ? "" : "s",
                   producer->topic->name.data);
    if (cli->document) {
        kl_output_key_values(cli, KL_JSON_OBJECT({ "records", json_integer(total) },
                                                 { "partitions", json_incref(rows) }));
    }
    json_decref(rows);
}
