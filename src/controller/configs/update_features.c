/* Handles UpdateFeatures (KIP-584). The updates of one request all succeed or all fail. */
#include "klamm/protocol/messages/update_features.h"

#include "klamm/base/logging.h"
#include "klamm/base/name_counts.h"
#include "klamm/config/config.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/features.h"
#include "partitions/bulk_update.h"

enum upgrade_type {
    UPGRADE = 1,
    SAFE_DOWNGRADE,
    UNSAFE_DOWNGRADE,
};

/* The metadata.version levels that changed the format of metadata records. A cluster cannot be
 * downgraded past any of them. */
static const int16_t format_changes[] = { 8, 11, 13, 14, 15, 17, 23, 30, 32, 33 };

#define REFUSE_LEVEL(op, update, format, ...)                                        \
    KL_API_ERRORF((op), INVALID_UPDATE_VERSION, "%.*s cannot be set to %d: " format, \
                  KL_STR_ARG((update)->feature), (update)->max_version_level, __VA_ARGS__)

static struct kl_api_error check_node(struct kl_operation *op,
                                      const struct kl_update_features_request_update *update,
                                      const struct kl_node_image *node, const char *role)
{
    const struct kl_node_feature range = kl_node_image_feature(node, update->feature);
    if (update->max_version_level < range.min_level ||
        update->max_version_level > range.max_level) {
        return REFUSE_LEVEL(op, update, "%s %d supports %d to %d.", role, node->id, range.min_level,
                            range.max_level);
    }
    return KL_SUCCESS;
}

/* Checks that the other voters support the level. Non-voters are ignored, because a registration
 * remains after its controller is gone. A voter that has not registered fails the check, because it
 * may run an older release. */
static struct kl_api_error check_voters(struct kl_operation *op,
                                        const struct kl_update_features_request_update *update)
{
    const struct kl_node_config *self = kl_config_node(op->config);
    struct kl_api_error outcome = KL_SUCCESS;
    const struct kl_broker_ids voter_ids = kl_operation_voter_ids(op);
    KL_EACH(id, voter_ids) {
        if (outcome.error || *id == self->id ||
            op->image->metadata_version < KL_METADATA_CONTROLLER_REGISTRATION) {
            continue;
        }
        const struct kl_node_image *controller = kl_image_controller(op->image, *id);
        outcome = controller ? check_node(op, update, controller, "controller")
                             : REFUSE_LEVEL(op, update, "controller %d has not registered.", *id);
    }
    return outcome;
}

static struct kl_api_error check_support(struct kl_operation *op,
                                         const struct kl_update_features_request_update *update)
{
    const struct kl_feature *known = kl_feature_find(update->feature);
    const struct kl_feature feature =
        known && !known->is_registration_only ? *known : (struct kl_feature){ 0 };
    if (update->max_version_level < feature.min_level ||
        update->max_version_level > feature.max_level) {
        return REFUSE_LEVEL(op, update, "the controller supports %d to %d.", feature.min_level,
                            feature.max_level);
    }
    struct kl_api_error outcome = check_voters(op, update);
    KL_TREE_EACH(struct kl_node_image, broker, &op->image->brokers) {
        outcome = outcome.error ? outcome : check_node(op, update, broker, "broker");
    }
    return outcome;
}

static struct kl_api_error check_direction(struct kl_operation *op,
                                           const struct kl_update_features_request_update *update)
{
    const int16_t level = update->max_version_level;
    const int16_t present = kl_image_feature_level(op->image, update->feature);
    const int type = update->allow_downgrade ? SAFE_DOWNGRADE : update->upgrade_type;
    if (type < UPGRADE || type > UNSAFE_DOWNGRADE) {
        return REFUSE_LEVEL(op, update, "the upgrade type %d is unknown.", type);
    }
    if (type == UPGRADE ? level < present : level > present) {
        return REFUSE_LEVEL(op, update, "it is at %d, and %s was asked for.", present,
                            type == UPGRADE ? "an upgrade" : "a downgrade");
    }
    for (size_t i = 0;
         kl_str_equal(update->feature, KL_FEATURE_METADATA) && i < KL_COUNT_OF(format_changes);
         i++) {
        if (level < format_changes[i] && format_changes[i] <= present) {
            return REFUSE_LEVEL(op, update, "the metadata records changed at level %d.",
                                format_changes[i]);
        }
    }
    return KL_SUCCESS;
}

static struct kl_api_error check_dependencies(struct kl_operation *op)
{
    KL_TREE_EACH(struct kl_feature_image, enabled, &op->image->features) {
        const struct kl_feature *feature = kl_feature_find(enabled->name);
        if (feature && feature->min_metadata_version > op->image->metadata_version) {
            return KL_API_ERRORF(op, INVALID_UPDATE_VERSION, "%s needs metadata.version %d.",
                                 feature->name, feature->min_metadata_version);
        }
    }
    return KL_SUCCESS;
}

static struct kl_api_error emit_levels(struct kl_operation *op,
                                       const struct kl_update_features_request *request)
{
    struct kl_name_counts *names = kl_name_counts_new(op->arena);
    KL_EACH(update, request->feature_updates) {
        kl_name_counts_add(names, update->feature);
    }
    KL_EACH(update, request->feature_updates) {
        struct kl_api_error outcome = kl_name_counts_take(names, update->feature) > 1
                                          ? KL_DUPLICATE_ENTRY
                                          : check_support(op, update);
        outcome = outcome.error ? outcome : check_direction(op, update);
        if (outcome.error) {
            return outcome;
        }
        if (update->max_version_level != kl_image_feature_level(op->image, update->feature)) {
            kl_operation_emit(
                op, &kl_feature_level_record_schema,
                &(struct kl_feature_level_record){ update->feature, update->max_version_level });
        }
    }
    kl_operation_refresh(op);
    return check_dependencies(op);
}

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    const struct kl_update_features_request *request = message;
    struct kl_update_features_response *reply = response;
    op->is_dry_run = request->validate_only;
    const struct kl_image *before = kl_image_retain(op->image);
    const struct kl_api_error outcome = emit_levels(op, request);
    if (!outcome.error) {
        kl_make_min_isr_cluster_wide(op);
        kl_update_partitions_for_config_change(op, before);
    }
    kl_image_release(before);

    KL_FILL_ERROR(reply, outcome);
    KL_EACH(update, request->feature_updates) {
        struct kl_update_features_response_result *result =
            kl_update_features_response_result_push(op->arena, &reply->results);
        result->feature = update->feature;
        KL_FILL_ERROR(result, outcome);
        if (!outcome.error && kl_operation_takes_effect(op)) {
            KL_INFO(CONTROLLER, "%.*s is now %d", KL_STR_ARG(update->feature),
                    update->max_version_level);
        }
    }
    return outcome;
}

KL_DEFINE_REFUSE_WITH_MESSAGE(refuse, struct kl_update_features_response)

const struct kl_decision kl_decide_update_features = {
    .api = &kl_update_features_schema,
    .cluster_operation = KL_ACL_ALTER,
    /* The FeatureLevelRecords are emitted first, so they share one batch. */
    .may_span_batches = true,
    .decide = decide,
    .refuse = refuse,
};
