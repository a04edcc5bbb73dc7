/* The definition of a healthy cluster: it is one in which these checks find no problem.
 * `klamm cluster status` feeds them from Kafka's admin requests, and a node feeds them from its own
 * metadata for /readyz, the status page and the metric that the alerts use. There is no I/O here.
 * Threads: owner only. */
#pragma once

#include "klamm/base/json.h"
#include "klamm/protocol/messages/describe_quorum.h"

#define KL_NO_NODE (-1)

/* The worst come first. */
enum kl_problem_kind {
    KL_PROBLEM_NO_ACTIVE_CONTROLLER,
    KL_PROBLEM_PARTITIONS_OFFLINE,
    KL_PROBLEM_LOG_DIR_FAILED,
    KL_PROBLEM_LOG_DIR_FULL,
    KL_PROBLEM_VOTER_UNREACHABLE,
    KL_PROBLEM_VOTER_WITHOUT_VOTE,
    KL_PROBLEM_VOTER_BEHIND,
    KL_PROBLEM_BROKER_DOWN,
    KL_PROBLEM_PARTITIONS_UNDER_REPLICATED,
    KL_PROBLEM_NOT_CHECKED, /* The cluster refused to say. */
    KL_PROBLEM_KIND_COUNT,
};

/* As in the JSON and the metric's label. */
const char *kl_problem_name(enum kl_problem_kind kind);

struct kl_problem {
    enum kl_problem_kind kind;
    int32_t node_id;      /* KL_NO_NODE if it is the cluster's. */
    struct kl_str detail; /* A sentence. */
};

KL_DEFINE_ARRAY(kl_problem, struct kl_problem, NULL)

/* Set arena, which holds the problems, and zero the rest. */
struct kl_health {
    struct kl_arena *arena;
    struct kl_problem_array problems;
    size_t counts[KL_PROBLEM_KIND_COUNT]; /* Of the voters, brokers, directories or partitions. */
};

bool kl_health_is_good(const struct kl_health *health);

/* An array of { problem, node, detail }, the worst first. */
json_t *kl_health_json(const struct kl_health *health);

/* Ignores a problem that was added before. */
void kl_health_add(struct kl_health *health, enum kl_problem_kind kind, int32_t node_id,
                   struct kl_str detail);

void kl_health_check_broker(struct kl_health *health, int32_t id, bool is_fenced, bool answers);
void kl_health_check_log_dir(struct kl_health *health, int32_t node_id, struct kl_str path,
                             bool is_online, bool is_full);

/* Returns "offline", "under-replicated" or NULL. */
const char *kl_health_check_partition(struct kl_health *health, int32_t leader_id,
                                      size_t replica_count, size_t isr_count);

/* A request for the state of the metadata quorum. */
struct kl_describe_quorum_request kl_health_quorum_request(struct kl_arena *arena);

/* NULL unless response, which may be NULL, is an active controller's answer. */
const struct kl_describe_quorum_response_partition *
kl_health_quorum_of(const struct kl_describe_quorum_response *response);

/* A moment in the active controller's life, by its own clock, so that no other clock matters. */
struct kl_quorum_moment {
    int64_t time_ms;
    int64_t high_watermark;
};

struct kl_quorum_moment
kl_health_quorum_moment(const struct kl_describe_quorum_response_partition *quorum);

/* A voter is sound if it has a vote, the active controller has heard it after since, and it has all
 * that was committed by then. This also takes the log directories that nodes have reported.
 * response is NULL if no controller answered. */
void kl_health_check_quorum(struct kl_health *health,
                            const struct kl_describe_quorum_response *response,
                            struct kl_quorum_moment since);

/* The first problem that node has as a voter, or NULL. KL_NO_NODE stands for any voter. */
const struct kl_problem *kl_health_voter_problem(const struct kl_health *health, int32_t node_id);
