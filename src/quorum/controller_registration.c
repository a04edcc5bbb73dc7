/* Sends ControllerRegistration to the leader until the image shows this process's registration. */
#include "controller_registration.h"

#include "internal.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"
#include "klamm/net/client.h"
#include "klamm/net/socket_server.h"

/* The delay after every response. It applies after a success too, because the image takes a moment
 * to show the registration. */
#define RETRY_DELAY_MS 1000

static void close_client(struct kl_controller_registration_manager *manager)
{
    if (manager->client) {
        kl_client_close(manager->client);
        manager->client = NULL;
    }
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_controller_registration_manager *manager = arg;
    const struct kl_controller_registration_response *response = reply->body;
    if (reply->outcome == KL_REPLY_OK && response->error_code != KL_WIRE_NONE &&
        response->error_code != KL_WIRE_NOT_CONTROLLER) {
        KL_LOG_LIMITED(QUORUM, WARN, "the active controller will not register this one: %s",
                       kl_wire_error_name(response->error_code));
    }
    close_client(manager);
    if (!manager->quorum->is_stopping) {
        kl_timer_start(&manager->retry_timer, RETRY_DELAY_MS);
    }
    kl_quorum_end_work(manager->quorum);
}

static bool needs_registration(const struct kl_controller_registration_manager *manager)
{
    const struct kl_quorum *quorum = manager->quorum;
    if (manager->request.listeners.count == 0 || manager->client || quorum->is_stopping ||
        kl_timer_is_active(&manager->retry_timer) ||
        quorum->published_image->metadata_version < KL_METADATA_CONTROLLER_REGISTRATION) {
        return false;
    }
    const struct kl_node_image *own =
        kl_image_controller(quorum->published_image, quorum->context.node->id);
    return !own || !kl_uuid_equal(own->incarnation_id, manager->request.incarnation_id);
}

void kl_controller_registration_manager_poll(struct kl_controller_registration_manager *manager)
{
    struct kl_quorum *quorum = manager->quorum;
    struct kl_voter_address leader;
    if (!needs_registration(manager) || !kl_quorum_leader_address(quorum, &leader)) {
        return;
    }
    const struct kl_client_request request = {
        .api = &kl_controller_registration_schema,
        .versions = kl_controller_registration_schema.versions,
        .body = &manager->request,
        .timeout_ms =
            kl_config_long(quorum->context.config, KL_SET_CONTROLLER_QUORUM_REQUEST_TIMEOUT_MS),
        .on_reply = on_reply,
        .arg = manager,
    };
    manager->client =
        kl_quorum_connect(&quorum->context, quorum->options.loop, quorum->leader_id, &leader);
    kl_quorum_begin_work(quorum);
    kl_client_send(manager->client, &request);
}

static void on_retry_due(struct kl_timer *timer)
{
    kl_controller_registration_manager_poll(
        KL_CONTAINER_OF(timer, struct kl_controller_registration_manager, retry_timer));
}

static void add_listener(struct kl_controller_registration_manager *manager,
                         const struct kl_listener_config *listener)
{
    struct kl_socket_server *socket_server = manager->quorum->socket_server;
    const int port = listener->advertised.port != 0
                         ? listener->advertised.port
                         : kl_socket_server_port(socket_server, listener->name);
    *kl_controller_registration_request_listener_push(&manager->arena,
                                                      &manager->request.listeners) =
        (struct kl_controller_registration_request_listener){
            .name = kl_str_from(listener->name),
            .host = kl_str_from(listener->advertised.host),
            .port = (uint16_t)port,
            .security_protocol = (int16_t)listener->protocol,
        };
}

void kl_controller_registration_manager_start(struct kl_controller_registration_manager *manager,
                                              struct kl_quorum *quorum)
{
    manager->quorum = quorum;
    manager->request = kl_controller_registration_request_defaults;
    manager->request.controller_id = quorum->context.node->id;
    manager->request.incarnation_id = quorum->incarnations.own;
    KL_EACH(listener, quorum->context.node->listeners) {
        if (listener->is_controller) {
            add_listener(manager, listener);
        }
    }
    for (size_t i = 0; i < kl_feature_count; i++) {
        *kl_controller_registration_request_feature_push(&manager->arena,
                                                         &manager->request.features) =
            (struct kl_controller_registration_request_feature){
                .name = kl_str_from(kl_features[i].name),
                .min_supported_version = kl_features[i].min_level,
                .max_supported_version = kl_features[i].max_level,
            };
    }
    kl_timer_init(&manager->retry_timer, quorum->options.loop, on_retry_due);
}

void kl_controller_registration_manager_stop(struct kl_controller_registration_manager *manager)
{
    kl_timer_stop(&manager->retry_timer);
    close_client(manager);
}

void kl_controller_registration_manager_fini(struct kl_controller_registration_manager *manager)
{
    kl_arena_fini(&manager->arena);
}
