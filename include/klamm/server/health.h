/* The health checks: a cluster is healthy if they find no problem. They do no I/O. `klamm cluster
 * status` gives them the responses to Kafka's admin requests. A node gives them its own metadata,
 * for /readyz, the status page and the klamm_health_problems metric.
 * Threads: owner only. */
#pragma once

#include "klamm/base/json.h"
#include "klamm/protocol/messages/describe_quorum.h"

#define KL_NO_NODE (-1)

/* In order of severity, the worst first. */
enum kl_problem_kind {
    KL_PROBLEM_NO_ACTIVE_CONTROLLER,
    KL_PROBLEM_PARTITIONS_OFFLINE,
    KL_PROBLEM_LOG_DIR_FAILED,
    KL_PROBLEM_LOG_DIR_STALLED,
    KL_PROBLEM_LOG_DIR_FULL,
    KL_PROBLEM_TIERING_FAILING, /* The broker cannot copy, delete or list its remote segments. */
    KL_PROBLEM_VOTER_UNREACHABLE,
    KL_PROBLEM_VOTER_WITHOUT_VOTE,
    KL_PROBLEM_VOTER_BEHIND,
    KL_PROBLEM_BROKER_DOWN,
    KL_PROBLEM_PARTITIONS_UNDER_REPLICATED,
    KL_PROBLEM_NOT_CHECKED, /* A node rejected the request that a check needs. */
    KL_PROBLEM_KIND_COUNT,
};

/* Returns the problem's name, as used in JSON output and as the metric's label. */
const char *kl_problem_name(enum kl_problem_kind kind);

struct kl_problem {
    enum kl_problem_kind kind;
    int32_t node_id;      /* KL_NO_NODE for a problem of the whole cluster. */
    struct kl_str detail; /* A sentence for the operator. */
};

KL_DEFINE_ARRAY(kl_problem, struct kl_problem, NULL)

/* The problems found so far. To initialise it, set arena, in which the problems are allocated, and
 * zero the other fields. */
struct kl_health {
    struct kl_arena *arena;
    struct kl_problem_array problems;
    /* How many voters, brokers, directories or partitions have each kind of problem. */
    size_t counts[KL_PROBLEM_KIND_COUNT];
};

bool kl_health_is_good(const struct kl_health *health);

/* Returns a JSON array of { problem, node, detail } objects, the most severe first. */
json_t *kl_health_json(const struct kl_health *health);

/* Records a problem, unless an identical one is already recorded. */
void kl_health_add(struct kl_health *health, enum kl_problem_kind kind, int32_t node_id,
                   struct kl_str detail);

void kl_health_check_broker(struct kl_health *health, int32_t id, bool is_fenced, bool answers);
void kl_health_check_log_dir(struct kl_health *health, int32_t node_id, struct kl_str path,
                             bool is_online, bool is_stalled, bool is_full);

/* Counts the partition if it is unhealthy. Returns "offline", "under-replicated", or NULL if it is
 * healthy. */
const char *kl_health_check_partition(struct kl_health *health, int32_t leader_id,
                                      size_t replica_count, size_t isr_count);

/* Builds the DescribeQuorum request for the metadata log. */
struct kl_describe_quorum_request kl_health_quorum_request(struct kl_arena *arena);

/* Returns the metadata partition's entry in a successful response from the active controller.
 * Returns NULL if response is NULL or holds an error. */
const struct kl_describe_quorum_response_partition *
kl_health_quorum_of(const struct kl_describe_quorum_response *response);

/* The quorum's high watermark at a point in time. The time is read from the active controller's
 * clock, so clock skew between nodes does not affect the checks. */
struct kl_quorum_sample {
    int64_t time_ms;
    int64_t high_watermark;
};

struct kl_quorum_sample
kl_health_quorum_sample(const struct kl_describe_quorum_response_partition *quorum);

/* Checks each voter against since. A voter is healthy if it has a vote, has fetched from the active
 * controller after since.time_ms, and has replicated up to since.high_watermark. Also records the
 * full and failed log directories that the response lists. response is NULL if no controller
 * answered. */
void kl_health_check_quorum(struct kl_health *health,
                            const struct kl_describe_quorum_response *response,
                            struct kl_quorum_sample since);

/* Returns the first voter problem recorded for node_id, or NULL. With KL_NO_NODE, returns the first
 * one of any voter. */
const struct kl_problem *kl_health_voter_problem(const struct kl_health *health, int32_t node_id);
