/* Sends persister calls to another broker, in as few requests as the APIs allow.
 *
 * A request has one operation and one group, and names each partition once, because Apache Kafka
 * returns only one result for a partition. Writes to one partition in the same epochs are combined
 * into one entry. Requests are sent at the end of the loop's iteration, and only a few at a time,
 * so they grow while the coordinator is busy. */
#include "klamm/base/logging.h"
#include "klamm/share/state_apis.h"
#include "persister/internal.h"
#include "state_batches.h"

#define MAX_REQUESTS_IN_FLIGHT 4
#define REQUEST_TIMEOUT_MS 10000

/* A request is full once its calls and their state batches add up to this. */
#define MAX_REQUEST_ITEMS 5000

/* One partition in a request, and the calls that it stands for. */
struct entry {
    struct kl_persister_partition id;
    struct kl_list calls;
    size_t batch_count; /* The sum over the calls. */
};

struct request {
    struct batcher *batcher;
    enum kl_share_operation operation;
    struct kl_str group_id;
    struct kl_map entries; /* By id. */
    size_t item_count;
    struct kl_list link;
    struct kl_arena arena;
};

/* One loop's requests to one broker. */
struct batcher {
    struct kl_persister_loop *per_loop;
    int32_t broker_id;
    struct kl_list queue; /* The requests that have not been sent, oldest first. */
    /* For each operation, the newest request in the queue, by group id. */
    struct kl_map newest[KL_SHARE_OPERATION_COUNT];
    size_t in_flight;
    struct kl_task flush_task;
    bool is_flush_posted;
};

static struct kl_persister_call *call_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_persister_call, link);
}

static struct entry *find_entry(const struct request *request, const struct kl_share_key *key)
{
    const struct kl_persister_partition id = { key->topic_id, key->partition };
    return kl_map_get(&request->entries, KL_BYTES_OF(id));
}

/* Returns one request that has the effect of all the entry's calls. */
static struct kl_share_request combine(const struct entry *entry, struct kl_arena *arena)
{
    struct kl_share_request combined = call_of(entry->calls.next)->request;
    struct kl_state_batches batches = {
        .items = KL_ARENA_ARRAY(arena, struct kl_state_batch, entry->batch_count),
    };
    KL_LIST_EACH(link, &entry->calls) {
        const struct kl_share_state *state = &call_of(link)->request.state;
        kl_share_state_advance(&combined.state, state);
        KL_EACH(batch, state->batches) {
            batches.items[batches.count++] = *batch;
        }
    }
    combined.state.batches = batches;
    return combined;
}

/* Ends the attempt of each of the entry's calls with the result. */
static void end_entry(struct entry *entry, const struct kl_share_request *result)
{
    for (struct kl_list *link; (link = kl_list_pop_front(&entry->calls));) {
        struct kl_persister_call *call = call_of(link);
        struct kl_share_request *request = &call->request;
        request->error = result->error;
        request->message = kl_arena_str(call->arena, result->message);
        if (result->error == KL_WIRE_NONE &&
            (request->operation == KL_SHARE_READ || request->operation == KL_SHARE_READ_SUMMARY)) {
            const int32_t leader_epoch = request->state.leader_epoch;
            request->state = result->state;
            KL_COPY_STATE_BATCHES(request->state.batches, result->state.batches, call->arena);
            if (request->operation == KL_SHARE_READ) {
                request->state.leader_epoch = leader_epoch;
            }
        }
        kl_persister_end_attempt(call);
    }
}

/* Fails the calls that have no result yet. Consumes request. */
static void end_request(struct request *request, enum kl_wire_error error)
{
    const struct kl_share_request failure = { .error = error };
    KL_MAP_EACH(struct entry, entry, &request->entries) {
        end_entry(entry, &failure);
    }
    kl_map_fini(&request->entries);
    kl_arena_fini(&request->arena);
    free(request);
}

static void schedule_flush(struct batcher *batcher)
{
    if (!batcher->is_flush_posted && !kl_list_is_empty(&batcher->queue)) {
        batcher->is_flush_posted = true;
        kl_loop_post(batcher->per_loop->loop, &batcher->flush_task);
    }
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct request *request = arg;
    struct batcher *batcher = request->batcher;
    batcher->in_flight--;
    schedule_flush(batcher);
    if (reply->outcome != KL_REPLY_OK) {
        KL_LOG_LIMITED(SHARE, INFO, "cannot reach a share coordinator: %s", reply->cause);
        end_request(request, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
        return;
    }
    const struct kl_share_requests results =
        kl_share_state_apis[request->operation].parse_response(reply->body, &request->arena);
    KL_EACH(result, results) {
        struct entry *entry = find_entry(request, &result->key);
        if (entry) {
            end_entry(entry, result);
        }
    }
    end_request(request, KL_WIRE_UNKNOWN_SERVER_ERROR);
}

static int compare_topics(const void *a, const void *b)
{
    const struct kl_share_request *left = a;
    const struct kl_share_request *right = b;
    return memcmp(&left->key.topic_id, &right->key.topic_id, sizeof(left->key.topic_id));
}

static void send_request(struct request *request, struct kl_client *client)
{
    struct kl_share_requests combined = {
        .items = KL_ARENA_ARRAY(&request->arena, struct kl_share_request, request->entries.count),
    };
    KL_MAP_EACH(struct entry, entry, &request->entries) {
        combined.items[combined.count++] = combine(entry, &request->arena);
    }
    qsort(combined.items, combined.count, sizeof(*combined.items), compare_topics);

    const struct kl_share_state_api *api = &kl_share_state_apis[request->operation];
    const struct kl_client_request outgoing = {
        .api = api->schema,
        .versions = api->schema->versions,
        .body = api->build_request(combined, &request->arena),
        .timeout_ms = REQUEST_TIMEOUT_MS,
        .on_reply = on_reply,
        .arg = request,
    };
    request->batcher->in_flight++;
    kl_client_send(client, &outgoing);
}

static void flush(struct kl_task *task)
{
    struct batcher *batcher = KL_CONTAINER_OF(task, struct batcher, flush_task);
    batcher->is_flush_posted = false;
    while (batcher->in_flight < MAX_REQUESTS_IN_FLIGHT && !kl_list_is_empty(&batcher->queue)) {
        struct request *request =
            KL_CONTAINER_OF(kl_list_pop_front(&batcher->queue), struct request, link);
        struct kl_map *newest = &batcher->newest[request->operation];
        if (kl_map_get(newest, kl_str_bytes(request->group_id)) == request) {
            kl_map_remove(newest, kl_str_bytes(request->group_id));
        }
        struct kl_client *client =
            kl_broker_clients_get(batcher->per_loop->persister->clients, batcher->broker_id);
        if (client) {
            send_request(request, client);
        } else {
            end_request(request, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
        }
    }
}

static struct batcher *batcher_of(struct kl_persister_loop *per_loop, int32_t broker_id)
{
    struct batcher *batcher = kl_map_get(&per_loop->batchers, KL_BYTES_OF(broker_id));
    if (!batcher) {
        batcher = KL_NEW(struct batcher);
        batcher->per_loop = per_loop;
        batcher->broker_id = broker_id;
        batcher->flush_task.run = flush;
        kl_list_init(&batcher->queue);
        kl_map_put(&per_loop->batchers, KL_BYTES_OF(batcher->broker_id), batcher);
    }
    return batcher;
}

static bool can_join(const struct request *request, const struct kl_share_request *wanted)
{
    const struct entry *entry = find_entry(request, &wanted->key);
    const struct kl_share_state *other = entry ? &call_of(entry->calls.next)->request.state : NULL;
    return request->item_count < MAX_REQUEST_ITEMS &&
           (!other || (wanted->operation == KL_SHARE_WRITE &&
                       other->state_epoch == wanted->state.state_epoch &&
                       other->leader_epoch == wanted->state.leader_epoch));
}

static struct request *request_for(struct batcher *batcher, const struct kl_share_request *wanted)
{
    struct kl_map *newest = &batcher->newest[wanted->operation];
    struct request *request = kl_map_get(newest, kl_str_bytes(wanted->key.group_id));
    if (!request || !can_join(request, wanted)) {
        request = KL_NEW(struct request);
        request->batcher = batcher;
        request->operation = wanted->operation;
        request->group_id = kl_arena_str(&request->arena, wanted->key.group_id);
        kl_list_push_back(&batcher->queue, &request->link);
        kl_map_remove(newest, kl_str_bytes(request->group_id));
        kl_map_put(newest, kl_str_bytes(request->group_id), request);
    }
    return request;
}

void kl_persister_send(struct kl_persister_call *call, int32_t broker_id)
{
    struct batcher *batcher = batcher_of(call->per_loop, broker_id);
    struct request *request = request_for(batcher, &call->request);
    const struct kl_share_key *key = &call->request.key;
    struct entry *entry = find_entry(request, key);
    if (!entry) {
        entry = KL_ARENA_NEW(&request->arena, struct entry);
        entry->id = (struct kl_persister_partition){ key->topic_id, key->partition };
        kl_list_init(&entry->calls);
        kl_map_put(&request->entries, KL_BYTES_OF(entry->id), entry);
    }
    kl_list_push_back(&entry->calls, &call->link);
    entry->batch_count += call->request.state.batches.count;
    request->item_count += 1 + call->request.state.batches.count;
    schedule_flush(batcher);
}

void kl_persister_free_batchers(struct kl_persister_loop *per_loop)
{
    KL_MAP_EACH(struct batcher, batcher, &per_loop->batchers) {
        KL_ASSERT(batcher->in_flight == 0 && kl_list_is_empty(&batcher->queue));
        for (size_t i = 0; i < KL_SHARE_OPERATION_COUNT; i++) {
            kl_map_fini(&batcher->newest[i]);
        }
        free(batcher);
    }
    kl_map_fini(&per_loop->batchers);
}
