/* Finds the high watermarks of share-partitions: in the replica manager for the partitions that
 * this broker leads, and otherwise with one ListOffsets request to each leader. */
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/list_offsets.h"
#include "klamm/replica/replica_manager.h"
#include "persister/internal.h"

#define REQUEST_TIMEOUT_MS 5000
#define LATEST_TIMESTAMP (-1)
#define CONSUMER_REPLICA_ID (-1)

struct search {
    struct kl_persister *persister;
    struct kl_share_requests requests;
    int64_t *end_offsets;
    struct kl_arena *arena;
    struct kl_map partitions; /* struct partition by id. Several groups may ask for the same one. */
    size_t pending_count;
    void (*on_done)(void *arg);
    void *arg;
};

struct partition {
    struct kl_persister_partition id;
    int64_t end_offset;
};

/* The request to one leader. */
struct query {
    int32_t leader_id;
    struct kl_list_offsets_request body;
};

static struct partition *find_partition(const struct search *search, struct kl_uuid topic_id,
                                        int32_t index)
{
    const struct kl_persister_partition id = { topic_id, index };
    return kl_map_get(&search->partitions, KL_BYTES_OF(id));
}

static void end_query(void *arg)
{
    struct search *search = arg;
    if (--search->pending_count > 0) {
        return;
    }
    for (size_t i = 0; i < search->requests.count; i++) {
        const struct kl_share_key *key = &search->requests.items[i].key;
        const struct partition *partition = find_partition(search, key->topic_id, key->partition);
        search->end_offsets[i] = partition ? partition->end_offset : -1;
    }
    kl_map_fini(&search->partitions);
    search->on_done(search->arg);
}

static void take_offsets(const struct search *search,
                         const struct kl_list_offsets_response *response)
{
    const struct kl_image *image = kl_rcu_read(search->persister->images);
    KL_EACH(results, response->topics) {
        const struct kl_topic_image *topic = kl_image_topic(image, results->name);
        KL_EACH(result, results->partitions) {
            struct partition *partition =
                topic ? find_partition(search, topic->id, result->partition_index) : NULL;
            if (partition && result->error_code == KL_WIRE_NONE) {
                partition->end_offset = result->offset;
            }
        }
    }
}

static void on_reply(void *search, struct kl_reply *reply)
{
    if (reply->outcome == KL_REPLY_OK) {
        take_offsets(search, reply->body);
    }
    end_query(search);
}

static void add_to_query(const struct search *search, struct kl_map *queries, struct kl_str topic,
                         const struct kl_partition_image *partition)
{
    struct query *query = kl_map_get(queries, KL_BYTES_OF(partition->leader));
    if (!query) {
        query = KL_ARENA_NEW(search->arena, struct query);
        *query = (struct query){ partition->leader, kl_list_offsets_request_defaults };
        query->body.replica_id = CONSUMER_REPLICA_ID;
        kl_map_put(queries, KL_BYTES_OF(query->leader_id), query);
    }
    struct kl_list_offsets_request_topic_array *topics = &query->body.topics;
    if (topics->count == 0 || !kl_str_equal(topics->items[topics->count - 1].name, topic)) {
        kl_list_offsets_request_topic_push(search->arena, topics)->name =
            kl_arena_str(search->arena, topic);
    }
    struct kl_list_offsets_request_partition *asked = kl_list_offsets_request_partition_push(
        search->arena, &topics->items[topics->count - 1].partitions);
    asked->partition_index = partition->index;
    asked->timestamp = LATEST_TIMESTAMP;
}

static void add_partition(struct search *search, struct kl_map *queries,
                          const struct kl_share_key *key)
{
    const struct kl_persister *persister = search->persister;
    const struct kl_topic_image *topic =
        kl_image_topic_by_id(kl_rcu_read(persister->images), key->topic_id);
    const struct kl_partition_image *image =
        topic ? kl_topic_image_partition(topic, key->partition) : NULL;
    if (!image || find_partition(search, key->topic_id, key->partition)) {
        return;
    }
    struct partition *partition = KL_ARENA_NEW(search->arena, struct partition);
    *partition = (struct partition){ .id = { key->topic_id, key->partition }, .end_offset = -1 };
    kl_map_put(&search->partitions, KL_BYTES_OF(partition->id), partition);
    if (image->leader != persister->node_id) {
        add_to_query(search, queries, topic->name, image);
        return;
    }
    struct kl_partition *hosted =
        kl_replica_manager_find_by_id(persister->replicas, key->topic_id, key->partition, NULL);
    if (hosted) {
        partition->end_offset = kl_partition_state(hosted).high_watermark;
    }
}

void kl_persister_find_end_offsets(struct kl_persister *persister,
                                   struct kl_share_requests requests, int64_t *end_offsets,
                                   struct kl_arena *arena, void (*on_done)(void *arg), void *arg)
{
    struct search *search = KL_ARENA_NEW(arena, struct search);
    *search = (struct search){
        .persister = persister,
        .requests = requests,
        .arena = arena,
        .pending_count = 1,
        .on_done = on_done,
        .arg = arg,
    };
    search->end_offsets = end_offsets;
    struct kl_map queries = { 0 };
    KL_EACH(request, requests) {
        if (request->error == KL_WIRE_NONE && request->state.start_offset >= 0) {
            add_partition(search, &queries, &request->key);
        }
    }
    KL_MAP_EACH(struct query, query, &queries) {
        const struct kl_client_request request = {
            .api = &kl_list_offsets_schema,
            .versions = { 7, 9 },
            .body = &query->body,
            .timeout_ms = REQUEST_TIMEOUT_MS,
            .on_reply = on_reply,
            .arg = search,
        };
        struct kl_client *client = kl_broker_clients_get(persister->clients, query->leader_id);
        if (client) {
            search->pending_count++;
            kl_client_send(client, &request);
        }
    }
    kl_map_fini(&queries);
    kl_loop_call(kl_loop_current(), end_query, search);
}
