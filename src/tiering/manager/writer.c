/* Produces a batch of segment records with acks=all, and waits until the replay has applied it. */
#include "manager/writer.h"

#include "klamm/base/clock.h"
#include "klamm/coordinator/broker_clients.h"
#include "klamm/protocol/messages/produce.h"
#include "klamm/record/builder.h"
#include "manager/replayer.h"

#define PRODUCE_TIMEOUT_MS 15000

struct write {
    struct kl_replay_wait wait;
    size_t count;
    kl_metadata_written_fn *on_written;
    void *arg;
    struct kl_arena arena;
    struct kl_buf batch;
};

static void finish(struct write *write, const char *cause)
{
    write->on_written(write->arg, cause);
    kl_buf_fini(&write->batch);
    kl_arena_fini(&write->arena);
    free(write);
}

static void on_replayed(struct kl_replay_wait *wait)
{
    finish(KL_CONTAINER_OF(wait, struct write, wait),
           wait->partition->is_dropped ? "the partition has left this broker" : NULL);
}

static void on_produced(void *arg, struct kl_reply *reply)
{
    struct write *write = arg;
    const struct kl_produce_response *response = reply->body;
    if (reply->outcome != KL_REPLY_OK) {
        finish(write, reply->cause);
        return;
    }
    if (response->responses.count != 1 ||
        response->responses.items[0].partition_responses.count != 1) {
        finish(write, "the response does not match the request");
        return;
    }
    const struct kl_produce_response_partition *result =
        response->responses.items[0].partition_responses.items;
    if (result->error_code != KL_WIRE_NONE) {
        finish(write, kl_wire_error_name(result->error_code));
        return;
    }
    write->wait.base_offset = result->base_offset;
    write->wait.end_offset = result->base_offset + (int64_t)write->count;
    kl_replayer_await(&write->wait);
}

static void fail_without_leader(void *arg)
{
    finish(arg, "its partition has no leader");
}

static void build_batch(struct write *write, enum kl_segment_state state,
                        const struct kl_remote_segment *segments)
{
    const int64_t now_ms = kl_wall_ms();
    const struct kl_batch_header header = kl_batch_header_empty();
    struct kl_batch_builder builder;
    struct kl_buf value = { 0 };
    kl_batch_builder_init(&builder, &write->batch, &header, KL_DEFAULT_LEVEL);
    for (size_t i = 0; i < write->count; i++) {
        struct kl_segment_record record = { state, segments[i] };
        record.segment.broker_id = write->wait.partition->tiering->node_id;
        record.segment.event_timestamp_ms = now_ms;
        value.size = 0;
        kl_segment_record_encode(&record, &value);
        kl_batch_builder_append(&builder, now_ms, KL_BYTES_NULL, kl_buf_bytes(&value));
    }
    kl_batch_builder_finish(&builder);
    kl_buf_fini(&value);
}

void kl_metadata_write(struct kl_tiered_partition *partition, enum kl_segment_state state,
                       const struct kl_remote_segment *segments, size_t count,
                       kl_metadata_written_fn *on_written, void *arg)
{
    const struct kl_tiering *tiering = partition->tiering;
    struct write *write = KL_NEW(struct write);
    *write = (struct write){
        .wait = { .partition = partition,
                  .earlier_offset = kl_replayer_last_offset(partition),
                  .on_done = on_replayed },
        .count = count,
        .on_written = on_written,
        .arg = arg,
    };
    int32_t index;
    int32_t leader_id;
    struct kl_client *client = kl_replayer_destination(partition, &index, &leader_id)
                                   ? kl_broker_clients_get(tiering->produce_clients, leader_id)
                                   : NULL;
    if (!client) {
        kl_loop_call(tiering->options.loop, fail_without_leader, write);
        return;
    }
    build_batch(write, state, segments);

    struct kl_produce_request *body = kl_message_new(&kl_produce_schema.request, &write->arena);
    body->acks = -1;
    body->timeout_ms = PRODUCE_TIMEOUT_MS;
    struct kl_produce_request_topic *topic =
        kl_produce_request_topic_push(&write->arena, &body->topic_data);
    topic->name = KL_STR(KL_REMOTE_METADATA_TOPIC);
    struct kl_produce_request_partition *target =
        kl_produce_request_partition_push(&write->arena, &topic->partition_data);
    target->index = index;
    target->records.bytes = kl_buf_bytes(&write->batch);

    const struct kl_client_request request = {
        .api = &kl_produce_schema,
        .versions = { 9, 12 },
        .body = body,
        .timeout_ms = 2 * (int64_t)PRODUCE_TIMEOUT_MS,
        .on_reply = on_produced,
        .arg = write,
    };
    kl_client_send(client, &request);
}

void kl_metadata_write_marker(struct kl_tiered_partition *partition, struct kl_uuid id,
                              kl_metadata_written_fn *on_written, void *arg)
{
    const struct kl_remote_segment marker = {
        .topic = partition->topic,
        .topic_id = partition->key.topic_id,
        .partition = partition->key.index,
        .id = id,
    };
    kl_metadata_write(partition, KL_SEGMENT_DELETE_FINISHED, &marker, 1, on_written, arg);
}
