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

/* An entry is followed in memory by all that it points to. Its size is the sum of room() over
 * those pieces, and keep() moves each of them to the tail. */
static size_t room(size_t size)
{
    return (size + alignof(void *)) / alignof(void *) * alignof(void *);
}

static void *start(const void *model, size_t model_size, size_t tail_size, void (*fini)(void *),
                   char **tail)
{
    char *entry = kl_tree_entry_new(model_size + tail_size, fini);
    *tail = entry + model_size;
    return kl_entry_copy_fields(entry, model, model_size);
}

/* The result is never NULL, and a zero byte follows it. */
static void *keep(char **tail, const void *data, size_t size)
{
    void *kept = *tail;
    if (size > 0) {
        memcpy(kept, data, size);
    }
    *tail += room(size);
    return kept;
}

static void keep_str(char **tail, struct kl_str *str)
{
    if (str->data) {
        str->data = keep(tail, str->data, str->size);
    }
}

static void keep_bytes(char **tail, struct kl_bytes *bytes)
{
    bytes->data = keep(tail, bytes->data, bytes->size);
}

#define SIZE_OF_ITEMS(array) ((array).count * sizeof(*(array).items))

struct kl_feature_image *kl_feature_image_new(const struct kl_feature_image *model)
{
    char *tail;
    struct kl_feature_image *feature =
        start(model, sizeof(*model), room(model->name.size), NULL, &tail);
    keep_str(&tail, &feature->name);
    return feature;
}

struct kl_node_image *kl_node_image_new(const struct kl_node_image *model)
{
    size_t size = room(SIZE_OF_ITEMS(model->endpoints)) + room(SIZE_OF_ITEMS(model->features)) +
                  room(SIZE_OF_ITEMS(model->directories)) + room(SIZE_OF_ITEMS(model->cordoned)) +
                  room(model->rack.size);
    KL_EACH(endpoint, model->endpoints) {
        size += room(endpoint->listener.size) + room(endpoint->host.size);
    }
    KL_EACH(feature, model->features) {
        size += room(feature->name.size);
    }

    char *tail;
    struct kl_node_image *node = start(model, sizeof(*model), size, NULL, &tail);
    struct kl_node_endpoint *endpoints =
        keep(&tail, model->endpoints.items, SIZE_OF_ITEMS(model->endpoints));
    for (size_t i = 0; i < model->endpoints.count; i++) {
        keep_str(&tail, &endpoints[i].listener);
        keep_str(&tail, &endpoints[i].host);
    }
    struct kl_node_feature *features =
        keep(&tail, model->features.items, SIZE_OF_ITEMS(model->features));
    for (size_t i = 0; i < model->features.count; i++) {
        keep_str(&tail, &features[i].name);
    }
    node->endpoints.items = endpoints;
    node->features.items = features;
    node->directories.items =
        keep(&tail, model->directories.items, SIZE_OF_ITEMS(model->directories));
    node->cordoned.items = keep(&tail, model->cordoned.items, SIZE_OF_ITEMS(model->cordoned));
    keep_str(&tail, &node->rack);
    return node;
}

struct kl_partition_image *kl_partition_image_new(const struct kl_partition_image *model)
{
    /* There can be very many of these, so their lists are packed without padding. */
    const size_t id_count = model->replicas.count + model->isr.count + model->elr.count +
                            model->last_known_elr.count + model->adding.count +
                            model->removing.count;
    const size_t size = id_count * sizeof(int32_t) + room(SIZE_OF_ITEMS(model->directories));
    char *tail;
    struct kl_partition_image *partition = start(model, sizeof(*model), size, NULL, &tail);
    partition->directories.items =
        keep(&tail, model->directories.items, SIZE_OF_ITEMS(model->directories));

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
    return kl_order(((const struct kl_partition_image *)a)->index,
                    ((const struct kl_partition_image *)b)->index);
}

static void topic_fini(void *entry)
{
    kl_tree_fini(&((struct kl_topic_image *)entry)->partitions);
}

struct kl_topic_image *kl_topic_image_new(const struct kl_topic_image *model)
{
    char *tail;
    struct kl_topic_image *topic =
        start(model, sizeof(*model), room(model->name.size), topic_fini, &tail);
    keep_str(&tail, &topic->name);
    topic->partitions = kl_tree_share(&model->partitions);
    topic->partitions.compare = compare_partitions;
    return topic;
}

struct kl_config_entry_image *kl_config_entry_image_new(const struct kl_config_entry_image *model)
{
    char *tail;
    const size_t size = room(model->name.size) + room(model->value.size);
    struct kl_config_entry_image *entry = start(model, sizeof(*model), size, NULL, &tail);
    keep_str(&tail, &entry->name);
    keep_str(&tail, &entry->value);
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

struct kl_config_image *kl_config_image_new(const struct kl_config_image *model)
{
    char *tail;
    struct kl_config_image *config =
        start(model, sizeof(*model), room(model->resource_name.size), config_fini, &tail);
    keep_str(&tail, &config->resource_name);
    config->entries = kl_tree_share(&model->entries);
    config->entries.compare = compare_config_entries;
    return config;
}

struct kl_quota_value_image *kl_quota_value_image_new(const struct kl_quota_value_image *model)
{
    char *tail;
    struct kl_quota_value_image *value =
        start(model, sizeof(*model), room(model->key.size), NULL, &tail);
    keep_str(&tail, &value->key);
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

struct kl_quota_image *kl_quota_image_new(const struct kl_quota_image *model)
{
    size_t size = 0;
    for (size_t i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        size += room(model->entity.parts[i].name.size);
    }
    char *tail;
    struct kl_quota_image *quota = start(model, sizeof(*model), size, quota_fini, &tail);
    for (size_t i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        keep_str(&tail, &quota->entity.parts[i].name);
    }
    quota->values = kl_tree_share(&model->values);
    quota->values.compare = compare_quota_values;
    return quota;
}

struct kl_acl_image *kl_acl_image_new(const struct kl_acl_image *model)
{
    char *tail;
    const size_t size =
        room(model->resource_name.size) + room(model->principal.size) + room(model->host.size);
    struct kl_acl_image *acl = start(model, sizeof(*model), size, NULL, &tail);
    keep_str(&tail, &acl->resource_name);
    keep_str(&tail, &acl->principal);
    keep_str(&tail, &acl->host);
    return acl;
}

struct kl_scram_image *kl_scram_image_new(const struct kl_scram_image *model)
{
    char *tail;
    const size_t size = room(model->user.size) + room(model->salt.size) +
                        room(model->stored_key.size) + room(model->server_key.size);
    struct kl_scram_image *scram = start(model, sizeof(*model), size, NULL, &tail);
    keep_str(&tail, &scram->user);
    keep_bytes(&tail, &scram->salt);
    keep_bytes(&tail, &scram->stored_key);
    keep_bytes(&tail, &scram->server_key);
    return scram;
}

struct kl_token_image *kl_token_image_new(const struct kl_token_image *model)
{
    char *tail;
    const size_t size = room(model->id.size) + room(model->record.size);
    struct kl_token_image *token = start(model, sizeof(*model), size, NULL, &tail);
    keep_str(&tail, &token->id);
    keep_bytes(&tail, &token->record);
    return token;
}
