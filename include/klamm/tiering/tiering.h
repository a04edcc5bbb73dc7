/* Tiered storage (KIP-405): the counterpart of Kafka's RemoteLogManager and
 * TopicBasedRemoteLogMetadataManager. For each tiered partition that this broker hosts, it replays
 * __remote_log_metadata into an index of the remote segments, and tells the log how far it has been
 * copied. On a leader, it also copies closed segments and deletes remote ones.
 * docs/internals/tiered-storage.md explains why this loses no record.
 * Threads: any, except where a function says otherwise. */
#pragma once

#include "klamm/coordinator/coordinator.h"
#include "klamm/replica/partition.h"
#include "klamm/tiering/segment_index.h"

struct kl_executors;
struct kl_remote_storage;
struct kl_socket_server;
struct kl_tiering;

/* Everything is retained until kl_tiering_free. */
struct kl_tiering_options {
    struct kl_loop *control;
    struct kl_loop *loop; /* Runs the replay and the leaders' tasks, and nothing else. */
    struct kl_executors *executors;
    struct kl_rcu_pointer *configs;
    struct kl_cluster *cluster;
    struct kl_replica_manager *replicas;
    struct kl_socket_server *socket_server;
    struct kl_remote_storage *storage;
};

struct kl_tiering *kl_tiering_new(const struct kl_tiering_options *options);

/* Subscribes to the metadata. Call it after kl_replica_manager_start. Threads: the control loop. */
void kl_tiering_start(struct kl_tiering *tiering);

/* Cancels the copies and deletions, and starts no more. It may be called without kl_tiering_start.
 * Threads: any thread other than a loop or a worker, while the loops are still running. */
void kl_tiering_stop(struct kl_tiering *tiering);

/* Waits for the cancelled jobs. Shut the store down first, so that they end at once. Threads: as
 * above. */
void kl_tiering_drain(struct kl_tiering *tiering);

/* Once the loops have been freed. */
void kl_tiering_free(struct kl_tiering *tiering);

/* Look-ups. None blocks, and each finds only a segment whose copy has finished. A match is
 * allocated in arena. Each returns KL_NOT_FOUND if there is no such segment, and KL_AGAIN while the
 * partition's metadata is still being replayed.
 *
 * The index may lag behind __remote_log_metadata. So KL_NOT_FOUND for an offset between the log
 * start and the local start calls for an error that the client retries. */

/* Finds the segment that holds offset, according to the leader epochs of the partition's log. */
KL_MUST_USE enum kl_status kl_tiering_find_segment(struct kl_tiering *tiering,
                                                   struct kl_partition *partition, int64_t offset,
                                                   struct kl_arena *arena,
                                                   struct kl_segment_match *match);

/* Finds the first segment that meets filter, among those that make up the log from offset on. */
KL_MUST_USE enum kl_status kl_tiering_next_segment(struct kl_tiering *tiering,
                                                   struct kl_partition *partition, int64_t offset,
                                                   struct kl_segment_filter filter,
                                                   struct kl_arena *arena,
                                                   struct kl_segment_match *match);

/* For a follower that starts from the store, and so has no epochs of its own: finds the segment in
 * which at.offset belongs to at.epoch. */
KL_MUST_USE enum kl_status kl_tiering_find_segment_in_epoch(struct kl_tiering *tiering,
                                                            struct kl_partition *partition,
                                                            struct kl_epoch_offset at,
                                                            struct kl_arena *arena,
                                                            struct kl_segment_match *match);

struct kl_tiering_sizes {
    int64_t remote_bytes;  /* The size of the finished copies, before any compression. */
    int64_t backlog_bytes; /* The size of the closed segments that have not been copied. */
};

/* Returns false if the partition is not tiered, or its metadata is still being replayed. */
bool kl_tiering_sizes(struct kl_tiering *tiering, struct kl_uuid topic_id, int32_t index,
                      struct kl_tiering_sizes *sizes);

/* Fails, with the latest cause, if a partition has been unable to copy or delete its segments, or
 * to load their list, for twice remote.log.manager.task.retry.backoff.max.ms. */
KL_MUST_USE enum kl_status kl_tiering_check(struct kl_tiering *tiering, struct kl_error *error);
