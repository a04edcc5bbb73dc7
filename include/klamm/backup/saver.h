/* Saves in the object store, periodically, what a new cluster would need: the metadata, the groups'
 * offsets and the partitions' ends. It also keeps the store read-only unless this cluster owns it.
 * The work is done on a thread of its own.
 * Threads: any but a loop or a worker. */
#pragma once

#include "klamm/base/status.h"

struct kl_backup_saver;
struct kl_config;
struct kl_coordinator;
struct kl_log_manager;
struct kl_objectstore;
struct kl_rcu_pointer;

/* The saver retains every pointer. */
struct kl_backup_saver_options {
    const struct kl_config *config;
    struct kl_objectstore *store;
    struct kl_rcu_pointer *images;
    struct kl_log_manager *log_manager; /* It must know the cluster's id. */
    struct kl_coordinator *group_coordinator;
    struct kl_coordinator *share_coordinator;
};

/* Claims the store for this cluster if no cluster owns it yet. Fails only if another one does, or
 * if this one has lost the metadata that the backups hold. If the store is down, it stays read-only
 * until the started saver has reached it. */
KL_MUST_USE enum kl_status kl_backup_saver_new(const struct kl_backup_saver_options *options,
                                               struct kl_backup_saver **saver,
                                               struct kl_error *error);

void kl_backup_saver_start(struct kl_backup_saver *saver);

/* Stops and frees the saver, while the loops still run. Call kl_objectstore_shutdown first, to end
 * a request that is under way. Accepts NULL. */
void kl_backup_saver_free(struct kl_backup_saver *saver);
