/* Handles BrokerHeartbeat: fencing, unfencing, controlled shutdown, and failed or cordoned log
 * directories.
 *
 * Each transition first emits the broker's new state, and then the resulting partition changes. If
 * a failover loses the partition changes, the next controller makes them when it activates. */
#include "brokers/broker_heartbeat.h"
#include "brokers/internal.h"
#include "core/soft_state.h"
#include "klamm/base/logging.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/features.h"
#include "klamm/protocol/messages/broker_heartbeat.h"
#include "partitions/bulk_update.h"

const struct kl_node_image *kl_find_broker_with_epoch(const struct kl_operation *op, int32_t id,
                                                      int64_t epoch)
{
    const struct kl_node_image *broker = kl_image_broker(op->image, id);
    return broker && broker->epoch == epoch ? broker : NULL;
}

static struct kl_broker_registration_change_record
empty_change_record(const struct kl_node_image *broker)
{
    struct kl_broker_registration_change_record record =
        kl_broker_registration_change_record_defaults;
    record.broker_id = broker->id;
    record.broker_epoch = broker->epoch;
    return record;
}

/* Emits the registration change and updates the broker's partitions. Returns how many partitions
 * changed. */
static size_t emit_change(struct kl_operation *op,
                          const struct kl_broker_registration_change_record *record)
{
    kl_operation_emit(op, &kl_broker_registration_change_record_schema, record);
    return kl_update_partitions(op, record->broker_id, NULL, NULL);
}

void kl_fence_broker(struct kl_operation *op, int32_t broker_id, enum kl_fence_cause cause)
{
    static const char *const causes[] = {
        [KL_FENCE_REQUESTED] = "at its own request",
        [KL_FENCE_TIMED_OUT] = "because its session timed out",
        [KL_FENCE_CRASHED] = "because its connection is gone and its listener refuses connections",
    };
    const struct kl_node_image *broker = kl_image_broker(op->image, broker_id);
    if (!broker || broker->fenced) {
        return;
    }
    struct kl_broker_registration_change_record record = empty_change_record(broker);
    record.fenced = KL_FLAG_SET;
    const size_t changed = emit_change(op, &record);
    kl_logger_write(
        KL_LOGGER_CONTROLLER, cause == KL_FENCE_REQUESTED ? KL_LEVEL_INFO : KL_LEVEL_WARN, NULL,
        "fenced broker %d %s; %zu partitions changed", broker_id, causes[cause], changed);
    kl_controller_count_fencing(cause);
}

static void unfence(struct kl_operation *op, const struct kl_node_image *broker)
{
    struct kl_broker_registration_change_record record = empty_change_record(broker);
    record.fenced = KL_FLAG_CLEAR;
    const size_t changed = emit_change(op, &record);
    KL_INFO(CONTROLLER, "unfenced broker %d; %zu partitions changed", record.broker_id, changed);
}

/* Removes the failed directories from the broker's registration. Returns true if none is left. A
 * record cannot express that, because an empty list means "no change", so the caller fences the
 * broker instead. */
static bool handle_failed_directories(struct kl_operation *op, const struct kl_node_image *broker,
                                      struct kl_directory_ids failed)
{
    if (failed.count == 0 || broker->directories.count == 0) {
        return false;
    }
    struct kl_broker_registration_change_record record = empty_change_record(broker);
    KL_EACH(directory, broker->directories) {
        if (!kl_directory_ids_contain(failed, *directory)) {
            *kl_uuid_push(op->arena, &record.log_dirs) = *directory;
        }
    }
    if (record.log_dirs.count > 0 && record.log_dirs.count < broker->directories.count) {
        const size_t changed = emit_change(op, &record);
        KL_WARN(CONTROLLER, "a log directory of broker %d has failed; %zu partitions changed",
                record.broker_id, changed);
    }
    return record.log_dirs.count == 0;
}

/* Records which log directories are cordoned (KIP-1066). Ids that the broker has not registered are
 * ignored, which also bounds the size of the list. */
static void handle_cordoned_directories(struct kl_operation *op, const struct kl_node_image *broker,
                                        struct kl_uuid_array cordoned)
{
    if (cordoned.is_null || op->image->metadata_version < KL_METADATA_CORDONS) {
        return;
    }
    struct kl_broker_registration_change_record record = empty_change_record(broker);
    record.cordoned_log_dirs = (struct kl_uuid_array){ 0 };
    bool has_changed = !broker->has_reported_cordons;
    KL_EACH(directory, broker->directories) {
        const bool is_cordoned =
            kl_directory_ids_contain(kl_directory_ids_of(cordoned), *directory);
        has_changed |= is_cordoned != kl_directory_ids_contain(broker->cordoned, *directory);
        if (is_cordoned) {
            *kl_uuid_push(op->arena, &record.cordoned_log_dirs) = *directory;
        }
    }
    if (has_changed) {
        kl_operation_emit(op, &kl_broker_registration_change_record_schema, &record);
        kl_operation_refresh(op);
    }
}

/* Whether every active broker has applied the metadata up to offset, and so knows the new
 * leaders. */
static bool active_brokers_have_applied(const struct kl_operation *op, int64_t offset)
{
    KL_EACH(session, op->soft->sessions.all) {
        if (session->metadata_offset < offset &&
            kl_broker_is_active(kl_image_broker(op->image, session->broker_id))) {
            return false;
        }
    }
    return true;
}

/* Starts or continues a controlled shutdown. Returns whether the broker may stop now. */
static bool controlled_shutdown(struct kl_operation *op, const struct kl_node_image *broker,
                                struct kl_session *session)
{
    if (!broker->in_controlled_shutdown) {
        struct kl_broker_registration_change_record record = empty_change_record(broker);
        record.in_controlled_shutdown = KL_FLAG_SET;
        const size_t changed = emit_change(op, &record);
        KL_INFO(CONTROLLER, "broker %d is shutting down; %zu partitions changed", record.broker_id,
                changed);
        session->shutdown_offset = changed > 0 ? kl_operation_next_offset(op) - 1 : -1;
    }
    return active_brokers_have_applied(op, session->shutdown_offset);
}

static struct kl_api_error decide(struct kl_operation *op, const void *request, void *response)
{
    const struct kl_broker_heartbeat_request *heartbeat = request;
    struct kl_broker_heartbeat_response *reply = response;
    const int32_t id = heartbeat->broker_id;
    const struct kl_node_image *broker = kl_find_broker_with_epoch(op, id, heartbeat->broker_epoch);
    if (!broker) {
        return kl_api_error_of(KL_WIRE_STALE_BROKER_EPOCH);
    }
    struct kl_session *session = kl_sessions_find(&op->soft->sessions, id);
    if (!session) {
        session = kl_sessions_open(&op->soft->sessions, op->config, broker, op->now_ms);
    }
    session->metadata_offset = heartbeat->current_metadata_offset;
    /* A broker's epoch is the offset of its registration record. */
    reply->is_caught_up = heartbeat->current_metadata_offset >= broker->epoch;

    const bool has_no_disk =
        handle_failed_directories(op, broker, kl_directory_ids_of(heartbeat->offline_log_dirs));
    const bool wants_fence = heartbeat->want_fence || has_no_disk;
    handle_cordoned_directories(op, kl_image_broker(op->image, id), heartbeat->cordoned_log_dirs);
    broker = kl_image_broker(op->image, id);
    if (heartbeat->want_shut_down || broker->in_controlled_shutdown) {
        reply->should_shut_down =
            broker->fenced || wants_fence || controlled_shutdown(op, broker, session);
    } else if (broker->fenced && !wants_fence && reply->is_caught_up) {
        unfence(op, broker);
    }
    if (wants_fence || reply->should_shut_down) {
        kl_fence_broker(op, id, KL_FENCE_REQUESTED);
    }
    reply->is_fenced = kl_image_broker(op->image, id)->fenced;
    if (kl_node_has_balancer(kl_image_broker(op->image, id))) {
        reply->klamm_load_report_id = kl_planning_wanted_report(&op->soft->balancer.planning, id);
    }

    if (reply->should_shut_down) {
        kl_sessions_close(&op->soft->sessions, id);
    } else {
        kl_session_renew(session, kl_operation_next_offset(op), op->now_ms);
    }
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE(refuse, struct kl_broker_heartbeat_response)

const struct kl_decision kl_decide_broker_heartbeat = {
    .api = &kl_broker_heartbeat_schema,
    .cluster_operation = KL_ACL_CLUSTER_ACTION,
    .may_span_batches = true,
    .decide = decide,
    .refuse = refuse,
};
