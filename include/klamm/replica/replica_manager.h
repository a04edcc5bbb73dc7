/* The replica manager: creates, updates and removes this broker's partitions as the metadata image
 * changes, and looks them up for requests. Logs are opened and deleted on workers. A partition
 * exists as soon as the image assigns it to this broker, and requests wait while its log is being
 * opened.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/loop.h"
#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"
#include "klamm/protocol/errors.h"
#include "klamm/replica/partition.h"

struct kl_rcu_pointer;
struct kl_cluster;
struct kl_log;
struct kl_replica_manager;
struct kl_log_manager;
struct kl_executors;

/* Everything is retained until kl_replica_manager_free. */
struct kl_replica_manager_options {
    struct kl_loop *control;
    struct kl_loop *const *processors; /* The loops that run the replica fetchers. */
    size_t processor_count;
    struct kl_executors *executors;
    struct kl_rcu_pointer *config;
    struct kl_log_manager *log_manager;
    struct kl_cluster *cluster;
};

/* The manager has no partitions until it is started. Threads: any. */
struct kl_replica_manager *kl_replica_manager_new(const struct kl_replica_manager_options *options);

/* Subscribes to the metadata. The logs must be loaded, the metadata caught up, and its dynamic
 * settings applied. Otherwise retention would run with the wrong settings, and a log that a stale
 * image does not assign to this broker would be set aside as a stray. */
void kl_replica_manager_start(struct kl_replica_manager *replicas);

/* To be called when a new version of the settings has been published. */
void kl_replica_manager_configure(struct kl_replica_manager *replicas);

/* Removes every partition, which completes the requests that wait on one, and stops replicating. No
 * file is deleted. It may be called without kl_replica_manager_start. on_stopped runs on the
 * control loop, never inside this call, once no fetcher is left and no log is being opened or
 * deleted. */
void kl_replica_manager_stop(struct kl_replica_manager *replicas, void (*on_stopped)(void *arg),
                             void *arg);

/* After the workers are drained and the loops have ended, and before kl_log_manager_free.
 * Threads: any. */
void kl_replica_manager_free(struct kl_replica_manager *replicas);

/* Call these from the log manager's callbacks of the same names. Threads: any. */
void kl_replica_manager_on_dir_failed(struct kl_replica_manager *replicas, size_t dir_index);
void kl_replica_manager_on_start_raised(struct kl_replica_manager *replicas, struct kl_log *log);
void kl_replica_manager_on_log_changed(struct kl_replica_manager *replicas, struct kl_log *log);

/* Look-ups take no lock. The partition is borrowed until the calling loop's current callback
 * returns; retain it to keep it. If this broker has no such replica they return NULL and set
 * *error, which may be NULL, to UNKNOWN_TOPIC_OR_PARTITION, UNKNOWN_TOPIC_ID or
 * NOT_LEADER_OR_FOLLOWER. Threads: any loop. */
struct kl_partition *kl_replica_manager_find(struct kl_replica_manager *replicas,
                                             struct kl_str topic, int32_t index,
                                             enum kl_wire_error *error);
struct kl_partition *kl_replica_manager_find_by_id(struct kl_replica_manager *replicas,
                                                   struct kl_uuid topic_id, int32_t index,
                                                   enum kl_wire_error *error);

/* Calls on_hosted, on the control loop, for each partition of the named topic that this broker
 * comes to host, as leader or follower, before any request can find it. The partition is borrowed
 * for the call; retain it and watch it from any loop to learn of its role and its removal.
 * Copies topic. Threads: any, before the first image is applied. */
void kl_replica_manager_subscribe(struct kl_replica_manager *replicas, struct kl_str topic,
                                  void (*on_hosted)(void *arg, struct kl_partition *partition),
                                  void *arg);
