/* Builds QuorumGreeting requests and responses. */
#include "membership/greeting.h"

#include "klamm/log/log_manager.h"
#include "klamm/record/batch.h"

/* The sum does not depend on the order of the list. */
static int32_t checksum_of_bootstrap_servers(const struct kl_node_config *node)
{
    uint32_t sum = 0;
    KL_EACH(server, node->voters) {
        sum += kl_crc32c(server->address.port, kl_str_bytes(kl_str_from(server->address.host)));
    }
    return (int32_t)(sum & INT32_MAX);
}

struct kl_quorum_greeting_response
kl_greeting_describe_self(const struct kl_quorum_context *context, int32_t greeter_id,
                          struct kl_arena *arena)
{
    const struct kl_position end = kl_metadata_log_committed(context->metadata_log);
    struct kl_quorum_greeting_response response = kl_quorum_greeting_response_defaults;
    response.node_id = context->node->id;
    response.cluster_id = kl_str_from(kl_quorum_cluster_id(context->quorum));
    response.end_offset = response.committed_offset = end.offset;
    response.last_epoch = response.committed_epoch = end.epoch;
    response.highest_epoch = kl_quorum_epoch(context->quorum);
    response.has_partitions = kl_log_manager_has_partitions(context->log_manager);
    response.protocol_level = KL_QUORUM_PROTOCOL_LEVEL;
    response.directory_id = context->directory_id;
    response.leader_id = kl_quorum_leader_id(context->quorum);
    response.admits_greeter = kl_voter_registry_admits(context->voters, greeter_id);
    response.has_recorded_voters = kl_voter_registry_is_recorded(context->voters);

    struct kl_voter_set voters;
    kl_voter_registry_voters(context->voters, &voters);
    KL_EACH(voter, voters) {
        *kl_i32_push(arena, &response.voter_ids) = voter->id;
        *kl_quorum_greeting_response_voter_push(arena, &response.voters) =
            (struct kl_quorum_greeting_response_voter){
                .node_id = voter->id,
                .host = kl_arena_str(arena, kl_str_from(voter->address.host)),
                .port = voter->address.port,
            };
    }
    if (voters.count == 0) {
        response.bootstrap_servers_checksum = checksum_of_bootstrap_servers(context->node);
    }
    return response;
}

void kl_greeting_send(const struct kl_quorum_context *context, struct kl_client *client,
                      int64_t timeout_ms, void (*on_reply)(void *arg, struct kl_reply *reply),
                      void *arg)
{
    const struct kl_voter_address address = kl_quorum_own_address(context->quorum);
    const struct kl_quorum_greeting_request greeting = {
        .node_id = context->node->id,
        .protocol_level = KL_QUORUM_PROTOCOL_LEVEL,
        .directory_id = context->directory_id,
        .end_offset = kl_metadata_log_committed(context->metadata_log).offset,
        .host = kl_str_from(address.host),
        .port = address.port,
    };
    struct kl_buf body = { 0 };
    kl_encode_buf(&body, &kl_quorum_greeting_schema.request, 0, &greeting);
    kl_quorum_begin_work(context->quorum);
    kl_client_send(client, &(struct kl_client_request){
                               .api = &kl_quorum_greeting_schema,
                               .versions = { 0, 0 },
                               .raw_body = kl_buf_bytes(&body),
                               .is_unadvertised = true,
                               .timeout_ms = timeout_ms,
                               .on_reply = on_reply,
                               .arg = arg,
                           });
    kl_buf_fini(&body);
}
