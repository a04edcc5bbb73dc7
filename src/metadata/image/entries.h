/* Constructors for the entries of an image. Each one makes a deep copy of source in a single
 * allocation, and returns it with one reference.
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

/* These share source's nested tree, which may be zeroed. The result may be modified until it is
 * inserted into a tree. */
struct kl_topic_image *kl_topic_image_new(const struct kl_topic_image *source);
struct kl_config_image *kl_config_image_new(const struct kl_config_image *source);
struct kl_quota_image *kl_quota_image_new(const struct kl_quota_image *source);

/* Copies an entry's fields but not its header, because other threads may be changing the reference
 * count. */
void *kl_entry_copy_fields(void *to, const void *from, size_t size);
#define KL_ENTRY_COPY(type, entry) \
    (*(type *)kl_entry_copy_fields(&(type){ 0 }, (entry), sizeof(type)))

/* Returns a new image that shares all sections with image. It may be modified until it is
 * published. */
struct kl_image *kl_image_clone(const struct kl_image *image);

static inline int kl_compare_i64(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}
