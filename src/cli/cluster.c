/* klamm cluster status and elect. */
#include "klamm/base/address.h"
#include "klamm/protocol/messages/describe_cluster.h"
#include "klamm/protocol/messages/describe_quorum.h"
#include "klamm/protocol/messages/elect_leaders.h"
#include "output.h"
#include "partitions.h"

enum {
    ELECTION_PREFERRED,
    ELECTION_UNCLEAN
};

static bool has_id(struct kl_i32_array ids, int32_t id)
{
    KL_EACH(other, ids) {
        if (*other == id) {
            return true;
        }
    }
    return false;
}

static json_t *broker_row(const struct kl_describe_cluster_response_broker *broker,
                          const struct kl_metadata_response *metadata, struct kl_arena *arena)
{
    size_t leaders = 0;
    size_t replicas = 0;
    KL_EACH(topic, metadata->topics) {
        KL_EACH(partition, topic->partitions) {
            leaders += partition->leader_id == broker->broker_id;
            replicas += has_id(partition->replica_nodes, broker->broker_id);
        }
    }
    char address[KL_ENDPOINT_TEXT_SIZE];
    kl_endpoint_format(kl_arena_str(arena, broker->host).data, broker->port, address);
    return KL_JSON_OBJECT(
        { "broker", json_integer(broker->broker_id) },
        { "address", kl_json_text(kl_str_from(address)) }, { "rack", kl_json_text(broker->rack) },
        { "state", json_string(broker->is_fenced ? "fenced" : "up") },
        { "leaders", kl_json_count(leaders) }, { "replicas", kl_json_count(replicas) });
}

/* NULL if the cluster has no quorum to describe, or this user may not. */
static const struct kl_describe_quorum_response_partition *read_quorum(struct kl_cli *cli)
{
    if (!kl_admin_supports(cli->admin, &kl_describe_quorum_schema)) {
        return NULL;
    }
    struct kl_describe_quorum_request request = kl_describe_quorum_request_defaults;
    struct kl_describe_quorum_request_topic *topic =
        kl_describe_quorum_request_topic_push(cli->arena, &request.topics);
    topic->topic_name = KL_STR("__cluster_metadata");
    kl_describe_quorum_request_partition_push(cli->arena, &topic->partitions);
    const struct kl_describe_quorum_response *response =
        kl_admin_try(cli->admin, KL_ANY_BROKER, &kl_describe_quorum_schema, &request);
    if (!response || response->error_code == KL_WIRE_CLUSTER_AUTHORIZATION_FAILED ||
        !kl_cli_succeeded(cli, response->error_code, response->error_message,
                          "the controller quorum") ||
        response->topics.count != 1 || response->topics.items[0].partitions.count != 1) {
        return NULL;
    }
    const struct kl_describe_quorum_response_partition *quorum =
        response->topics.items[0].partitions.items;
    return kl_cli_succeeded(cli, quorum->error_code, quorum->error_message, "the controller quorum")
               ? quorum
               : NULL;
}

static json_t *voter_rows(const struct kl_describe_quorum_response_partition *quorum)
{
    json_t *rows = json_array();
    for (size_t i = 0; quorum && i < quorum->current_voters.count; i++) {
        const struct kl_describe_quorum_response_replica *voter = &quorum->current_voters.items[i];
        const int64_t lag = KL_MAX(quorum->high_watermark - voter->log_end_offset, 0);
        KL_JSON_PUSH(
            rows, { "controller", json_integer(voter->replica_id) },
            { "role", json_string(voter->replica_id == quorum->leader_id ? "active" : "standby") },
            { "lag", kl_json_known(voter->log_end_offset < 0 ? -1 : lag) });
    }
    return rows;
}

static json_t *unhealthy_rows(const struct kl_metadata_response *metadata, size_t *partition_count)
{
    json_t *rows = json_array();
    KL_EACH(topic, metadata->topics) {
        *partition_count += topic->partitions.count;
        KL_EACH(partition, topic->partitions) {
            if (partition->leader_id < 0 ||
                partition->isr_nodes.count < partition->replica_nodes.count) {
                KL_JSON_PUSH(
                    rows, { "topic", kl_json_text(topic->name) },
                    { "partition", json_integer(partition->partition_index) },
                    { "problem",
                      json_string(partition->leader_id < 0 ? "offline" : "under-replicated") },
                    { "leader", kl_json_known(partition->leader_id) },
                    { "replicas", KL_JSON_IDS(partition->replica_nodes) },
                    { "in_sync", KL_JSON_IDS(partition->isr_nodes) });
            }
        }
    }
    return rows;
}

static void status(struct kl_cli *cli)
{
    struct kl_describe_cluster_request request = kl_describe_cluster_request_defaults;
    request.include_fenced_brokers = true;
    const struct kl_describe_cluster_response *cluster =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_describe_cluster_schema, &request);
    if (!kl_cli_succeeded(cli, cluster->error_code, cluster->error_message,
                          "cannot describe the cluster")) {
        return;
    }
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, NULL);
    const struct kl_describe_quorum_response_partition *quorum = read_quorum(cli);
    size_t partition_count = 0;
    json_t *unhealthy = unhealthy_rows(metadata, &partition_count);
    bool is_healthy = json_array_size(unhealthy) == 0 && cli->status == KL_EXIT_OK;
    json_t *brokers = json_array();
    KL_EACH(broker, cluster->brokers) {
        json_array_append_new(brokers, broker_row(broker, metadata, cli->arena));
        is_healthy &= !broker->is_fenced;
    }
    kl_output_facts(cli, KL_JSON_OBJECT({ "cluster_id", kl_json_text(cluster->cluster_id) },
                                        { "healthy", json_boolean(is_healthy) },
                                        { "topics", kl_json_count(metadata->topics.count) },
                                        { "partitions", kl_json_count(partition_count) }));
    kl_output_table(cli, "brokers", brokers, 1, NULL);
    kl_output_table(cli, "controllers", voter_rows(quorum), 1, NULL);
    kl_output_table(cli, "unhealthy", unhealthy, 2, NULL);
    if (!is_healthy && cli->status == KL_EXIT_OK) {
        cli->status = KL_EXIT_UNHEALTHY;
    }
}

static void elect(struct kl_cli *cli)
{
    const bool is_unclean = kl_cli_has(cli, "unclean");
    if (is_unclean && cli->operands.count == 0) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--unclean can lose records, so name the partitions");
    }
    struct kl_elect_leaders_request request = kl_elect_leaders_request_defaults;
    request.election_type = is_unclean ? ELECTION_UNCLEAN : ELECTION_PREFERRED;
    request.timeout_ms = kl_admin_timeout_ms(cli->admin);
    request.topic_partitions.is_null = true;
    const struct kl_named_partition_array partitions = kl_partitions_select(cli, cli->operands);
    KL_EACH(partition, partitions) {
        struct kl_elect_leaders_request_topic *topic =
            KL_TOPIC_ENTRY(cli->arena, kl_elect_leaders_request_topic_push,
                           request.topic_partitions, topic, partition->topic);
        *kl_i32_push(cli->arena, &topic->partitions) = partition->index;
    }
    const struct kl_elect_leaders_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_elect_leaders_schema, &request);
    if (!kl_cli_succeeded(cli, response->error_code, KL_STR_NULL, "cannot elect leaders")) {
        return;
    }
    json_t *rows = json_array();
    KL_EACH(topic, response->replica_election_results) {
        KL_EACH(result, topic->partition_result) {
            if (result->error_code != KL_WIRE_ELECTION_NOT_NEEDED &&
                kl_cli_succeeded(cli, result->error_code, result->error_message,
                                 "cannot elect a leader for %.*s:%d", KL_STR_ARG(topic->topic),
                                 result->partition_id)) {
                KL_JSON_PUSH(rows, { "topic", kl_json_text(topic->topic) },
                             { "partition", json_integer(result->partition_id) },
                             { "election", json_string(is_unclean ? "unclean" : "preferred") });
            }
        }
    }
    kl_output_table(cli, "elected", rows, 2, "No election was needed.");
}

const struct kl_command kl_cluster_commands[] = {
    {
        .name = "cluster status",
        .summary = "Shows brokers, controllers and unhealthy partitions.",
        .details = "The exit status is 6 if a broker is fenced, or a partition is offline or "
                   "under-replicated.",
        .examples = { "cluster status" },
        .run = status,
    },
    {
        .name = "cluster elect",
        .operands = "[TOPIC[:0,1]]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Gives partitions back to their preferred leaders.",
        .details = "That is the first of each one's replicas. The default is every partition.",
        .options = { { "unclean", NULL,
                       "Instead, let any replica lead the named partitions that are offline. The "
                       "records that it lacks are lost." } },
        .examples = { "cluster elect", "cluster elect --unclean orders:3" },
        .run = elect,
    },
    { 0 },
};
