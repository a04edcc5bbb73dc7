/* Runs a state machine (machine.h) over each partition of an internal topic that this broker
 * hosts. Each such shard belongs to one processor loop. As a follower it replays what is
 * committed, so that on taking over it has only a short tail to read; as the leader it serves
 * operations, which hop to its loop and back.
 * Threads: any loop, except where a function says otherwise. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/logging.h"
#include "klamm/base/rcu.h"
#include "klamm/config/settings.h"
#include "klamm/coordinator/state_machine.h"

struct kl_cluster;
struct kl_coordinator;
struct kl_replica_manager;
struct kl_topic_image;
struct kl_topic_creation;

/* What every coordinator depends on. All of it is retained. */
struct kl_coordinator_host {
    struct kl_loop *control;
    struct kl_loop *const *processors; /* The array is copied. */
    size_t processor_count;
    struct kl_rcu_pointer *configs;
    struct kl_cluster *cluster;
    struct kl_replica_manager *replicas;
};

/* What sets one coordinator apart from another. */
struct kl_coordinator_kind {
    const char *topic;
    const struct kl_state_machine *machine;
    enum kl_logger logger;
    /* How long a write waits for its replicas; KL_SET_NONE for 30 seconds. */
    enum kl_setting write_timeout;
    enum kl_setting replication_factor;
    /* Fills in the partition count and the settings of a new topic. */
    void (*describe_topic)(const struct kl_config *config, struct kl_arena *arena,
                           struct kl_topic_creation *creation);
};

/* Retains kind, and machine_arg for the machine's create.
 * Threads: any, before the replica manager applies its first image. */
struct kl_coordinator *kl_coordinator_new(const struct kl_coordinator_host *host,
                                          const struct kl_coordinator_kind *kind,
                                          void *machine_arg);

/* Starts to follow the metadata. Threads: the control loop. */
void kl_coordinator_start(struct kl_coordinator *coordinator);

/* Drops every shard. Pending and later operations get NOT_COORDINATOR. Shards also go by
 * themselves when their partitions are removed.
 * Threads: any that is neither a loop's nor a worker, while the loops run. */
void kl_coordinator_stop(struct kl_coordinator *coordinator);

/* Threads: any, once the loops have been freed. */
void kl_coordinator_free(struct kl_coordinator *coordinator);

/* The partition that Kafka keeps key in: Java's hash of the string, over the count.
 * Threads: any. */
int32_t kl_coordinator_hash(struct kl_str key, int32_t partition_count);

/* The partition for key, or -1 while the topic does not exist. */
int32_t kl_coordinator_partition(const struct kl_coordinator *coordinator, struct kl_str key);

/* The topic in the given image, or NULL. Threads: any. */
const struct kl_topic_image *kl_coordinator_topic(const struct kl_coordinator *coordinator,
                                                  const struct kl_image *image);

/* Has the topic created. on_done runs once, on this loop and never inside this call, when the
 * topic is in the image, its creation was refused, or a client should be kept waiting no longer. */
void kl_coordinator_create_topic(struct kl_coordinator *coordinator, void (*on_done)(void *arg),
                                 void *arg);

/* Runs op on the partition's shard, or refuses it; partition may be -1. An operation that finds
 * its shard loading waits briefly for it. Operations from one loop run in order, except that one
 * with a check may be overtaken while it waits for the log. Retains op until its done, which never
 * runs inside this call. */
void kl_coordinator_submit(struct kl_coordinator *coordinator, int32_t partition,
                           struct kl_coordinator_op *op);

/* Calls visit, on its own loop, with the state of each shard that is being served, one at a time.
 * It must change nothing. Threads: any that is neither a loop's nor a worker. */
void kl_coordinator_visit(struct kl_coordinator *coordinator,
                          void (*visit)(void *arg, const void *state), void *arg);
