/* `klamm cluster elect`, and the table row of `klamm cluster status`. */
#include "client/partitions.h"
#include "commands/cluster_status.h"
#include "klamm/protocol/messages/elect_leaders.h"
#include "output.h"

enum {
    ELECTION_PREFERRED,
    ELECTION_UNCLEAN
};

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
        .summary = "Says whether the cluster is healthy, and lists its problems.",
        .details = "It checks the voters, the brokers, their log directories and the "
                   "partitions. The exit status is 6 if any has a problem. It needs the "
                   "Describe permission on the cluster and on every topic.",
        .examples = { "cluster status" },
        .run = kl_cluster_status,
    },
    {
        .name = "cluster elect",
        .operands = "[TOPIC[:0,1]]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Gives partitions back to their preferred leaders.",
        .details = "The preferred leader is a partition's first replica. The default is "
                   "every partition.",
        .options = { { "unclean", NULL,
                       "Instead, let any replica lead the named partitions that are offline. The "
                       "records that it lacks are lost." } },
        .examples = { "cluster elect", "cluster elect --unclean orders:3" },
        .run = elect,
    },
    { 0 },
};
