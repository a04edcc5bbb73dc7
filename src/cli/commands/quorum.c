/* `klamm quorum status`, `add`, `remove` and `recover`: show and change the controller quorum's
 * voters. */
#include <inttypes.h>

#include "client/admin_client.h"
#include "commands/cluster_status.h"
#include "klamm/base/address.h"
#include "klamm/protocol/messages/add_raft_voter.h"
#include "klamm/protocol/messages/remove_raft_voter.h"
#include "klamm/quorum/handover.h"
#include "klamm/quorum/recovery.h"
#include "migrate/stopped_node.h"
#include "output.h"

typedef struct kl_describe_quorum_response_replica replica_state;

static const struct kl_describe_quorum_response_node *
find_node(const struct kl_describe_quorum_response *response, int32_t id)
{
    KL_EACH(node, response->nodes) {
        if (node->node_id == id && node->listeners.count > 0) {
            return node;
        }
    }
    return NULL;
}

static const replica_state *find_replica(struct kl_describe_quorum_response_replica_array replicas,
                                         int32_t id)
{
    KL_EACH(replica, replicas) {
        if (replica->replica_id == id) {
            return replica;
        }
    }
    return NULL;
}

static json_t *address_json(struct kl_cli *cli, struct kl_str host, uint16_t port)
{
    char text[KL_ENDPOINT_TEXT_SIZE];
    return kl_json_text(
        kl_str_from(kl_endpoint_format(kl_arena_str(cli->arena, host).data, port, text)));
}

/* Ends the process unless the response is from an active controller. */
static const struct kl_describe_quorum_response_partition *
require_leader(struct kl_cli *cli, const struct kl_describe_quorum_response *response)
{
    const struct kl_describe_quorum_response_partition *quorum = kl_health_quorum_of(response);
    if (response && response->error_code == KL_WIRE_CLUSTER_AUTHORIZATION_FAILED) {
        kl_cli_die(cli, KL_EXIT_DENIED, "this needs the Describe permission on the cluster");
    }
    if (!quorum) {
        kl_cli_die(cli, KL_EXIT_UNHEALTHY,
                   "the quorum has no leader. Start a majority of its voters. If they are gone for "
                   "good, see `klamm quorum recover --help`");
    }
    return quorum;
}

static void add_row(struct kl_cli *cli, json_t *rows,
                    const struct kl_describe_quorum_response *response,
                    const replica_state *replica, const char *role, const char *state)
{
    const struct kl_describe_quorum_response_node *node = find_node(response, replica->replica_id);
    const int64_t lag =
        KL_MAX(kl_health_quorum_of(response)->high_watermark - replica->log_end_offset, 0);
    KL_JSON_PUSH(
        rows, { "controller", json_integer(replica->replica_id) },
        { "address",
          node ? address_json(cli, node->listeners.items[0].host, node->listeners.items[0].port)
               : json_null() },
        { "role", json_string(role) }, { "state", json_string(state) },
        { "lag", kl_json_integer_or_null(replica->log_end_offset < 0 ? -1 : lag) },
        { "directory_id", kl_uuid_is_zero(replica->replica_directory_id)
                              ? json_null()
                              : json_string(kl_uuid_format(replica->replica_directory_id).text) });
}

static void show_status(struct kl_cli *cli)
{
    struct kl_health health = { .arena = cli->arena };
    const struct kl_describe_quorum_response *response = kl_cluster_check_quorum(cli, &health);
    const struct kl_describe_quorum_response_partition *quorum = require_leader(cli, response);
    json_t *rows = json_array();
    size_t up_count = 0;
    KL_EACH(voter, quorum->current_voters) {
        const struct kl_problem *problem = kl_health_voter_problem(&health, voter->replica_id);
        up_count += !problem;
        add_row(cli, rows, response, voter,
                voter->replica_id == quorum->leader_id ? "leader" : "follower",
                problem ? kl_problem_name(problem->kind) : "up");
    }
    KL_EACH(observer, quorum->observers) {
        if (find_node(response, observer->replica_id) &&
            !find_replica(quorum->current_voters, observer->replica_id)) {
            add_row(cli, rows, response, observer, "observer", "up");
        }
    }
    const size_t majority = (quorum->current_voters.count / 2) + 1;
    kl_output_key_values(
        cli, KL_JSON_OBJECT({ "leader", json_integer(quorum->leader_id) },
                            { "epoch", json_integer(quorum->leader_epoch) },
                            { "high_watermark", json_integer(quorum->high_watermark) },
                            { "voters", kl_json_count(quorum->current_voters.count) },
                            { "can_lose", kl_json_count(up_count - KL_MIN(up_count, majority)) }));
    kl_output_table(cli, "controllers", rows, 1, NULL);
    if (up_count < quorum->current_voters.count) {
        kl_cli_problem(cli, KL_EXIT_UNHEALTHY, "%zu of the %zu voters are up", up_count,
                       quorum->current_voters.count);
    }
}

static const struct kl_describe_quorum_response *describe(struct kl_cli *cli)
{
    const struct kl_describe_quorum_response *response =
        kl_cluster_describe_quorum(cli, kl_admin_deadline_ms(cli->admin));
    require_leader(cli, response);
    return response;
}

static void advise_on_count(struct kl_cli *cli)
{
    const size_t count = kl_health_quorum_of(describe(cli))->current_voters.count;
    if (count == 2) {
        kl_output_note(cli, "The quorum has 2 voters, and stops if either fails. Add a third.");
    } else {
        kl_output_note(cli, "The quorum has %zu voter%s, and survives the loss of %zu.", count,
                       count == 1 ? "" : "s", (count - 1) / 2);
    }
}

/* A controller that has just started needs a moment to find the leader, and to be listed. */
static bool add_voter(struct kl_cli *cli, int32_t id)
{
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    const struct kl_describe_quorum_response *response = describe(cli);
    while (!find_node(response, id) && kl_admin_may_retry(cli->admin, deadline_ms)) {
        response = describe(cli);
    }
    const struct kl_describe_quorum_response_partition *quorum = kl_health_quorum_of(response);
    const struct kl_describe_quorum_response_node *node = find_node(response, id);
    const replica_state *observer = find_replica(quorum->observers, id);
    if (find_replica(quorum->current_voters, id)) {
        kl_output_note(cli, "Node %d is a voter already.", id);
        return true;
    }
    if (!node || !observer) {
        kl_cli_problem(cli, KL_EXIT_NOT_FOUND,
                       "no controller %d is following the quorum. Start it with controller in "
                       "process.roles, and with a voter in controller.quorum.bootstrap.servers. A "
                       "single node needs a controller listener first",
                       id);
        return false;
    }
    struct kl_add_raft_voter_request request = kl_add_raft_voter_request_defaults;
    request.cluster_id = KL_STR_NULL;
    request.timeout_ms = kl_admin_timeout_ms(cli->admin);
    request.voter_id = id;
    request.voter_directory_id = observer->replica_directory_id;
    KL_EACH(listener, node->listeners) {
        *kl_add_raft_voter_request_listener_push(cli->arena, &request.listeners) =
            (struct kl_add_raft_voter_request_listener){ listener->name, listener->host,
                                                         listener->port };
    }
    const struct kl_add_raft_voter_response *added =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_add_raft_voter_schema, &request);
    if (!kl_cli_succeeded(cli, added->error_code, added->error_message, "cannot add voter %d",
                          id)) {
        return false;
    }
    kl_output_done(cli, "added", json_integer(id), "Added voter %d.", id);
    return true;
}

static bool remove_voter(struct kl_cli *cli, int32_t id)
{
    const replica_state *voter =
        find_replica(kl_health_quorum_of(describe(cli))->current_voters, id);
    if (!voter) {
        kl_cli_problem(cli, KL_EXIT_NOT_FOUND, "node %d is not a voter", id);
        return false;
    }
    const struct kl_remove_raft_voter_request request = {
        .cluster_id = KL_STR_NULL,
        .voter_id = id,
        .voter_directory_id = voter->replica_directory_id,
    };
    const struct kl_remove_raft_voter_response *removed =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_remove_raft_voter_schema, &request);

    /* If the leader changed, the broker sent the request again, and the first may have succeeded.
     */
    const bool is_gone = removed->error_code == KL_WIRE_VOTER_NOT_FOUND &&
                         !find_replica(kl_health_quorum_of(describe(cli))->current_voters, id);
    if (!is_gone && !kl_cli_succeeded(cli, removed->error_code, removed->error_message,
                                      "cannot remove voter %d", id)) {
        return false;
    }
    kl_output_done(cli, "removed", json_integer(id), "Removed voter %d.", id);
    return true;
}

static void change_each(struct kl_cli *cli, bool (*change)(struct kl_cli *cli, int32_t id))
{
    struct kl_i32_array ids = { 0 };
    KL_EACH(operand, cli->operands) {
        *kl_i32_push(cli->arena, &ids) =
            (int32_t)kl_cli_number(cli, "a node's id", *operand, 0, INT32_MAX);
    }
    KL_EACH(id, ids) {
        if (!change(cli, *id)) {
            return;
        }
    }
    advise_on_count(cli);
}

static void add_voters(struct kl_cli *cli)
{
    change_each(cli, add_voter);
}

static void remove_voters(struct kl_cli *cli)
{
    change_each(cli, remove_voter);
}

static void print_survey(struct kl_cli *cli, const struct kl_quorum_recovery *recovery)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < recovery->other_count; i++) {
        const struct kl_surveyed_controller *other = &recovery->others[i];
        const char *state = other->is_voter ? "running as a voter" : "running";
        KL_JSON_PUSH(
            rows, { "controller", kl_json_integer_or_null(other->voter.id) },
            { "address", address_json(cli, kl_str_from(other->voter.address.host),
                                      other->voter.address.port) },
            { "end_offset", kl_json_integer_or_null(other->has_answered ? other->end.offset : -1) },
            { "state",
              kl_json_text(kl_str_from(other->has_answered ? state : other->cause.message)) });
    }
    kl_output_key_values(cli, KL_JSON_OBJECT({ "epoch", json_integer(recovery->end.epoch) },
                                             { "end_offset", json_integer(recovery->end.offset) }));
    kl_output_table(cli, "others", rows, 1, NULL);
}

static enum kl_status recover_node(struct kl_cli *cli, struct kl_stopped_node *stopped,
                                   struct kl_error *error)
{
    const int32_t id = stopped->node->id;
    const bool is_dry_run = !kl_cli_has(cli, "force");
    if (!stopped->node->is_controller) {
        return kl_fail(error, KL_INVALID, "%s is a broker's file. Run this on a voter",
                       stopped->file);
    }
    struct kl_quorum_recovery *recovery = KL_ARENA_NEW(cli->arena, struct kl_quorum_recovery);
    enum kl_status status = kl_handover_check_start(stopped->node, error);
    status = status == KL_OK ? kl_stopped_node_identify(stopped, error) : status;
    status =
        status == KL_OK ? kl_quorum_recover(stopped->config, is_dry_run, recovery, error) : status;
    if (recovery->other_count > 0) {
        print_survey(cli, recovery);
    }
    if (status == KL_OK && is_dry_run && !recovery->was_sole_voter) {
        return kl_fail(error, KL_INVALID,
                       "nothing was changed. With --force, node %d becomes the only voter, and any "
                       "change after offset %" PRId64
                       " is lost. Make sure that the voters which did "
                       "not answer are gone, and not just cut off from this machine",
                       id, recovery->end.offset);
    }
    if (status == KL_OK) {
        kl_output_done(
            cli, "recovered", json_integer(id),
            "Node %d is the only voter. Start it, and then add voters with `klamm quorum add`.",
            id);
    }
    return status;
}

static void recover(struct kl_cli *cli)
{
    kl_stopped_node_run(cli, recover_node);
}

const struct kl_command kl_quorum_commands[] = {
    {
        .name = "quorum status",
        .summary = "Shows the voters, and the controllers that could be added.",
        .details = "can_lose is how many more voters may fail before the metadata can no longer "
                   "change. The exit status is 6 if a voter is not up.",
        .examples = { "quorum status" },
        .run = show_status,
    },
    {
        .name = "quorum add",
        .operands = "ID...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Makes running controllers voters.",
        .details = "Start each controller first, with a voter's address in "
                   "controller.quorum.bootstrap.servers. It gets its vote once it has copied the "
                   "metadata. This needs the Alter and Describe permissions on the cluster.",
        .examples = { "quorum add 2 3" },
        .run = add_voters,
    },
    {
        .name = "quorum remove",
        .operands = "ID...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Takes the vote from controllers, running or not.",
        .details = "It is refused unless a majority of the remaining voters is up. A removed "
                   "controller that is running goes on as an observer. This needs the Alter and "
                   "Describe permissions on the cluster.",
        .examples = { "quorum remove 3" },
        .run = remove_voters,
    },
    {
        .name = "quorum recover",
        .operands = "FILE",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Makes a stopped voter the only voter, after the majority is lost for good.",
        .details =
            "FILE is that voter's properties file. Metadata changes that it never received are "
            "lost. The command asks the other controllers first, and refuses if they have a "
            "leader, a majority or newer metadata. Without --force it only reports.",
        .options = { { "force", NULL, "Make the change." } },
        .examples = { "quorum recover /etc/klamm/server.properties",
                      "quorum recover /etc/klamm/server.properties --force" },
        .is_offline = true,
        .run = recover,
    },
    { 0 },
};
