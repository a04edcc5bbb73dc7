/* Collects the listeners, features and log directories that the broker registers with. */
#include "broker/registration.h"

#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/balancer.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/log_end_reports.h"
#include "klamm/net/socket_server.h"

/* A listener on port 0 is left out until it is bound. */
static struct kl_broker_registration_request_listener_array
advertised_listeners(const struct kl_cluster_context *context, struct kl_arena *arena)
{
    const struct kl_node_config *node = kl_config_node(kl_rcu_read(context->options.config));
    struct kl_broker_registration_request_listener_array listeners = { 0 };
    KL_EACH(listener, node->listeners) {
        if (listener->is_controller || !listener->is_advertised) {
            continue;
        }
        const int port = listener->advertised.port == 0 && context->broker_net
                             ? kl_socket_server_port(context->broker_net, listener->name)
                             : listener->advertised.port;
        if (port >= 0) {
            *kl_broker_registration_request_listener_push(arena, &listeners) =
                (struct kl_broker_registration_request_listener){
                    .name = kl_arena_str(arena, kl_str_from(listener->name)),
                    .host = kl_arena_str(arena, kl_str_from(listener->advertised.host)),
                    .port = (uint16_t)port,
                    .security_protocol = (int16_t)listener->protocol,
                };
        }
    }
    return listeners;
}

static void add_feature(struct kl_registration *registration, struct kl_str feature,
                        int16_t min_level, int16_t max_level)
{
    *kl_broker_registration_request_feature_push(&registration->arena,
                                                 &registration->request.features) =
        (struct kl_broker_registration_request_feature){ feature, min_level, max_level };
}

void kl_registration_refresh(struct kl_registration *registration,
                             const struct kl_cluster_context *context, const struct kl_image *image)
{
    struct kl_log_manager *log_manager = context->options.log_manager;
    struct kl_broker_registration_request *request = &registration->request;
    kl_arena_fini(&registration->arena);
    registration->metadata_version = image->metadata_version;
    *request = kl_broker_registration_request_defaults;
    request->broker_id = context->node->id;
    request->cluster_id = kl_str_from(context->cluster_id);
    request->incarnation_id = registration->incarnation_id;
    request->rack = kl_str_from(context->node->rack);
    request->previous_broker_epoch = kl_log_manager_previous_broker_epoch(log_manager);
    request->listeners = advertised_listeners(context, &registration->arena);

    for (size_t i = 0; i < kl_feature_count; i++) {
        const struct kl_feature *feature = &kl_features[i];
        add_feature(registration, kl_str_from(feature->name), feature->min_level,
                    feature->max_level);
    }
    /* A broker supports a dynamic quorum (KIP-853) just by following leader hints. */
    add_feature(registration, KL_FEATURE_KRAFT, 0, 1);
    add_feature(registration, KL_FEATURE_DIRECTORY_CHECKS, 0, 1);
    const int64_t session_ms =
        kl_config_long(context->static_config, KL_SET_BROKER_SESSION_TIMEOUT_MS);
    add_feature(registration, KL_FEATURE_SESSION_SECONDS, 0,
                (int16_t)KL_MIN((session_ms + 999) / 1000, INT16_MAX));
    add_feature(registration, KL_FEATURE_LOG_END_REPORTS, 0, 1);
    if (kl_config_has_object_store(context->static_config)) {
        add_feature(registration, KL_FEATURE_TIERED_STORAGE, 0, 1);
    }
    add_feature(registration, KL_FEATURE_BALANCER, 0, 1);

    for (size_t i = 0; i < kl_log_manager_dir_count(log_manager); i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(log_manager, i);
        if (dir.holds_partitions && dir.is_online) {
            *kl_uuid_push(&registration->arena, &request->log_dirs) = dir.id;
        }
    }
}

bool kl_registration_is_outdated(const struct kl_registration *registration,
                                 const struct kl_cluster_context *context,
                                 const struct kl_image *image)
{
    if (registration->metadata_version < KL_METADATA_DIRECTORIES &&
        image->metadata_version >= KL_METADATA_DIRECTORIES) {
        return true;
    }
    struct kl_arena arena = { 0 };
    const struct kl_broker_registration_request_listener_array current =
        advertised_listeners(context, &arena);
    bool is_same = current.count == registration->request.listeners.count;
    for (size_t i = 0; is_same && i < current.count; i++) {
        const struct kl_broker_registration_request_listener *now = &current.items[i];
        const struct kl_broker_registration_request_listener *then =
            &registration->request.listeners.items[i];
        is_same = kl_str_equal(now->name, then->name) && kl_str_equal(now->host, then->host) &&
                  now->port == then->port && now->security_protocol == then->security_protocol;
    }
    kl_arena_fini(&arena);
    return !is_same;
}

enum kl_status kl_registration_check_directories(const struct kl_cluster_context *context,
                                                 const struct kl_image *image,
                                                 struct kl_error *error)
{
    if (image->metadata_version >= KL_METADATA_DIRECTORIES) {
        return KL_OK;
    }
    for (size_t i = 0; i < kl_log_manager_dir_count(context->options.log_manager); i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(context->options.log_manager, i);
        if (!dir.is_online) {
            return kl_fail(error, KL_IO,
                           "the log directory %s has failed, and below metadata.version %d the "
                           "controller moves only the leaders of a whole broker. Repair it, or "
                           "take it out of log.dirs",
                           dir.path, KL_METADATA_DIRECTORIES);
        }
    }
    return KL_OK;
}

void kl_registration_fini(struct kl_registration *registration)
{
    kl_arena_fini(&registration->arena);
}

const char *kl_registration_explain(int16_t code)
{
    switch (code) {
    case KL_WIRE_DUPLICATE_BROKER_REGISTRATION:
        return "another process with this node.id still has a session. Stop that process, or "
               "start this one on empty directories with an unused node.id";
    case KL_WIRE_UNSUPPORTED_VERSION:
        return "the cluster needs a feature level, or a protocol version, that it lacks";
    case KL_WIRE_INVALID_REGISTRATION:
        return "its listeners or log directories are invalid, or a directory is another broker's";
    case KL_WIRE_CLUSTER_AUTHORIZATION_FAILED:
        return "its principal may not perform ClusterAction on the cluster";
    default:
        return kl_wire_error_name(code);
    }
}
