/* Chooses a leader by comparing logs, for a partition whose ISR and ELR offer none (the unclean
 * recovery of KIP-966).
 *
 * Each member of the last known ELR held every committed record until it crashed, and a crash only
 * takes records off the end of a log. So if any one of them lost nothing, the longest of their logs
 * is complete. Records must survive losses on fewer than min.insync.replicas replicas, and that
 * decides whose log ends must be known before a leader is chosen.
 * Threads: the control loop. */
#pragma once

#include "partitions/election_policy.h"

struct kl_unclean_recovery {
    const struct kl_operation *op;
    struct kl_arena *arena; /* For the results. */
    const struct kl_image *image;
    const struct kl_election_policy *policy;
    const struct kl_topic_image *topic;
    const struct kl_partition_image *partition;

    /* As they will be after the change that is being decided. */
    struct kl_broker_ids replicas;
    struct kl_broker_ids online;
    struct kl_broker_ids last_known_elr;
};

/* The replicas that must report before any log can be taken for complete: the last known ELR, or
 * all of them if that has fewer than min.insync.replicas members. */
struct kl_broker_ids kl_unclean_recovery_required(const struct kl_unclean_recovery *recovery);

/* The required replicas, less those whose broker has returned without their disk, if the promise
 * covers losing that many. Such a disk is waited for only as long as a replica that is not
 * required. */
struct kl_broker_ids
kl_unclean_recovery_required_with_disk(const struct kl_unclean_recovery *recovery);

/* Those of ids that are offline, or have not reported their log end. */
struct kl_broker_ids kl_unclean_recovery_missing(const struct kl_unclean_recovery *recovery,
                                                 struct kl_broker_ids ids);

/* Whether to go on waiting for replicas that are not required. One of them may have more records
 * than the required ones, if all of those have lost some. */
bool kl_unclean_recovery_waits_for_others(const struct kl_unclean_recovery *recovery);

/* Whether an unclean election should wait a moment, because the brokers that it could choose among
 * are about to report. */
bool kl_unclean_recovery_waits_for_online(const struct kl_unclean_recovery *recovery);

/* The online replicas with the most complete log, as far as that is known. They are equally good,
 * and there is at least one unless no replica is online. */
struct kl_broker_ids kl_unclean_recovery_best(const struct kl_unclean_recovery *recovery);
