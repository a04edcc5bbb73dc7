/* Creates, clones and frees metadata images, defines the sort order of each section, and looks up
 * entries. */
#include "klamm/metadata/image.h"

#include <stdio.h>

#include "image/deleted_topics.h"
#include "image/entries.h"
#include "image/voters.h"
#include "klamm/base/alloc.h"
#include "klamm/base/endian.h"
#include "klamm/base/map.h"
#include "klamm/base/rcu.h"
#include "klamm/base/vec.h"

static int compare_ids(const struct kl_uuid *a, const struct kl_uuid *b)
{
    return memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

static int compare_features(const void *left, const void *right)
{
    const struct kl_feature_image *a = left;
    const struct kl_feature_image *b = right;
    return kl_str_compare(a->name, b->name);
}

static int compare_nodes(const void *left, const void *right)
{
    const struct kl_node_image *a = left;
    const struct kl_node_image *b = right;
    return kl_compare_i64(a->id, b->id);
}

static int compare_topic_names(const void *left, const void *right)
{
    const struct kl_topic_image *a = left;
    const struct kl_topic_image *b = right;
    return kl_str_compare(a->name, b->name);
}

static int compare_topic_ids(const void *left, const void *right)
{
    const struct kl_topic_image *a = left;
    const struct kl_topic_image *b = right;
    return compare_ids(&a->id, &b->id);
}

static int compare_configs(const void *left, const void *right)
{
    const struct kl_config_image *a = left;
    const struct kl_config_image *b = right;
    const int order = kl_compare_i64(a->resource_type, b->resource_type);
    return order ? order : kl_str_compare(a->resource_name, b->resource_name);
}

/* Within each entity type, an absent part sorts first, then the default entity, then named
 * entities. */
static int compare_quotas(const void *left, const void *right)
{
    const struct kl_quota_entity *a = &((const struct kl_quota_image *)left)->entity;
    const struct kl_quota_entity *b = &((const struct kl_quota_image *)right)->entity;
    int order = 0;
    for (size_t i = 0; i < KL_QUOTA_DIMENSION_COUNT && order == 0; i++) {
        order = kl_compare_i64(a->parts[i].present, b->parts[i].present);
        if (order == 0 && a->parts[i].present) {
            order = kl_compare_i64(a->parts[i].name.data != NULL, b->parts[i].name.data != NULL);
            order = order ? order : kl_str_compare(a->parts[i].name, b->parts[i].name);
        }
    }
    return order;
}

static int compare_acl_ids(const void *left, const void *right)
{
    const struct kl_acl_image *a = left;
    const struct kl_acl_image *b = right;
    return compare_ids(&a->id, &b->id);
}

static int compare_acl_resources(const void *left, const void *right)
{
    const struct kl_acl_image *a = left;
    const struct kl_acl_image *b = right;
    int order = kl_compare_i64(a->resource_type, b->resource_type);
    order = order ? order : kl_compare_i64(a->pattern_type, b->pattern_type);
    order = order ? order : kl_str_compare(a->resource_name, b->resource_name);
    order = order ? order : kl_str_compare(a->principal, b->principal);
    order = order ? order : kl_ip_range_compare(&a->addresses, &b->addresses);
    return order ? order : compare_acl_ids(a, b);
}

static int compare_scram_credentials(const void *left, const void *right)
{
    const struct kl_scram_image *a = left;
    const struct kl_scram_image *b = right;
    const int order = kl_str_compare(a->user, b->user);
    return order ? order : kl_compare_i64(a->mechanism, b->mechanism);
}

static int compare_tokens(const void *left, const void *right)
{
    const struct kl_token_image *a = left;
    const struct kl_token_image *b = right;
    return kl_str_compare(a->id, b->id);
}

static uint64_t rank_node(const void *entry)
{
    return kl_tree_rank_of_i32(((const struct kl_node_image *)entry)->id);
}

static uint64_t rank_topic_id(const void *entry)
{
    return (uint64_t)kl_load_i64(((const struct kl_topic_image *)entry)->id.bytes);
}

static uint64_t hash_topic_name(const void *entry)
{
    return kl_hash(kl_str_bytes(((const struct kl_topic_image *)entry)->name));
}

/* The two types and the start of the name, in the order of compare_acl_resources. */
static uint64_t rank_acl_resource(const void *entry)
{
    const struct kl_acl_image *acl = entry;
    uint64_t rank = (uint64_t)(acl->resource_type - INT8_MIN) << 8;
    rank |= (uint64_t)(acl->pattern_type - INT8_MIN);
    for (size_t i = 0; i < sizeof(rank) - 2; i++) {
        rank = rank << 8 | (i < acl->resource_name.size ? (uint8_t)acl->resource_name.data[i] : 0U);
    }
    return rank;
}

static const struct section {
    size_t offset;
    int (*compare)(const void *a, const void *b);
    uint64_t (*rank)(const void *entry);
} sections[] = {
    { offsetof(struct kl_image, features), compare_features, NULL },
    { offsetof(struct kl_image, brokers), compare_nodes, rank_node },
    { offsetof(struct kl_image, controllers), compare_nodes, rank_node },
    { offsetof(struct kl_image, topics), compare_topic_names, NULL },
    { offsetof(struct kl_image, topics_by_id), compare_topic_ids, rank_topic_id },
    { offsetof(struct kl_image, topics_by_hash), compare_topic_names, hash_topic_name },
    { offsetof(struct kl_image, configs), compare_configs, NULL },
    { offsetof(struct kl_image, quotas), compare_quotas, NULL },
    { offsetof(struct kl_image, acls), compare_acl_resources, rank_acl_resource },
    { offsetof(struct kl_image, acls_by_id), compare_acl_ids, NULL },
    { offsetof(struct kl_image, scram_credentials), compare_scram_credentials, NULL },
    { offsetof(struct kl_image, delegation_tokens), compare_tokens, NULL },
};

static struct kl_tree *section_of(const struct kl_image *image, size_t index)
{
    return (struct kl_tree *)(void *)((char *)image + sections[index].offset);
}

const struct kl_image *kl_image_new_empty(void)
{
    struct kl_image *image = KL_NEW(struct kl_image);
    kl_ref_init(&image->ref);
    image->offset = -1;
    image->epoch = -1;
    image->timestamp_ms = -1;
    for (size_t i = 0; i < KL_COUNT_OF(sections); i++) {
        section_of(image, i)->compare = sections[i].compare;
        section_of(image, i)->rank = sections[i].rank;
    }
    return image;
}

struct kl_image *kl_image_clone(const struct kl_image *image)
{
    /* Copy field by field, because other threads may be changing the original's reference count. */
    struct kl_image *clone = KL_NEW(struct kl_image);
    kl_ref_init(&clone->ref);
    clone->offset = image->offset;
    clone->epoch = image->epoch;
    clone->timestamp_ms = image->timestamp_ms;
    clone->metadata_version = image->metadata_version;
    clone->next_producer_id = image->next_producer_id;
    clone->partition_counts = image->partition_counts;
    clone->stored_bytes = image->stored_bytes;
    clone->token_bytes = image->token_bytes;
    clone->voters = kl_voters_image_retain(image->voters);
    clone->deleted_topics = kl_deleted_topics_retain(image->deleted_topics);
    for (size_t i = 0; i < KL_COUNT_OF(sections); i++) {
        *section_of(clone, i) = kl_tree_share(section_of(image, i));
    }
    return clone;
}

const struct kl_image *kl_image_retain(const struct kl_image *image)
{
    kl_ref_acquire(&((struct kl_image *)image)->ref);
    return image;
}

void kl_image_release(const struct kl_image *image)
{
    struct kl_image *owned = (struct kl_image *)image;
    if (!owned || !kl_ref_release(&owned->ref)) {
        return;
    }
    for (size_t i = 0; i < KL_COUNT_OF(sections); i++) {
        kl_tree_fini(section_of(owned, i));
    }
    kl_voters_image_release(owned->voters);
    kl_deleted_topics_release(owned->deleted_topics);
    free(owned);
}

static void retain_for_rcu(void *image)
{
    kl_image_retain(image);
}

static void release_for_rcu(void *image)
{
    kl_image_release(image);
}

struct kl_rcu_pointer *kl_image_rcu_new(void)
{
    return kl_rcu_new((void *)kl_image_new_empty(), retain_for_rcu, release_for_rcu);
}

int16_t kl_image_feature_level(const struct kl_image *image, struct kl_str name)
{
    const struct kl_feature_image *feature =
        kl_tree_get(&image->features, &(struct kl_feature_image){ .name = name });
    if (!feature) {
        return 0;
    }
    return feature->level;
}

const struct kl_node_image *kl_image_broker(const struct kl_image *image, int32_t id)
{
    return kl_tree_get_by_rank(&image->brokers, kl_tree_rank_of_i32(id));
}

const struct kl_node_image *kl_image_controller(const struct kl_image *image, int32_t id)
{
    return kl_tree_get_by_rank(&image->controllers, kl_tree_rank_of_i32(id));
}

const struct kl_topic_image *kl_image_topic(const struct kl_image *image, struct kl_str name)
{
    return kl_tree_get(&image->topics_by_hash, &(struct kl_topic_image){ .name = name });
}

const struct kl_topic_image *kl_image_topic_by_id(const struct kl_image *image, struct kl_uuid id)
{
    return kl_tree_get(&image->topics_by_id, &(struct kl_topic_image){ .id = id });
}

const struct kl_config_image *kl_image_config(const struct kl_image *image, int8_t resource_type,
                                              struct kl_str resource_name)
{
    const struct kl_config_image probe = { .resource_type = resource_type,
                                           .resource_name = resource_name };
    return kl_tree_get(&image->configs, &probe);
}

const struct kl_config_image *kl_image_broker_config(const struct kl_image *image,
                                                     int32_t broker_id)
{
    char name[16] = "";
    if (broker_id >= 0) {
        (void)snprintf(name, sizeof(name), "%d", broker_id);
    }
    return kl_image_config(image, KL_IMAGE_BROKER_CONFIG, kl_str_from(name));
}

const struct kl_quota_image *kl_image_quota(const struct kl_image *image,
                                            const struct kl_quota_entity *entity)
{
    return kl_tree_get(&image->quotas, &(struct kl_quota_image){ .entity = *entity });
}

const struct kl_acl_image *kl_image_acl(const struct kl_image *image, struct kl_uuid id)
{
    return kl_tree_get(&image->acls_by_id, &(struct kl_acl_image){ .id = id });
}

const struct kl_scram_image *kl_image_scram(const struct kl_image *image, struct kl_str user,
                                            int8_t mechanism)
{
    const struct kl_scram_image probe = { .user = user, .mechanism = mechanism };
    return kl_tree_get(&image->scram_credentials, &probe);
}

const struct kl_token_image *kl_image_token(const struct kl_image *image, struct kl_str id)
{
    return kl_tree_get(&image->delegation_tokens, &(struct kl_token_image){ .id = id });
}
