/* Decides a partition's next state: its ISR, its eligible leader replicas (ELR, KIP-966), its
 * leader, and whether a reassignment is complete. Every change to a partition goes through here.
 *
 * The rule that keeps data safe: each member of the ISR and of the ELR holds every committed
 * record. A leader holds its high watermark still while its ISR is too small, so a replica that
 * leaves such an ISR stays complete, and joins the ELR. One that crashes may have lost records, and
 * moves to the last known ELR, which unclean_recovery.h chooses from when no other is left.
 * Threads: the control loop. */
#pragma once

#include "partitions/election_policy.h"

enum kl_election_type {
    KL_ELECT_IF_NEEDED, /* Uncleanly too, if the topic allows it. */
    KL_ELECT_PREFERRED,
    KL_ELECT_UNCLEAN,
};

/* What a restart or a disk did to one broker's replica. */
enum kl_replica_condition {
    KL_REPLICA_UNAFFECTED,
    KL_REPLICA_RESTARTED, /* Cleanly: it leaves the ISR, and still holds what it held. */
    KL_REPLICA_CRASHED,   /* It may have lost what was not synced. */
    KL_REPLICA_DATA_LOST, /* Its data is gone. */
};

/* A partition, and what is asked of it. */
struct kl_partition_update {
    const struct kl_image *image;
    const struct kl_election_policy *policy;
    const struct kl_topic_image *topic;
    const struct kl_partition_image *partition;

    enum kl_election_type election;
    struct kl_broker_ids replicas;
    struct kl_broker_ids adding;
    struct kl_broker_ids removing;
    struct kl_broker_ids isr;
    enum kl_leader_recovery leader_recovery;

    /* A minimum has risen. A leader that changed its ISR before it knew could go on committing
     * without replicas that we then take for eligible, so the partition epoch must rise too. */
    bool is_min_isr_raised;

    /* These concern the replica on broker_id. */
    int32_t broker_id;
    enum kl_replica_condition condition;
    const struct kl_uuid *directory; /* Where it now is; NULL if it has not moved. */
};

/* Asks for nothing. Deciding it still drops replicas that are offline, and finds a leader. */
struct kl_partition_update kl_partition_update_empty(const struct kl_image *image,
                                                     const struct kl_election_policy *policy,
                                                     const struct kl_topic_image *topic,
                                                     const struct kl_partition_image *partition);

/* Emits the record that the wish leads to. False if nothing changes. */
bool kl_partition_update_emit(struct kl_operation *op, const struct kl_partition_update *update);

/* Without eligible leader replicas, records cannot hold a last known ELR. Its members are then
 * stored as the ISR of a partition that has no leader and is marked as recovering. */
bool kl_isr_is_last_known_elr(const struct kl_partition_image *partition);

/* The first replica in the preferred rack, or else the first of all. */
int32_t kl_preferred_leader(const struct kl_image *image, const struct kl_election_policy *policy,
                            struct kl_broker_ids replicas);

/* Where a new replica on that broker is taken to be until the broker says otherwise. */
struct kl_uuid kl_default_directory(const struct kl_node_image *broker);
