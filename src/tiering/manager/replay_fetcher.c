/* Fetches partitions of __remote_log_metadata from their leaders, as a consumer would, over the
 * inter-broker listener. */
#include "klamm/base/backoff.h"
#include "klamm/coordinator/broker_clients.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/list_offsets.h"
#include "manager/replay_source.h"

#define LONG_POLL_MS 10000
#define REQUEST_TIMEOUT_MS 30000
#define MAX_FETCH_BYTES (1024 * 1024)
#define FIRST_BACKOFF_MS 20
#define MAX_BACKOFF_MS 1000
#define EARLIEST_TIMESTAMP (-2)

struct requested {
    struct kl_replay_source *source;
    uint64_t generation;
    bool is_answered;
};

struct call {
    struct kl_tiering *tiering;
    struct kl_replay_fetcher *fetcher;
    struct kl_arena arena;
    struct {
        struct requested *items;
        size_t count;
    } sources;
};

static void back_off(struct kl_replay_source *source, const char *cause)
{
    const int64_t delay_ms =
        kl_backoff_next_ms(&source->backoff_ms, FIRST_BACKOFF_MS, MAX_BACKOFF_MS);
    source->retry_at_ms = kl_tiering_now_ms(source->tiering) + delay_ms;
    /* Brief failures are normal while the topic's leaders change. */
    if (delay_ms == MAX_BACKOFF_MS) {
        KL_LOG_LIMITED(TIERING, WARN,
                       "cannot read " KL_REMOTE_METADATA_TOPIC "-%d from broker %d: %s",
                       source->index, source->leader_id, cause);
    }
}

/* The source that a response's partition answers for, or NULL if the answer is of no use. */
static struct kl_replay_source *take_source(const struct call *call, int32_t index)
{
    KL_EACH(requested, call->sources) {
        if (requested->source->index == index && !requested->is_answered) {
            requested->is_answered = true;
            return requested->generation == requested->source->generation ? requested->source
                                                                          : NULL;
        }
    }
    return NULL;
}

static void end_call(struct call *call, const struct kl_reply *reply)
{
    KL_EACH(requested, call->sources) {
        if (!requested->is_answered && reply->outcome != KL_REPLY_CANCELLED) {
            back_off(requested->source,
                     reply->outcome == KL_REPLY_OK ? "the response lacks it" : reply->cause);
        }
        requested->source->is_requested = false;
        kl_replay_source_release(requested->source);
    }
    call->fetcher->is_busy = false;
    kl_replayer_poll_in(call->tiering->replayer, 0);
    kl_arena_fini(&call->arena);
    free(call);
}

static void apply_fetched(struct kl_replay_source *source,
                          const struct kl_fetch_response_partition *result)
{
    struct kl_error error;
    if (result->error_code == KL_WIRE_OFFSET_OUT_OF_RANGE) {
        source->is_out_of_range = true;
    } else if (result->error_code != KL_WIRE_NONE) {
        back_off(source, kl_wire_error_name(result->error_code));
    } else if (kl_replay_source_apply(source, result->records.bytes, result->high_watermark,
                                      &error) != KL_OK) {
        back_off(source, error.message);
    } else {
        source->backoff_ms = 0;
    }
}

static void on_fetched(void *arg, struct kl_reply *reply)
{
    struct call *call = arg;
    const struct kl_fetch_response *response = reply->body;
    for (size_t i = 0; reply->outcome == KL_REPLY_OK && i < response->responses.count; i++) {
        KL_EACH(result, response->responses.items[i].partitions) {
            struct kl_replay_source *source = take_source(call, result->partition_index);
            if (source) {
                apply_fetched(source, result);
            }
        }
    }
    end_call(call, reply);
}

static void on_start_listed(void *arg, struct kl_reply *reply)
{
    struct call *call = arg;
    const struct kl_list_offsets_response *response = reply->body;
    for (size_t i = 0; reply->outcome == KL_REPLY_OK && i < response->topics.count; i++) {
        KL_EACH(result, response->topics.items[i].partitions) {
            struct kl_replay_source *source = take_source(call, result->partition_index);
            if (source && result->error_code != KL_WIRE_NONE) {
                back_off(source, kl_wire_error_name(result->error_code));
            } else if (source) {
                kl_replay_source_reposition(source, result->offset);
            }
        }
    }
    end_call(call, reply);
}

static struct kl_client_request fetch_request(struct call *call)
{
    struct kl_fetch_request *body = kl_message_new(&kl_fetch_schema.request, &call->arena);
    body->max_wait_ms = LONG_POLL_MS;
    body->min_bytes = 1;
    body->max_bytes = MAX_FETCH_BYTES;
    struct kl_fetch_request_topic *topic = kl_fetch_request_topic_push(&call->arena, &body->topics);
    topic->topic = KL_STR(KL_REMOTE_METADATA_TOPIC);
    KL_EACH(requested, call->sources) {
        struct kl_fetch_request_partition *wanted =
            kl_fetch_request_partition_push(&call->arena, &topic->partitions);
        wanted->partition = requested->source->index;
        wanted->fetch_offset = requested->source->position;
        wanted->partition_max_bytes = MAX_FETCH_BYTES;
        /* Even an empty response is needed at once, for its high watermark. */
        body->max_wait_ms = requested->source->is_caught_up ? body->max_wait_ms : 0;
    }
    call->fetcher->is_long_poll = body->max_wait_ms > 0;
    /* Later versions would let a Kafka leader redirect the fetch to a follower. */
    return (struct kl_client_request){
        .api = &kl_fetch_schema, .versions = { 10, 10 }, .body = body, .on_reply = on_fetched
    };
}

static struct kl_client_request start_request(struct call *call)
{
    struct kl_list_offsets_request *body =
        kl_message_new(&kl_list_offsets_schema.request, &call->arena);
    body->replica_id = -1;
    struct kl_list_offsets_request_topic *topic =
        kl_list_offsets_request_topic_push(&call->arena, &body->topics);
    topic->name = KL_STR(KL_REMOTE_METADATA_TOPIC);
    KL_EACH(requested, call->sources) {
        struct kl_list_offsets_request_partition *wanted =
            kl_list_offsets_request_partition_push(&call->arena, &topic->partitions);
        wanted->partition_index = requested->source->index;
        wanted->timestamp = EARLIEST_TIMESTAMP;
    }
    call->fetcher->is_long_poll = false;
    return (struct kl_client_request){ .api = &kl_list_offsets_schema,
                                       .versions = { 6, 9 },
                                       .body = body,
                                       .on_reply = on_start_listed };
}

void kl_replay_fetcher_send(struct kl_replay_fetcher *fetcher,
                            struct kl_replay_source *const *sources, size_t count)
{
    struct kl_tiering *tiering = sources[0]->tiering;
    struct kl_client *client = kl_broker_clients_get(tiering->fetch_clients, fetcher->broker_id);
    bool is_any_out_of_range = false;
    bool is_any_waiting = false;
    for (size_t i = 0; i < count; i++) {
        is_any_out_of_range |= sources[i]->is_out_of_range;
        is_any_waiting |= !sources[i]->is_requested || !sources[i]->is_caught_up;
    }
    if (!client) {
        kl_replayer_poll_in(tiering->replayer, MAX_BACKOFF_MS);
        return;
    }
    if (fetcher->is_busy) {
        if (fetcher->is_long_poll && is_any_waiting) {
            fetcher->is_long_poll = false;
            kl_client_reset(client);
        }
        return;
    }
    struct call *call = KL_NEW(struct call);
    call->tiering = tiering;
    call->fetcher = fetcher;
    call->sources.items = KL_ARENA_ARRAY(&call->arena, struct requested, count);
    for (size_t i = 0; i < count; i++) {
        if (sources[i]->is_out_of_range == is_any_out_of_range) {
            sources[i]->ref_count++;
            sources[i]->is_requested = true;
            call->sources.items[call->sources.count++] =
                (struct requested){ .source = sources[i], .generation = sources[i]->generation };
        }
    }
    struct kl_client_request request =
        is_any_out_of_range ? start_request(call) : fetch_request(call);
    request.timeout_ms = REQUEST_TIMEOUT_MS;
    request.arg = call;
    fetcher->is_busy = true;
    kl_client_send(client, &request);
}
