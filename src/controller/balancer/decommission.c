/* Unregisters decommissioned brokers once they are empty and stopped. */
#include "balancer/decommission.h"

#include "balancer/records.h"
#include "brokers/broker_registration.h"
#include "core/soft_state.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"

/* A broker that was fenced without a controlled shutdown may only have paused, so it gets another
 * session timeout to return. */
static bool has_stopped(struct kl_operation *op, const struct kl_node_image *broker)
{
    if (!broker->fenced ||
        kl_sessions_state_of(&op->soft->sessions, broker->id, op->now_ms) != KL_SESSION_NONE) {
        return false;
    }
    return broker->in_controlled_shutdown ||
           kl_absence_ms(&op->soft->balancer.absences, op->image, broker->id, op->now_ms) >=
               kl_config_long(op->config, KL_SET_BROKER_SESSION_TIMEOUT_MS);
}

int32_t kl_finish_decommissions(struct kl_operation *op)
{
    int32_t unfinished_id = -1;
    const struct kl_broker_ids marked = kl_marked_brokers(op->image, op->arena);
    KL_EACH(id, marked) {
        const struct kl_node_image *broker = kl_image_broker(op->image, *id);
        if (kl_image_broker_mark(op->image, *id) != KL_MARK_DECOMMISSIONING) {
            continue;
        }
        if (kl_broker_usages_get(&op->soft->balancer.usages, op->image, *id).replicas > 0) {
            unfinished_id = *id;
        } else if (!broker || has_stopped(op, broker)) {
            if (broker) {
                kl_unregister_broker(op, broker);
            }
            kl_emit_broker_mark(op, *id, KL_MARK_NONE);
            kl_operation_refresh(op);
            KL_INFO(CONTROLLER, "broker %d is decommissioned", *id);
        }
    }
    return unfinished_id;
}

bool kl_has_decommissions(const struct kl_image *image, struct kl_arena *scratch)
{
    const struct kl_broker_ids marked = kl_marked_brokers(image, scratch);
    KL_EACH(id, marked) {
        if (kl_image_broker_mark(image, *id) == KL_MARK_DECOMMISSIONING) {
            return true;
        }
    }
    return false;
}
