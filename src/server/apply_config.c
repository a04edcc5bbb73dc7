/* Applies changes of dynamic configs and connection quotas to the node's running components. */
#include "credential_watch.h"
#include "klamm/base/executors.h"
#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/image.h"
#include "klamm/net/security.h"
#include "klamm/net/socket_server.h"
#include "klamm/replica/replica_manager.h"
#include "reconfigure.h"
#include "server_internal.h"
#include "tiered_storage.h"

static void apply_to_socket_servers(const struct kl_server *server, struct kl_config *config,
                                    enum kl_tls_update update)
{
    kl_node_tls_update(config, update);
    struct kl_socket_server *const socket_servers[] = { server->services.broker_socket_server,
                                                        server->services.controller_socket_server };
    for (size_t i = 0; i < KL_COUNT_OF(socket_servers); i++) {
        if (socket_servers[i]) {
            (update == KL_TLS_RELOAD ? kl_socket_server_reload
                                     : kl_socket_server_apply)(socket_servers[i], config);
        }
    }
}

/* Returns whether a TLS or SASL config of this node was written between the two images, even with
 * an unchanged value. Every write replaces the entry, so the value pointers are compared. */
static bool wrote_security_key(const struct kl_image *before, const struct kl_image *after,
                               int32_t node_id)
{
    const struct kl_config_image *now = kl_image_broker_config(after, node_id);
    if (!now) {
        return false;
    }
    const struct kl_config_image *old = kl_image_broker_config(before, node_id);
    KL_TREE_EACH(struct kl_config_entry_image, entry, &now->entries) {
        if (kl_socket_server_is_security_key(entry->name) &&
            kl_config_image_get(old, entry->name).data != entry->value.data) {
            return true;
        }
    }
    return false;
}

static enum kl_tls_update tls_update_for(const struct kl_server *server,
                                         const struct kl_image *before,
                                         const struct kl_image *after)
{
    /* The first image restores the stores that were in use before the restart. They are not treated
     * as a renewal of the stores in the config file, which may be several renewals older. */
    if (!before) {
        return KL_TLS_RESTORE;
    }
    return wrote_security_key(before, after, server->node->id) ? KL_TLS_RELOAD : KL_TLS_IF_CHANGED;
}

void kl_server_cordon_dirs(struct kl_server *server, const struct kl_config *config)
{
    const struct kl_node_config *node = kl_config_node(config);
    for (size_t i = 0; node->is_broker && i < node->log_dirs.count; i++) {
        kl_log_manager_cordon(server->services.log_manager, i, node->is_cordoned[i]);
    }
}

static void apply_config(struct kl_server *server, enum kl_tls_update update)
{
    const struct kl_services *services = &server->services;
    struct kl_config *config = kl_rcu_read(services->config);
    const struct kl_log_manager_config log_manager_config = kl_log_manager_config_of(config);
    kl_log_manager_configure(services->log_manager, &log_manager_config);
    kl_server_cordon_dirs(server, config);
    apply_to_socket_servers(server, config, update);
    if (server->node->is_broker) {
        const size_t count = kl_server_add_processors(server, config);
        kl_socket_server_set_loops(server->services.broker_socket_server, server->processors,
                                   count);
        kl_replica_manager_configure(services->replicas);
        kl_tiered_storage_configure(server, config);
    }
}

void kl_server_apply_settings(struct kl_server *server, const struct kl_image *old_image,
                              const struct kl_image *new_image)
{
    if (kl_reconfigure(server->services.config, old_image, new_image,
                       !old_image && server->has_restored_security)) {
        apply_config(server, tls_update_for(server, old_image, new_image));
    }
}

void kl_server_apply_image(struct kl_server *server, const struct kl_image *old_image,
                           const struct kl_image *new_image)
{
    if (kl_events_has(server->events, KL_EVENT_STOP)) {
        return;
    }
    kl_server_update_settings(server, old_image, new_image);
    if (old_image && kl_tree_same(&old_image->quotas, &new_image->quotas)) {
        return;
    }
    if (server->services.broker_socket_server) {
        kl_socket_server_apply_image(server->services.broker_socket_server, new_image);
    }
    if (server->services.controller_socket_server) {
        kl_socket_server_apply_image(server->services.controller_socket_server, new_image);
    }
}

void kl_server_restore_security(struct kl_server *server, const struct kl_image *image)
{
    server->has_restored_security = kl_reconfigure_security(server->services.config, image);
    if (server->has_restored_security) {
        apply_to_socket_servers(server, kl_rcu_read(server->services.config), KL_TLS_RESTORE);
    }
}

void kl_server_reload(void *arg)
{
    const struct kl_server *server = arg;
    KL_INFO(SERVER, "rereading key stores and logins on SIGHUP");
    struct kl_config *config = kl_rcu_acquire(server->services.config);
    apply_to_socket_servers(server, config, KL_TLS_RELOAD);
    kl_config_release(config);
    KL_INFO(SERVER, "finished the reload");
}

static void poll_credentials(void *arg)
{
    const struct kl_server *server = arg;
    struct kl_config *config = kl_rcu_acquire(server->services.config);
    if (kl_credential_watch_poll(server->credential_watch, config)) {
        KL_INFO(SERVER, "rereading key stores and logins, because their files have changed");
        apply_to_socket_servers(server, config, KL_TLS_RELOAD);
    }
    kl_config_release(config);
}

void kl_server_watch_credentials(struct kl_server *server)
{
    const int32_t interval_ms =
        kl_config_int(server->initial_config, KL_SET_CREDENTIALS_POLL_INTERVAL_MS);
    if (interval_ms > 0) {
        server->credential_watch = kl_credential_watch_new(server->initial_config);
        kl_events_set_timer(server->events, interval_ms, poll_credentials);
    }
}
