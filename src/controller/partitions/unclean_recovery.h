/* Unclean recovery (KIP-966): chooses a leader by comparing the replicas' logs, when no member of
 * the ISR or the ELR is available.
 *
 * Every member of the last known ELR held all committed records until it crashed, and a crash only
 * removes records from the end of a log. So if any member lost nothing, the longest of their logs
 * is complete. Committed records must survive data loss on fewer than min.insync.replicas replicas.
 * That guarantee determines which replicas must report their log ends before a leader is chosen.
 * Threads: the control loop. */
#pragma once

#include "partitions/election_policy.h"

struct kl_unclean_recovery {
    const struct kl_operation *op;
    struct kl_arena *arena; /* Holds the lists that the functions below return. */
    const struct kl_image *image;
    const struct kl_election_policy *policy;
    const struct kl_topic_image *topic;
    const struct kl_partition_image *partition;

    /* These three lists are as they will be after the update that is being computed. */
    struct kl_broker_ids replicas;
    struct kl_broker_ids online;
    struct kl_broker_ids last_known_elr;
};

/* Returns the replicas that must report before any log can be assumed complete: the last known ELR,
 * or all replicas if the last known ELR has fewer than min.insync.replicas members. */
struct kl_broker_ids kl_unclean_recovery_required(const struct kl_unclean_recovery *recovery);

/* Returns the required replicas without those whose broker is active again but lacks the replica's
 * log directory. They are left out only if there are fewer than min.insync.replicas of them and the
 * last known ELR has at least that many members. Recovery then waits for such a disk only as long
 * as for a replica that is not required. */
struct kl_broker_ids
kl_unclean_recovery_required_with_disk(const struct kl_unclean_recovery *recovery);

/* Returns the ids that are offline or have not reported their log end. */
struct kl_broker_ids kl_unclean_recovery_missing(const struct kl_unclean_recovery *recovery,
                                                 struct kl_broker_ids ids);

/* Whether to keep waiting, for up to klamm.unclean.recovery.wait.ms, for replicas that are not
 * required. Such a replica may have the most records if every required replica has lost some. */
bool kl_unclean_recovery_waits_for_others(const struct kl_unclean_recovery *recovery);

/* Whether an unclean election should be delayed, for up to broker.session.timeout.ms, because some
 * online replicas are about to report their log ends. */
bool kl_unclean_recovery_waits_for_online(const struct kl_unclean_recovery *recovery);

/* Returns the online replicas that have the most complete log, as far as the reports show. They are
 * equally good candidates. The list is empty only if no replica is online. */
struct kl_broker_ids kl_unclean_recovery_best(const struct kl_unclean_recovery *recovery);
