/* Connects to the other controllers, passes their requests to the backend, and reports their
 * progress. */
#include "internal.h"
#include "klamm/base/clock.h"
#include "klamm/config/config.h"
#include "klamm/net/socket_server.h"
#include "klamm/quorum/serve.h"
#include "membership/greeting.h"

struct kl_voter_address kl_quorum_own_address(const struct kl_quorum *quorum)
{
    const struct kl_node_config *node = quorum->context.node;
    const struct kl_voter_address address = kl_node_controller_address(node);
    if (address.host[0] || !node->controller_listener_name || !quorum->socket_server) {
        return address;
    }
    const struct kl_listener_config *listener =
        kl_node_listener(node, node->controller_listener_name);
    return kl_voter_address_of(kl_str_from(listener->advertised.host),
                               kl_socket_server_port(quorum->socket_server, listener->name));
}

bool kl_quorum_leader_address(const struct kl_quorum *quorum, struct kl_voter_address *address)
{
    const int32_t leader_id = quorum->leader_id;
    if (leader_id == quorum->context.node->id && quorum->backend == quorum->sole_voter) {
        *address = kl_quorum_own_address(quorum);
        return address->host[0] != '\0';
    }
    *address = (struct kl_voter_address){ 0 };
    return leader_id >= 0 &&
           kl_voter_registry_address(quorum->context.voters, leader_id, 0, address);
}

void kl_quorum_voters(const struct kl_quorum *quorum, struct kl_voter_set *voters)
{
    kl_voter_registry_voters(quorum->context.voters, voters);
}

struct kl_client *kl_quorum_connect(const struct kl_quorum_context *context, struct kl_loop *loop,
                                    int32_t node_id, const struct kl_voter_address *address)
{
    const struct kl_quorum *quorum = context->quorum;
    char *client_id = kl_format("voter-%d", quorum->context.node->id);
    const struct kl_client_options options = {
        .loop = loop,
        .executors = quorum->options.executors,
        .config = quorum->options.config,
        .target = KL_TO_CONTROLLER,
        .host = address->host,
        .port = address->port,
        .local = node_id == quorum->context.node->id ? quorum->socket_server : NULL,
        .client_id = client_id,
    };
    struct kl_client *client = kl_client_new(&options);
    free(client_id);
    return client;
}

void kl_quorum_handle_greeting(struct kl_quorum *quorum,
                               const struct kl_quorum_greeting_request *request,
                               kl_quorum_reply_fn *on_reply, void *arg)
{
    KL_ASSERT_OWNER(quorum->options.loop);
    struct kl_arena arena = { 0 };
    struct kl_quorum_greeting_response response =
        kl_greeting_describe_self(&quorum->context, request->node_id, &arena);
    const struct kl_voter greeter = { request->node_id, request->directory_id,
                                      kl_voter_address_of(request->host, request->port) };
    if (quorum->role == KL_QUORUM_LEADER && greeter.id >= 0 && greeter.address.host[0] &&
        !response.admits_greeter) {
        kl_observers_record_controller(quorum->observers, &greeter, request->end_offset);
    }

    response.is_sole_voter = quorum->backend == quorum->sole_voter;
    if (quorum->is_stopping || quorum->has_failed ||
        (response.is_sole_voter && quorum->role != KL_QUORUM_LEADER)) {
        response.error_code = KL_WIRE_BROKER_NOT_AVAILABLE;
    } else if (request->protocol_level < KL_QUORUM_PROTOCOL_LEVEL &&
               (response.is_sole_voter || !response.admits_greeter)) {
        response.error_code = KL_WIRE_INCONSISTENT_VOTER_SET;
    }
    if (response.error_code != KL_WIRE_NONE || response.is_sole_voter) {
        on_reply(arg, &response);
    } else {
        quorum->backend->handle_greeting(quorum->backend, request, &response, on_reply, arg);
    }
    kl_arena_fini(&arena);
}

/* A node that grew into a quorum may still have a file that names no other controller. With an
 * empty disk, or a backup from before it grew, it starts as a sole voter. Only the other voters'
 * messages show that it is leading a second cluster. They have an address once the voters are
 * recorded. If this node's own record makes it the sole voter, the sender's quorum has replaced it
 * only if that quorum began in a later epoch. Otherwise the sender is a former voter. */
static void stop_if_voter_elsewhere(struct kl_quorum *quorum,
                                    const struct kl_quorum_message_request *request)
{
    if (request->to_node_id == quorum->context.node->id && request->host.size > 0 &&
        (!kl_voter_registry_is_authoritative(quorum->context.voters) ||
         request->epoch_base > quorum->epoch)) {
        struct kl_error error;
        kl_fail(
            &error, KL_INVALID,
            "this node has started alone, but the controller at %s:%u counts it as a voter of a "
            "larger quorum. To rejoin, empty this node's directories, and put that address in "
            "controller.quorum.bootstrap.servers. To stay alone, run `klamm quorum remove %d` "
            "in that cluster",
            kl_voter_address_of(request->host, request->port).host, request->port,
            request->to_node_id);
        kl_quorum_fail(quorum, error.message);
    }
}

struct kl_quorum_message_response
kl_quorum_handle_message(struct kl_quorum *quorum, const struct kl_quorum_message_request *request)
{
    KL_ASSERT_OWNER(quorum->options.loop);
    struct kl_quorum_message_response response = kl_quorum_message_response_defaults;
    response.incarnation_id = quorum->incarnations.own;
    bool is_from_other_quorum = quorum->backend == quorum->sole_voter;
    if (quorum->is_stopping || quorum->has_failed) {
        response.error_code = KL_WIRE_BROKER_NOT_AVAILABLE;
    } else if (is_from_other_quorum) {
        response.error_code = KL_WIRE_INCONSISTENT_VOTER_SET;
        stop_if_voter_elsewhere(quorum, request);
    } else {
        quorum->backend->receive(quorum->backend, request, &response);
        is_from_other_quorum = response.error_code == KL_WIRE_INCONSISTENT_CLUSTER_ID;
    }
    if (is_from_other_quorum && quorum->leader_id >= 0 &&
        kl_voter_registry_is_authoritative(quorum->context.voters)) {
        response.cluster_id = kl_str_from(kl_quorum_cluster_id(quorum));
        response.other_quorum_epoch = quorum->epoch;
    }
    return response;
}

void kl_quorum_record_voter_contact(struct kl_quorum *quorum, int32_t node_id)
{
    if (node_id == quorum->other_leader_id) {
        quorum->other_leader_heard_at_ms = kl_monotonic_ms();
    }
}

int64_t kl_quorum_leader_silence_ms(const struct kl_quorum *quorum, int32_t node_id)
{
    return node_id >= 0 && node_id == quorum->other_leader_id
               ? kl_monotonic_ms() - quorum->other_leader_heard_at_ms
               : 0;
}

bool kl_quorum_describe_voter(struct kl_quorum *quorum, int32_t node_id, int64_t wall_ms,
                              struct kl_replica_progress *progress)
{
    if (node_id == quorum->context.node->id) {
        *progress = (struct kl_replica_progress){ node_id, quorum->context.directory_id,
                                                  quorum->next_offset, wall_ms, wall_ms };
        return true;
    }
    *progress = kl_replica_progress_unknown(node_id);
    return quorum->backend == quorum->sole_voter ||
           quorum->backend->describe(quorum->backend, progress);
}

bool kl_quorum_voter_is_outdated(struct kl_quorum *quorum, int32_t node_id)
{
    return quorum->backend != quorum->sole_voter &&
           quorum->backend->is_outdated(quorum->backend, node_id);
}

int32_t kl_quorum_voter_timeout_ms(const struct kl_quorum_context *context)
{
    const int32_t election_ms =
        KL_MAX(kl_config_int(context->config, KL_SET_CONTROLLER_QUORUM_ELECTION_TIMEOUT_MS),
               kl_config_int(context->config, KL_SET_CONTROLLER_QUORUM_FETCH_TIMEOUT_MS));
    return KL_MAX(election_ms, kl_describe_quorum_response_defaults.klamm_voter_timeout_ms);
}
