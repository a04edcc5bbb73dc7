/* `klamm cluster status`: gathers the cluster's state with Kafka's admin requests, and judges it
 * with klamm/server/health.h. */
#include "commands/cluster_status.h"

#include "client/admin_client.h"
#include "klamm/base/address.h"
#include "klamm/base/clock.h"
#include "klamm/base/name_counts.h"
#include "klamm/protocol/messages/describe_cluster.h"
#include "klamm/protocol/messages/describe_log_dirs.h"
#include "klamm/server/health.h"
#include "output.h"

/* Kafka's controller also updates a voter's last fetch time when it answers a parked fetch,
 * whose sender may have died meanwhile. So a voter is known to be alive only once that time has
 * advanced twice. */
#define QUORUM_ROUNDS 2
#define QUORUM_POLL_MS 50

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

const struct kl_describe_quorum_response *kl_cluster_describe_quorum(struct kl_cli *cli,
                                                                     int64_t deadline_ms)
{
    const struct kl_describe_quorum_request request = kl_health_quorum_request(cli->arena);
    for (;;) {
        const struct kl_describe_quorum_response *response =
            kl_admin_try(cli->admin, KL_ANY_BROKER, &kl_describe_quorum_schema, &request);
        if (!response || kl_health_quorum_of(response) ||
            response->error_code == KL_WIRE_CLUSTER_AUTHORIZATION_FAILED ||
            !kl_admin_may_retry(cli->admin, deadline_ms)) {
            return response;
        }
    }
}

static bool are_voters_healthy(struct kl_cli *cli,
                               const struct kl_describe_quorum_response *response,
                               struct kl_quorum_sample since)
{
    struct kl_health health = { .arena = cli->arena };
    kl_health_check_quorum(&health, response, since);
    return !kl_health_voter_problem(&health, KL_NO_NODE);
}

const struct kl_describe_quorum_response *kl_cluster_check_quorum(struct kl_cli *cli,
                                                                  struct kl_health *health)
{
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    const struct kl_describe_quorum_response *response =
        kl_cluster_describe_quorum(cli, deadline_ms);
    const struct kl_describe_quorum_response_partition *quorum;
    struct kl_quorum_sample since = { 0 };
    int64_t round_ends_ms = 0;
    int32_t leader_epoch = -1;
    int round = 0;

    while ((quorum = kl_health_quorum_of(response)) != NULL) {
        const bool is_new_leader = round == 0 || quorum->leader_epoch != leader_epoch;
        const bool has_round_passed = !is_new_leader && are_voters_healthy(cli, response, since);
        if (has_round_passed && round == QUORUM_ROUNDS) {
            break;
        }
        if (is_new_leader || has_round_passed) {
            round = is_new_leader ? 1 : round + 1;
            leader_epoch = quorum->leader_epoch;
            since = kl_health_quorum_sample(quorum);
            round_ends_ms = kl_monotonic_ms() + response->klamm_voter_timeout_ms;
            if (quorum->current_voters.count == 1 ||
                (is_new_leader && kl_monotonic_ms() >= deadline_ms)) {
                break;
            }
        } else if (kl_monotonic_ms() >= round_ends_ms) {
            break;
        }
        kl_admin_pause(cli->admin, QUORUM_POLL_MS);
        response = kl_cluster_describe_quorum(cli, deadline_ms);
    }
    kl_health_check_quorum(health, response, since);
    return response;
}

static json_t *voter_rows(const struct kl_describe_quorum_response_partition *quorum,
                          const struct kl_health *health)
{
    json_t *rows = json_array();
    for (size_t i = 0; quorum && i < quorum->current_voters.count; i++) {
        const struct kl_describe_quorum_response_replica *voter = &quorum->current_voters.items[i];
        const struct kl_problem *problem = kl_health_voter_problem(health, voter->replica_id);
        const int64_t lag = KL_MAX(quorum->high_watermark - voter->log_end_offset, 0);
        KL_JSON_PUSH(
            rows, { "controller", json_integer(voter->replica_id) },
            { "role", json_string(voter->replica_id == quorum->leader_id ? "active" : "standby") },
            { "state", json_string(problem ? kl_problem_name(problem->kind) : "up") },
            { "lag", kl_json_integer_or_null(voter->log_end_offset < 0 ? -1 : lag) });
    }
    return rows;
}

/* Metadata silently leaves out the topics that the user may not describe, so their partitions go
 * unchecked. stored lists the topics on the brokers' disks, which shows whether there are any. */
static void check_hidden_topics(struct kl_cli *cli, const struct kl_metadata_response *metadata,
                                struct kl_name_counts *stored, struct kl_health *health)
{
    KL_EACH(topic, metadata->topics) {
        kl_name_counts_take(stored, topic->name);
    }
    struct kl_str_array unlisted = { 0 };
    KL_MAP_EACH(struct kl_name_count, entry, &stored->entries) {
        *kl_str_push(cli->arena, &unlisted) = entry->name;
    }
    if (unlisted.count == 0) {
        return;
    }
    /* Asking by name tells a hidden topic from one that was just created or deleted. */
    const struct kl_metadata_response *by_name = kl_admin_metadata(cli->admin, &unlisted);
    KL_EACH(topic, by_name->topics) {
        if (topic->error_code == KL_WIRE_TOPIC_AUTHORIZATION_FAILED) {
            kl_health_add(health, KL_PROBLEM_NOT_CHECKED, KL_NO_NODE,
                          KL_STR("Some topics were not checked, because this user lacks Describe "
                                 "on them."));
        }
    }
}

/* Asking each broker also finds one that has died and is not fenced yet. */
static void check_log_dirs(struct kl_cli *cli, const struct kl_metadata_response *metadata,
                           struct kl_health *health)
{
    const struct kl_describe_log_dirs_request all_partitions = { .topics.is_null = true };
    struct kl_name_counts *stored = kl_name_counts_new(cli->arena);
    KL_EACH(broker, metadata->brokers) {
        const int32_t id = broker->node_id;
        const struct kl_describe_log_dirs_response *response =
            kl_admin_try(cli->admin, id, &kl_describe_log_dirs_schema, &all_partitions);
        kl_health_check_broker(health, id, false, response != NULL);
        if (!response) {
            continue;
        }
        if (response->error_code != KL_WIRE_NONE) {
            kl_health_add(health, KL_PROBLEM_NOT_CHECKED, id,
                          kl_arena_format(cli->arena,
                                          "Broker %d does not describe its log directories: %s.",
                                          id, kl_wire_error_name(response->error_code)));
        }
        KL_EACH(dir, response->results) {
            kl_health_check_log_dir(health, id, dir->log_dir, dir->error_code == KL_WIRE_NONE,
                                    dir->klamm_is_stalled,
                                    dir->klamm_is_full || dir->usable_bytes == 0);
            KL_EACH(topic, dir->topics) {
                kl_name_counts_add(stored, topic->name);
            }
        }
    }
    check_hidden_topics(cli, metadata, stored, health);
}

static json_t *check_partitions(const struct kl_metadata_response *metadata,
                                struct kl_health *health, size_t *partition_count)
{
    json_t *rows = json_array();
    KL_EACH(topic, metadata->topics) {
        *partition_count += topic->partitions.count;
        KL_EACH(partition, topic->partitions) {
            const char *problem = kl_health_check_partition(health, partition->leader_id,
                                                            partition->replica_nodes.count,
                                                            partition->isr_nodes.count);
            if (problem) {
                KL_JSON_PUSH(rows, { "topic", kl_json_text(topic->name) },
                             { "partition", json_integer(partition->partition_index) },
                             { "problem", json_string(problem) },
                             { "leader", kl_json_integer_or_null(partition->leader_id) },
                             { "replicas", KL_JSON_IDS(partition->replica_nodes) },
                             { "in_sync", KL_JSON_IDS(partition->isr_nodes) });
            }
        }
    }
    return rows;
}

/* False after a problem was reported. */
static bool describe_cluster(struct kl_cli *cli,
                             const struct kl_describe_cluster_response **cluster,
                             const struct kl_metadata_response **metadata)
{
    struct kl_describe_cluster_request request = kl_describe_cluster_request_defaults;
    request.include_fenced_brokers = true;
    *cluster = kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_describe_cluster_schema, &request);
    *metadata = kl_admin_metadata(cli->admin, NULL);
    return kl_cli_succeeded(cli, (*cluster)->error_code, (*cluster)->error_message,
                            "cannot describe the cluster");
}

bool kl_cluster_survey(struct kl_cli *cli, struct kl_cluster_survey *survey)
{
    *survey = (struct kl_cluster_survey){ .health.arena = cli->arena };
    if (!describe_cluster(cli, &survey->cluster, &survey->metadata)) {
        return false;
    }
    survey->quorum = kl_cluster_check_quorum(cli, &survey->health);
    /* The metadata fetched above is used only if no controller answers. Fetch it again, so that
     * it is as recent as the state of the quorum. */
    if (kl_health_quorum_of(survey->quorum)) {
        if (!describe_cluster(cli, &survey->cluster, &survey->metadata)) {
            return false;
        }
        check_log_dirs(cli, survey->metadata, &survey->health);
    }
    survey->unhealthy_partitions =
        check_partitions(survey->metadata, &survey->health, &survey->partition_count);
    KL_EACH(broker, survey->cluster->brokers) {
        kl_health_check_broker(&survey->health, broker->broker_id, broker->is_fenced, true);
    }

    /* A node that does not answer makes the cluster unhealthy; it is not a failure of the
     * command. */
    cli->status = kl_health_is_good(&survey->health) ? KL_EXIT_OK : KL_EXIT_UNHEALTHY;
    if (survey->quorum && survey->quorum->error_code == KL_WIRE_CLUSTER_AUTHORIZATION_FAILED) {
        cli->status = KL_EXIT_DENIED;
    }
    return true;
}

void kl_cluster_status(struct kl_cli *cli)
{
    struct kl_cluster_survey survey;
    if (!kl_cluster_survey(cli, &survey)) {
        return;
    }
    json_t *brokers = json_array();
    KL_EACH(broker, survey.cluster->brokers) {
        json_array_append_new(brokers, broker_row(broker, survey.metadata, cli->arena));
    }
    kl_output_key_values(
        cli, KL_JSON_OBJECT({ "cluster_id", kl_json_text(survey.cluster->cluster_id) },
                            { "healthy", json_boolean(kl_health_is_good(&survey.health)) },
                            { "topics", kl_json_count(survey.metadata->topics.count) },
                            { "partitions", kl_json_count(survey.partition_count) }));
    kl_output_table(cli, "problems", kl_health_json(&survey.health), 0, NULL);
    kl_output_table(cli, "brokers", brokers, 1, NULL);
    kl_output_table(cli, "controllers",
                    voter_rows(kl_health_quorum_of(survey.quorum), &survey.health), 1, NULL);
    kl_output_table(cli, "unhealthy", survey.unhealthy_partitions, 2, NULL);
}
