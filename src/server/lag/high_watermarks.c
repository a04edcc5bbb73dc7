/* Finds the high watermarks of the partitions that groups read. Other leaders are asked with
 * DescribeBacklog, which needs no ACL on the topics, or with ListOffsets if they lack it. */
#include "klamm/protocol/messages/describe_backlog.h"
#include "klamm/protocol/messages/list_offsets.h"
#include "klamm/replica/topic_stats.h"
#include "lag/snapshot.h"
#include "node_clients.h"

/* The most partitions in one request, which bounds the work of each loop that handles it. */
#define REQUEST_PARTITIONS 2000

#define LATEST_TIMESTAMP (-1)
#define CONSUMER_REPLICA_ID (-1)

/* Some partitions of one leader, in order of topic. */
struct chunk {
    struct kl_lag_partition **items;
    size_t count;
};

struct search {
    const struct kl_lag_snapshot *snapshot;
    struct kl_arena arena;
    KL_VEC(struct kl_lag_partition *) remote;
    KL_VEC(struct chunk) chunks;
};

static int by_leader_and_topic(const void *left, const void *right)
{
    const struct kl_lag_partition *a = *(struct kl_lag_partition *const *)left;
    const struct kl_lag_partition *b = *(struct kl_lag_partition *const *)right;
    if (a->leader_id != b->leader_id) {
        return a->leader_id < b->leader_id ? -1 : 1;
    }
    return kl_str_compare(a->topic, b->topic);
}

static void divide_into_chunks(struct search *search)
{
    qsort(search->remote.items, search->remote.count, sizeof(struct kl_lag_partition *),
          by_leader_and_topic);
    struct chunk *chunk = NULL;
    KL_EACH(partition, search->remote) {
        if (!chunk || chunk->count == REQUEST_PARTITIONS ||
            chunk->items[0]->leader_id != (*partition)->leader_id) {
            KL_VEC_PUSH(&search->chunks, (struct chunk){ .items = partition });
            chunk = &search->chunks.items[search->chunks.count - 1];
        }
        chunk->count++;
    }
}

static void set_current(struct kl_lag_partition *partition, int64_t high_watermark)
{
    partition->high_watermark = high_watermark;
    partition->is_current = true;
}

static struct kl_node_call describe_backlog_call(struct chunk chunk, struct kl_arena *arena)
{
    struct kl_describe_backlog_request *request =
        kl_message_new(&kl_describe_backlog_schema.request, arena);
    KL_EACH(partition, chunk) {
        struct kl_describe_backlog_request_partition *wanted =
            kl_describe_backlog_request_partition_push(arena, &request->partitions);
        wanted->topic_id = (*partition)->key.topic_id;
        wanted->partition_index = (*partition)->key.index;
    }
    return (struct kl_node_call){ chunk.items[0]->leader_id, &kl_describe_backlog_schema,
                                  .request = request };
}

static void take_backlog(struct chunk chunk, const struct kl_describe_backlog_response *response)
{
    for (size_t i = 0; response->partitions.count == chunk.count && i < chunk.count; i++) {
        if (response->partitions.items[i].error_code == KL_WIRE_NONE) {
            set_current(chunk.items[i], response->partitions.items[i].high_watermark);
        }
    }
}

static struct kl_node_call list_offsets_call(struct chunk chunk, struct kl_arena *arena)
{
    struct kl_list_offsets_request *request =
        kl_message_new(&kl_list_offsets_schema.request, arena);
    request->replica_id = CONSUMER_REPLICA_ID;
    struct kl_list_offsets_request_topic *topic = NULL;
    KL_EACH(partition, chunk) {
        if (!topic || !kl_str_equal(topic->name, (*partition)->topic)) {
            topic = kl_list_offsets_request_topic_push(arena, &request->topics);
            topic->name = (*partition)->topic;
        }
        struct kl_list_offsets_request_partition *wanted =
            kl_list_offsets_request_partition_push(arena, &topic->partitions);
        wanted->partition_index = (*partition)->key.index;
        wanted->timestamp = LATEST_TIMESTAMP;
    }
    return (struct kl_node_call){
        chunk.items[0]->leader_id, &kl_list_offsets_schema, { 1, 7 }, request
    };
}

/* Kafka does not keep the order of the request, so each result is looked up. */
static void take_offsets(const struct search *search, struct chunk chunk,
                         const struct kl_list_offsets_response *response)
{
    struct kl_map ids = { 0 };
    KL_EACH(partition, chunk) {
        kl_map_put(&ids, kl_str_bytes((*partition)->topic), &(*partition)->key.topic_id);
    }
    KL_EACH(topic, response->topics) {
        const struct kl_uuid *id = kl_map_get(&ids, kl_str_bytes(topic->name));
        for (size_t i = 0; id && i < topic->partitions.count; i++) {
            const struct kl_list_offsets_response_partition *found = &topic->partitions.items[i];
            const struct kl_lag_partition_key key = { *id, found->partition_index };
            struct kl_lag_partition *partition =
                kl_map_get(&search->snapshot->partitions, KL_BYTES_OF(key));
            if (partition && found->error_code == KL_WIRE_NONE && found->offset >= 0) {
                set_current(partition, found->offset);
            }
        }
    }
    kl_map_fini(&ids);
}

static void ask_leaders(struct search *search, struct kl_node_clients *clients)
{
    struct kl_arena *arena = &search->arena;
    struct chunk *chunks = search->chunks.items;
    struct kl_node_call *calls = KL_ARENA_ARRAY(arena, struct kl_node_call, search->chunks.count);
    for (size_t i = 0; i < search->chunks.count; i++) {
        calls[i] = describe_backlog_call(chunks[i], arena);
    }
    kl_node_clients_call(clients, calls, search->chunks.count, KL_LAG_TIMEOUT_MS, arena);

    /* The chunks that must be sent again move to the front of both arrays. */
    size_t retry_count = 0;
    for (size_t i = 0; i < search->chunks.count; i++) {
        if (calls[i].response) {
            take_backlog(chunks[i], calls[i].response);
        } else if (calls[i].outcome == KL_REPLY_UNSUPPORTED) {
            chunks[retry_count] = chunks[i];
            calls[retry_count++] = list_offsets_call(chunks[i], arena);
        }
    }
    kl_node_clients_call(clients, calls, retry_count, KL_LAG_TIMEOUT_MS, arena);
    for (size_t i = 0; i < retry_count; i++) {
        if (calls[i].response) {
            take_offsets(search, chunks[i], calls[i].response);
        }
    }
}

void kl_lag_find_high_watermarks(struct kl_lag_snapshot *snapshot,
                                 const struct kl_lag_snapshot *previous,
                                 const struct kl_services *services,
                                 struct kl_node_clients *clients)
{
    struct search search = { .snapshot = snapshot };
    KL_MAP_EACH(struct kl_lag_partition, partition, &snapshot->partitions) {
        const struct kl_lag_partition *before =
            kl_map_get(&previous->partitions, KL_BYTES_OF(partition->key));
        partition->high_watermark = before ? before->high_watermark : -1;
        struct kl_replica_stats own;
        const bool has_replica = kl_replica_manager_replica_stats(
            services->replicas, partition->topic, partition->key.index, &own);
        if (has_replica && own.state.role == KL_ROLE_LEADER && !own.state.is_cut_off) {
            set_current(partition, own.state.high_watermark);
            continue;
        }
        if (has_replica) {
            partition->high_watermark = KL_MAX(partition->high_watermark, own.state.high_watermark);
        }
        if (partition->leader_id >= 0) {
            KL_VEC_PUSH(&search.remote, partition);
        }
    }
    if (search.remote.count > 0) {
        divide_into_chunks(&search);
        ask_leaders(&search, clients);
    }
    KL_VEC_FINI(&search.remote);
    KL_VEC_FINI(&search.chunks);
    kl_arena_fini(&search.arena);
}
