/* Builds the JSON of the /cluster page from this node's metadata image. */
#include "http/cluster_page.h"

#include "klamm/base/address.h"
#include "klamm/base/arena.h"
#include "klamm/base/clock.h"
#include "klamm/base/json.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"

/* The most offline partitions, and the most under-replicated ones, that the page lists. Its counts
 * include them all. */
#define MAX_LISTED 100

struct load {
    size_t leaders;
    size_t replicas;
};

struct cluster_summary {
    struct kl_arena arena;
    struct kl_map loads; /* By broker id. */
    size_t partitions;
    json_t *offline;
    json_t *under_replicated;
};

static struct load *load_of(struct cluster_summary *cluster_summary, const int32_t *broker_id)
{
    struct load *load = kl_map_get(&cluster_summary->loads, KL_BYTES_OF(*broker_id));
    if (!load) {
        load = KL_ARENA_NEW(&cluster_summary->arena, struct load);
        kl_map_put(&cluster_summary->loads, KL_BYTES_OF(*broker_id), load);
    }
    return load;
}

static void list_if_unhealthy(struct cluster_summary *cluster_summary, struct kl_str topic,
                              const struct kl_partition_image *partition)
{
    struct kl_health health = { .arena = &cluster_summary->arena };
    const char *problem = kl_health_check_partition(
        &health, partition->leader, partition->replicas.count, partition->isr.count);
    json_t *rows = health.counts[KL_PROBLEM_PARTITIONS_OFFLINE] ? cluster_summary->offline
                                                                : cluster_summary->under_replicated;
    if (problem && json_array_size(rows) < MAX_LISTED) {
        KL_JSON_PUSH(
            rows, { "topic", kl_json_text(topic) }, { "partition", json_integer(partition->index) },
            { "problem", json_string(problem) },
            { "leader", kl_json_integer_or_null(partition->leader) },
            { "replicas", kl_json_ids(partition->replicas.items, partition->replicas.count) },
            { "in_sync", kl_json_ids(partition->isr.items, partition->isr.count) });
    }
}

static void count_topic(struct cluster_summary *cluster_summary, const struct kl_topic_image *topic)
{
    cluster_summary->partitions += topic->partitions.count;
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
        KL_EACH(id, partition->replicas) {
            struct load *load = load_of(cluster_summary, id);
            load->replicas++;
            load->leaders += *id == partition->leader;
        }
        list_if_unhealthy(cluster_summary, topic->name, partition);
    }
}

static json_t *broker_of(struct cluster_summary *cluster_summary,
                         const struct kl_node_image *broker)
{
    const struct kl_node_endpoint *first = broker->endpoints.items;
    char text[KL_ENDPOINT_TEXT_SIZE];
    const char *address =
        broker->endpoints.count > 0
            ? kl_endpoint_format(kl_arena_str(&cluster_summary->arena, first->host).data,
                                 first->port, text)
            : NULL;
    const char *state = broker->in_controlled_shutdown ? "stopping" : "up";
    const struct load *load = load_of(cluster_summary, &broker->id);
    return KL_JSON_OBJECT(
        { "id", json_integer(broker->id) }, { "address", kl_json_text(kl_str_from(address)) },
        { "rack", kl_json_text(broker->rack) },
        { "state", json_string(broker->fenced ? "fenced" : state) },
        { "leaders", kl_json_count(load->leaders) }, { "replicas", kl_json_count(load->replicas) });
}

void kl_http_describe_cluster(const struct kl_node_config *node, struct kl_node_health *node_health,
                              const struct kl_image *image, struct kl_buf *out)
{
    struct cluster_summary cluster_summary = { .offline = json_array(),
                                               .under_replicated = json_array() };
    struct kl_health health = { .arena = &cluster_summary.arena };
    kl_node_health_check_cluster(node_health, image, &health);
    const char *unready = kl_node_health_why_unready(node_health, &cluster_summary.arena);
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        count_topic(&cluster_summary, topic);
    }
    json_t *brokers = json_array();
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        json_array_append_new(brokers, broker_of(&cluster_summary, broker));
    }
    json_array_extend(cluster_summary.offline, cluster_summary.under_replicated);
    json_decref(cluster_summary.under_replicated);
    json_t *page = KL_JSON_OBJECT(
        { "time_ms", json_integer(kl_wall_ms()) }, { "node_id", json_integer(node->id) },
        { "is_broker", json_boolean(node->is_broker) },
        { "is_controller", json_boolean(node->is_controller) },
        { "unready", kl_json_text(kl_str_from(unready)) },
        { "healthy", json_boolean(kl_health_is_good(&health)) },
        { "problems", kl_health_json(&health) }, { "brokers", brokers },
        { "topics", kl_json_count(image->topics.count) },
        { "partitions", kl_json_count(cluster_summary.partitions) },
        { "offline", kl_json_count(health.counts[KL_PROBLEM_PARTITIONS_OFFLINE]) },
        { "under_replicated",
          kl_json_count(health.counts[KL_PROBLEM_PARTITIONS_UNDER_REPLICATED]) },
        { "unhealthy", cluster_summary.offline });
    kl_json_write(out, page, JSON_INDENT(2));
    json_decref(page);
    kl_map_fini(&cluster_summary.loads);
    kl_arena_fini(&cluster_summary.arena);
}
