/* Classifies voters, brokers, log directories and partitions as healthy or not, and formats the
 * problems found. */
#include "klamm/server/health.h"

#include "klamm/protocol/errors.h"

const char *kl_problem_name(enum kl_problem_kind kind)
{
    static const char *const names[KL_PROBLEM_KIND_COUNT] = {
        [KL_PROBLEM_NO_ACTIVE_CONTROLLER] = "no_active_controller",
        [KL_PROBLEM_PARTITIONS_OFFLINE] = "partitions_offline",
        [KL_PROBLEM_LOG_DIR_FAILED] = "log_dir_failed",
        [KL_PROBLEM_LOG_DIR_STALLED] = "log_dir_stalled",
        [KL_PROBLEM_LOG_DIR_FULL] = "log_dir_full",
        [KL_PROBLEM_TIERING_FAILING] = "tiering_failing",
        [KL_PROBLEM_VOTER_UNREACHABLE] = "voter_unreachable",
        [KL_PROBLEM_VOTER_WITHOUT_VOTE] = "voter_without_vote",
        [KL_PROBLEM_VOTER_BEHIND] = "voter_behind",
        [KL_PROBLEM_BROKER_DOWN] = "broker_down",
        [KL_PROBLEM_PARTITIONS_UNDER_REPLICATED] = "partitions_under_replicated",
        [KL_PROBLEM_NOT_CHECKED] = "not_checked",
    };
    return names[kind];
}

bool kl_health_is_good(const struct kl_health *health)
{
    for (size_t kind = 0; kind < KL_PROBLEM_KIND_COUNT; kind++) {
        if (health->counts[kind] > 0) {
            return false;
        }
    }
    return true;
}

static void push_row(json_t *rows, enum kl_problem_kind kind, int32_t node_id, struct kl_str detail)
{
    KL_JSON_PUSH(rows, { "problem", json_string(kl_problem_name(kind)) },
                 { "node", kl_json_integer_or_null(node_id) }, { "detail", kl_json_text(detail) });
}

json_t *kl_health_json(const struct kl_health *health)
{
    json_t *rows = json_array();
    for (enum kl_problem_kind kind = 0; kind < KL_PROBLEM_KIND_COUNT; kind++) {
        const size_t count = health->counts[kind];
        const bool is_offline = kind == KL_PROBLEM_PARTITIONS_OFFLINE;
        if (count > 0 && (is_offline || kind == KL_PROBLEM_PARTITIONS_UNDER_REPLICATED)) {
            push_row(rows, kind, KL_NO_NODE,
                     kl_arena_format(health->arena, "%zu %s %s.", count,
                                     count == 1 ? "partition has" : "partitions have",
                                     is_offline ? "no leader" : "a replica out of sync"));
        }
        KL_EACH(problem, health->problems) {
            if (problem->kind == kind) {
                push_row(rows, kind, problem->node_id, problem->detail);
            }
        }
    }
    return rows;
}

void kl_health_add(struct kl_health *health, enum kl_problem_kind kind, int32_t node_id,
                   struct kl_str detail)
{
    KL_EACH(known, health->problems) {
        if (known->kind == kind && known->node_id == node_id &&
            kl_str_equal(known->detail, detail)) {
            return;
        }
    }
    *kl_problem_push(health->arena, &health->problems) =
        (struct kl_problem){ kind, node_id, detail };
    health->counts[kind]++;
}

void kl_health_check_broker(struct kl_health *health, int32_t id, bool is_fenced, bool answers)
{
    if (is_fenced || !answers) {
        kl_health_add(health, KL_PROBLEM_BROKER_DOWN, id,
                      kl_arena_format(health->arena, "Broker %d %s.", id,
                                      is_fenced ? "is fenced" : "does not answer"));
    }
}

void kl_health_check_log_dir(struct kl_health *health, int32_t node_id, struct kl_str path,
                             bool is_online, bool is_stalled, bool is_full)
{
    enum kl_problem_kind kind = KL_PROBLEM_LOG_DIR_FULL;
    const char *state = "is full";
    if (!is_online) {
        kind = KL_PROBLEM_LOG_DIR_FAILED;
        state = "has failed";
    } else if (is_stalled) {
        kind = KL_PROBLEM_LOG_DIR_STALLED;
        state = "has stalled";
    } else if (!is_full) {
        return;
    }
    kl_health_add(
        health, kind, node_id,
        kl_arena_format(health->arena, "%.*s on node %d %s.", KL_STR_ARG(path), node_id, state));
}

const char *kl_health_check_partition(struct kl_health *health, int32_t leader_id,
                                      size_t replica_count, size_t isr_count)
{
    if (leader_id < 0) {
        health->counts[KL_PROBLEM_PARTITIONS_OFFLINE]++;
        return "offline";
    }
    if (isr_count < replica_count) {
        health->counts[KL_PROBLEM_PARTITIONS_UNDER_REPLICATED]++;
        return "under-replicated";
    }
    return NULL;
}

struct kl_describe_quorum_request kl_health_quorum_request(struct kl_arena *arena)
{
    struct kl_describe_quorum_request request = kl_describe_quorum_request_defaults;
    struct kl_describe_quorum_request_topic *topic =
        kl_describe_quorum_request_topic_push(arena, &request.topics);
    topic->topic_name = KL_STR("__cluster_metadata");
    kl_describe_quorum_request_partition_push(arena, &topic->partitions);
    return request;
}

const struct kl_describe_quorum_response_partition *
kl_health_quorum_of(const struct kl_describe_quorum_response *response)
{
    if (!response || response->error_code != KL_WIRE_NONE || response->topics.count != 1 ||
        response->topics.items[0].partitions.count != 1) {
        return NULL;
    }
    const struct kl_describe_quorum_response_partition *quorum =
        response->topics.items[0].partitions.items;
    return quorum->error_code == KL_WIRE_NONE ? quorum : NULL;
}

/* In Klamm as in Kafka, the leader reports the current time as its own last fetch timestamp, so
 * that field gives the leader's clock. */
struct kl_quorum_sample
kl_health_quorum_sample(const struct kl_describe_quorum_response_partition *quorum)
{
    struct kl_quorum_sample sample = { .high_watermark = quorum->high_watermark };
    KL_EACH(voter, quorum->current_voters) {
        if (voter->replica_id == quorum->leader_id) {
            sample.time_ms = KL_MAX(voter->last_fetch_timestamp, 0);
        }
    }
    return sample;
}

/* A voter that has lost its disk runs as an observer until it is added to the voter set again
 * (KIP-853). */
static bool runs_as_observer(const struct kl_describe_quorum_response_partition *quorum, int32_t id,
                             int64_t since_ms)
{
    KL_EACH(observer, quorum->observers) {
        if (observer->replica_id == id && observer->last_fetch_timestamp > since_ms) {
            return true;
        }
    }
    return false;
}

static void check_voter(struct kl_health *health,
                        const struct kl_describe_quorum_response_partition *quorum,
                        const struct kl_describe_quorum_response_replica *voter,
                        struct kl_quorum_sample since)
{
    const int32_t id = voter->replica_id;
    const bool has_fetched = voter->last_fetch_timestamp > since.time_ms;
    if (!has_fetched && runs_as_observer(quorum, id, since.time_ms)) {
        kl_health_add(health, KL_PROBLEM_VOTER_WITHOUT_VOTE, id,
                      kl_arena_format(health->arena, "Voter %d runs, but has no vote yet.", id));
    } else if (!has_fetched) {
        kl_health_add(health, KL_PROBLEM_VOTER_UNREACHABLE, id,
                      kl_arena_format(health->arena,
                                      "The active controller does not hear from voter %d.", id));
    } else if (voter->log_end_offset < since.high_watermark) {
        kl_health_add(health, KL_PROBLEM_VOTER_BEHIND, id,
                      kl_arena_format(health->arena, "Voter %d lacks committed metadata.", id));
    }
}

void kl_health_check_quorum(struct kl_health *health,
                            const struct kl_describe_quorum_response *response,
                            struct kl_quorum_sample since)
{
    const struct kl_describe_quorum_response_partition *quorum = kl_health_quorum_of(response);
    if (response && response->error_code == KL_WIRE_CLUSTER_AUTHORIZATION_FAILED) {
        kl_health_add(health, KL_PROBLEM_NOT_CHECKED, KL_NO_NODE,
                      KL_STR("Checking the quorum needs the Describe permission on the cluster."));
        return;
    }
    if (!response || !quorum) {
        kl_health_add(health, KL_PROBLEM_NO_ACTIVE_CONTROLLER, KL_NO_NODE,
                      KL_STR("No active controller answers, so the rest may be out of date."));
        return;
    }
    KL_EACH(voter, quorum->current_voters) {
        if (voter->replica_id != quorum->leader_id) {
            check_voter(health, quorum, voter, since);
        }
    }
    KL_EACH(dir, response->klamm_bad_log_dirs) {
        kl_health_check_log_dir(health, dir->node_id, dir->path, dir->is_online, dir->is_stalled,
                                true);
    }
}

const struct kl_problem *kl_health_voter_problem(const struct kl_health *health, int32_t node_id)
{
    KL_EACH(problem, health->problems) {
        const bool is_voter_problem = problem->kind == KL_PROBLEM_VOTER_UNREACHABLE ||
                                      problem->kind == KL_PROBLEM_VOTER_WITHOUT_VOTE ||
                                      problem->kind == KL_PROBLEM_VOTER_BEHIND;
        if (is_voter_problem && (node_id == KL_NO_NODE || problem->node_id == node_id)) {
            return problem;
        }
    }
    return NULL;
}
