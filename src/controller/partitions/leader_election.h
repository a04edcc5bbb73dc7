/* Leader election and ISR maintenance for one partition, like Kafka's PartitionChangeBuilder.
 * Computes the partition's next leader, ISR and eligible leader replicas (ELR, KIP-966), and
 * completes its reassignment. Every PartitionChangeRecord is emitted here.
 *
 * The safety invariant is that every member of the ISR and of the ELR is complete, which means that
 * it holds every committed record. A leader does not advance its high watermark while the ISR is
 * below the minimum, so a replica that leaves such an ISR stays complete and joins the ELR. A
 * replica that crashes may have lost records, so it moves to the last known ELR. When the ISR and
 * the ELR have no member online, unclean_recovery.h chooses the leader.
 * Threads: the control loop. */
#pragma once

#include "partitions/election_policy.h"

enum kl_election_type {
    /* Elect only if the partition needs a new leader; uncleanly, if the topic allows that. */
    KL_ELECT_IF_NEEDED,
    KL_ELECT_PREFERRED,
    KL_ELECT_UNCLEAN,
};

/* How a broker restart or a disk loss has affected that broker's replica, from least to most
 * severe. */
enum kl_replica_condition {
    KL_REPLICA_UNAFFECTED,
    KL_REPLICA_RESTARTED, /* After a clean shutdown: it leaves the ISR, but has lost no records. */
    KL_REPLICA_CRASHED,   /* It may have lost records that were not flushed. */
    KL_REPLICA_DATA_LOST, /* All of its data is gone. */
};

/* The input of an update: a partition's current state, and the changes that the caller requests. */
struct kl_partition_update {
    const struct kl_image *image;
    const struct kl_election_policy *policy;
    const struct kl_topic_image *topic;
    const struct kl_partition_image *partition;

    enum kl_election_type election;
    /* Becomes the leader if it is a candidate of a clean election and is not drained. Or
     * KL_NO_LEADER. */
    int32_t wanted_leader;
    struct kl_broker_ids replicas;
    struct kl_broker_ids adding;
    struct kl_broker_ids removing;
    struct kl_broker_ids isr;
    enum kl_leader_recovery leader_recovery;

    /* min.insync.replicas or klamm.min.insync.racks has been raised. This forces a partition epoch
     * bump, which rejects ISR changes from a leader that does not yet know the new minimum. Such a
     * leader could keep committing records without replicas that the controller puts in the ELR. */
    bool is_min_isr_raised;

    /* condition and directory describe the replica on broker_id. */
    int32_t broker_id;
    enum kl_replica_condition condition;
    /* The replica's new log directory, or NULL if it has not moved. */
    const struct kl_uuid *directory;
};

/* Returns an update that requests no change. Emitting it still removes offline replicas from the
 * ISR, and elects a leader if one is needed. */
struct kl_partition_update kl_partition_update_empty(const struct kl_image *image,
                                                     const struct kl_election_policy *policy,
                                                     const struct kl_topic_image *topic,
                                                     const struct kl_partition_image *partition);

/* Computes the partition's next state and emits the PartitionChangeRecord for it. Returns false,
 * and emits nothing, if the state is unchanged. */
bool kl_partition_update_emit(struct kl_operation *op, const struct kl_partition_update *update);

/* Whether the partition's isr field actually holds the last known ELR. While the ELR feature is
 * disabled, records have no field for that list, so it is stored as the ISR of a partition that has
 * no leader and is marked RECOVERING. */
bool kl_isr_is_last_known_elr(const struct kl_partition_image *partition);

/* Returns the first replica in the preferred rack, or the first replica if none is in that rack. */
int32_t kl_preferred_leader(const struct kl_image *image, const struct kl_election_policy *policy,
                            struct kl_broker_ids replicas);

/* Whether the brokers are in klamm.min.insync.racks racks. All brokers without a rack count as one
 * rack, as they do for the leader. */
bool kl_spans_min_racks(const struct kl_image *image, const struct kl_election_policy *policy,
                        struct kl_broker_ids ids);

/* Leaves out the brokers that are drained or being decommissioned, unless that would leave none. */
struct kl_broker_ids kl_leader_candidates(const struct kl_image *image, struct kl_broker_ids ids,
                                          struct kl_arena *arena);

/* Returns the directory that a new replica on the broker is assigned to, until the broker sends
 * AssignReplicasToDirs. broker may be NULL. */
struct kl_uuid kl_default_directory(const struct kl_node_image *broker);
