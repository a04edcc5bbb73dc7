/* Estimates of the memory that each entry adds to an image's stored_bytes, which
 * klamm.max.metadata.bytes limits, or to its token_bytes. Each function returns 0 for a NULL entry.
 * Threads: any. */
#pragma once

#include "klamm/metadata/image.h"

/* The fixed cost of an entry: its structs, its tree nodes and the allocator's overhead. */
#define KL_STORED_ENTRY_BYTES 256

/* The resource or entity name is counted once for each value, because each value's record in a
 * snapshot repeats it. */
static inline size_t kl_config_stored_size(const struct kl_config_image *config,
                                           const struct kl_config_entry_image *entry)
{
    return entry ? KL_STORED_ENTRY_BYTES + config->resource_name.size + entry->name.size +
                       entry->value.size
                 : 0;
}

static inline size_t kl_quota_stored_size(const struct kl_quota_image *quota,
                                          const struct kl_quota_value_image *value)
{
    size_t name_bytes = 0;
    for (size_t i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        name_bytes += quota->entity.parts[i].name.size;
    }
    return value ? KL_STORED_ENTRY_BYTES + name_bytes + value->key.size : 0;
}

static inline size_t kl_acl_stored_size(const struct kl_acl_image *acl)
{
    return acl ? KL_STORED_ENTRY_BYTES + acl->resource_name.size + acl->principal.size +
                     acl->host.size
               : 0;
}

static inline size_t kl_scram_stored_size(const struct kl_scram_image *scram)
{
    return scram ? KL_STORED_ENTRY_BYTES + scram->user.size + scram->salt.size +
                       scram->stored_key.size + scram->server_key.size
                 : 0;
}

static inline size_t kl_token_stored_size(const struct kl_token_image *token)
{
    if (!token) {
        return 0;
    }
    size_t size =
        KL_STORED_ENTRY_BYTES + token->id.size + token->owner.size + token->requester.size;
    for (size_t i = 0; i < token->renewers.count; i++) {
        /* The second struct stands for the padding after the text. */
        size += 2 * sizeof(struct kl_str) + token->renewers.items[i].size;
    }
    return size;
}
