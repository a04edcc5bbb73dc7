/* Declares the coordinator runtime, which runs a state machine (state_machine.h) on each partition
 * of an internal topic that this broker hosts.
 *
 * A partition and its state together are a shard, and each shard belongs to one processor loop. On
 * a follower, the shard keeps replaying committed records, so that it has little left to load if it
 * becomes the leader. On the leader, it serves operations: each is posted to the shard's loop, and
 * its result is posted back to the caller's loop.
 * Threads: any loop, except where a function says otherwise. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/base/rcu.h"
#include "klamm/config/settings.h"
#include "klamm/coordinator/state_machine.h"

struct kl_cluster;
struct kl_coordinator;
struct kl_replica_manager;
struct kl_topic_image;
struct kl_topic_creation;

/* The parts of the broker that a coordinator uses. The coordinator retains every pointer. */
struct kl_coordinator_host {
    struct kl_loop *control;
    struct kl_loop *const *processors; /* The array is copied. */
    size_t processor_count;
    struct kl_rcu_pointer *configs;
    struct kl_cluster *cluster;
    struct kl_replica_manager *replicas;
};

/* Describes one kind of coordinator, such as the group coordinator or the transaction
 * coordinator. */
struct kl_coordinator_kind {
    const char *topic;
    const struct kl_state_machine *machine;
    enum kl_logger logger;
    /* The setting for how long a write waits to be replicated. KL_SET_NONE means 30 seconds. */
    enum kl_setting write_timeout;
    /* The setting with the id of the batches' compression codec, or KL_SET_NONE. */
    enum kl_setting compression;
    enum kl_setting replication_factor;
    /* Fills in the partition count and the topic configs with which the internal topic is
     * created. */
    void (*describe_topic)(const struct kl_config *config, struct kl_arena *arena,
                           struct kl_topic_creation *creation);
};

/* Retains kind and machine_arg. machine_arg is passed to the state machine's create function.
 * Threads: any, before the replica manager applies its first metadata image. */
struct kl_coordinator *kl_coordinator_new(const struct kl_coordinator_host *host,
                                          const struct kl_coordinator_kind *kind,
                                          void *machine_arg);

/* Subscribes to metadata changes. Threads: the control loop. */
void kl_coordinator_start(struct kl_coordinator *coordinator);

/* Closes every shard. Pending and later operations fail with NOT_COORDINATOR. (A shard is also
 * closed whenever its partition is removed from this broker.)
 * Threads: any thread other than a loop or a worker, while the loops are still running. */
void kl_coordinator_stop(struct kl_coordinator *coordinator);

/* Threads: any, once the loops have been freed. */
void kl_coordinator_free(struct kl_coordinator *coordinator);

/* Returns the partition that Kafka assigns to key: the absolute value of Java's String.hashCode,
 * modulo partition_count. Threads: any. */
int32_t kl_coordinator_hash(struct kl_str key, int32_t partition_count);

/* Returns the partition that holds key, or -1 if the internal topic does not exist yet. */
int32_t kl_coordinator_partition(const struct kl_coordinator *coordinator, struct kl_str key);

/* Returns the coordinator's internal topic in the image, or NULL. Threads: any. */
const struct kl_topic_image *kl_coordinator_topic(const struct kl_coordinator *coordinator,
                                                  const struct kl_image *image);

/* Asks the controller to create the internal topic. on_done runs once, on the calling loop and
 * after this call has returned, when the topic is in the metadata image, the controller has
 * refused, or three seconds have passed. */
void kl_coordinator_create_topic(struct kl_coordinator *coordinator, void (*on_done)(void *arg),
                                 void *arg);

/* Returns the loop on which that partition's shard runs. Threads: any. */
const struct kl_loop *kl_coordinator_shard_loop(const struct kl_coordinator *coordinator,
                                                int32_t partition);

/* Runs op on the shard of the given partition, or fails it. A partition of -1 fails with
 * NOT_COORDINATOR. If the shard is loading, the operation waits for up to two seconds.
 *
 * Operations submitted from one loop run in order, except that later operations may overtake one
 * that is waiting for the log (op->check) or for the followers (op->fresh_as_of_ns). Retains op
 * until op->done runs, which is always after this call has returned. */
void kl_coordinator_submit(struct kl_coordinator *coordinator, int32_t partition,
                           struct kl_coordinator_op *op);

/* Reads the state of each active shard in steps, between which the shard's loop serves clients.
 * step runs on that loop, and advances the shard's scan by a bounded amount, or sets scan->is_done.
 * It must not modify the state. after_step, unless NULL, then runs on the calling thread. Threads:
 * any thread other than a loop or an executor's. */
void kl_coordinator_scan(struct kl_coordinator *coordinator,
                         void (*step)(void *arg, const void *state, struct kl_map_scan *scan),
                         void (*after_step)(void *arg), void *arg);

/* kl_coordinator_scan for the shard of one partition. If the shard is not active, or stops being
 * active, the scan ends without a step that sets scan->is_done. */
void kl_coordinator_scan_shard(struct kl_coordinator *coordinator, int32_t partition,
                               void (*step)(void *arg, const void *state, struct kl_map_scan *scan),
                               void (*after_step)(void *arg), void *arg);

/* kl_coordinator_scan with one step for each shard, for a visit whose cost does not grow with the
 * state. */
void kl_coordinator_visit(struct kl_coordinator *coordinator,
                          void (*visit)(void *arg, const void *state), void *arg);
