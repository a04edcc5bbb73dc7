/* What a controller does when it becomes active: it bootstraps a new cluster, brings every
 * partition up to date, and opens the brokers' sessions. */
#include "core/internal.h"
#include "core/soft_state.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"
#include "partitions/bulk_update.h"
#include "partitions/safe_defaults.h"

/* Emits the first records of a new cluster. */
static void bootstrap(struct kl_operation *op)
{
    for (size_t i = 0; i < kl_feature_count; i++) {
        const struct kl_feature_level_record record = { kl_str_from(kl_features[i].name),
                                                        kl_features[i].initial_level };
        if (record.feature_level > 0) {
            kl_operation_emit(op, &kl_feature_level_record_schema, &record);
        }
    }
    kl_operation_refresh(op);
    kl_emit_new_cluster_defaults(op);
    kl_operation_refresh(op);
}

static void open_sessions(struct kl_operation *op, const struct kl_controller_host *host)
{
    const bool is_alone = host->is_sole_voter_and_broker && kl_operation_voter_ids(op).count == 1;
    KL_TREE_EACH(struct kl_node_image, broker, &op->image->brokers) {
        const bool has_ended = is_alone && broker->id == kl_config_node(op->config)->id;
        if (!broker->fenced && !has_ended) {
            const int64_t silence_ms = host->previous_controller_silence_ms(host->arg, broker->id);
            kl_sessions_open_after_failover(&op->soft->sessions, op->config, op->image, broker,
                                            silence_ms, op->now_ms);
        }
    }
}

void kl_controller_activate(struct kl_operation *op, const struct kl_controller_host *host)
{
    if (op->image->metadata_version == 0) {
        bootstrap(op);
    }
    /* A restored cluster has metadata from the start, but may lack the users that its brokers need
     * in order to register. */
    if (op->image->brokers.count == 0 && host->on_bootstrap) {
        host->on_bootstrap(host->arg, op);
        kl_operation_refresh(op);
    }
    const bool has_new_minimums = kl_make_min_isr_cluster_wide(op);

    /* The previous controller may have committed only part of an operation, such as a fencing
     * without its leader changes, or may have had different settings. */
    kl_update_partitions(op, -1, has_new_minimums ? kl_mark_min_isr_raised : NULL, NULL);
    open_sessions(op, host);
}
