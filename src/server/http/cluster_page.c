/* Builds the JSON of the /cluster page from this node's metadata image. */
#include "http/cluster_page.h"

#include "klamm/base/arena.h"
#include "klamm/base/clock.h"
#include "overview/brokers.h"

/* The most offline partitions, and the most under-replicated ones, that the page lists. Its counts
 * include them all. */
#define MAX_LISTED 100

/* Lists the offline partitions, and then the under-replicated ones. */
static json_t *list_unhealthy(const struct kl_image *image, struct kl_arena *arena)
{
    json_t *offline = json_array();
    json_t *under_replicated = json_array();
    struct kl_health health = { .arena = arena };
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            const char *problem = kl_health_check_partition(
                &health, partition->leader, partition->replicas.count, partition->isr.count);
            json_t *rows = partition->leader == KL_NO_LEADER ? offline : under_replicated;
            if (problem && json_array_size(rows) < MAX_LISTED) {
                KL_JSON_PUSH(
                    rows, { "topic", kl_json_text(topic->name) },
                    { "partition", json_integer(partition->index) },
                    { "problem", json_string(problem) },
                    { "leader", kl_json_integer_or_null(partition->leader) },
                    { "replicas",
                      kl_json_ids(partition->replicas.items, partition->replicas.count) },
                    { "in_sync", kl_json_ids(partition->isr.items, partition->isr.count) });
            }
        }
    }
    json_array_extend(offline, under_replicated);
    json_decref(under_replicated);
    return offline;
}

void kl_http_describe_cluster(const struct kl_node_config *node, struct kl_node_health *node_health,
                              const struct kl_image *image, struct kl_buf *out)
{
    struct kl_arena arena = { 0 };
    struct kl_health health = { .arena = &arena };
    kl_node_health_check_cluster(node_health, image, &health);
    const char *unready = kl_node_health_why_unready(node_health, &arena);
    json_t *page = KL_JSON_OBJECT(
        { "time_ms", json_integer(kl_wall_ms()) }, { "node_id", json_integer(node->id) },
        { "is_broker", json_boolean(node->is_broker) },
        { "is_controller", json_boolean(node->is_controller) },
        { "unready", kl_json_text(kl_str_from(unready)) },
        { "healthy", json_boolean(kl_health_is_good(&health)) },
        { "problems", kl_health_json(&health) }, { "brokers", kl_brokers_json(image) },
        { "topics", kl_json_count(image->topics.count) },
        { "partitions", kl_json_count(image->partition_counts.total) },
        { "offline", kl_json_count(health.counts[KL_PROBLEM_PARTITIONS_OFFLINE]) },
        { "under_replicated",
          kl_json_count(health.counts[KL_PROBLEM_PARTITIONS_UNDER_REPLICATED]) },
        { "unhealthy", list_unhealthy(image, &arena) });
    kl_json_write(out, page, JSON_INDENT(2));
    json_decref(page);
    kl_arena_fini(&arena);
}
