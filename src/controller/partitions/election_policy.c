/* Resolves a topic's election policy from its configs, and emits the cluster defaults for the
 * ISR minimums. */
#include "partitions/election_policy.h"

#include <inttypes.h>

#include "klamm/config/config.h"
#include "klamm/metadata/features.h"

/* Each of these has the same name as a topic config and as a broker config. */
static const enum kl_setting policy_settings[] = {
    KL_SET_UNCLEAN_LEADER_ELECTION_ENABLE,
    KL_SET_MIN_INSYNC_REPLICAS,
    KL_SET_KLAMM_MIN_INSYNC_RACKS,
    KL_SET_KLAMM_PREFERRED_LEADER_RACK,
};

static struct kl_str name_of(enum kl_setting id)
{
    return kl_str_from(kl_setting_row(id)->name);
}

enum kl_setting kl_election_policy_setting(struct kl_str name)
{
    for (size_t i = 0; i < KL_COUNT_OF(policy_settings); i++) {
        if (kl_str_equal(name, name_of(policy_settings[i]))) {
            return policy_settings[i];
        }
    }
    return KL_SET_NONE;
}

/* The dynamic configs in order of precedence: the topic's, this node's and the cluster's default.
 * Any of them may be NULL. config is the static config, which applies last. */
struct layers {
    const struct kl_config_image *items[3];
    const struct kl_config *config;
};

/* An invalid stored value is skipped, as it is on brokers. */
static int64_t resolve_number(const struct layers *layers, enum kl_setting id)
{
    for (size_t i = 0; i < KL_COUNT_OF(layers->items); i++) {
        const struct kl_str text = kl_config_image_get(layers->items[i], name_of(id));
        if (!text.data) {
            continue;
        }
        max_align_t first_block[8];
        struct kl_arena scratch;
        kl_arena_init(&scratch, first_block, sizeof(first_block));
        struct kl_value value = { 0 };
        const enum kl_status status = kl_setting_parse(id, text, &scratch, &value, NULL);
        kl_arena_fini(&scratch);
        if (status == KL_OK) {
            return value.number;
        }
    }
    return kl_config_value(layers->config, id)->number;
}

static struct kl_str resolve_text(const struct layers *layers, enum kl_setting id)
{
    for (size_t i = 0; i < KL_COUNT_OF(layers->items); i++) {
        const struct kl_str text = kl_config_image_get(layers->items[i], name_of(id));
        if (text.data) {
            return kl_str_trim(text);
        }
    }
    return kl_str_from(kl_config_text(layers->config, id));
}

struct kl_election_policy kl_election_policy_of(const struct kl_operation *op,
                                                const struct kl_image *image, struct kl_str topic)
{
    return kl_election_policy_in(op->config, image, topic);
}

struct kl_election_policy kl_election_policy_in(const struct kl_config *config,
                                                const struct kl_image *image, struct kl_str topic)
{
    const struct layers layers = {
        .items = {
            kl_image_config(image, KL_IMAGE_TOPIC_CONFIG, topic),
            kl_image_broker_config(image, kl_config_node(config)->id),
            kl_image_broker_config(image, -1),
        },
        .config = config,
    };
    return (struct kl_election_policy){
        .has_elr = kl_image_feature_level(image, KL_FEATURE_ELR) > 0,
        .allows_unclean_election =
            resolve_number(&layers, KL_SET_UNCLEAN_LEADER_ELECTION_ENABLE) != 0,
        .min_insync_replicas = (int32_t)resolve_number(&layers, KL_SET_MIN_INSYNC_REPLICAS),
        .min_insync_racks = (int32_t)resolve_number(&layers, KL_SET_KLAMM_MIN_INSYNC_RACKS),
        .preferred_rack = resolve_text(&layers, KL_SET_KLAMM_PREFERRED_LEADER_RACK),
    };
}

bool kl_min_isr_needs_cluster_default(const struct kl_operation *op, enum kl_setting id)
{
    /* If the controller's own klamm.min.insync.racks is 1, it cannot exceed any leader's value, so
     * no cluster default is needed. */
    return id == KL_SET_MIN_INSYNC_REPLICAS || kl_config_long(op->config, id) > 1;
}

void kl_emit_cluster_default(struct kl_operation *op, enum kl_setting id, int64_t value)
{
    const struct kl_config_record record = {
        .resource_type = KL_IMAGE_BROKER_CONFIG,
        .resource_name = KL_STR(""),
        .name = name_of(id),
        .value = kl_arena_format(op->arena, "%" PRId64, value),
    };
    kl_operation_emit(op, &kl_config_record_schema, &record);
}

static void make_cluster_wide(struct kl_operation *op, enum kl_setting id)
{
    struct kl_config_record record = { .resource_type = KL_IMAGE_BROKER_CONFIG,
                                       .name = name_of(id),
                                       .value = KL_STR_NULL };
    if (kl_min_isr_needs_cluster_default(op, id) &&
        !kl_config_image_get(kl_image_broker_config(op->image, -1), record.name).data) {
        kl_emit_cluster_default(op, id, kl_config_long(op->config, id));
    }
    const struct kl_config_image first = { .resource_type = KL_IMAGE_BROKER_CONFIG };
    KL_TREE_EACH_FROM(struct kl_config_image, config, &op->image->configs, &first) {
        if (config->resource_type == KL_IMAGE_BROKER_CONFIG && config->resource_name.size > 0 &&
            kl_config_image_get(config, record.name).data) {
            record.resource_name = config->resource_name;
            kl_operation_emit(op, &kl_config_record_schema, &record);
        }
    }
}

bool kl_make_min_isr_cluster_wide(struct kl_operation *op)
{
    if (kl_image_feature_level(op->image, KL_FEATURE_ELR) == 0) {
        return false;
    }
    const int64_t first_offset = kl_operation_next_offset(op);
    make_cluster_wide(op, KL_SET_MIN_INSYNC_REPLICAS);
    make_cluster_wide(op, KL_SET_KLAMM_MIN_INSYNC_RACKS);
    kl_operation_refresh(op);
    return kl_operation_next_offset(op) > first_offset;
}
