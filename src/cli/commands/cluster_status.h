/* The implementation of `klamm cluster status`. Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/protocol/messages/describe_cluster.h"
#include "klamm/protocol/messages/metadata.h"
#include "klamm/server/health.h"

/* What the cluster answered, in the command's arena, and the problems found in that. */
struct kl_cluster_survey {
    const struct kl_describe_cluster_response *cluster;
    const struct kl_metadata_response *metadata;
    const struct kl_describe_quorum_response *quorum; /* May be NULL, or hold an error. */
    struct kl_health health;
    size_t partition_count;
    json_t *unhealthy_partitions; /* The rows of a table. The caller owns them. */
};

/* Sets the command's exit status by the cluster's health. Returns false, after reporting a
 * problem, if the cluster could not be described. */
bool kl_cluster_survey(struct kl_cli *cli, struct kl_cluster_survey *survey);

/* Sends DescribeQuorum, and retries during an election. The result is NULL, or has an error, if
 * no leader is elected by the deadline. */
const struct kl_describe_quorum_response *kl_cluster_describe_quorum(struct kl_cli *cli,
                                                                     int64_t deadline_ms);

/* Adds the voters' problems to health. A voter that has just died still has a recent last fetch
 * time, so every voter must have fetched after this command started. Returns the last response,
 * which may be NULL. */
const struct kl_describe_quorum_response *kl_cluster_check_quorum(struct kl_cli *cli,
                                                                  struct kl_health *health);

/* Runs klamm cluster status. */
void kl_cluster_status(struct kl_cli *cli);
