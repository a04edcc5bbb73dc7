#include "http_cluster.h"

#include "klamm/base/address.h"
#include "klamm/base/arena.h"
#include "klamm/base/clock.h"
#include "klamm/base/json.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"

/* Of each kind. The counts cover the rest. */
#define MAX_LISTED 100

struct load {
    size_t leaders;
    size_t replicas;
};

struct problem {
    const char *name;
    size_t count;
    json_t *rows;
};

struct census {
    struct kl_arena arena;
    struct kl_map loads; /* By broker id. */
    size_t partitions;
    struct problem offline;
    struct problem under_replicated;
};

static struct load *load_of(struct census *census, const int32_t *broker_id)
{
    struct load *load = kl_map_get(&census->loads, KL_BYTES_OF(*broker_id));
    if (!load) {
        load = KL_ARENA_NEW(&census->arena, struct load);
        kl_map_put(&census->loads, KL_BYTES_OF(*broker_id), load);
    }
    return load;
}

static void note(struct problem *problem, struct kl_str topic,
                 const struct kl_partition_image *partition)
{
    if (problem->count++ < MAX_LISTED) {
        KL_JSON_PUSH(
            problem->rows, { "topic", kl_json_text(topic) },
            { "partition", json_integer(partition->index) },
            { "problem", json_string(problem->name) },
            { "leader", kl_json_known(partition->leader) },
            { "replicas", kl_json_ids(partition->replicas.items, partition->replicas.count) },
            { "in_sync", kl_json_ids(partition->isr.items, partition->isr.count) });
    }
}

static void count_topic(struct census *census, const struct kl_topic_image *topic)
{
    census->partitions += topic->partitions.count;
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
        KL_EACH(id, partition->replicas) {
            struct load *load = load_of(census, id);
            load->replicas++;
            load->leaders += *id == partition->leader;
        }
        if (partition->leader == KL_NO_LEADER) {
            note(&census->offline, topic->name, partition);
        } else if (partition->isr.count < partition->replicas.count) {
            note(&census->under_replicated, topic->name, partition);
        }
    }
}

static json_t *broker_of(struct census *census, const struct kl_node_image *broker)
{
    const struct kl_node_endpoint *first = broker->endpoints.items;
    char text[KL_ENDPOINT_TEXT_SIZE];
    const char *address =
        broker->endpoints.count > 0
            ? kl_endpoint_format(kl_arena_str(&census->arena, first->host).data, first->port, text)
            : NULL;
    const char *state = broker->in_controlled_shutdown ? "stopping" : "up";
    const struct load *load = load_of(census, &broker->id);
    return KL_JSON_OBJECT(
        { "id", json_integer(broker->id) }, { "address", kl_json_text(kl_str_from(address)) },
        { "rack", kl_json_text(broker->rack) },
        { "state", json_string(broker->fenced ? "fenced" : state) },
        { "leaders", kl_json_count(load->leaders) }, { "replicas", kl_json_count(load->replicas) });
}

void kl_http_describe_cluster(const struct kl_node_config *node, const char *unready,
                              const struct kl_image *image, struct kl_buf *out)
{
    struct census census = {
        .offline = { .name = "offline", .rows = json_array() },
        .under_replicated = { .name = "under-replicated", .rows = json_array() },
    };
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        count_topic(&census, topic);
    }
    json_t *brokers = json_array();
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        json_array_append_new(brokers, broker_of(&census, broker));
    }
    json_array_extend(census.offline.rows, census.under_replicated.rows);
    json_decref(census.under_replicated.rows);
    json_t *page = KL_JSON_OBJECT(
        { "time_ms", json_integer(kl_wall_ms()) }, { "node_id", json_integer(node->id) },
        { "is_broker", json_boolean(node->is_broker) },
        { "is_controller", json_boolean(node->is_controller) },
        { "unready", kl_json_text(kl_str_from(unready)) }, { "brokers", brokers },
        { "topics", kl_json_count(image->topics.count) },
        { "partitions", kl_json_count(census.partitions) },
        { "offline", kl_json_count(census.offline.count) },
        { "under_replicated", kl_json_count(census.under_replicated.count) },
        { "unhealthy", census.offline.rows });
    kl_json_write(out, page, JSON_INDENT(2));
    json_decref(page);
    kl_map_fini(&census.loads);
    kl_arena_fini(&census.arena);
}
