/* Makes the entries that an image holds. Each function copies a model whose slices are borrowed
 * into one allocation, and returns it with one reference.
 * Threads: any. */
#pragma once

#include "klamm/metadata/image.h"

struct kl_feature_image *kl_feature_image_new(const struct kl_feature_image *source);
struct kl_node_image *kl_node_image_new(const struct kl_node_image *source);
struct kl_partition_image *kl_partition_image_new(const struct kl_partition_image *source);
struct kl_config_entry_image *kl_config_entry_image_new(const struct kl_config_entry_image *source);
struct kl_quota_value_image *kl_quota_value_image_new(const struct kl_quota_value_image *source);
struct kl_acl_image *kl_acl_image_new(const struct kl_acl_image *source);
struct kl_scram_image *kl_scram_image_new(const struct kl_scram_image *source);
struct kl_token_image *kl_token_image_new(const struct kl_token_image *source);

/* These share the model's inner tree, which may be zeroed, and may be altered until they are put
 * into a tree themselves. */
struct kl_topic_image *kl_topic_image_new(const struct kl_topic_image *source);
struct kl_config_image *kl_config_image_new(const struct kl_config_image *source);
struct kl_quota_image *kl_quota_image_new(const struct kl_quota_image *source);

/* Copies all of an entry but its header, whose count other threads may be changing. */
void *kl_entry_copy_fields(void *to, const void *from, size_t size);
#define KL_ENTRY_COPY(type, entry) \
    (*(type *)kl_entry_copy_fields(&(type){ 0 }, (entry), sizeof(type)))

/* A new image that shares everything with image, and may be altered until it is published. */
struct kl_image *kl_image_clone(const struct kl_image *image);

static inline int kl_compare_i64(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}
