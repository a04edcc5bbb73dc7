/* Creates, starts and stops the controller's components: the metadata quorum, the controller and
 * their socket server. */
#include "klamm/api/dispatch.h"
#include "klamm/cluster/lifecycle.h"
#include "klamm/controller/controller.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/admission.h"
#include "klamm/net/socket_server.h"
#include "klamm/quorum/handover.h"
#include "klamm/quorum/inspect.h"
#include "klamm/quorum/quorum.h"
#include "klamm/server/preflight.h"
#include "server_internal.h"

#define DRAIN_MS 200

static void on_image(void *arg, const struct kl_image *old_image, const struct kl_image *new_image)
{
    kl_server_apply_image(arg, old_image, new_image);
}

static void on_bootstrap(void *arg, struct kl_operation *op)
{
    const struct kl_server *server = arg;
    KL_EACH(credential, server->initial_credentials) {
        if (!kl_image_scram(op->image, credential->user, (int8_t)credential->hash)) {
            kl_operation_emit_scram(op, credential);
        }
    }
}

static void on_leader(void *arg, int32_t leader_id, int32_t epoch)
{
    const struct kl_server *server = arg;
    kl_cluster_note_leader(server->services.cluster, leader_id, epoch);
}

/* Checks, without writing, that Klamm supports a metadata log left by Kafka. This comes first
 * because opening the log repairs it, and a log that Klamm rejects must stay as Kafka left it. Any
 * other error, such as corruption, is left for kl_quorum_open to handle. */
static enum kl_status refuse_unsupported(const struct kl_config *config, struct kl_error *error)
{
    const struct kl_node_config *node = kl_config_node(config);
    if (!kl_inspect_metadata_used_by_kafka(node->metadata_log_dir)) {
        return KL_OK;
    }
    const struct kl_host_port *address = &node->voters.items[0].address;
    const struct kl_image *image = NULL;
    enum kl_status status = kl_inspect_metadata_image(node->metadata_log_dir, &image, error);
    if (status == KL_OK) {
        status = kl_admission_check(image, config, address->host, address->port, error);
    }
    kl_image_release(image);
    return status == KL_UNSUPPORTED ? status : KL_OK;
}

enum kl_status kl_controller_role_open(struct kl_server *server, struct kl_error *error)
{
    enum kl_status status = kl_scram_parse_initial(
        kl_config_text(server->initial_config, KL_SET_SCRAM_INITIAL_CREDENTIALS),
        &server->initial_credentials_arena, &server->initial_credentials, error);
    if (status == KL_OK) {
        status = kl_handover_check_start(server->node, error);
    }
    if (status == KL_OK) {
        status = refuse_unsupported(server->initial_config, error);
    }
    if (status != KL_OK) {
        return status;
    }
    struct kl_services *services = &server->services;
    const struct kl_quorum_options quorum = {
        .loop = server->control,
        .executors = services->executors,
        .config = services->config,
        .log_manager = services->log_manager,
        /* A combined node applies dynamic configs from the broker's metadata image instead. */
        .on_image = server->node->is_broker ? NULL : on_image,
        .on_leader = server->node->is_broker ? on_leader : NULL,
        .on_failed = kl_server_on_failed,
        .arg = server,
    };
    status = kl_quorum_open(&quorum, &services->quorum, error);
    if (status != KL_OK) {
        return status;
    }
    services->controller_image = kl_quorum_images(services->quorum);

    const struct kl_controller_options controller = {
        .loop = server->control,
        .executors = services->executors,
        .config = server->initial_config,
        .quorum = services->quorum,
        .on_bootstrap = on_bootstrap,
        .arg = server,
    };
    services->controller = kl_controller_new(&controller);

    const struct kl_socket_server_options socket_server = {
        .role = KL_SOCKET_SERVER_CONTROLLER,
        .config = server->initial_config,
        .loops = &server->control,
        .loop_count = 1,
        .executors = services->executors,
        .image = services->controller_image,
        .on_call = kl_api_on_controller_call,
        .arg = services,
    };
    status =
        kl_socket_server_new(&socket_server, &server->services.controller_socket_server, error);

    /* A controller's listeners open before it has caught up with the leader, so its dynamic configs
     * are checked against its local copy of the metadata. */
    const struct kl_image *image = kl_rcu_acquire(services->controller_image);
    if (status == KL_OK) {
        status = kl_preflight_dynamic(server->initial_config, image, error);
    }
    kl_image_release(image);
    return status;
}

static void start(void *arg)
{
    struct kl_server *server = arg;
    const struct kl_image *image = kl_rcu_read(server->services.controller_image);
    if (server->node->is_broker) {
        kl_server_restore_security(server, image);
    } else {
        kl_server_apply_image(server, NULL, image);
    }
    kl_controller_start(server->services.controller);
    kl_quorum_start(server->services.quorum, server->services.controller_socket_server);
}

enum kl_status kl_controller_role_start(struct kl_server *server, struct kl_error *error)
{
    kl_loop_call_and_wait(server->control, start, server);
    return kl_socket_server_start(server->services.controller_socket_server, error);
}

static void stop_controller(void *controller)
{
    kl_controller_stop(controller);
}

void kl_controller_role_stop(struct kl_server *server)
{
    if (server->services.quorum) {
        kl_quorum_stop(server->services.quorum);
        kl_loop_call_and_wait(server->control, stop_controller, server->services.controller);
    }
    if (server->services.controller_socket_server) {
        kl_socket_server_stop(server->services.controller_socket_server, DRAIN_MS);
    }
}

void kl_controller_role_free(struct kl_server *server)
{
    if (server->services.controller_socket_server) {
        kl_socket_server_free(server->services.controller_socket_server);
    }
    if (server->services.quorum) {
        kl_controller_free(server->services.controller);
        kl_quorum_free(server->services.quorum);
    }
    kl_arena_fini(&server->initial_credentials_arena);
}
