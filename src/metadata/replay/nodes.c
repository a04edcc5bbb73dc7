/* Applies the records for broker and controller registrations, feature levels and producer id
 * blocks. */
#include <inttypes.h>

#include "image/entries.h"
#include "klamm/metadata/features.h"
#include "replay/internal.h"

enum kl_status kl_apply_register_broker(const struct kl_replay_context *context,
                                        const void *message)
{
    const struct kl_register_broker_record *record = message;
    if (record->broker_id < 0) {
        return kl_fail(context->error, KL_INVALID, "%d is not a broker id", record->broker_id);
    }
    struct kl_node_image broker = {
        .id = record->broker_id,
        .incarnation_id = record->incarnation_id,
        .epoch = record->broker_epoch,
        .rack = record->rack,
        .fenced = record->fenced,
        .in_controlled_shutdown = record->in_controlled_shutdown,
        .directories = kl_directory_ids_of(record->log_dirs),
        .cordoned = kl_directory_ids_of(record->cordoned_log_dirs),
        .has_reported_cordons = !record->cordoned_log_dirs.is_null,
        .zk_migration = record->is_migrating_zk_broker,
    };
    KL_NODE_IMAGE_SET_ENDPOINTS(&broker, context->scratch, record->end_points, record->features);
    kl_tree_put(&context->image->brokers, kl_node_image_new(&broker));
    return KL_OK;
}

static const struct kl_node_image *find_broker(const struct kl_replay_context *context, int32_t id,
                                               int64_t epoch)
{
    const struct kl_node_image *broker = kl_image_broker(context->image, id);
    if (!broker || broker->epoch != epoch) {
        kl_fail(context->error, KL_INVALID, "broker %d is not registered with epoch %" PRId64, id,
                epoch);
        return NULL;
    }
    return broker;
}

enum kl_status kl_apply_unregister_broker(const struct kl_replay_context *context,
                                          const void *message)
{
    const struct kl_unregister_broker_record *record = message;
    const struct kl_node_image *broker =
        find_broker(context, record->broker_id, record->broker_epoch);
    if (!broker) {
        return KL_INVALID;
    }
    kl_tree_remove(&context->image->brokers, broker);
    return KL_OK;
}

enum kl_status kl_apply_broker_change(const struct kl_replay_context *context, const void *message)
{
    const struct kl_broker_registration_change_record *record = message;
    const struct kl_node_image *old = find_broker(context, record->broker_id, record->broker_epoch);
    if (!old) {
        return KL_INVALID;
    }
    if (record->fenced < KL_FLAG_CLEAR || record->fenced > KL_FLAG_SET ||
        record->in_controlled_shutdown < KL_FLAG_KEEP ||
        record->in_controlled_shutdown > KL_FLAG_SET) {
        return kl_fail(context->error, KL_INVALID, "the state given for broker %d is unknown",
                       old->id);
    }
    struct kl_node_image broker = KL_ENTRY_COPY(struct kl_node_image, old);
    if (record->log_dirs.count > 0) {
        broker.directories = kl_directory_ids_of(record->log_dirs);
    }
    if (!record->cordoned_log_dirs.is_null) {
        broker.cordoned = kl_directory_ids_of(record->cordoned_log_dirs);
        broker.has_reported_cordons = true;
    }
    if (record->fenced != KL_FLAG_KEEP) {
        broker.fenced = record->fenced == KL_FLAG_SET;
    }
    if (record->in_controlled_shutdown == KL_FLAG_SET) {
        broker.in_controlled_shutdown = true;
    }
    kl_tree_put(&context->image->brokers, kl_node_image_new(&broker));
    return KL_OK;
}

static enum kl_status set_fenced(const struct kl_replay_context *context, int32_t id, int64_t epoch,
                                 enum kl_flag_change fenced)
{
    struct kl_broker_registration_change_record change =
        kl_broker_registration_change_record_defaults;
    change.broker_id = id;
    change.broker_epoch = epoch;
    change.fenced = (int8_t)fenced;
    return kl_apply_broker_change(context, &change);
}

enum kl_status kl_apply_fence_broker(const struct kl_replay_context *context, const void *message)
{
    const struct kl_fence_broker_record *record = message;
    return set_fenced(context, record->id, record->epoch, KL_FLAG_SET);
}

enum kl_status kl_apply_unfence_broker(const struct kl_replay_context *context, const void *message)
{
    const struct kl_unfence_broker_record *record = message;
    return set_fenced(context, record->id, record->epoch, KL_FLAG_CLEAR);
}

enum kl_status kl_apply_register_controller(const struct kl_replay_context *context,
                                            const void *message)
{
    const struct kl_register_controller_record *record = message;
    struct kl_node_image controller = {
        .id = record->controller_id,
        .incarnation_id = record->incarnation_id,
        .zk_migration = record->zk_migration_ready,
    };
    KL_NODE_IMAGE_SET_ENDPOINTS(&controller, context->scratch, record->end_points,
                                record->features);
    kl_tree_put(&context->image->controllers, kl_node_image_new(&controller));
    return KL_OK;
}

enum kl_status kl_apply_unregister_controller(const struct kl_replay_context *context,
                                              const void *message)
{
    const struct kl_unregister_controller_record *record = message;
    if (!kl_tree_remove(&context->image->controllers,
                        &(struct kl_node_image){ .id = record->controller_id })) {
        return kl_fail(context->error, KL_INVALID, "controller %d is not registered",
                       record->controller_id);
    }
    return KL_OK;
}

enum kl_status kl_apply_feature_level(const struct kl_replay_context *context, const void *message)
{
    const struct kl_feature_level_record *record = message;
    const struct kl_feature_image feature = { .name = record->name,
                                              .level = record->feature_level };
    if (kl_str_equal(feature.name, KL_FEATURE_METADATA)) {
        if (feature.level < KL_METADATA_MIN || feature.level > KL_METADATA_MAX) {
            return kl_fail(context->error, KL_UNSUPPORTED,
                           "the cluster is at metadata.version %d, and Klamm supports %d to %d",
                           feature.level, KL_METADATA_MIN, KL_METADATA_MAX);
        }
        context->image->metadata_version = feature.level;
    }
    if (feature.level < 0) {
        return kl_fail(context->error, KL_INVALID, "%.*s has a negative level",
                       KL_STR_ARG(feature.name));
    }
    /* kraft.version belongs in control records. Some Kafka releases also wrote it as a
     * FeatureLevelRecord by mistake, so that is ignored. */
    if (feature.level == 0 || kl_str_equal(feature.name, KL_FEATURE_KRAFT)) {
        kl_tree_remove(&context->image->features, &feature);
    } else {
        kl_tree_put(&context->image->features, kl_feature_image_new(&feature));
    }
    return KL_OK;
}

enum kl_status kl_apply_producer_ids(const struct kl_replay_context *context, const void *message)
{
    const struct kl_producer_ids_record *record = message;
    if (record->next_producer_id < context->image->next_producer_id) {
        return kl_fail(context->error, KL_INVALID,
                       "the next producer id would go back from %" PRId64 " to %" PRId64,
                       context->image->next_producer_id, record->next_producer_id);
    }
    context->image->next_producer_id = record->next_producer_id;
    return KL_OK;
}
