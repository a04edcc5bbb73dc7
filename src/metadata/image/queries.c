/* Accessors and predicates for single entries of an image: brokers, partitions, configs and
 * quotas. */
#include "klamm/base/vec.h"
#include "klamm/metadata/image.h"

int32_t kl_broker_ids_find(struct kl_broker_ids ids, int32_t id)
{
    for (size_t i = 0; i < ids.count; i++) {
        if (ids.items[i] == id) {
            return (int32_t)i;
        }
    }
    return -1;
}

bool kl_broker_ids_equal(struct kl_broker_ids a, struct kl_broker_ids b)
{
    return a.count == b.count &&
           (a.count == 0 || memcmp(a.items, b.items, a.count * sizeof(*a.items)) == 0);
}

bool kl_directory_ids_contain(struct kl_directory_ids ids, struct kl_uuid id)
{
    KL_EACH(directory, ids) {
        if (kl_uuid_equal(*directory, id)) {
            return true;
        }
    }
    return false;
}

const struct kl_node_endpoint *kl_node_image_endpoint(const struct kl_node_image *node,
                                                      struct kl_str listener)
{
    KL_EACH(endpoint, node->endpoints) {
        if (kl_str_equal(endpoint->listener, listener)) {
            return endpoint;
        }
    }
    return NULL;
}

struct kl_node_feature kl_node_image_feature(const struct kl_node_image *node, struct kl_str name)
{
    KL_EACH(feature, node->features) {
        if (kl_str_equal(feature->name, name)) {
            return *feature;
        }
    }
    return (struct kl_node_feature){ .name = name };
}

bool kl_broker_has_online_directory(const struct kl_node_image *broker, struct kl_uuid directory)
{
    if (kl_uuid_equal(directory, KL_DIRECTORY_LOST)) {
        return false;
    }
    /* A replica counts as online while the broker has registered no directories, or has not yet
     * assigned the replica to one. */
    return broker->directories.count == 0 || kl_uuid_equal(directory, KL_DIRECTORY_MIGRATING) ||
           kl_uuid_equal(directory, KL_DIRECTORY_UNASSIGNED) ||
           kl_directory_ids_contain(broker->directories, directory);
}

struct kl_uuid kl_partition_image_directory(const struct kl_partition_image *partition,
                                            int32_t broker_id)
{
    const int32_t position = kl_broker_ids_find(partition->replicas, broker_id);
    return position < 0 ? KL_DIRECTORY_UNASSIGNED : partition->directories.items[position];
}

const struct kl_partition_image *kl_topic_image_partition(const struct kl_topic_image *topic,
                                                          int32_t index)
{
    return kl_tree_get_by_rank(&topic->partitions, kl_tree_rank_of_i32(index));
}

struct kl_str kl_config_image_get(const struct kl_config_image *config, struct kl_str name)
{
    if (!config) {
        return KL_STR_NULL;
    }
    const struct kl_config_entry_image *entry =
        kl_tree_get(&config->entries, &(struct kl_config_entry_image){ .name = name });
    return entry ? entry->value : KL_STR_NULL;
}

static const char *const dimension_names[KL_QUOTA_DIMENSION_COUNT] = {
    [KL_QUOTA_USER] = "user",
    [KL_QUOTA_CLIENT_ID] = "client-id",
    [KL_QUOTA_IP] = "ip",
};

const char *kl_quota_dimension_name(enum kl_quota_dimension dimension)
{
    return dimension_names[dimension];
}

bool kl_quota_dimension_parse(struct kl_str name, enum kl_quota_dimension *dimension)
{
    for (enum kl_quota_dimension i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        if (kl_str_is(name, dimension_names[i])) {
            *dimension = i;
            return true;
        }
    }
    return false;
}

bool kl_quota_image_get(const struct kl_quota_image *quota, struct kl_str key, double *value)
{
    const struct kl_quota_value_image *found =
        quota ? kl_tree_get(&quota->values, &(struct kl_quota_value_image){ .key = key }) : NULL;
    if (found) {
        *value = found->value;
    }
    return found != NULL;
}

bool kl_broker_is_cordoned(const struct kl_node_image *broker)
{
    KL_EACH(directory, broker->directories) {
        if (!kl_directory_ids_contain(broker->cordoned, *directory)) {
            return false;
        }
    }
    return broker->directories.count > 0;
}
