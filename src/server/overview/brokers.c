/* Counts each broker's replicas and leaderships, and describes the brokers in JSON. */
#include "overview/brokers.h"

#include "klamm/base/arena.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"

struct load {
    size_t leaders;
    size_t replicas;
};

static struct load *load_of(struct kl_map *loads, const int32_t *broker_id, struct kl_arena *arena)
{
    struct load *load = kl_map_get(loads, KL_BYTES_OF(*broker_id));
    if (!load) {
        load = KL_ARENA_NEW(arena, struct load);
        kl_map_put(loads, KL_BYTES_OF(*broker_id), load);
    }
    return load;
}

json_t *kl_node_address_json(const struct kl_node_image *node)
{
    const struct kl_node_endpoint *first = node->endpoints.items;
    char text[KL_ENDPOINT_TEXT_SIZE];
    return kl_json_text(kl_str_from(node->endpoints.count > 0
                                        ? kl_endpoint_format(first->host.data, first->port, text)
                                        : NULL));
}

static json_t *broker_of(const struct kl_node_image *broker, const struct load *load)
{
    const char *state = broker->in_controlled_shutdown ? "stopping" : "up";
    return KL_JSON_OBJECT(
        { "id", json_integer(broker->id) }, { "address", kl_node_address_json(broker) },
        { "rack", kl_json_text(broker->rack) },
        { "state", json_string(broker->fenced ? "fenced" : state) },
        { "leaders", kl_json_count(load->leaders) }, { "replicas", kl_json_count(load->replicas) });
}

json_t *kl_brokers_json(const struct kl_image *image)
{
    struct kl_arena arena = { 0 };
    struct kl_map loads = { 0 }; /* By broker id. */
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            KL_EACH(id, partition->replicas) {
                struct load *load = load_of(&loads, id, &arena);
                load->replicas++;
                load->leaders += *id == partition->leader;
            }
        }
    }
    json_t *brokers = json_array();
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        json_array_append_new(brokers, broker_of(broker, load_of(&loads, &broker->id, &arena)));
    }
    kl_map_fini(&loads);
    kl_arena_fini(&arena);
    return brokers;
}
