/* `klamm migrate status`: asks the cluster which node runs what, and prints that with the next
 * step. */
#include "migrate/status.h"

#include "client/admin_client.h"
#include "commands/cluster_status.h"
#include "klamm/protocol/messages/describe_configs.h"
#include "migrate/next_step.h"
#include "output.h"

#define RESOURCE_BROKER 4

/* Only Klamm has a value for this setting. Kafka hides the value of a key that it does not know. */
#define KLAMM_ONLY_KEY "klamm.logging.level"

static enum kl_software parse_target(struct kl_cli *cli)
{
    const char *name = kl_cli_value(cli, "to");
    if (!name || strcasecmp(name, "klamm") == 0) {
        return KL_SOFTWARE_KLAMM;
    }
    if (strcasecmp(name, "kafka") != 0) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--to must be klamm or kafka, not '%s'", name);
    }
    return KL_SOFTWARE_KAFKA;
}

static struct kl_migration_node *node_with_id(struct kl_migration_state *state, int32_t id)
{
    KL_EACH(node, state->nodes) {
        if (node->id == id) {
            return node;
        }
    }
    KL_VEC_PUSH(&state->nodes, (struct kl_migration_node){ .id = id });
    return &state->nodes.items[state->nodes.count - 1];
}

/* Leaves the node's software unknown if the broker does not answer. */
static void ask_broker(struct kl_cli *cli, struct kl_migration_node *node)
{
    struct kl_describe_configs_request request = kl_describe_configs_request_defaults;
    struct kl_describe_configs_request_resource *resource =
        kl_describe_configs_request_resource_push(cli->arena, &request.resources);
    resource->resource_type = RESOURCE_BROKER;
    resource->resource_name = kl_arena_format(cli->arena, "%d", node->id);
    resource->configuration_keys.is_null = false;
    *kl_str_push(cli->arena, &resource->configuration_keys) = KL_STR("process.roles");
    *kl_str_push(cli->arena, &resource->configuration_keys) = KL_STR(KLAMM_ONLY_KEY);
    const struct kl_describe_configs_response *response =
        kl_admin_try(cli->admin, node->id, &kl_describe_configs_schema, &request);
    if (!response || response->results.count != 1) {
        return;
    }
    const struct kl_describe_configs_response_result *result = response->results.items;
    if (!kl_cli_succeeded(cli, result->error_code, result->error_message,
                          "cannot read the settings of broker %d", node->id)) {
        return;
    }
    node->broker = KL_SOFTWARE_KAFKA;
    KL_EACH(config, result->configs) {
        if (config->value.data && kl_str_is(config->name, KLAMM_ONLY_KEY)) {
            node->broker = KL_SOFTWARE_KLAMM;
        } else if (config->value.data && kl_str_is(config->name, "process.roles")) {
            node->is_combined =
                strcasestr(kl_arena_str(cli->arena, config->value).data, "controller") != NULL;
        }
    }
}

static int compare_nodes(const void *a, const void *b)
{
    const int32_t left = ((const struct kl_migration_node *)a)->id;
    const int32_t right = ((const struct kl_migration_node *)b)->id;
    return (left > right) - (left < right);
}

static struct kl_migration_state gather(struct kl_cli *cli, const struct kl_cluster_survey *survey)
{
    struct kl_migration_state state = { .leader_id = -1,
                                        .is_healthy = kl_health_is_good(&survey->health) };
    KL_EACH(broker, survey->cluster->brokers) {
        node_with_id(&state, broker->broker_id)->is_broker = true;
    }
    KL_EACH(broker, survey->metadata->brokers) {
        ask_broker(cli, node_with_id(&state, broker->node_id));
    }
    const struct kl_describe_quorum_response_partition *quorum =
        kl_health_quorum_of(survey->quorum);
    if (quorum) {
        KL_EACH(voter, quorum->current_voters) {
            node_with_id(&state, voter->replica_id)->is_voter = true;
        }
        /* Klamm's first release does not send the tag, but a combined leader shows what it is. */
        const struct kl_migration_node *leader = node_with_id(&state, quorum->leader_id);
        const bool is_klamm = survey->quorum->klamm_is_klamm ||
                              (leader->is_combined && leader->broker == KL_SOFTWARE_KLAMM);
        state.quorum = is_klamm ? KL_SOFTWARE_KLAMM : KL_SOFTWARE_KAFKA;
        state.leader_id = quorum->leader_id;
    }
    KL_EACH(node, state.nodes) {
        state.is_healthy &= !node->is_broker || node->broker != KL_SOFTWARE_UNKNOWN;
    }
    if (state.nodes.count > 1) {
        qsort(state.nodes.items, state.nodes.count, sizeof(*state.nodes.items), compare_nodes);
    }
    return state;
}

static const char *layout_of(const struct kl_migration_state *state,
                             const struct kl_migration_node *node)
{
    if (node->is_combined) {
        return "combined";
    }
    if (!node->is_broker) {
        return "controller";
    }
    if (state->quorum == KL_SOFTWARE_UNKNOWN ||
        (node->is_voter && node->broker == KL_SOFTWARE_UNKNOWN)) {
        return "unknown";
    }
    return node->is_voter ? "split" : "broker";
}

/* A voter that keeps up with the leader is of the leader's kind. */
static json_t *controller_of(const struct kl_migration_state *state,
                             const struct kl_migration_node *node, const struct kl_health *health)
{
    if (node->is_combined) {
        return json_string(kl_software_name(node->broker));
    }
    if (!node->is_voter) {
        return json_null();
    }
    return json_string(kl_software_name(
        kl_health_voter_problem(health, node->id) ? KL_SOFTWARE_UNKNOWN : state->quorum));
}

void kl_migrate_status(struct kl_cli *cli)
{
    const enum kl_software target = parse_target(cli);
    struct kl_cluster_survey survey;
    if (!kl_cluster_survey(cli, &survey)) {
        return;
    }
    json_decref(survey.unhealthy_partitions);
    struct kl_migration_state state = gather(cli, &survey);
    const struct kl_next_step step = kl_next_step_towards(&state, target, cli->arena);
    const bool is_safe = strcmp(step.action, "wait") != 0;

    json_t *rows = json_array();
    KL_EACH(node, state.nodes) {
        KL_JSON_PUSH(rows, { "node", json_integer(node->id) },
                     { "layout", json_string(layout_of(&state, node)) },
                     { "broker", node->is_broker ? json_string(kl_software_name(node->broker))
                                                 : json_null() },
                     { "controller", controller_of(&state, node, &survey.health) });
    }
    kl_output_table(cli, "nodes", rows, 1, NULL);
    kl_output_table(cli, "problems", kl_health_json(&survey.health), 0, NULL);
    kl_output_key_values(cli,
                         KL_JSON_OBJECT({ "safe_to_go_on", json_boolean(is_safe) },
                                        { "next_step", json_string(step.action) },
                                        { "next_node", kl_json_integer_or_null(step.node_id) }));
    kl_output_note(cli, "%s", step.advice);
    KL_VEC_FINI(&state.nodes);

    if (cli->status != KL_EXIT_DENIED) {
        cli->status = is_safe ? KL_EXIT_OK : KL_EXIT_UNHEALTHY;
    }
}
