#include "controller_registration.h"

#include "internal.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"
#include "klamm/net/client.h"
#include "klamm/net/socket_server.h"

/* After any answer: the image needs a moment to show a success, too. */
#define PAUSE_MS 1000

static void hang_up(struct kl_enrolment *enrolment)
{
    if (enrolment->client) {
        kl_client_close(enrolment->client);
        enrolment->client = NULL;
    }
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_enrolment *enrolment = arg;
    const struct kl_controller_registration_response *response = reply->body;
    if (reply->outcome == KL_REPLY_OK && response->error_code != KL_WIRE_NONE &&
        response->error_code != KL_WIRE_NOT_CONTROLLER) {
        KL_LOG_LIMITED(QUORUM, WARN, "the active controller will not register this one: %s",
                       kl_wire_error_name(response->error_code));
    }
    hang_up(enrolment);
    if (!enrolment->quorum->is_stopping) {
        kl_timer_start(&enrolment->pause, PAUSE_MS);
    }
    kl_quorum_end_work(enrolment->quorum);
}

static bool is_due(const struct kl_enrolment *enrolment)
{
    const struct kl_quorum *quorum = enrolment->quorum;
    if (enrolment->request.listeners.count == 0 || enrolment->client || quorum->is_stopping ||
        kl_timer_is_active(&enrolment->pause) ||
        quorum->published->metadata_version < KL_METADATA_CONTROLLER_REGISTRATION) {
        return false;
    }
    const struct kl_node_image *own = kl_image_controller(quorum->published, quorum->node->id);
    return !own || !kl_uuid_equal(own->incarnation_id, enrolment->request.incarnation_id);
}

void kl_enrolment_poll(struct kl_enrolment *enrolment)
{
    struct kl_quorum *quorum = enrolment->quorum;
    const struct kl_voter_config *leader =
        is_due(enrolment) ? kl_quorum_voter(quorum, quorum->leader_id) : NULL;
    if (!leader) {
        return;
    }
    const struct kl_client_request request = {
        .api = &kl_controller_registration_schema,
        .versions = kl_controller_registration_schema.versions,
        .body = &enrolment->request,
        .timeout_ms = kl_config_long(quorum->config, KL_SET_CONTROLLER_QUORUM_REQUEST_TIMEOUT_MS),
        .on_reply = on_reply,
        .arg = enrolment,
    };
    enrolment->client = kl_quorum_connect(quorum, quorum->options.loop, leader);
    kl_quorum_begin_work(quorum);
    kl_client_send(enrolment->client, &request);
}

static void on_pause_over(struct kl_timer *timer)
{
    kl_enrolment_poll(KL_CONTAINER_OF(timer, struct kl_enrolment, pause));
}

static void add_listener(struct kl_enrolment *enrolment, const struct kl_listener_config *listener)
{
    struct kl_socket_server *net = enrolment->quorum->net;
    const int port = listener->advertised.port != 0 ? listener->advertised.port
                                                    : kl_socket_server_port(net, listener->name);
    *kl_controller_registration_request_listener_push(&enrolment->arena,
                                                      &enrolment->request.listeners) =
        (struct kl_controller_registration_request_listener){
            .name = kl_str_from(listener->name),
            .host = kl_str_from(listener->advertised.host),
            .port = (uint16_t)port,
            .security_protocol = (int16_t)listener->protocol,
        };
}

void kl_enrolment_start(struct kl_enrolment *enrolment, struct kl_quorum *quorum)
{
    enrolment->quorum = quorum;
    enrolment->request = kl_controller_registration_request_defaults;
    enrolment->request.controller_id = quorum->node->id;
    enrolment->request.incarnation_id = quorum->incarnations.own;
    KL_EACH(listener, quorum->node->listeners) {
        if (listener->is_controller) {
            add_listener(enrolment, listener);
        }
    }
    for (size_t i = 0; i < kl_feature_count; i++) {
        *kl_controller_registration_request_feature_push(&enrolment->arena,
                                                         &enrolment->request.features) =
            (struct kl_controller_registration_request_feature){
                .name = kl_str_from(kl_features[i].name),
                .min_supported_version = kl_features[i].min_level,
                .max_supported_version = kl_features[i].max_level,
            };
    }
    kl_timer_init(&enrolment->pause, quorum->options.loop, on_pause_over);
}

void kl_enrolment_stop(struct kl_enrolment *enrolment)
{
    kl_timer_stop(&enrolment->pause);
    hang_up(enrolment);
}

void kl_enrolment_fini(struct kl_enrolment *enrolment)
{
    kl_arena_fini(&enrolment->arena);
}
