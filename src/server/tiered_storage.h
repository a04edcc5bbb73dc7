/* Creates, starts and stops a broker's tiered storage: the object store, the remote log manager and
 * its loop. Each function does nothing on a broker without a store.
 * Threads: the main thread, except where a function says otherwise. */
#pragma once

#include "server_internal.h"

/* Opens and checks the store. Call it before the node changes any file, so that a node with a wrong
 * store setting stays as Kafka left it. */
KL_MUST_USE enum kl_status kl_tiered_storage_open(struct kl_server *server, struct kl_error *error);

/* Creates the remote log manager, and gives the replica manager its remote tier. */
void kl_tiered_storage_attach(struct kl_server *server);

/* Fails if the store belongs to another cluster. Call it once the cluster's id is known, and before
 * anything can write to the store. */
KL_MUST_USE enum kl_status kl_tiered_storage_claim(struct kl_server *server,
                                                   struct kl_error *error);

/* Call it once the broker is unfenced. */
void kl_tiered_storage_start_backups(struct kl_server *server);

/* Call it once the replica manager has started. Threads: the control loop. */
void kl_tiered_storage_start(struct kl_server *server);

/* Applies a new version of the settings. Threads: the control loop. */
void kl_tiered_storage_configure(struct kl_server *server, const struct kl_config *config);

/* Cancels every request to the store. Call it before the replica manager stops. */
void kl_tiered_storage_stop(struct kl_server *server);

/* Once the loops and the socket server, whose responses may hold remote records, have been freed.
 */
void kl_tiered_storage_free(struct kl_server *server);
