/* Allocates image entries, each in one block of memory together with its strings and arrays. */
#include "image/entries.h"

#include <stdalign.h>

#include "klamm/base/macros.h"
#include "klamm/base/vec.h"

void *kl_entry_copy_fields(void *to, const void *from, size_t size)
{
    const size_t header_size = sizeof(struct kl_tree_entry);
    memcpy((char *)to + header_size, (const char *)from + header_size, size - header_size);
    return to;
}

/* An entry's strings and arrays are stored directly after it, in its tail. The tail's size is the
 * sum of padded_size() over those pieces. Each piece gets at least one zero byte of padding, and
 * pointer alignment. */
static size_t padded_size(size_t size)
{
    return (size + alignof(void *)) / alignof(void *) * alignof(void *);
}

static void *allocate_entry(const void *source, size_t source_size, size_t tail_size,
                            void (*fini)(void *), char **tail)
{
    char *entry = kl_tree_entry_new(source_size + tail_size, fini);
    *tail = entry + source_size;
    return kl_entry_copy_fields(entry, source, source_size);
}

/* Copies data to the tail and advances the tail. The copy is never NULL, and is followed by a zero
 * byte. */
static void *copy_to_tail(char **tail, const void *data, size_t size)
{
    void *copy = *tail;
    if (size > 0) {
        memcpy(copy, data, size);
    }
    *tail += padded_size(size);
    return copy;
}

static void copy_str_to_tail(char **tail, struct kl_str *str)
{
    if (str->data) {
        str->data = copy_to_tail(tail, str->data, str->size);
    }
}

static void copy_bytes_to_tail(char **tail, struct kl_bytes *bytes)
{
    bytes->data = copy_to_tail(tail, bytes->data, bytes->size);
}

#define SIZE_OF_ITEMS(array) ((array).count * sizeof(*(array).items))

struct kl_feature_image *kl_feature_image_new(const struct kl_feature_image *source)
{
    char *tail;
    struct kl_feature_image *feature =
        allocate_entry(source, sizeof(*source), padded_size(source->name.size), NULL, &tail);
    copy_str_to_tail(&tail, &feature->name);
    return feature;
}

struct kl_node_image *kl_node_image_new(const struct kl_node_image *source)
{
    size_t size = padded_size(SIZE_OF_ITEMS(source->endpoints)) +
                  padded_size(SIZE_OF_ITEMS(source->features)) +
                  padded_size(SIZE_OF_ITEMS(source->directories)) +
                  padded_size(SIZE_OF_ITEMS(source->cordoned)) + padded_size(source->rack.size);
    KL_EACH(endpoint, source->endpoints) {
        size += padded_size(endpoint->listener.size) + padded_size(endpoint->host.size);
    }
    KL_EACH(feature, source->features) {
        size += padded_size(feature->name.size);
    }

    char *tail;
    struct kl_node_image *node = allocate_entry(source, sizeof(*source), size, NULL, &tail);
    struct kl_node_endpoint *endpoints =
        copy_to_tail(&tail, source->endpoints.items, SIZE_OF_ITEMS(source->endpoints));
    for (size_t i = 0; i < source->endpoints.count; i++) {
        copy_str_to_tail(&tail, &endpoints[i].listener);
        copy_str_to_tail(&tail, &endpoints[i].host);
    }
    struct kl_node_feature *features =
        copy_to_tail(&tail, source->features.items, SIZE_OF_ITEMS(source->features));
    for (size_t i = 0; i < source->features.count; i++) {
        copy_str_to_tail(&tail, &features[i].name);
    }
    node->endpoints.items = endpoints;
    node->features.items = features;
    node->directories.items =
        copy_to_tail(&tail, source->directories.items, SIZE_OF_ITEMS(source->directories));
    node->cordoned.items =
        copy_to_tail(&tail, source->cordoned.items, SIZE_OF_ITEMS(source->cordoned));
    copy_str_to_tail(&tail, &node->rack);
    return node;
}

struct kl_partition_image *kl_partition_image_new(const struct kl_partition_image *source)
{
    /* A cluster can have very many partitions, so their broker id lists are packed without
     * padding. */
    const size_t id_count = source->replicas.count + source->isr.count + source->elr.count +
                            source->last_known_elr.count + source->adding.count +
                            source->removing.count;
    const size_t size =
        id_count * sizeof(int32_t) + padded_size(SIZE_OF_ITEMS(source->directories));
    char *tail;
    struct kl_partition_image *partition =
        allocate_entry(source, sizeof(*source), size, NULL, &tail);
    partition->directories.items =
        copy_to_tail(&tail, source->directories.items, SIZE_OF_ITEMS(source->directories));

    struct kl_broker_ids *lists[] = {
        &partition->replicas,       &partition->isr,    &partition->elr,
        &partition->last_known_elr, &partition->adding, &partition->removing,
    };
    int32_t *next = (int32_t *)(void *)tail;
    for (size_t i = 0; i < KL_COUNT_OF(lists); i++) {
        if (lists[i]->count > 0) {
            memcpy(next, lists[i]->items, SIZE_OF_ITEMS(*lists[i]));
        }
        lists[i]->items = next;
        next += lists[i]->count;
    }
    return partition;
}

static int compare_partitions(const void *a, const void *b)
{
    return kl_compare_i64(((const struct kl_partition_image *)a)->index,
                          ((const struct kl_partition_image *)b)->index);
}

static uint64_t rank_partition(const void *entry)
{
    return kl_tree_rank_of_i32(((const struct kl_partition_image *)entry)->index);
}

static void topic_fini(void *entry)
{
    kl_tree_fini(&((struct kl_topic_image *)entry)->partitions);
}

struct kl_topic_image *kl_topic_image_new(const struct kl_topic_image *source)
{
    char *tail;
    struct kl_topic_image *topic =
        allocate_entry(source, sizeof(*source), padded_size(source->name.size), topic_fini, &tail);
    copy_str_to_tail(&tail, &topic->name);
    topic->partitions = kl_tree_share(&source->partitions);
    topic->partitions.compare = compare_partitions;
    topic->partitions.rank = rank_partition;
    return topic;
}

struct kl_config_entry_image *kl_config_entry_image_new(const struct kl_config_entry_image *source)
{
    char *tail;
    const size_t size = padded_size(source->name.size) + padded_size(source->value.size);
    struct kl_config_entry_image *entry =
        allocate_entry(source, sizeof(*source), size, NULL, &tail);
    copy_str_to_tail(&tail, &entry->name);
    copy_str_to_tail(&tail, &entry->value);
    return entry;
}

static int compare_config_entries(const void *a, const void *b)
{
    return kl_str_compare(((const struct kl_config_entry_image *)a)->name,
                          ((const struct kl_config_entry_image *)b)->name);
}

static void config_fini(void *entry)
{
    kl_tree_fini(&((struct kl_config_image *)entry)->entries);
}

struct kl_config_image *kl_config_image_new(const struct kl_config_image *source)
{
    char *tail;
    struct kl_config_image *config = allocate_entry(
        source, sizeof(*source), padded_size(source->resource_name.size), config_fini, &tail);
    copy_str_to_tail(&tail, &config->resource_name);
    config->entries = kl_tree_share(&source->entries);
    config->entries.compare = compare_config_entries;
    return config;
}

struct kl_quota_value_image *kl_quota_value_image_new(const struct kl_quota_value_image *source)
{
    char *tail;
    struct kl_quota_value_image *value =
        allocate_entry(source, sizeof(*source), padded_size(source->key.size), NULL, &tail);
    copy_str_to_tail(&tail, &value->key);
    return value;
}

static int compare_quota_values(const void *a, const void *b)
{
    return kl_str_compare(((const struct kl_quota_value_image *)a)->key,
                          ((const struct kl_quota_value_image *)b)->key);
}

static void quota_fini(void *entry)
{
    kl_tree_fini(&((struct kl_quota_image *)entry)->values);
}

struct kl_quota_image *kl_quota_image_new(const struct kl_quota_image *source)
{
    size_t size = 0;
    for (size_t i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        size += padded_size(source->entity.parts[i].name.size);
    }
    char *tail;
    struct kl_quota_image *quota = allocate_entry(source, sizeof(*source), size, quota_fini, &tail);
    for (size_t i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        copy_str_to_tail(&tail, &quota->entity.parts[i].name);
    }
    quota->values = kl_tree_share(&source->values);
    quota->values.compare = compare_quota_values;
    return quota;
}

struct kl_ip_range kl_acl_addresses(struct kl_str host)
{
    struct kl_ip_range range;
    return kl_ip_range_parse(host, &range) ? kl_ip_range_of(range.base, range.prefix_bits)
                                           : (struct kl_ip_range){ 0 };
}

struct kl_acl_image *kl_acl_image_new(const struct kl_acl_image *source)
{
    char *tail;
    const size_t size = padded_size(source->resource_name.size) +
                        padded_size(source->principal.size) + padded_size(source->host.size);
    struct kl_acl_image *acl = allocate_entry(source, sizeof(*source), size, NULL, &tail);
    copy_str_to_tail(&tail, &acl->resource_name);
    copy_str_to_tail(&tail, &acl->principal);
    copy_str_to_tail(&tail, &acl->host);
    acl->addresses = kl_acl_addresses(acl->host);
    return acl;
}

struct kl_scram_image *kl_scram_image_new(const struct kl_scram_image *source)
{
    char *tail;
    const size_t size = padded_size(source->user.size) + padded_size(source->salt.size) +
                        padded_size(source->stored_key.size) + padded_size(source->server_key.size);
    struct kl_scram_image *scram = allocate_entry(source, sizeof(*source), size, NULL, &tail);
    copy_str_to_tail(&tail, &scram->user);
    copy_bytes_to_tail(&tail, &scram->salt);
    copy_bytes_to_tail(&tail, &scram->stored_key);
    copy_bytes_to_tail(&tail, &scram->server_key);
    return scram;
}

struct kl_token_image *kl_token_image_new(const struct kl_token_image *source)
{
    size_t size = padded_size(source->id.size) + padded_size(source->owner.size) +
                  padded_size(source->requester.size) +
                  padded_size(SIZE_OF_ITEMS(source->renewers));
    KL_EACH(renewer, source->renewers) {
        size += padded_size(renewer->size);
    }

    char *tail;
    struct kl_token_image *token = allocate_entry(source, sizeof(*source), size, NULL, &tail);
    copy_str_to_tail(&tail, &token->id);
    copy_str_to_tail(&tail, &token->owner);
    copy_str_to_tail(&tail, &token->requester);
    struct kl_str *renewers =
        copy_to_tail(&tail, source->renewers.items, SIZE_OF_ITEMS(source->renewers));
    for (size_t i = 0; i < source->renewers.count; i++) {
        copy_str_to_tail(&tail, &renewers[i]);
    }
    token->renewers.items = renewers;
    return token;
}
