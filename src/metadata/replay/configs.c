/* Applies ConfigRecord and ClientQuotaRecord, each of which sets or removes one value. */
#include "image/entries.h"
#include "replay/internal.h"
#include "replay/stored_size.h"

/* Inserts entry, or removes its key from the tree if it has no values left. Consumes entry. */
static void put_unless_empty(struct kl_tree *tree, const void *entry, size_t value_count)
{
    if (value_count > 0) {
        kl_tree_put(tree, entry);
    } else {
        kl_tree_remove(tree, entry);
        kl_tree_entry_release(entry);
    }
}

enum kl_status kl_apply_config(const struct kl_replay_context *context, const void *message)
{
    const struct kl_config_record *record = message;
    const struct kl_config_image fresh = { .resource_type = record->resource_type,
                                           .resource_name = record->resource_name };
    const struct kl_config_image *old = kl_tree_get(&context->image->configs, &fresh);
    struct kl_config_image *config = kl_config_image_new(old ? old : &fresh);

    /* Setting an unchanged value still creates a new entry, so that brokers see a change and reload
     * their key stores. */
    const struct kl_config_entry_image entry = { .name = record->name, .value = record->value };
    context->image->stored_bytes -=
        kl_config_stored_size(config, kl_tree_get(&config->entries, &entry));
    if (record->value.data) {
        context->image->stored_bytes += kl_config_stored_size(config, &entry);
        kl_tree_put(&config->entries, kl_config_entry_image_new(&entry));
    } else {
        kl_tree_remove(&config->entries, &entry);
    }
    put_unless_empty(&context->image->configs, config, config->entries.count);
    return KL_OK;
}

enum kl_status kl_apply_client_quota(const struct kl_replay_context *context, const void *message)
{
    const struct kl_client_quota_record *record = message;
    struct kl_quota_image fresh = { 0 };
    KL_EACH(part, record->entity) {
        enum kl_quota_dimension dimension;
        if (!kl_quota_dimension_parse(part->entity_type, &dimension)) {
            return kl_fail(context->error, KL_UNSUPPORTED, "the entity type \"%.*s\" is unknown",
                           KL_STR_ARG(part->entity_type));
        }
        fresh.entity.parts[dimension].present = true;
        fresh.entity.parts[dimension].name = part->entity_name;
    }
    const struct kl_quota_image *old = kl_tree_get(&context->image->quotas, &fresh);
    struct kl_quota_image *quota = kl_quota_image_new(old ? old : &fresh);

    const struct kl_quota_value_image value = { .key = record->key, .value = record->value };
    context->image->stored_bytes -=
        kl_quota_stored_size(quota, kl_tree_get(&quota->values, &value));
    if (record->remove) {
        kl_tree_remove(&quota->values, &value);
    } else {
        context->image->stored_bytes += kl_quota_stored_size(quota, &value);
        kl_tree_put(&quota->values, kl_quota_value_image_new(&value));
    }
    put_unless_empty(&context->image->quotas, quota, quota->values.count);
    return KL_OK;
}
