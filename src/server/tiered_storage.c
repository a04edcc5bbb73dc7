/* Connects the object store, the remote segment format and the remote log manager. */
#include "tiered_storage.h"

#include "klamm/backup/saver.h"
#include "klamm/base/logging.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/objectstore/objectstore.h"
#include "klamm/remote/storage.h"
#include "klamm/server/preflight.h"
#include "klamm/share/share_coordinator.h"
#include "klamm/tiering/reader.h"
#include "klamm/tiering/tiering.h"

enum kl_status kl_tiered_storage_open(struct kl_server *server, struct kl_error *error)
{
    if (!server->node->is_broker || !kl_objectstore_is_configured(server->initial_config)) {
        return KL_OK;
    }
    KL_TRY(kl_objectstore_open(server->initial_config, &server->objectstore, error));
    struct kl_findings findings = { 0 };
    kl_objectstore_check(server->objectstore, &findings);
    KL_TRY(kl_preflight_report(&findings, error));
    return kl_remote_storage_new(server->initial_config, server->objectstore,
                                 &server->remote_storage, error);
}

void kl_tiered_storage_attach(struct kl_server *server)
{
    struct kl_services *services = &server->services;
    if (!server->objectstore) {
        return;
    }
    kl_server_start_tiering_loop(server);
    services->tiering = kl_tiering_new(&(struct kl_tiering_options){
        .control = server->control,
        .loop = server->tiering_loop,
        .executors = services->executors,
        .configs = services->config,
        .cluster = services->cluster,
        .replicas = services->replicas,
        .socket_server = services->broker_socket_server,
        .storage = server->remote_storage,
    });
    server->tiered_reader = kl_tiered_reader_new(services->tiering, server->remote_storage,
                                                 services->executors, server->initial_config);
    kl_replica_manager_set_remote_tier(services->replicas,
                                       kl_tiered_reader_tier(server->tiered_reader));
    KL_INFO(TIERING, "tiered topics are stored in %s", kl_objectstore_url(server->objectstore));
}

enum kl_status kl_tiered_storage_claim(struct kl_server *server, struct kl_error *error)
{
    const struct kl_services *services = &server->services;
    if (!server->objectstore) {
        return KL_OK;
    }
    const struct kl_backup_saver_options options = {
        .config = server->initial_config,
        .store = server->objectstore,
        .images = services->image,
        .log_manager = services->log_manager,
        .group_coordinator = kl_group_coordinator_runtime(services->groups),
        .share_coordinator = kl_share_coordinator_runtime(services->share_coordinator),
    };
    return kl_backup_saver_new(&options, &server->backup_saver, error);
}

void kl_tiered_storage_start_backups(struct kl_server *server)
{
    if (server->backup_saver) {
        kl_backup_saver_start(server->backup_saver);
    }
}

void kl_tiered_storage_start(struct kl_server *server)
{
    if (server->services.tiering) {
        kl_tiering_start(server->services.tiering);
    }
}

void kl_tiered_storage_configure(struct kl_server *server, const struct kl_config *config)
{
    if (server->tiered_reader) {
        kl_tiered_reader_configure(server->tiered_reader, config);
    }
}

void kl_tiered_storage_stop(struct kl_server *server)
{
    if (server->services.tiering) {
        kl_tiering_stop(server->services.tiering);
        kl_objectstore_shutdown(server->objectstore);
        kl_backup_saver_free(server->backup_saver);
        kl_tiering_drain(server->services.tiering);
    }
}

void kl_tiered_storage_free(struct kl_server *server)
{
    if (server->services.tiering) {
        kl_tiered_reader_free(server->tiered_reader);
        kl_tiering_free(server->services.tiering);
    }
    kl_remote_storage_free(server->remote_storage);
    kl_objectstore_close(server->objectstore);
}
