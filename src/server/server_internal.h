/* The state of a running node, shared by the files that start, reconfigure and stop it.
 *
 * The main thread creates the components and performs each blocking step of startup and shutdown.
 * Between steps it waits for events from the other threads.
 * Threads: the main thread, except where a function says otherwise. */
#pragma once

#include <stddef.h>

#include "events.h"
#include "klamm/api/services.h"
#include "klamm/base/loop.h"
#include "klamm/base/watchdog.h"
#include "klamm/cluster/cluster.h"
#include "klamm/config/config.h"
#include "klamm/security/scram.h"

struct kl_image;

struct kl_server {
    struct kl_services services;
    struct kl_events *events;
    struct kl_config *initial_config; /* The config file's settings, without dynamic ones. */
    /* Points into initial_config, so its listeners may be out of date. */
    const struct kl_node_config *node;

    struct kl_loop *control;
    struct kl_watchdog *watchdog; /* Watches the processors. */
    struct kl_loop *processors[KL_MAX_LOOPS - 2];
    size_t processor_count; /* Owned by the control loop once that runs. It never decreases. */

    /* NULL unless the node is a broker with a store. */
    struct kl_loop *tiering_loop;
    struct kl_objectstore *objectstore;
    struct kl_remote_storage *remote_storage;
    struct kl_tiered_reader *tiered_reader;
    struct kl_backup_saver *backup_saver;

    struct kl_credential_watch *credential_watch; /* NULL if the files are not watched. */
    struct kl_monitoring *monitoring;
    struct kl_cluster_subscriber subscriber;

    /* kl_server_restore_security has applied dynamic security configs. Owned by the control
     * loop. */
    bool has_restored_security;
    struct kl_provider_read *provider_read; /* NULL unless one runs. Owned by the control loop. */

    struct kl_scram_credentials initial_credentials;
    struct kl_arena initial_credentials_arena;
};

/* Each role's lifecycle, in calling order: open, start, stop, free. The last two are safe to call
 * even if open or start failed or never ran. */
KL_MUST_USE enum kl_status kl_controller_role_open(struct kl_server *server,
                                                   struct kl_error *error);
KL_MUST_USE enum kl_status kl_controller_role_start(struct kl_server *server,
                                                    struct kl_error *error);
void kl_controller_role_stop(struct kl_server *server);
void kl_controller_role_free(struct kl_server *server);

KL_MUST_USE enum kl_status kl_broker_role_open(struct kl_server *server, struct kl_error *error);
KL_MUST_USE enum kl_status kl_broker_role_start(struct kl_server *server, struct kl_error *error);
void kl_broker_role_stop(struct kl_server *server);
void kl_broker_role_free(struct kl_server *server);

void kl_server_start_control(struct kl_server *server);
void kl_server_start_tiering_loop(struct kl_server *server);

/* Starts processor loops until there are as many as config asks for and the descriptor limit
 * allows, and returns that number.
 * Threads: the control loop, or the main thread before the control loop runs. */
size_t kl_server_add_processors(struct kl_server *server, const struct kl_config *config);

/* Applies the dynamic broker configs and connection quotas that differ between the images.
 * old_image is NULL for the first image.
 * Threads: the control loop. */
void kl_server_apply_image(struct kl_server *server, const struct kl_image *old_image,
                           const struct kl_image *new_image);

/* The two steps in which kl_server_apply_image applies the configs. The first reads the config
 * providers that they refer to, if any, and then calls the second.
 * Threads: the control loop. */
void kl_server_update_settings(struct kl_server *server, const struct kl_image *old_image,
                               const struct kl_image *new_image);
void kl_server_apply_settings(struct kl_server *server, const struct kl_image *old_image,
                              const struct kl_image *new_image);

/* Applies this node's dynamic TLS and SASL configs from image. A combined node needs this at
 * startup: it applies dynamic configs only once its broker has caught up with the metadata, but its
 * controller listeners accept connections before then.
 * Threads: the control loop. */
void kl_server_restore_security(struct kl_server *server, const struct kl_image *image);

/* The SIGHUP callback, which reloads the TLS stores. arg is the server. */
void kl_server_reload(void *arg);

/* Starts to reload the TLS stores and the JAAS file whenever they change, if the config asks for
 * that. Call it before they are first read. */
void kl_server_watch_credentials(struct kl_server *server);

/* The callback for a component's fatal error, which stops the node with message. arg is the server.
 * Threads: any. */
void kl_server_on_failed(void *arg, const char *message);

/* Tells the log manager which directories are in cordoned.log.dirs (KIP-1066). */
void kl_server_cordon_dirs(struct kl_server *server, const struct kl_config *config);
