/* The parts of a running node, shared by the files that wire them together.
 *
 * The main thread conducts: it builds the parts, takes each blocking step of starting and
 * stopping, and between steps waits for events from the other threads.
 * Threads: the main thread, except where a function says otherwise. */
#pragma once

#include <stddef.h>

#include "events.h"
#include "klamm/api/services.h"
#include "klamm/base/loop.h"
#include "klamm/cluster/cluster.h"
#include "klamm/config/config.h"
#include "klamm/security/scram.h"

struct kl_image;

struct kl_server {
    struct kl_services services;
    struct kl_events *events;
    struct kl_config *initial_config;  /* The file's; node points into it. */
    const struct kl_node_config *node; /* Its listeners may since have changed. */

    struct kl_loop *control;
    struct kl_loop *processors[KL_MAX_LOOPS - 1];
    size_t processor_count; /* The control loop's once it runs. It never falls. */

    struct kl_http *http;
    struct kl_quorum_poll *quorum_poll;
    struct kl_node_health *health;
    struct kl_cluster_subscriber subscriber;

    bool has_restored_security; /* By kl_server_restore_security. The control loop's. */

    struct kl_scram_credentials initial_credentials;
    struct kl_arena initial_credentials_arena;
};

/* The steps of each role, in the order in which they are taken. The last two cope with whatever
 * the earlier ones managed. */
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

/* Starts processors until there are as many as config asks for, and returns that number.
 * Threads: the control loop, or the main thread before it runs. */
size_t kl_server_add_processors(struct kl_server *server, const struct kl_config *config);

/* Acts on what changed in the metadata that concerns the node as a whole.
 * Threads: the control loop. */
void kl_server_apply_image(struct kl_server *server, const struct kl_image *old_image,
                           const struct kl_image *new_image);

/* A combined node takes its dynamic settings once its broker has caught up, and its controller
 * listeners serve before that. This puts the security settings in image in force meanwhile.
 * Threads: the control loop. */
void kl_server_restore_security(struct kl_server *server, const struct kl_image *image);

/* These two are callbacks, whose arg is the server. The first rereads the key stores. */
void kl_server_reload(void *arg);

/* For a part that cannot go on: stops the node with this message. Threads: any. */
void kl_server_on_failed(void *arg, const char *message);

/* Tells the store which directories cordoned.log.dirs names. */
void kl_server_cordon_dirs(struct kl_server *server, const struct kl_config *config);
