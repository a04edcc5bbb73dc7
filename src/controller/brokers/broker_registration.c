/* Handles BrokerRegistration and UnregisterBroker (KIP-631). */
#include <inttypes.h>

#include "balancer/records.h"
#include "brokers/broker_registration.h"
#include "brokers/internal.h"
#include "core/soft_state.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/features.h"
#include "klamm/protocol/messages/broker_registration.h"
#include "klamm/protocol/messages/unregister_broker.h"
#include "partitions/bulk_update.h"
#include "partitions/safe_defaults.h"

#define MAX_DIRECTORIES 1024

/* Kafka reserves the first 100 directory ids for special meanings (KIP-858). */
static bool is_reserved(struct kl_uuid directory)
{
    const uint8_t last = directory.bytes[15];
    directory.bytes[15] = 0;
    return kl_uuid_is_zero(directory) && last < 100;
}

static bool share_a_directory(const struct kl_node_image *a, const struct kl_node_image *b)
{
    KL_EACH(directory, a->directories) {
        if (kl_directory_ids_contain(b->directories, *directory)) {
            return true;
        }
    }
    return false;
}

static struct kl_api_error check_directories(struct kl_operation *op,
                                             const struct kl_node_image *broker)
{
    const struct kl_directory_ids all = broker->directories;
    if (all.count == 0 || all.count > MAX_DIRECTORIES) {
        return KL_API_ERRORF(op, INVALID_REGISTRATION, "it must name 1 to %d log directories",
                             MAX_DIRECTORIES);
    }
    for (size_t i = 0; i < all.count; i++) {
        if (is_reserved(all.items[i]) ||
            kl_directory_ids_contain((struct kl_directory_ids){ all.items, i }, all.items[i])) {
            return KL_API_ERRORF(op, INVALID_REGISTRATION,
                                 "the directory id %s is reserved or repeated",
                                 kl_uuid_format(all.items[i]).text);
        }
    }
    KL_TREE_EACH(struct kl_node_image, other, &op->image->brokers) {
        if (other->id != broker->id && share_a_directory(broker, other)) {
            return KL_API_ERRORF(op, INVALID_REGISTRATION,
                                 "broker %d is registered with one of its directory ids",
                                 other->id);
        }
    }
    return KL_SUCCESS;
}

static struct kl_api_error check_level(struct kl_operation *op, const struct kl_node_image *broker,
                                       struct kl_str feature)
{
    const struct kl_node_feature range = kl_node_image_feature(broker, feature);
    const int16_t level = kl_image_feature_level(op->image, feature);
    if (level < range.min_level || level > range.max_level) {
        return KL_API_ERRORF(op, UNSUPPORTED_VERSION,
                             "the cluster has %.*s at %d, and it supports %d to %d",
                             KL_STR_ARG(feature), level, range.min_level, range.max_level);
    }
    return KL_SUCCESS;
}

static struct kl_api_error check_features(struct kl_operation *op,
                                          const struct kl_node_image *broker)
{
    struct kl_api_error outcome = KL_SUCCESS;
    if (kl_node_image_feature(broker, KL_FEATURE_METADATA).max_level == 0) {
        return KL_API_ERRORF(op, INVALID_REGISTRATION, "it names no range for metadata.version");
    }
    KL_EACH(claimed, broker->features) {
        outcome = outcome.error ? outcome : check_level(op, broker, claimed->name);
    }
    KL_TREE_EACH(struct kl_feature_image, enabled, &op->image->features) {
        outcome = outcome.error ? outcome : check_level(op, broker, enabled->name);
    }
    return outcome;
}

/* Whether another process still holds the broker id. A new process must wait for the old one's
 * session to expire, unless it can prove that the old process has ended. A repeated registration
 * from the same process passes, because its incarnation id matches. */
static bool is_id_taken(const struct kl_operation *op,
                        const struct kl_broker_registration_request *request)
{
    const struct kl_node_image *old = kl_image_broker(op->image, request->broker_id);
    return old && kl_sessions_find(&op->soft->sessions, old->id) &&
           !kl_node_has_ended(old, request->incarnation_id, request->previous_broker_epoch);
}

static struct kl_api_error check(struct kl_operation *op,
                                 const struct kl_broker_registration_request *request,
                                 const struct kl_node_image *broker)
{
    if (!kl_str_is(request->cluster_id, op->soft->cluster_id)) {
        return KL_API_ERRORF(op, INCONSISTENT_CLUSTER_ID,
                             "it belongs to cluster %.*s, and this is %s",
                             KL_STR_ARG(request->cluster_id), op->soft->cluster_id);
    }
    if (broker->id < 0) {
        return KL_API_ERRORF(op, INVALID_REGISTRATION, "its id is negative");
    }
    if (is_id_taken(op, request)) {
        return KL_API_ERRORF(op, DUPLICATE_BROKER_REGISTRATION,
                             "another process with that id still has a session");
    }
    if (request->is_migrating_zk_broker) {
        return KL_API_ERRORF(op, BROKER_ID_NOT_REGISTERED, "it uses ZooKeeper");
    }
    const struct kl_api_error outcome = check_features(op, broker);
    if (outcome.error || op->image->metadata_version < KL_METADATA_DIRECTORIES) {
        return outcome;
    }
    return check_directories(op, broker);
}

/* How a newly registered broker process relates to the previous process with the same id. */
struct restart {
    const struct kl_node_image *broker;
    bool was_registered;
    bool has_other_disks; /* The broker has none of the log directories that it had before. */
    bool stopped_cleanly;
    struct kl_uuid default_directory;
};

/* Whether the replica that is assigned to directory must be treated as empty.
 *
 * If only some of the broker's directories are missing, those have failed and may come back. If all
 * are missing, the disks may simply not be mounted, so the replicas stay assigned to them until the
 * broker reports that it has created new replicas. Only for a broker that will not send that report
 * are the replicas treated as empty immediately. */
static bool has_lost_replica(const struct restart *restart, struct kl_uuid directory)
{
    if (kl_directory_ids_contain(restart->broker->directories, directory)) {
        return false;
    }
    if (!restart->was_registered) {
        return !kl_broker_has_online_directory(restart->broker, directory);
    }
    const bool will_report = kl_node_checks_directories(restart->broker) &&
                             !kl_uuid_equal(directory, KL_DIRECTORY_UNASSIGNED) &&
                             !kl_uuid_equal(directory, KL_DIRECTORY_MIGRATING);
    return restart->has_other_disks && !will_report;
}

static bool set_replica_condition(void *arg, struct kl_partition_update *update)
{
    const struct restart *restart = arg;
    update->condition = restart->stopped_cleanly ? KL_REPLICA_RESTARTED : KL_REPLICA_CRASHED;
    if (has_lost_replica(restart,
                         kl_partition_image_directory(update->partition, update->broker_id))) {
        update->condition = KL_REPLICA_DATA_LOST;
        update->directory = &restart->default_directory;
    }
    return true;
}

/* Updates the partitions of a broker that has a new process, according to how the previous process
 * ended. Returns a description of that for the log. These records precede the registration record,
 * so if only some of them are committed, the broker registers again and this runs again. */
static const char *handle_new_incarnation(struct kl_operation *op,
                                          const struct kl_node_image *broker,
                                          int64_t previous_epoch)
{
    const struct kl_node_image *old = kl_image_broker(op->image, broker->id);
    struct restart restart = {
        .broker = broker,
        .was_registered = old != NULL,
        .has_other_disks = old && old->directories.count > 0 && !share_a_directory(old, broker),
        .stopped_cleanly = old && old->epoch == previous_epoch,
        .default_directory = kl_default_directory(broker),
    };
    kl_update_partitions(op, broker->id, set_replica_condition, &restart);
    if (!restart.was_registered) {
        return "as a new broker";
    }
    if (restart.has_other_disks) {
        return "on other directories";
    }
    return restart.stopped_cleanly ? "after a clean shutdown" : "after an unclean shutdown";
}

static struct kl_api_error register_broker(struct kl_operation *op, const void *message,
                                           void *response)
{
    const struct kl_broker_registration_request *request = message;
    struct kl_node_image broker = {
        .id = request->broker_id,
        .incarnation_id = request->incarnation_id,
        .rack = request->rack,
        .fenced = true,
        .directories = kl_directory_ids_of(request->log_dirs),
    };
    KL_NODE_IMAGE_SET_ENDPOINTS(&broker, op->arena, request->listeners, request->features);
    const struct kl_api_error outcome = check(op, request, &broker);
    if (outcome.error) {
        KL_LOG_LIMITED(CONTROLLER, WARN, "refused to register broker %d: %s", broker.id,
                       outcome.message.data);
        return outcome;
    }

    const struct kl_node_image *old = kl_image_broker(op->image, broker.id);
    const bool is_new = !old;
    const bool is_same_process = old && kl_uuid_equal(old->incarnation_id, broker.incarnation_id);
    if (is_same_process) {
        /* The broker did not receive the response, or is amending its registration. */
        broker.epoch = old->epoch;
        broker.fenced = old->fenced;
        broker.in_controlled_shutdown = old->in_controlled_shutdown;
        broker.cordoned = old->cordoned;
        broker.has_reported_cordons = old->has_reported_cordons;
        /* A failed directory stays offline until the broker restarts. */
        broker.directories = old->directories.count > 0 ? old->directories : broker.directories;
    } else {
        const char *description =
            handle_new_incarnation(op, &broker, request->previous_broker_epoch);
        broker.epoch = kl_operation_next_offset(op);
        KL_INFO(CONTROLLER, "registered broker %d with epoch %" PRId64 ", %s", broker.id,
                broker.epoch, description);
    }
    const struct kl_register_broker_record record = kl_broker_image_record(&broker, op->arena);
    kl_operation_emit(op, &kl_register_broker_record_schema, &record);
    if (is_same_process) {
        /* The broker's rack may have changed, which affects leader election. */
        kl_update_partitions(op, broker.id, NULL, NULL);
    } else if (is_new) {
        kl_emit_defaults_for_new_broker(op);
    }

    struct kl_session *session = kl_sessions_find(&op->soft->sessions, broker.id);
    if (!session || !is_same_process) {
        session = kl_sessions_open(&op->soft->sessions, op->config, &broker, op->now_ms);
    }
    kl_session_renew(session, kl_operation_next_offset(op), op->now_ms);
    ((struct kl_broker_registration_response *)response)->broker_epoch = broker.epoch;
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE(refuse_broker, struct kl_broker_registration_response)

const struct kl_decision kl_decide_broker_registration = {
    .api = &kl_broker_registration_schema,
    .cluster_operation = KL_ACL_CLUSTER_ACTION,
    .may_span_batches = true,
    .decide = register_broker,
    .refuse = refuse_broker,
};

void kl_unregister_broker(struct kl_operation *op, const struct kl_node_image *broker)
{
    const int32_t id = broker->id;
    kl_operation_emit(op, &kl_unregister_broker_record_schema,
                      &(struct kl_unregister_broker_record){ id, broker->epoch });
    /* A later broker with this id must not be drained. */
    if (kl_image_broker_mark(op->image, id) == KL_MARK_DRAINED) {
        kl_emit_broker_mark(op, id, KL_MARK_NONE);
    }
    const size_t changed = kl_update_partitions(op, id, NULL, NULL);
    kl_sessions_close(&op->soft->sessions, id);
    KL_INFO(CONTROLLER, "unregistered broker %d; %zu partitions changed", id, changed);
}

static struct kl_api_error unregister_broker(struct kl_operation *op, const void *request,
                                             void *response)
{
    const int32_t id = ((const struct kl_unregister_broker_request *)request)->broker_id;
    const struct kl_node_image *broker = kl_image_broker(op->image, id);
    if (!broker) {
        return KL_API_ERRORF(op, BROKER_ID_NOT_REGISTERED, "Broker %d is not registered.", id);
    }
    kl_unregister_broker(op, broker);
    KL_FILL_ERROR((struct kl_unregister_broker_response *)response, KL_SUCCESS);
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE_WITH_MESSAGE(refuse_unregistration, struct kl_unregister_broker_response)

const struct kl_decision kl_decide_unregister_broker = {
    .api = &kl_unregister_broker_schema,
    .cluster_operation = KL_ACL_ALTER,
    .may_span_batches = true,
    .decide = unregister_broker,
    .refuse = refuse_unregistration,
};
